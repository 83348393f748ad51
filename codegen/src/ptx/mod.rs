//! A typed builder of PTX, in which a generator reads like the kernel that it writes.
//!
//! ```text
//! let row = k.block_id() * ROWS + k.warp_id();
//! k.when(row.lt(rows), || {
//!     let sum = k.var(0);
//!     k.for_range(k.lane_id()..columns, WARP_SIZE, |column| sum.set(...));
//! });
//! ```
//!
//! Rust's `for` and `if` run now, so they unroll and specialise; [`Builder::for_range`] and
//! [`Builder::when`] run on the GPU. A [`Value`] never changes, and only a [`Var`] does. Those are
//! for indices; the data are [`Number`]s and [`Sum`]s.
//!
//! The builder folds constants and address offsets, and reuses a result that it already has.
//! Scheduling and register allocation belong to ptxas.

mod angle;
mod arithmetic;
mod barrier;
mod control;
mod convert;
mod math;
mod matrix;
mod memory;
mod module;
mod number;
mod pair;
mod runs;
mod shuffle;
mod simple;
mod sum;
mod tensor;
mod value;
mod warpgroup;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::panic::Location;

use tilebake_dispatch::{Arch, PtxVersion};

pub(crate) use barrier::Barrier;
pub(crate) use control::Var;
pub(crate) use matrix::mma_band;
pub(crate) use memory::{Cache, Global, Shared};
pub(crate) use module::{Entry, Module};
pub(crate) use number::{Comparison, IntoNumber, Number};
pub(crate) use pair::{Pair, exponent_bias, fraction_bits, twice};
pub(crate) use runs::Loaded;
pub(crate) use shuffle::doublings;
pub(crate) use sum::{LongSum, Sum};
pub(crate) use tensor::TensorMap;
pub(crate) use value::{IntoValue, Pred, Scalar, U16, U32, U64, Value};
pub(crate) use warpgroup::{Descriptor, OpenBatch, WARPGROUP_SIZE};

use value::{Operand, REGISTER_CLASSES};

pub(crate) const WARP_SIZE: u32 = 32;

/// Collects the body of one kernel.
pub(crate) struct Builder {
    arch: Arch,
    body: RefCell<Body>,
}

struct Body {
    lines: Vec<Line>,
    /// How many registers of each class are in use.
    registers: [u32; REGISTER_CLASSES.len()],
    labels: u32,
    /// The words in constant memory that it reads, by name.
    tables: Vec<(&'static str, &'static [u32])>,
    /// The register that holds each expression, with one map for each open block of control flow.
    known: Vec<HashMap<String, u32>>,
    version: PtxVersion,
    /// Whether it has waited for the kernel before it.
    follows_a_kernel: bool,
}

struct Line {
    text: String,
    source: &'static Location<'static>,
}

impl Builder {
    pub(crate) fn new(arch: Arch) -> Self {
        let body = Body {
            lines: Vec::new(),
            registers: [0; _],
            labels: 0,
            tables: Vec::new(),
            known: vec![HashMap::new()],
            version: arch.oldest_ptx(),
            follows_a_kernel: false,
        };
        Self { arch, body: RefCell::new(body) }
    }

    pub(crate) fn arch(&self) -> Arch {
        self.arch
    }

