//! A checked set of kernels, and the Rust source of its dispatch table.

use std::fmt;

use tilebake_dispatch::internal::{Design, Schedule, Shape, Signature};

use crate::gemm::{self, Plan};
use crate::manifest::{self, Diagnostic, Field, Place};

/// Kernels that have passed every check. Generating them cannot fail.
#[derive(Debug, Default)]
pub struct KernelSet {
    pub(crate) plans: Vec<Plan>,
    pub(crate) products: Vec<Product>,
}

/// The constant for an entry with `shapes`: its first type, layout and shape, at the least sizes.
#[derive(Debug)]
pub(crate) struct Product {
    pub(crate) name: String,
    pub(crate) signature: Signature,
    pub(crate) shape: Shape,
    pub(crate) batch_invariant: bool,
}

impl KernelSet {
    /// Checks the arguments of an attribute, which is at `place`.
    pub fn from_fields(fields: &[Field], place: Place) -> Result<Self, Diagnostic> {
        manifest::plan_entry(fields, place)
    }

    /// The name and PTX of each kernel. With `annotate`, each line names the Rust that wrote it.
    pub fn ptx(&self, annotate: bool) -> impl Iterator<Item = (String, String)> {
        self.plans.iter().map(move |plan| {
            let module = gemm::generate(plan);
            (plan.name(), if annotate { format!("{module:#}") } else { module.to_string() })
        })
    }

    /// The items of a kernel module: `SET`, `select`, `try_select` and the constants.
    pub fn to_rust(&self) -> String {
        let rows: String = self.plans.iter().map(|plan| Row(plan).to_string()).collect();
        let products: String = self.products.iter().map(Product::to_string).collect();
        format!("::tilebake::__kernel_module! {{\n{rows}}}\n{products}")
    }
}

fn signature_source(Signature { dtype, output, layout, math, scaling }: Signature) -> String {
    format!(
        "Signature {{ dtype: DType::{dtype:?}, output: DType::{output:?}, layout: Layout::{layout:?}, \
         math: Math::{math:?}, scaling: Scaling::{scaling:?} }}"
    )
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, signature, shape, batch_invariant } = self;
        let [m, n, k, batch] = [shape.m, shape.n, shape.k, shape.batch].map(|[least, _]| least);
        writeln!(
            f,
            "/// A declared product, at the least of its sizes: {m}x{n}x{k}.
#[allow(dead_code)]
pub const {name}: ::tilebake::Gemm = {{
    use ::tilebake::__private::*;
    let signature = {signature};
    signature.product([{m}, {n}, {k}]).with_batch({batch}).with_batch_invariance({batch_invariant})
}};",
            signature = signature_source(*signature),
        )
    }
}

/// One kernel, as an argument of the runtime's `__kernel_module!`.
struct Row<'a>(&'a Plan);

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Design { arch, signature, schedule, order, shape } = self.0.design;
        let Schedule {
            form,
            tile,
            warps,
            cluster,
            stages,
            splits,
            threads,
            shared_bytes,
            blocks_per_sm,
        } = schedule;
        let module = gemm::generate(self.0);
        let (major, minor) = (module.version.major(), module.version.minor());
        writeln!(
            f,
            "    KernelSpec {{
        name: {name:?},
        design: Design {{
            arch: Arch::{arch:?},
            signature: {signature},
            schedule: Schedule {{
                form: Form::{form:?},
                tile: {tile:?},
                warps: {warps:?},
                cluster: {cluster:?},
                stages: {stages},
                splits: {splits},
                threads: {threads},
                shared_bytes: {shared_bytes},
                blocks_per_sm: {blocks_per_sm},
            }},
            order: TileOrder::{order:?},
            shape: {shape:?},
        }},
        boxes: {boxes:?},
        ptx_version: PtxVersion::new({major}, {minor}),
        ptx: \"{ptx}\\0\",
    }},",
            name = self.0.name(),
            signature = signature_source(signature),
            boxes = gemm::boxes(self.0),
            ptx = module.to_string().replace('"', "\\\""),
        )
    }
}
