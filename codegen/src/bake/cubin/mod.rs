//! The forms in which a set's kernels are baked: PTX, cubins, or both.

mod ptxas;
mod request;
mod store;

use std::path::Path;

use tilebake_dispatch::CudaVersion;
use tilebake_dispatch::internal::OlderPtx;

pub use self::ptxas::Ptxas;
pub(super) use self::request::{KernelInfo, Request};
use self::store::Job;
use crate::Error;
use crate::operation::Resources;
use crate::ptx::Module;

/// The cubins of a set, as files under `OUT_DIR`.
pub(super) struct Assembled<'a> {
    request: &'a Request,
    toolkit: CudaVersion,
    /// From `OUT_DIR`.
    folder: String,
}

impl<'a> Assembled<'a> {
    /// Brings `folder` up to date with `kernels`, each of which comes with its PTX.
    pub(super) fn new(
        kernels: impl Iterator<Item = (KernelInfo, String)>,
        request: &'a Request,
        ptxas: &Ptxas,
        out_dir: &Path,
        folder: String,
    ) -> Result<Self, Error> {
        let readable = |ptx: String| {
            OlderPtx::new(&ptx, ptxas.release()).map(|older| older.to_string()).unwrap_or(ptx)
        };
        let kernels: Vec<_> = kernels.map(|(kernel, ptx)| (kernel, readable(ptx))).collect();
        let mut jobs = Vec::new();
        for (kernel, ptx) in &kernels {
            let job = |target| Job { name: &kernel.name, target, ptx };
            jobs.extend(request.targets(kernel).into_iter().map(job));
        }
        store::update(&out_dir.join(&folder), ptxas, jobs)?;
        Ok(Self { request, toolkit: ptxas.release(), folder })
    }

    fn source(&self, kernel: &KernelInfo) -> String {
        let toolkit = self.toolkit.to_string().replace('.', ", ");
        let cubin = |target| {
            let path = format!("/{}/{}.cubin", self.folder, store::stem(&kernel.name, target));
            format!(
                "Cubin {{ arch: Arch::{target:?}, toolkit: CudaVersion::new({toolkit}), image: &const {{ \
                 Aligned(*::core::include_bytes!(::core::concat!(::core::env!(\"OUT_DIR\"), {path:?}))) }} }}, "
            )
        };
        let cubins: String = self.request.targets(kernel).into_iter().map(cubin).collect();
        format!("&const {{ [{cubins}] }}")
    }
}

/// The Rust source of a kernel's `Code`.
pub(super) fn code_source(
    kernel: &KernelInfo,
    module: &Module,
    cubins: Option<&Assembled<'_>>,
) -> String {
    let KernelInfo { name, resources: Resources { arch, threads, shared_bytes } } = kernel;
    let version = module.version.to_string().replace('.', ", ");
    let ptx = match cubins {
        Some(cubins) if !cubins.request.keeps_ptx => String::new(),
        _ => module.to_string().replace('"', "\\\"") + "\\0",
    };
    let cubins = cubins.map_or("&[]".to_owned(), |cubins| cubins.source(kernel));
    format!(
        "Code {{ name: {name:?}, arch: Arch::{arch:?}, threads: {threads}, shared_bytes: {shared_bytes}, \
         ptx_version: PtxVersion::new({version}), cubins: {cubins}, ptx: \"{ptx}\" }}"
    )
}
