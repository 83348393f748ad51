//! What transforms and SpMV, the kernels that only stream memory, share on their way into a set.

mod rack;
mod source;
mod sweep;
mod task;

use tilebake_dispatch::internal::{Code, Method, Policy, SpmvArgs, TransformArgs};
use tilebake_dispatch::{Arch, Role, Spmv, SpmvKernel, Transform, TransformKernel};

pub(crate) use rack::Rack;
pub(crate) use source::Constant;
pub use sweep::Entrant;
pub use task::Task;

use crate::cubin::Needs;
use crate::ops::{spmv, transform};
use crate::ptx::{Builder, Entry, Module};

/// All that was chosen for one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Blueprint {
    pub arch: Arch,
    pub kind: Kind,
}

/// What a kernel computes, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Transform(Transform, Policy),
    Spmv(Spmv, Method),
}

/// A kernel of either kind that this process has generated, and keeps for good.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Leaked {
    Transform(&'static TransformKernel),
    Spmv(&'static SpmvKernel),
}

/// One kernel, checked: generating it cannot fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    /// The name of the declaration that it comes from.
    pub(crate) entry: String,
    pub(crate) blueprint: Blueprint,
}

impl Plan {
    /// One that no entry declares. Its name has the knobs that names leave out.
    pub(crate) fn tuned(blueprint: Blueprint) -> Self {
        let entry = match blueprint.kind {
            Kind::Transform(
                transform,
                Policy { threads, vector, unroll, items, prefetch_stride, .. },
            ) => {
                format!(
                    "{}_t{threads}_v{vector}_u{unroll}_i{items}_p{prefetch_stride}",
                    transform.name()
                )
            }
            Kind::Spmv(..) => "tuned".to_owned(),
        };
        Self { entry, blueprint }
    }

    /// Such as `axpy_sm90_f32_bulk` or `csr_sm75_f16_f32_vector8`.
    pub(crate) fn name(&self) -> String {
        let (entry, Blueprint { arch, kind }) = (&self.entry, self.blueprint);
        match kind {
            Kind::Transform(transform, Policy { algorithm, .. }) if is_generic(transform) => {
                format!("{entry}_{arch}_{}_{algorithm}", transform.dtype())
            }
            Kind::Transform(_, Policy { algorithm, .. }) => format!("{entry}_{arch}_{algorithm}"),
            Kind::Spmv(spmv, method) => {
                format!("{entry}_{arch}_{}_{}_{method}", spmv.storage(), spmv.compute())
            }
        }
    }

    pub(crate) fn needs(&self) -> Needs {
        Needs { name: self.name(), arch: self.blueprint.arch, shared_bytes: self.shared_bytes() }
    }

    fn threads(&self) -> u32 {
        if let Kind::Transform(_, policy) = self.blueprint.kind {
            policy.threads
        } else {
            Method::THREADS
        }
    }

    fn shared_bytes(&self) -> u32 {
        match self.blueprint.kind {
            Kind::Transform(transform, policy) => transform::shared_bytes(transform, policy),
            Kind::Spmv(spmv, method) => spmv::shared_bytes(spmv, method),
        }
    }

    pub(crate) fn generate(&self) -> Module {
        let k = Builder::new(self.blueprint.arch);
        if self.blueprint.arch.can_start_early() {
            // There is nothing to set up, but the launch itself overlaps the kernel before.
            k.wait_for_previous_kernel();
            k.release_next_kernel();
        }
        let argument_bytes = match self.blueprint.kind {
            Kind::Transform(transform, policy) => {
                transform::kernel(&k, transform, policy);
                size_of::<TransformArgs>()
            }
            Kind::Spmv(spmv, method) => {
                spmv::kernel(&k, spmv, method);
                size_of::<SpmvArgs>()
            }
        };
        let (name, threads) = (&self.name(), self.threads());
        k.finish(&Entry {
            name,
            argument_bytes,
            tensor_maps: 0,
            cluster_size: 1,
            threads,
            blocks_per_sm: 1,
        })
    }

    pub(crate) fn leak(&self) -> Leaked {
        let module = self.generate();
        let code = Code {
            name: self.name().leak(),
            ptx: format!("{module}\0").leak(),
            ptx_version: module.version,
            cubins: &[],
            arch: self.blueprint.arch,
            threads: self.threads(),
            shared_bytes: self.shared_bytes(),
        };
        match self.blueprint.kind {
            Kind::Transform(transform, policy) => Leaked::Transform(Box::leak(Box::new(
                // SAFETY: the code was generated from this very plan.
                unsafe { TransformKernel::from_parts(code, transform, policy) },
            ))),
            Kind::Spmv(spmv, method) => {
                // SAFETY: the code was generated from this very plan.
                Leaked::Spmv(Box::leak(Box::new(unsafe {
                    SpmvKernel::from_parts(code, spmv, method)
                })))
            }
        }
    }
}

impl Blueprint {
    /// Generates the kernel, as a build does for one that tuning adds.
    pub fn leak(self) -> Leaked {
        Plan::tuned(self).leak()
    }
}

/// Whether any of its buffers takes its type from `dtype`.
pub(crate) fn is_generic(transform: Transform) -> bool {
    let mut inputs =
        transform.parameters().iter().filter(|parameter| parameter.role() != Role::Scalar);
    inputs.any(|input| input.declared_dtype().is_none())
        || transform.expression().outputs.contains(&None)
}
