//! The operations that the machine runs. A PTX instruction becomes one or a few of them.

use super::{Bulk, Mbarrier, PeerStore, WarpgroupOp};
use crate::numeric::{Format, Integer, Rounding};
use crate::ptx::Space;

pub(crate) const WARP_SIZE: usize = 32;

/// One register across a warp. Whoever reads a value ignores the bits above its own type.
pub(crate) type Row = [u64; WARP_SIZE];

/// What a register holds when its value is undefined: NaN as a float, and wild as an address.
pub(crate) const POISON: u64 = 0x7ff7_7ff7_7ff7_7ff7;

/// A row of the register file. Constants and special registers have rows too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reg(pub u32);

#[derive(Clone, Copy)]
pub(crate) struct Predicate {
    pub reg: Reg,
    pub negated: bool,
}

pub(crate) struct Instruction {
    pub op: Op,
    pub guard: Option<Predicate>,
    pub line: u32,
    /// Roughly how long the PTX instruction takes to interpret, an integer addition being 1.
    /// It is 0 for all but the instruction's first operation.
    pub cost: u32,
    /// The registers that it reads or writes and that some `wgmma` of the kernel also uses.
    pub fragments: Vec<Reg>,
}

impl Instruction {
    pub fn new(op: Op, guard: Option<Predicate>, line: u32, cost: u32) -> Self {
        Self { op, guard, line, cost, fragments: Vec::new() }
    }
}

/// Computes a row from the register file.
pub(crate) type RowFunction = Box<dyn Fn(&[Row]) -> Row + Send + Sync>;

pub(crate) enum Op {
    /// Anything whose result in each lane depends only on that lane's registers.
    Compute {
        dst: Reg,
        function: RowFunction,
    },
    Clock(Reg),
    ActiveMask(Reg),
    Load(Transfer),
    Store(Transfer),
    Atomic(Atomic),
    Fence {
        acquires: bool,
        releases: bool,
        scope: Scope,
    },
    /// `fence.proxy.async`, in a form that covers shared memory.
    ProxyFence,
    /// `fence.mbarrier_init`
    InitFence,
    CopyAsync(AsyncCopy),
    CommitCopies,
    /// Waits until at most this many of the thread's latest groups of copies are pending.
    WaitCopies(u32),
    Mbarrier(Mbarrier),
    Bulk(Box<Bulk>),
    PeerStore(Box<PeerStore>),
    /// `griddepcontrol.wait`
    WaitForGrids,
    /// `griddepcontrol.launch_dependents`
    LaunchDependents,
    Matrix(Box<MatrixOp>),
    Warpgroup(WarpgroupOp),
    Collective(Collective),
    Barrier(Barrier),
    Branch {
        target: usize,
        is_uniform: bool,
    },
    Exit,
    Trap,
    /// A hint that cannot change any result.
    Nothing,
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: i64,
    /// The width of `base`, at which the sum wraps.
    pub width: Integer,
}

/// The threads that an operation can synchronise with.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    #[default]
    Block,
    Cluster,
    /// `.gpu` or `.sys`
    Device,
}

/// How an access takes part in the memory consistency model.
#[derive(Clone, Copy, Default)]
pub(crate) struct Semantics {
    /// Volatile, relaxed or stronger: two such accesses never race with each other.
    pub is_strong: bool,
    pub acquires: bool,
    pub releases: bool,
    pub scope: Scope,
}

impl Semantics {
    pub fn relaxed(scope: Scope) -> Self {
        Self { is_strong: true, acquires: false, releases: false, scope }
    }
}

/// An `ld` or `st` of one register for each element.
pub(crate) struct Transfer {
    pub address: Address,
    pub registers: Vec<Reg>,
    pub element_bytes: usize,
    pub element: Integer,
    pub semantics: Semantics,
}

/// Gives the new contents of memory from the old, two operands, and the space that it lies in.
pub(crate) type Update = Box<dyn Fn(u64, [u64; 2], Space) -> u64 + Send + Sync>;

/// An `atom` or `red`, which is atomic element by element.
pub(crate) struct Atomic {
    pub address: Address,
    /// The destination and the two operands of each element.
    pub elements: Vec<(Reg, [Reg; 2])>,
    pub element_bytes: usize,
    pub update: Update,
    pub semantics: Semantics,
    /// Whether the thread sees the old value, as it does not in a `red`.
    pub observes: bool,
    /// Whether it can pass a release on. Floating-point sums are data, and too many to track.
    pub is_flag: bool,
}

pub(crate) struct AsyncCopy {
    pub dst: Address,
    pub src: Address,
    pub bytes: usize,
    /// How many of the bytes come from `src`. The rest are zeros.
    pub src_bytes: Reg,
}

/// An instruction that the lanes named in a member mask execute together.
pub(crate) struct Collective {
    pub kind: CollectiveKind,
    pub members: Reg,
    pub sources: [Reg; 3],
    /// A value and a predicate.
    pub results: [Reg; 2],
}

/// Lanes at different instructions meet if their kinds are equal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CollectiveKind {
    Sync,
    Elect,
    Shuffle(Shuffle),
    Vote(Vote),
    Match { all: bool, bits: u32 },
    Reduce { op: Reduction, signed: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// One of a block's sixteen barriers, or the barrier of its cluster.
pub(crate) struct Barrier {
    pub kind: BarrierKind,
    pub id: Reg,
    /// The threads that take part; all of them if absent.
    pub threads: Option<Reg>,
    pub is_aligned: bool,
    /// The destination and the predicate of a reduction.
    pub reduction: Option<(Reg, Reg)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BarrierKind {
    Sync,
    Arrive,
    Count,
    All,
    Any,
    ClusterArrive { releases: bool },
    ClusterWait,
}

/// An instruction that all 32 lanes of a warp execute as one.
pub(crate) enum MatrixOp {
    Load(MatrixTransfer),
    Store(MatrixTransfer),
    Transpose { dst: Reg, src: Reg },
    Multiply(Mma),
}

/// An `ldmatrix` or `stmatrix` of one 8x8 matrix of 16-bit elements for each register.
pub(crate) struct MatrixTransfer {
    pub address: Address,
    pub registers: Vec<Reg>,
    pub transposed: bool,
}

/// `D = A B + C`, with `A` of `m` by `k` and `B` of `k` by 8.
pub(crate) struct Mma {
    pub m: usize,
    pub k: usize,
    pub d: Fragment,
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub arithmetic: Arithmetic,
}

pub(crate) struct Fragment {
    pub registers: Vec<Reg>,
    pub element: Element,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Element {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

impl Element {
    pub fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits() as usize,
            Self::Integer { bits, .. } => bits as usize,
        }
    }

    pub fn per_register(self) -> usize {
        (32 / self.bits()).max(1)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Arithmetic {
    Single,
    /// The f16 `m8n8k4`, in which a warp computes four separate products.
    QuadPairs {
        a_is_row_major: bool,
        b_is_row_major: bool,
    },
    Double(Rounding),
    /// The product of two bits is their AND, so this covers `.and.popc` too.
    Integer {
        saturate: bool,
    },
    XorCount,
}
