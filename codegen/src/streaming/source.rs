//! The Rust source of shelves and of their constants.

use std::fmt::{self, Display, Formatter};

use tilebake_dispatch::internal::{Expression, Method, Policy, TunedEntry};
use tilebake_dispatch::{Spmv, Transform};

use super::{Kind, Plan, Rack};
use crate::cubin::{self, Assembled};
use crate::table::{dtype_source, gpu_source, parameters_source};

/// An entry's constant: its first types, and for a transform its first length if it has any.
#[derive(Debug)]
pub(crate) enum Constant {
    Transform(String, Transform),
    Spmv(String, Spmv),
}

impl Display for Constant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, kind, value) = match self {
            Self::Transform(name, transform) => {
                (name, "Transform", format!("__generated!({})", transform_source(*transform)))
            }
            Self::Spmv(name, spmv) => (name, "Spmv", spmv_source(*spmv)),
        };
        writeln!(
            f,
            "/// As it was declared, with the first of its types.
pub const {name}: ::tilebake::{kind} = {{
    use ::tilebake::__private::*;
    {value}
}};
const _: () = _ = {name};",
            name = name.to_ascii_uppercase()
        )
    }
}

/// It calls an unsafe constructor.
fn transform_source(transform: Transform) -> String {
    let Expression { id, name, source, parameters, outputs, has_rows } = *transform.expression();
    let outputs: String = outputs.iter().map(|&output| dtype_source(output) + ", ").collect();
    let (rows, columns) = (transform.rows(), transform.columns());
    let shape =
        if transform.has_len() { format!(".with_shape({rows}, {columns})") } else { String::new() };
    format!(
        "Transform::from_expression(&const {{ Expression {{ id: {id}, name: {name:?}, source: {source:?}, \
         parameters: {}, outputs: &[{outputs}], has_rows: {has_rows} }} }}, DType::{:?}){shape}",
        parameters_source(parameters),
        transform.dtype(),
    )
}

fn spmv_source(spmv: Spmv) -> String {
    format!("Spmv::new(DType::{:?}, DType::{:?})", spmv.storage(), spmv.compute())
}

impl Rack {
    /// Writes an expression of type `KernelTable`.
    pub(crate) fn write(
        &self,
        f: &mut Formatter<'_>,
        cubins: Option<&Assembled<'_>>,
    ) -> fmt::Result {
        writeln!(f, "KernelTable {{ kernels: &[")?;
        self.plans.iter().try_for_each(|plan| write_kernel(f, plan, cubins))?;
        writeln!(f, "], declared: {}, index: &[], tuned: &const {{ [", self.declared().len())?;
        for TunedEntry { gpu, workload, kernel, split, basis } in &self.hints {
            let gpu = gpu_source(*gpu);
            writeln!(
                f,
                "    TunedEntry {{ gpu: {gpu}, workload: {workload}, kernel: {kernel}, split: Split::{split:?}, basis: Basis::{basis:?} }},"
            )?;
        }
        f.write_str("] } }")
    }
}

/// A static of its own, so that the linker can drop it.
fn write_kernel(f: &mut Formatter<'_>, plan: &Plan, cubins: Option<&Assembled<'_>>) -> fmt::Result {
    let (kind, parts) = match plan.blueprint.kind {
        Kind::Transform(
            transform,
            Policy { algorithm, threads, vector, unroll, items, prefetch_stride },
        ) => (
            "TransformKernel",
            format!(
                "{}, Policy {{ algorithm: TransformAlgorithm::{algorithm:?}, threads: {threads}, vector: {vector}, \
                 unroll: {unroll}, items: {items}, prefetch_stride: {prefetch_stride} }}",
                transform_source(transform)
            ),
        ),
        Kind::Spmv(spmv, Method { algorithm, lanes }) => (
            "SpmvKernel",
            format!(
                "{}, Method {{ algorithm: SpmvAlgorithm::{algorithm:?}, lanes: {lanes:?} }}",
                spmv_source(spmv)
            ),
        ),
    };

    writeln!(
        f,
        "    {{
        static KERNEL: {kind} = __generated!({kind}::from_parts(Code {{
            name: {name:?},
            arch: Arch::{arch:?},
            threads: {threads},
            shared_bytes: {shared_bytes},
            {code},
        }}, {parts}));
        &KERNEL
    }},",
        name = plan.name(),
        arch = plan.blueprint.arch,
        threads = plan.threads(),
        shared_bytes = plan.shared_bytes(),
        code = cubin::fields(&plan.needs(), &plan.generate(), cubins),
    )
}
