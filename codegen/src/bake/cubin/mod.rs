//! The forms in which a set's kernels are baked: PTX, cubins, or both.

mod ptxas;
mod store;

use std::path::Path;

use tilebake_dispatch::Arch;
use tilebake_dispatch::internal::{CudaVersion, OlderPtx};

pub use self::ptxas::Ptxas;
use self::store::Job;
use crate::Error;
use crate::manifest::{Fields, Node, Result, values};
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

/// What decides the GPUs that a kernel can be assembled for, and the names of its files.
pub(crate) struct KernelInfo {
    pub(crate) name: String,
    pub(crate) resources: Resources,
}

/// What a manifest asks for.
#[derive(Debug)]
pub(crate) struct Request {
    /// The GPUs to assemble for, or else each kernel's own architecture.
    gpus: Option<Vec<Arch>>,
    pub(super) keeps_ptx: bool,
}

impl Request {
    /// `kernels` gives all of the manifest's.
    pub(crate) fn parse(
        fields: Fields<'_>,
        kernels: impl FnOnce() -> Vec<KernelInfo>,
    ) -> Result<Option<Self>> {
        let keeps_ptx = fields.parse("keep_ptx", |node| node.flag("keep_ptx"))?.unwrap_or(true);
        let is_wanted = |node: &&Node| !matches!(node.flag(""), Ok(false));
        let Some(node) = fields.get("cubins").filter(is_wanted) else {
            let message = "without PTX nothing would be baked; add `cubins = true`";
            let unkept = fields.get("keep_ptx").filter(|_| !keeps_ptx);
            return unkept.map_or(Ok(None), |node| Err(node.error(message)));
        };
        let kernels = kernels();
        let gpu = |item: &Node| {
            let gpu = values::arch(item)?;
            match kernels.iter().any(|kernel| kernel.resources.arch.runs_on(gpu.capability())) {
                true => Ok(gpu),
                false => Err(item.error(format!("no kernel runs on {gpu}; add it to `arch`"))),
            }
        };
        let is_list = node.flag("").is_err();
        let gpus = is_list.then(|| node.set_of("cubins", gpu)).transpose()?;
        let request = Self { gpus, keeps_ptx };
        let is_lost = |kernel: &&KernelInfo| !keeps_ptx && request.targets(kernel).is_empty();
        if let Some(KernelInfo { name, resources }) = kernels.iter().find(is_lost) {
            return Err(node.error(format!(
                "none of these GPUs runs `{name}`, which would have neither PTX nor a cubin; add \
                 \"{}\" here, or list these GPUs in `arch`",
                resources.arch
            )));
        }
        Ok(Some(request))
    }

    /// What to assemble a kernel for, the latest first.
    pub(super) fn targets(&self, kernel: &KernelInfo) -> Vec<Arch> {
        let Resources { arch, shared_bytes, .. } = kernel.resources;
        let Some(gpus) = &self.gpus else { return vec![arch] };
        let target = |gpu: &Arch| {
            let runs =
                arch.runs_on(gpu.capability()) && shared_bytes <= gpu.shared_bytes_per_block();
            // `sm90` and `sm90a` name one GPU, and the kernel knows which of them it needs.
            runs.then_some(if arch == Arch::Sm90a { arch } else { portable(*gpu) })
        };
        let mut targets: Vec<_> = gpus.iter().filter_map(target).collect();
        targets.sort_unstable_by(|a, b| b.cmp(a));
        targets.dedup();
        targets
    }
}

fn portable(gpu: Arch) -> Arch {
    if gpu == Arch::Sm90a { Arch::Sm90 } else { gpu }
}
