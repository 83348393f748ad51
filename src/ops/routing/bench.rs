//! The benchmarks of Qwen3-30B-A3B's experts: the whole layer, and its grouped products alone.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use tilebake::{Arch, Choice, DType, Device, Gemm, KernelSet, Layout, Routing, Split};
use tilebake_host::reference::gemm::{Case, HostGroups};

use super::layer::{Layer, LayerFixture};
use crate::harness::bench::{Bench, Benchmark, Column, ResultsFile, Setup, Work};
use crate::harness::timing::Rotation;
use crate::harness::verify::AnyKernel;
use crate::kernels::{self, ON_THE_SPOT};
use crate::measurements::Row;
use crate::ops::gemm::bench::work;
use crate::ops::gemm::fixture::{GemmFixture, Variant, timed_case};
use crate::peers::Peers;
use crate::target::Scale;

pub static RESULTS: ResultsFile = ResultsFile {
    name: "routing",
    keys: "suite name dtype m n k groups",
    others: "time_us spread peer_us peer_spread speedup peer_variant plain_us tflops gflops gb_per_s read_us \
             read_share copy_gb_per_s copy_share note kernel ptx_hash gpu driver peer",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column::PEER,
        Column::SPEEDUP,
        Column("TFLOP/s", 1, |row| row.tflops),
        Column("GB/s", 0, |row| row.gb_per_s),
        Column("of a read", 2, |row| row.read_share),
    ],
};

const EXPERTS: usize = 128;
const TOP_K: usize = 8;
const MOST_TOKENS: usize = 4096;
/// The model's width, and that of an expert.
const WIDTHS: [usize; 2] = [2048, 768];
const REHEARSED_WIDTHS: [usize; 2] = [32, 16];
/// The fewest whose slots are sorted.
const REHEARSED_TOKENS: usize = 3;

#[derive(Clone, Copy)]
enum Timed {
    /// For so many tokens.
    Layer(usize),
    /// For the most tokens, on rows that are sorted already.
    Product(Entry),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Gated,
    /// Gate and up as one matrix with no epilogue, which is how PyTorch multiplies them.
    Stacked,
    Down,
}

pub fn all() -> Vec<Box<dyn Benchmark>> {
    let layers = [1, 64, 512, MOST_TOKENS].map(Timed::Layer);
    let products = [Entry::Stacked, Entry::Down].map(Timed::Product);
    layers.into_iter().chain(products).map(|timed| Box::new(timed) as _).collect()
}

impl Entry {
    /// n and k.
    fn sides(self, [width, hidden]: [usize; 2]) -> [usize; 2] {
        match self {
            Self::Gated => [hidden, width],
            Self::Stacked => [2 * hidden, width],
            Self::Down => [width, hidden],
        }
    }
}

/// The kernels that a program gets by declaring the layer for its GPU.
#[derive(Clone, Copy)]
struct Model {
    set: KernelSet,
    arch: Arch,
    widths: [usize; 2],
}

impl Model {
    fn new(device: Device, widths: [usize; 2]) -> Result<Self> {
        // Kernels are never freed, so each model is baked once in a process.
        static BAKED: Mutex<Vec<Model>> = Mutex::new(Vec::new());

        let arch = kernels::arch_for(device, Gemm::new(1, 1, 1, DType::Bf16, Layout::NT));
        // Selection then says why an older GPU has no kernel.
        let arch = arch.unwrap_or(Arch::Sm80);
        let mut baked = BAKED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&model) = baked.iter().find(|own| (own.arch, own.widths) == (arch, widths)) {
            return Ok(model);
        }
        let most = MOST_TOKENS * TOP_K;
        let product = |name, entry: Entry, least, epilogue| {
            let [n, k] = entry.sides(widths);
            format!(
                "[[gemm]]\nname = '{name}'\ndtype = 'bf16'\ngroups = {EXPERTS}\nepilogue = '{epilogue}'\n\
                 shapes = [{{ m = '{least}..={most}', n = {n}, k = {k} }}]\n"
            )
        };
        let manifest = [
            format!("arch = '{arch}'\n[[routing]]\ndtype = 'bf16'\nlogits = 'f32'\n"),
            format!("experts = {EXPERTS}\ntop_k = {TOP_K}\n"),
            product("gated", Entry::Gated, TOP_K, "swiglu"),
            product("stacked", Entry::Stacked, if widths == WIDTHS { most } else { TOP_K }, "none"),
            product("down", Entry::Down, TOP_K, "none"),
        ];
        let model = Self { set: kernels::bake(&manifest.concat())?, arch, widths };
        baked.push(model);
        Ok(model)
    }

    fn routing(self, tokens: usize) -> Routing {
        self.set.routing_kernels()[0].routing().with_shape(tokens, self.widths[0])
    }

    fn product(self, entry: Entry, tokens: usize) -> Gemm {
        let [n, k] = entry.sides(self.widths);
        let mut products = self.set.kernels().iter().map(|own| own.product([tokens * TOP_K, n, k]));
        let found = products.find(|gemm| gemm.epilogue().is_none() != (entry == Entry::Gated));
        found.expect("the manifest has both kinds")
    }
}

