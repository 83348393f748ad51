//! A whole layer of experts on the device, from the router's logits to the weighted sums.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::CudaStream;
use tilebake::{Gemm, Gpu, Operand, Pointers, Routing};
use tilebake_host::Buffer;
use tilebake_host::reference::gemm::{self, traffic_bytes};
use tilebake_host::reference::routing::Case;
use tilebake_host::reference::{number, routing};

use super::table::Table;
use crate::harness::timing::Enqueue;
use crate::harness::{Fixture, PeerVariant, Side};
use crate::ops::gemm::Division;
use crate::ops::gemm::fixture::{CHECK_BUDGET, GemmFixture, timed_case};
use crate::peers::Peers;

/// A layer with its sizes and its router's output.
pub struct Layer {
    routing: Routing,
    logits: Vec<f64>,
    /// The gated product, and then the one that leads back to the model's width.
    products: [gemm::Case; 2],
}

impl Layer {
    pub fn new(routing: Routing, gated: Gemm, down: Gemm) -> Self {
        let logits = Case::new("timed", routing).logits();
        let ids: Arc<[u32]> = routing::choose(routing, &logits).iter().map(|own| own.id).collect();
        let case = |gemm: Gemm| {
            timed_case(gemm.with_m(routing.slots())).divided(Division::Given(Arc::clone(&ids)))
        };
        let products = [case(gated.with_gather(routing.top_k())), case(down.with_scatter(true))];
        Self { routing, logits, products }
    }

    pub fn products(&self) -> [Gemm; 2] {
        self.products.each_ref().map(|case| case.gemm)
    }

    pub fn gated(&self) -> &gemm::Case {
        &self.products[0]
    }

    /// The operands of both products, with the experts that are hit and no others.
    pub fn traffic_bytes(&self) -> f64 {
        self.products.iter().map(traffic_bytes).sum::<u64>() as f64
    }

    /// The weights of those experts alone.
    fn weight_bytes(&self) -> usize {
        let of_product = |case: &gemm::Case| {
            let groups = gemm::HostGroups::new(case.gemm, &case.division).expect("it is grouped");
            let each = gemm::span_bytes(&case.gemm, Operand::B) as usize / groups.count();
            groups.busy() * each * case.gemm.epilogue().products() as usize
        };
        self.products.iter().map(of_product).sum()
    }
}

pub struct LayerFixture {
    layer: Layer,
    /// With the layer's own kernels.
    gpu: Gpu,
    table: Table,
    logits: Buffer,
    gated: GemmFixture,
    down: GemmFixture,
    sums: Buffer,
}

impl LayerFixture {
    pub fn new(gpu: Gpu, stream: &Arc<CudaStream>, layer: Layer, copies: usize) -> Result<Self> {
        let Layer { routing, logits, products: [gated, down] } = &layer;
        let logits = number::bytes_of(routing.logits_dtype(), logits);
        Ok(Self {
            table: Table::new(stream, &gpu.plan_routing(*routing)?)?,
            logits: Buffer::new(stream, &logits, copies)?,
            gated: GemmFixture::new(stream, gated, copies)?,
            down: GemmFixture::new(stream, down, copies)?,
            sums: Buffer::new(stream, &blank_sums(*routing), copies)?,
            gpu,
            layer,
        })
    }
}

fn blank_sums(routing: Routing) -> Vec<u8> {
    let dtype = routing.dtype();
    vec![number::poison(dtype); routing.tokens() * routing.width() * dtype.bytes()]
}

impl Fixture for LayerFixture {
    /// Whether each product may start while the kernel before it is ending.
    type Variant = bool;

    unsafe fn ours(&self, _: &Gpu, &is_dependent: &bool) -> Result<Enqueue<'static>> {
        let (gpu, stream, groups) = (&self.gpu, self.sums.stream(), self.table.raw);
        let router = gpu.plan_routing(self.layer.routing)?;
        let [gated, down] =
            self.layer.products().map(|gemm| gpu.plan(gemm.with_dependent_launch(is_dependent)));
        let (gated, down, mut scratch) = (gated?, down?, gpu.workspace(&stream)?);
        let of_turn = |turn| {
            let [hidden, results] = [&self.gated, &self.down].map(|own| own.d.address(turn));
            let weights = self.down.inputs.matrix(Operand::B).address(turn);
            let products = [self.gated.pointers(turn), Pointers::new(hidden, weights, results)];
            let buffers = [self.logits.address(turn), results, self.sums.address(turn)];
            (products.map(|pointers| pointers.with_groups(groups)), buffers)
        };
        let turns = Vec::from_iter((0..self.sums.copies()).map(of_turn));
        Ok(Box::new(move |turn| {
            let ([first, second], [logits, results, sums]) = turns[turn % turns.len()];
            // SAFETY: each buffer has the size of its plan, and the caller keeps them.
            unsafe {
                router.route_raw(&stream, logits, groups)?;
                gated.run_raw(&stream, &mut scratch, first)?;
                down.run_raw(&stream, &mut scratch, second)?;
                Ok(router.combine_raw(&stream, groups, results, sums, false)?)
            }
        }))
    }

    /// PyTorch runs in a process of its own, on its own operands.
    unsafe fn peers<'a>(&self, _: &'a Peers) -> Result<Vec<PeerVariant<'a>>> {
        Ok(Vec::new())
    }

    fn bare_read_bytes(&self) -> Option<usize> {
        Some(self.layer.weight_bytes())
    }

    /// Each step is compared on what the one before it gave, so no error bound builds on another.
    fn check(&mut self, _: Side, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let blank = blank_sums(self.layer.routing);
        self.sums.write(0, &blank)?;
        self.gated.restore_output()?;
        self.down.restore_output()?;
        run()?;
        self.table.check_choices(&self.layer.logits)?;
        self.table.check_order()?;
        let hidden = self.gated.output()?;
        self.gated.reference(CHECK_BUDGET).compare(&hidden).context("the gated product")?;
        self.down.host.replace(Operand::A, hidden);
        let results = self.down.output()?;
        self.down.reference(CHECK_BUDGET).compare(&results).context("the second product")?;
        self.table.check_sums(&results.buffer, None, &self.sums.read(0..blank.len())?)?;
        self.table.check_report(false)
    }
}
