//! The trials of a routing's kernel. Each step is given what the reference makes of the one before.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::__private::{Code, Cubin, RoutingStep};
use tilebake::{Device, Gpu, Mismatch, Routing, RoutingKernel, RoutingPlan};
use tilebake_host::Buffer;
use tilebake_host::reference::number;
use tilebake_host::reference::routing::{self, Case, Terms};

use super::battery::battery;
use super::table::Table;
use crate::harness::verify::{AnyKernel, Check, Coverage, KernelFacts, Trial};
use crate::target::{Scale, Target};

/// That of DeepSeek-V3, whose results pass 2^31 elements at 37,450 tokens.
const WIDE: usize = 7168;

impl AnyKernel for RoutingKernel {
    fn facts(&self) -> KernelFacts {
        let form = format!("routing {}", self.step());
        KernelFacts {
            name: self.name(),
            ptx: self.ptx(),
            arch: self.arch(),
            is_specialised: false,
            class: format!("{form}, {}", self.arch()),
            form,
        }
    }

    fn runs_on(&self, device: Device) -> Result<(), Mismatch> {
        self.estimate(&device, &self.routing().with_shape(1, 1), self.step()).map(drop)
    }

    fn takes(&self, trial: Trial, _: Scale) -> bool {
        match trial {
            Trial::Battery | Trial::Cubin | Trial::RealSize => true,
            Trial::Wrap => self.step() == RoutingStep::Combine,
            Trial::Races | Trial::Streams | Trial::Tall => false,
        }
    }

    fn checks(&'static self, trial: Trial, _: &Target, scale: Scale) -> Vec<Check> {
        let cases = if trial == Trial::Wrap {
            return Check::only(move |target, gpu| last_of_many_tokens(target, gpu, self));
        } else if trial == Trial::RealSize {
            let [tokens, width] = scale.pick([4099, 2048], [5, 64]);
            vec![Case::new("a prompt", self.routing().with_shape(tokens, width))]
        } else {
            battery(self)
        };
        let check = |case: Case| {
            let run = move |_: &Target, gpu: &Gpu| run(gpu, self, &case).map(|()| Coverage::Whole);
            Check::new(case.name.to_owned(), run)
        };
        cases.into_iter().map(check).collect()
    }

    unsafe fn with_only(&self, cubins: &'static [Cubin]) -> &'static dyn AnyKernel {
        // SAFETY: the caller vouches that it is the same kernel.
        Box::leak(Box::new(unsafe { self.with_code(Code { ptx: "", cubins, ..self.code() }) }))
    }
}

fn run(gpu: &Gpu, kernel: &'static RoutingKernel, case: &Case) -> Result<()> {
    let (stream, routing) = (&gpu.context().default_stream(), case.routing);
    let plan = gpu.plan_routing_with(Some(kernel), routing)?;
    let (mut table, logits) = (Table::new(stream, &plan)?, case.logits());
    let (mut ids, weights) = choices(routing, &logits);
    ids.last_mut().filter(|_| case.has_bad_id).into_iter().for_each(|id| *id = u32::MAX);
    match kernel.step() {
        RoutingStep::Choose => {
            let dtype = routing.logits_dtype();
            let bytes = number::bytes_of(dtype, &logits);
            let (_buffer, address) = upload(stream, case.offset * dtype.bytes(), &bytes)?;
            // SAFETY: the buffer has the plan's size, and is freed in the order of this stream.
            unsafe { plan.route_raw(stream, address, table.raw) }?;
            table.check_choices(&logits)?;
        }
        RoutingStep::Sort => {
            table.write(&ids, &weights)?;
            // SAFETY: the table is the plan's own, and is freed in the order of this stream.
            unsafe { plan.sort_raw(stream, table.raw) }?;
            table.check_order()?;
        }
        RoutingStep::Combine => {
            table.write(&ids, &weights)?;
            combine(stream, &plan, &table, case, &routing::results(routing, &ids))?;
        }
    }
    table.check_report(case.has_bad_id)
}

fn combine(
    stream: &Arc<CudaStream>,
    plan: &RoutingPlan,
    table: &Table,
    case: &Case,
    results: &[u8],
) -> Result<()> {
    let (routing, dtype) = (case.routing, case.routing.dtype());
    let (start, len) = (case.offset * dtype.bytes(), routing.tokens() * routing.width());
    let addends = case.adds.then(|| routing::random(dtype, len, 0));
    let blank = vec![number::poison(dtype); len * dtype.bytes()];
    let (_results, from) = upload(stream, start, results)?;
    let (sums, to) = upload(stream, start, addends.as_ref().unwrap_or(&blank))?;
    // SAFETY: the buffers have the plan's sizes, and are freed in the order of this stream.
    unsafe { plan.combine_raw(stream, table.raw, from, to, case.adds) }?;
    let sums = sums.read(0..start + blank.len())?;
    ensure!(sums[..start].iter().all(|&byte| byte == u8::MAX), "it wrote before its output");
    table.check_sums(results, addends.as_deref(), &sums[start..])
}

/// Results of more than 2^32 elements, of which only the last token's are given and compared.
fn last_of_many_tokens(target: &Target, gpu: &Gpu, kernel: &'static RoutingKernel) -> Result<()> {
    let (stream, one) = (&gpu.context().default_stream(), kernel.routing().with_shape(1, WIDE));
    let routing = one.with_shape((1usize << 32).div_ceil(one.slots() * WIDE) + 1, WIDE);
    let plan = gpu.plan_routing_with(Some(kernel), routing)?;
    let (ids, weights) = &choices(one, &Case::new("last", one).logits());
    let mut table = Table::new(stream, &plan)?;
    table.write(ids, weights)?;

    let (results, row_bytes) = (&routing::results(one, ids), WIDE * one.dtype().bytes());
    let [inputs, outputs] = [routing.slots(), routing.tokens()].map(|rows| rows * row_bytes);
    let mut from = Buffer::unfilled(stream, inputs, 1)?;
    from.write(inputs - results.len(), results)?;
    let to = Buffer::unfilled(stream, outputs, 1)?;
    let [all, own] = [routing, one].map(|routing| RoutingStep::Combine.blocks(&routing));
    let sums = target.on_blocks(Some((all - own..all).collect()), || {
        // SAFETY: the buffers have the plan's sizes, and are freed in the order of this stream.
        unsafe { plan.combine_raw(stream, table.raw, from.address(0), to.address(0), false) }?;
        to.read(outputs - row_bytes..outputs)
    })?;
    Terms { routing, ids, weights, results, addends: None }.compare(&sums)
}

/// The id and weight of each slot.
fn choices(routing: Routing, logits: &[f64]) -> (Vec<u32>, Vec<f32>) {
    let weight = |own: &routing::Choice| own.weight.ball().map_or(0.0, |(middle, _)| middle as f32);
    routing::choose(routing, logits).iter().map(|own| (own.id, weight(own))).unzip()
}

/// A buffer that has `start` bytes of NaN before these, and their address.
fn upload(stream: &Arc<CudaStream>, start: usize, bytes: &[u8]) -> Result<(Buffer, u64)> {
    let buffer = Buffer::new(stream, &[&vec![u8::MAX; start], bytes].concat(), 1)?;
    let address = buffer.address(0) + start as u64;
    Ok((buffer, address))
}
