//! What an operation gives the generator. Each folder in `ops` implements it, and `bake` needs no more.

mod plan;
#[cfg(feature = "search")]
pub(crate) mod search;
pub(crate) mod source;

use std::fmt::{self, Debug, Display};

use tilebake_dispatch::Arch;
use tilebake_dispatch::internal::{BakedKernel, Code, GpuKey, Subject, TunedEntry};

pub use self::plan::{Declared, Plan};
pub(crate) use self::plan::{emit, leak};
use crate::manifest::{Entry, Node, Result};
use crate::ptx::Module;

/// A kind of kernel. It is implemented for the type that describes a call: `Gemm`, `Spmv` or `Transform`.
pub trait Operation: Debug + Sized + Send + Sync + 'static {
    /// The name of its tables in a manifest and a tuning file, and of an entry that has none of its own.
    const NAME: &'static str;
    /// The keys of its entries, with `name` and `arch`.
    const KEYS: &'static [&'static str];
    /// The name of [`Self::Kernel`] in generated code.
    const KERNEL_TYPE: &'static str;
    /// Whether a tuned entry can say, with `parts`, how to split the work.
    const SPLITS: bool = false;

    /// All that decides a kernel's text, except its name. It shows as a tuned entry's `kernel`.
    type Config: Copy + Debug + Display + PartialEq + Send + Sync;
    /// The same for the CPU.
    type CpuConfig: Debug + Send + Sync;
    /// The calls that one tuned entry stands for. It shows as the entry's `problem`.
    type Workload: Subject + Copy + Debug + PartialEq + Send + Sync;
    /// A kernel as the runtime has it.
    type Kernel: BakedKernel<Workload: Send + Sync> + Debug + Sync;

    /// Checks one entry, and adds what it declares. After this nothing can fail.
    fn declare(entry: &Entry<'_>, declared: &mut Declared<Self>) -> Result<()>;

    /// The name of a kernel's entry point.
    fn kernel_name(plan: &Plan<Self::Config>) -> String;

    /// What a kernel asks of a GPU.
    fn resources(config: &Self::Config) -> Resources;

    /// Writes a kernel.
    fn emit(name: &str, config: &Self::Config) -> Module;

    /// A kernel for this process.
    ///
    /// # Safety
    ///
    /// `code` must have been emitted from `config`, or be empty.
    unsafe fn kernel(config: Self::Config, code: Code) -> Self::Kernel;

    /// The same as Rust source, given that of its `Code`. It stands inside `__generated!`.
    fn kernel_source(config: Self::Config, code: &str) -> String;

    /// A kernel's key in the table's index, if the selector reads one.
    fn index_key(_config: &Self::Config) -> Option<u32> {
        None
    }

    /// What the table keeps of a tuned entry's workload.
    fn table_key(workload: Self::Workload) -> TableKey<Self>;

    /// That as Rust source.
    fn table_key_source(key: TableKey<Self>) -> String {
        format!("{key:?}")
    }

    /// Puts tuned entries in the order that the selector expects, if that is not the file's.
    fn sort_tuned(_entries: &mut [TunedEntry<TableKey<Self>>]) {}

    /// Its field of the runtime's `__cpu_module!`. There is at least one config.
    fn cpu_source(_configs: &[Self::CpuConfig]) -> String {
        String::new()
    }

    /// Reads the `problem` of a tuned entry.
    fn parse_workload(node: &Node) -> Result<Self::Workload>;

    /// Reads its `kernel`.
    fn parse_config(node: &Node, workload: &Self::Workload) -> Result<Self::Config>;

    /// The order of a tuning file, which has one entry for each key.
    fn record_key(gpu: GpuKey, workload: Self::Workload) -> impl Ord;

    /// Whether a kernel takes some of a workload's calls, on a GPU that runs it.
    fn serves(config: &Self::Config, workload: &Self::Workload) -> bool;

    /// The plan of a kernel that no entry declares. A tuning file has no names for closures, so it
    /// takes any from `rival`, a kernel that serves the same workload.
    fn tuned_plan(config: Self::Config, rival: &Self::Config) -> Plan<Self::Config>;
}

/// What the selector compares a call with, to find its tuned entry.
pub type TableKey<O> = <<O as Operation>::Kernel as BakedKernel>::Workload;

/// What a kernel asks of a GPU.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Resources {
    pub arch: Arch,
    pub threads: u32,
    pub shared_bytes: u32,
}

/// The workload of an operation that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Untuned {}

impl Display for Untuned {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl Subject for Untuned {
    fn table(&self) -> &'static str {
        match *self {}
    }
}
