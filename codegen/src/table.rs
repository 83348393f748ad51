//! The Rust source of a dispatch table.

use std::fmt;

use tilebake_dispatch::internal::{
    EpilogueSpec, GemmConfig, GpuKey, Schedule, Shape, Signature, TunedEntry, Workload,
};
use tilebake_dispatch::{DType, Epilogue, Parameter};

use crate::cubin::{self, Assembled};
use crate::ops::gemm::{self, Plan};
use crate::set::needs;

/// An entry's constant: its first type and layout, and the sizes that its first shape fixes.
#[derive(Debug)]
pub(crate) struct Product {
    pub(crate) name: String,
    pub(crate) signature: Signature,
    pub(crate) shape: Option<Shape>,
    pub(crate) batch_invariant: bool,
    pub(crate) column_major: bool,
}

/// Generated source that reaches the runtime by another path than `::tilebake`.
pub fn reroot(source: &str, root: &str) -> String {
    source.replace("::tilebake::", &format!("{root}::"))
}

pub(crate) fn signature_source(signature: Signature) -> String {
    let Signature { dtype, output, layout, math, scaling, epilogue, indexed_rows } = signature;
    format!(
        "Signature {{ dtype: DType::{dtype:?}, output: DType::{output:?}, layout: Layout::{layout:?}, \
         math: Math::{math:?}, scaling: Scaling::{scaling:?}, epilogue: {}, indexed_rows: {indexed_rows} }}",
        epilogue_source(epilogue)
    )
}

fn epilogue_source(epilogue: Epilogue) -> String {
    if epilogue.is_none() {
        return "Epilogue::NONE".to_owned();
    }
    let EpilogueSpec { id, name, source, products, parameters, column_major } = epilogue.spec();
    let parameters = parameters_source(parameters);
    format!(
        "__generated!(Epilogue::from_spec(&const {{ EpilogueSpec {{ id: {id}, name: {name:?}, source: {source:?}, \
         products: {products}, parameters: {parameters}, column_major: {column_major:?} }} }}))"
    )
}

pub(crate) fn parameters_source(parameters: &[Parameter]) -> String {
    let parameter = |(index, parameter): (usize, &Parameter)| {
        let (name, role, dtype) =
            (parameter.name(), parameter.role(), dtype_source(parameter.declared_dtype()));
        format!("Parameter::new({index}, {name:?}, Role::{role:?}, {dtype}), ")
    };
    format!("&const {{ [{}] }}", parameters.iter().enumerate().map(parameter).collect::<String>())
}

pub(crate) fn dtype_source(dtype: Option<DType>) -> String {
    dtype.map_or("None".to_owned(), |dtype| format!("Some(DType::{dtype:?})"))
}

pub(crate) fn gpu_source(GpuKey { capability, sms, l2_mib }: GpuKey) -> String {
    let capability = capability.to_string().replace('.', ", ");
    format!("GpuKey {{ capability: Capability::new({capability}), sms: {sms}, l2_mib: {l2_mib} }}")
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, signature, shape, batch_invariant, column_major } = self;
        let sizes = shape.map_or([None, None, None, Some(1)], |Shape { m, n, k, batch }| {
            [m, n, k, batch].map(|[least, most]| (least == most).then_some(least))
        });
        writeln!(
            f,
            "/// A declared product. The sizes that its first shape does not fix must be given.
pub const {name}: ::tilebake::Gemm = {{
    use ::tilebake::__private::*;
    let signature = {signature};
    let gemm = signature.product([0; 3]).row_major().with_only({sizes:?}){mirror};
    gemm.with_batch_invariance({batch_invariant})
}};
const _: () = _ = {name};",
            signature = signature_source(*signature),
            mirror = if *column_major { ".mirrored()" } else { "" },
        )
    }
}

/// One tuned entry, as an argument of the runtime's `__kernel_module!`.
pub(crate) struct TunedSource<'a>(pub(crate) &'a TunedEntry<Workload>);

impl fmt::Display for TunedSource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TunedEntry { gpu, workload, kernel, split, basis } = self.0;
        let Workload { signature, shape, batch_invariant } = *workload;
        writeln!(
            f,
            "    TunedEntry {{
        gpu: {gpu},
        workload: Workload {{ signature: {signature}, shape: {shape:?}, batch_invariant: {batch_invariant} }},
        kernel: {kernel},
        split: Split::{split:?},
        basis: Basis::{basis:?},
    }},",
            gpu = gpu_source(*gpu),
            signature = signature_source(signature),
        )
    }
}

/// One kernel, as an argument of the runtime's `__kernel_module!`.
pub(crate) struct Row<'a>(pub(crate) &'a Plan, pub(crate) Option<&'a Assembled<'a>>);

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GemmConfig { arch, signature, schedule, order, shape } = self.0.config;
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

        writeln!(
            f,
            "    Kernel::from_parts(
        Code {{ name: {name:?}, arch: Arch::{arch:?}, threads: {threads}, shared_bytes: {shared_bytes}, {code} }},
        GemmConfig {{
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
        {boxes:?},
    ),",
            name = self.0.name(),
            signature = signature_source(signature),
            boxes = gemm::boxes(self.0),
            code = cubin::fields(&needs(self.0), &gemm::generate(self.0), self.1),
        )
    }
}
