//! The keys that ask for machine code: `cubins` and `keep_ptx`.

use tilebake_dispatch::Arch;

use crate::manifest::{Fields, Node, Result, values};
use crate::operation::Resources;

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
