//! A checked set of kernels, and the Rust source of its dispatch table.

use std::fmt;

use crate::gemm::{self, Plan};
use crate::manifest::{self, Diagnostic, Field, Place};

/// Kernels that have passed every check. Generating them cannot fail.
#[derive(Debug)]
pub struct KernelSet {
    plans: Vec<Plan>,
}

impl KernelSet {
    pub(crate) fn new(plans: Vec<Plan>) -> Self {
        Self { plans }
    }

    /// Checks the arguments of an attribute, which is at `place`.
    pub fn from_fields(fields: &[Field], place: Place) -> Result<Self, Diagnostic> {
        manifest::plan_entry(fields, place).map(Self::new)
    }

    /// The name and PTX of each kernel. With `annotate`, each line names the Rust that wrote it.
    pub fn ptx(&self, annotate: bool) -> impl Iterator<Item = (String, String)> {
        self.plans.iter().map(move |plan| {
            let module = gemm::generate(plan);
            (plan.name(), if annotate { format!("{module:#}") } else { module.to_string() })
        })
    }

    /// The items of a kernel module: `SET`, `select` and `try_select`.
    pub fn to_rust(&self) -> String {
        let rows: String = self.plans.iter().map(|plan| Row(plan).to_string()).collect();
        format!("::tilebake::__kernel_module! {{\n{rows}}}\n")
    }
}

/// One kernel, as an argument of the runtime's `__kernel_module!`.
struct Row<'a>(&'a Plan);

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { arch, dtype, output, layout, order, schedule, .. } = self.0;
        let gemm::Schedule { tile, warps, stages, shared_bytes, blocks_per_sm } = schedule;
        let module = gemm::generate(self.0);
        let (major, minor) = (module.version.major(), module.version.minor());
        writeln!(
            f,
            "    KernelSpec {{
        name: {name:?},
        arch: Arch::{arch:?},
        dtype: DType::{dtype:?},
        output: DType::{output:?},
        layout: Layout::{layout:?},
        tile: {tile:?},
        warps: {warps:?},
        stages: {stages},
        order: TileOrder::{order:?},
        shared_bytes: {shared_bytes},
        blocks_per_sm: {blocks_per_sm},
        ptx_version: PtxVersion::new({major}, {minor}),
        ptx: \"{ptx}\\0\",
    }},",
            name = self.0.name(),
            ptx = module.to_string().replace('"', "\\\""),
        )
    }
}