impl Timed {
    /// The product that takes most of its time, and its tokens.
    fn main_product(self) -> (Entry, usize) {
        match self {
            Self::Layer(tokens) => (Entry::Gated, tokens),
            Self::Product(entry) => (entry, MOST_TOKENS),
        }
    }

    fn choice(self, device: Device) -> Result<Choice> {
        let (model, (entry, tokens)) = (Model::new(device, WIDTHS)?, self.main_product());
        Ok(model.set.select(device, model.product(entry, tokens)).map_err(tilebake::Error::from)?)
    }

    /// Times our side. Gives the case of its main product, and the rotation that it had.
    fn time(
        self,
        bench: &Bench,
        model: Model,
        tokens: usize,
        row: &mut Row,
    ) -> Result<(Case, Rotation)> {
        let gpu = model.set.load(bench.gpu.context())?;
        let gemm = model.product(self.main_product().0, tokens);
        let plain = Variant::plain(gpu.plan(gemm)?.kernel(), Split::Auto);
        let dependent = plain.dependent(&gpu);
        if let Self::Product(_) = self {
            let (case, work) = (timed_case(gemm), work(&gemm));
            let rotation = bench.rotation_for_pass(work.bytes);
            let fixture = GemmFixture::new(&bench.stream, &case, rotation.copies)?;
            bench.time(Setup { dependent, ..Setup::new(fixture, rotation, plain, work) }, row)?;
            return Ok((case, rotation));
        }
        let layer = Layer::new(model.routing(tokens), gemm, model.product(Entry::Down, tokens));
        let flops = layer.products().iter().map(|gemm| work(gemm).flops).sum();
        let work = Work { flops, bytes: layer.traffic_bytes() };
        let rotation = bench.rotation_for_pass(work.bytes);
        let case = layer.gated().clone();
        let fixture = LayerFixture::new(gpu, &bench.stream, layer, rotation.copies)?;
        let dependent = dependent.map(|_| true);
        bench.time(Setup { dependent, ..Setup::new(fixture, rotation, false, work) }, row)?;
        Ok((case, rotation))
    }
}

impl Benchmark for Timed {
    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn peer(&self, peers: &Peers) -> Result<String> {
        Ok(peers.torch()?.name())
    }

    fn row(&self) -> Row {
        let (entry, tokens) = self.main_product();
        let name = match entry {
            Entry::Gated => "layer",
            Entry::Stacked => "gate-up",
            Entry::Down => "down",
        };
        let [n, k] = entry.sides(WIDTHS);
        Row {
            suite: RESULTS.name.to_owned(),
            name: format!("{name}-t{tokens}"),
            dtype: "bf16".to_owned(),
            m: tokens * TOP_K,
            n,
            k,
            groups: Some(EXPERTS),
            ..Row::default()
        }
    }

    fn stock_kernel(&self, device: Device, _: &Row) -> Option<&'static dyn AnyKernel> {
        Some(self.choice(device).ok()?.kernel())
    }

    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()> {
        let (device, (_, tokens)) = (bench.gpu.device(), self.main_product());
        let kernel = self.choice(device)?.kernel();
        row.set_kernel(kernel.name(), kernel.ptx());
        row.add_note(ON_THE_SPOT);
        let model = Model::new(device, bench.scale.pick(WIDTHS, REHEARSED_WIDTHS))?;
        let tokens = bench.scale.pick(tokens, tokens.min(REHEARSED_TOKENS));
        let (Case { gemm, division, .. }, rotation) = self.time(bench, model, tokens, row)?;

        // Our operands have been freed by now, so it has the GPU's memory to itself.
        if bench.scale == Scale::Full {
            let sizes = HostGroups::new(gemm, &division).context("it has no groups")?.sizes();
            let torch = bench.peers.torch();
            match torch.and_then(|own| own.time_experts(gemm, &sizes, rotation, bench.rounds())) {
                Ok(peer) => row.set_peer(peer.microseconds, peer.spread, peer.variant),
                Err(reason) => row.add_note(&format!("{reason:#}")),
            }
        }
        Ok(())
    }
}
