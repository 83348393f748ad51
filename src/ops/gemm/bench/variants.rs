//! The kernels that `bench` is told to try: by name, by overrides, or from edited PTX.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use tilebake::__private::{Code, split_of};
use tilebake::{Arch, Choice, Device, Gemm, Kernel, Split};
use tilebake_build::internal::{leak_kernel, parse_config};
use tilebake_dispatch::internal::{GemmConfig, Quoted, Shape as Sizes, Workload};

use crate::files;
use crate::ops::gemm::fixture::Variant;
use crate::ops::gemm::tune::workload_of;
use crate::shapes::Shape;

const KEYS: &str = "arch, form, tile, warps, cluster, stages, parts, order, band and shape";

/// One `--kernel`.
#[derive(Clone, Debug)]
pub enum Request {
    /// The kernels of the set whose names contain this.
    Name(String),
    /// Every combination of the values that were given.
    Overrides(Vec<Setting>),
}

/// Keys, each with one value.
type Setting = Vec<(String, String)>;

impl FromStr for Request {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if !text.contains('=') {
            return Ok(Self::Name(text.trim().to_owned()));
        }
        let mut settings = vec![Setting::new()];
        for word in text.split_whitespace() {
            let (key, values) = word.split_once('=').with_context(|| {
                format!("`{word}` is not key=value; the keys are {KEYS}, with spaces between them")
            })?;
            let pairs = || values.split(',').map(|value| vec![(key.to_owned(), value.to_owned())]);
            let extend = |own: Setting| pairs().map(move |pair| [own.clone(), pair].concat());
            settings = settings.into_iter().flat_map(extend).collect();
        }
        Ok(Self::Overrides(settings))
    }
}

#[derive(Clone)]
pub struct Labelled {
    pub label: String,
    pub variant: Variant,
}

/// Turns requests into each row's variants. A kernel that serves several rows is generated once.
pub struct Variants {
    requests: Vec<Request>,
    /// Where each kernel's PTX is kept for editing.
    folder: Option<PathBuf>,
    generated: HashMap<u64, &'static Kernel>,
}

impl Variants {
    pub fn new(requests: Vec<Request>, folder: Option<PathBuf>) -> Self {
        Self { requests, folder, generated: HashMap::new() }
    }

    /// The set's own pick is the first. Settings that do not fit are left out, unless all of a
    /// request's are.
    pub fn of(
        &mut self,
        (shape, device): (&Shape, Device),
        kernels: &[&'static Kernel],
        pick: Choice,
    ) -> Result<Vec<Labelled>> {
        let labelled = |kernel: &'static Kernel, split| Labelled {
            label: kernel.name().to_owned(),
            variant: Variant::plain(kernel, split),
        };
        let mut variants = vec![labelled(pick.kernel(), split_of(&pick))];
        for request in self.requests.clone() {
            let tried: Vec<_> = match &request {
                Request::Name(part) => {
                    let own = kernels.iter().filter(|kernel| kernel.name().contains(part));
                    ensure!(own.clone().count() > 0, "no kernel's name contains `{part}`");
                    own.map(|&kernel| Ok(labelled(kernel, Split::Auto))).collect()
                }
                Request::Overrides(settings) => {
                    let workload = workload_of(shape, device).context("it is too large")?;
                    settings.iter().map(|own| self.generate(own, &workload, device)).collect()
                }
            };
            let runs = |own: Labelled| {
                let Variant { kernel, split, .. } = own.variant;
                match kernel.estimate(device, shape.gemm().with_split(split)) {
                    Ok(_) => Ok(own),
                    Err(mismatch) => bail!("{} cannot run it: {mismatch}", own.label),
                }
            };
            let (fit, unfit): (Vec<_>, _) =
                tried.into_iter().map(|variant| variant.and_then(runs)).partition(Result::is_ok);
            let outcomes = if fit.is_empty() { unfit } else { fit };
            variants.extend(outcomes.into_iter().collect::<Result<Vec<_>>>()?);
        }
        if let Some(folder) = &self.folder {
            for variant in variants.clone() {
                variants.extend(edited(&variant, folder)?);
            }
        }
        Ok(variants)
    }

    fn generate(
        &mut self,
        setting: &Setting,
        workload: &Workload,
        device: Device,
    ) -> Result<Labelled> {
        let value =
            |key: &str| setting.iter().find(|(own, _)| own == key).map(|(_, value)| &**value);
        let split = match value("parts") {
            None | Some("auto") => Split::Auto,
            Some("stream") => Split::Stream,
            Some(parts) => {
                Split::Parts(parts.parse().ok().filter(|&parts| parts > 0).with_context(|| {
                    format!("parts is `{parts}`; write auto, stream or a whole number from 1")
                })?)
            }
        };
        let shape = match value("shape") {
            None | Some("row") => Some(workload.shape),
            Some("any") => None::<Sizes>,
            Some(other) => bail!("shape is `{other}`; write row or any"),
        };

        // The rest are the keys of a kernel in tuning.toml.
        let newest = Arch::ALL.iter().filter(|arch| arch.runs_on(device.capability())).max();
        let splits = value("parts").is_some_and(|parts| parts != "1").to_string();
        let defaults = [
            ("arch", newest.map_or("", |arch| arch.name())),
            ("math", workload.signature.math.name()),
            ("split", &splits),
            ("order", "grouped"),
            ("band", "8"),
        ];
        let given = setting.iter().map(|(key, value)| (&**key, &**value));
        let given = given.filter(|(key, _)| !["parts", "shape"].contains(key));
        let pairs = given.chain(defaults.into_iter().filter(|&(key, _)| value(key).is_none()));
        let table = Vec::from_iter(pairs.map(|(key, value)| format!("{key} = {}", Quoted(value))));
        let config = parse_config::<Gemm>(&format!("{{ {} }}", table.join(", ")), workload)?;
        let config = GemmConfig { shape, ..config };

        let label = Vec::from_iter(setting.iter().map(|(key, value)| format!("{key}={value}")));
        let kernel =
            *self.generated.entry(config.id()).or_insert_with(|| leak_kernel::<Gemm>(config));
        Ok(Labelled { label: label.join(" "), variant: Variant::plain(kernel, split) })
    }
}

/// The variant with the text of its file, if that has been edited. A missing file is written.
fn edited(Labelled { label, variant }: &Labelled, folder: &Path) -> Result<Option<Labelled>> {
    let kernel = variant.kernel;
    let path = folder.join(kernel.name()).with_extension("ptx");
    if !path.exists() {
        files::write(&path, kernel.ptx())?;
    }
    let text = files::read_with(&path, |text| Ok(text.to_owned()))?;
    Ok((text != kernel.ptx()).then(|| {
        let code = Code { ptx: (text + "\0").leak(), cubins: &[], ..kernel.code() };
        // SAFETY: whoever edits the text answers for it, as for a kernel of their own.
        let kernel = Box::leak(Box::new(unsafe { kernel.with_code(code) }));
        Labelled { label: format!("{label}, edited"), variant: Variant { kernel, ..*variant } }
    }))
}