    pub(crate) fn constant<T: Scalar>(&self, constant: T) -> Value<'_, T> {
        Value { k: self, operand: Operand::Constant(constant) }
    }

    #[track_caller]
    pub(crate) fn block_id(&self) -> U32<'_> {
        self.compute("mov.u32", format_args!("%ctaid.x"))
    }

    #[track_caller]
    pub(crate) fn thread_id(&self) -> U32<'_> {
        self.compute("mov.u32", format_args!("%tid.x"))
    }

    #[track_caller]
    pub(crate) fn warp_id(&self) -> U32<'_> {
        self.thread_id() / WARP_SIZE
    }

    /// The same number, in a form that ptxas knows to be equal in all lanes. What follows from it
    /// can then live in uniform registers, where TMA and `wgmma` take their operands.
    #[track_caller]
    pub(crate) fn uniform_warp_id(&self) -> U32<'_> {
        self.warp_id().broadcast()
    }

    /// Holds in one lane of the warp, the same one every time. All lanes must be here.
    #[track_caller]
    pub(crate) fn elect_one(&self) -> Pred<'_> {
        let elected = self.register();
        self.require(8, 0);
        self.emit(format_args!("elect.sync _|{elected},-1"));
        elected
    }

    #[track_caller]
    pub(crate) fn lane_id(&self) -> U32<'_> {
        self.thread_id() % WARP_SIZE
    }

    /// The field at `offset` in the kernel's first parameter.
    #[track_caller]
    pub(crate) fn argument<T: Scalar>(&self, offset: usize) -> Value<'_, T> {
        self.compute(&format!("ld.param.{}", T::TYPE), format_args!("[args+{offset}]"))
    }

    /// `count` words from `first` on, of a table that the module holds in constant memory.
    #[track_caller]
    fn look_up<'k>(
        &'k self,
        (name, words): (&'static str, &'static [u32]),
        first: U32<'k>,
        count: usize,
    ) -> Vec<U32<'k>> {
        if self.body.borrow().tables.iter().all(|&(known, _)| known != name) {
            self.body.borrow_mut().tables.push((name, words));
        }
        let start: U64 = self.compute("mov.u64", format_args!("{name}"));
        let address: U64 = self.compute("mad.wide.u32", format_args!("{first},4,{start}"));
        let load = |nth| self.compute("ld.const.u32", format_args!("[{address}+{}]", 4 * nth));
        (0..count).map(load).collect()
    }

    /// Notes that an instruction needs this PTX version or a later one.
    fn require(&self, major: u8, minor: u8) {
        let version = &mut self.body.borrow_mut().version;
        *version = PtxVersion::new(major, minor).max(*version);
    }

    fn register<T: Scalar>(&self) -> Value<'_, T> {
        let count = &mut self.body.borrow_mut().registers[T::CLASS];
        *count += 1;
        Value { k: self, operand: Operand::Register(*count - 1) }
    }

    #[track_caller]
    fn emit(&self, instruction: fmt::Arguments<'_>) {
        self.push(format!("\t{instruction};"));
    }

    #[track_caller]
    fn emit_if(&self, condition: Pred<'_>, instruction: fmt::Arguments<'_>) {
        if condition.known() != Some(false) {
            self.emit(format_args!("{}{instruction}", Guard(condition)));
        }
    }

    #[track_caller]
    fn push(&self, text: String) {
        self.body.borrow_mut().lines.push(Line { text, source: Location::caller() });
    }

    /// The result of an instruction that depends on its operands alone.
    #[track_caller]
    fn compute<T: Scalar>(&self, opcode: &str, operands: fmt::Arguments<'_>) -> Value<'_, T> {
        let key = format!("{opcode} {operands}");

        let known = self.body.borrow().known.iter().find_map(|block| block.get(&key).copied());
        if let Some(index) = known {
            return Value { k: self, operand: Operand::Register(index) };
        }
        let result = self.register();
        self.emit(format_args!("{opcode} {result},{operands}"));
        if let (Operand::Register(index), Some(block)) =
            (result.operand, self.body.borrow_mut().known.last_mut())
        {
            block.insert(key, index);
        }
        result
    }

    /// Starts code that may not run, so that nothing after it relies on its results.
    fn open_block(&self) {
        self.body.borrow_mut().known.push(HashMap::new());
    }

    fn close_block(&self) {
        self.body.borrow_mut().known.pop();
    }
}

/// The predicate before an instruction, left out if it always holds.
struct Guard<'k>(Pred<'k>);

impl fmt::Display for Guard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.known().is_some() { Ok(()) } else { write!(f, "@{} ", self.0) }
    }
}

/// A vector operand: `{%r1,%r2}`.
struct Vector<'a, T>(&'a [T]);

impl<T: fmt::Display> fmt::Display for Vector<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, item) in self.0.iter().enumerate() {
            write!(f, "{}{item}", if index == 0 { '{' } else { ',' })?;
        }
        f.write_str("}")
    }
}
