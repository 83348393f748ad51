//! The operands of an attention on the device.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::CudaStream;
use tilebake::__private::AttentionOperand;
use tilebake::{
    Attention, AttentionKernel, AttentionPointers, CacheStrides, Error, Gpu, InvalidBatch,
};
use tilebake_emulator::Schedule;
use tilebake_host::Buffer;
use tilebake_host::reference::attention::{Batch, Operands, Spacing};

use super::Case;
use crate::harness::timing::{Enqueue, run_once};
use crate::harness::{Fixture, PeerVariant, Side};
use crate::peers::Peers;
use crate::target::Target;

pub struct AttentionFixture {
    operands: Operands,
    /// That of the operands, as it is planned.
    pub attention: Attention,
    stream: Arc<CudaStream>,
    copies: usize,
    /// Those that the call gives.
    buffers: Vec<(AttentionOperand, Buffer)>,
}

/// The bytes of the output, and of any log-sum-exp.
type Outputs = (Vec<u8>, Option<Vec<u8>>);

impl AttentionFixture {
    pub fn new(
        stream: &Arc<CudaStream>,
        entry: Attention,
        case: &Case,
        copies: usize,
    ) -> Result<Self> {
        let entry = case.scale.map_or(entry, |scale| entry.with_scale(scale));
        let operands = Operands::new(entry, case.batch.clone());
        let mut attention = operands.attention.with_split(case.split);
        let near = attention.cache_strides();
        if case.is_far {
            let page = ((1 << 31) / (attention.pages() - 1) + 1).next_multiple_of(8);
            attention = attention.with_cache_strides(CacheStrides { page, ..near });
        }

        let upload = |operand, bytes: Vec<u8>| {
            if !case.is_far || ![AttentionOperand::K, AttentionOperand::V].contains(&operand) {
                return Buffer::new(stream, &bytes, copies);
            }
            let size = attention.dtype().bytes();
            let mut buffer = Buffer::unfilled(stream, attention.span(operand) as usize * size, 1)?;
            for (nth, page) in bytes.chunks(near.page * size).enumerate() {
                buffer.write(nth * attention.cache_strides().page * size, page)?;
            }
            Ok(buffer)
        };
        let given = AttentionOperand::ALL
            .into_iter()
            .filter(|&own| case.writes_lse || own != AttentionOperand::Lse);
        let buffers = given
            .filter_map(|own| Some(upload(own, operands.bytes(own)?).map(|buffer| (own, buffer))));
        let buffers = buffers.collect::<Result<_>>()?;
        Ok(Self { operands, attention, stream: Arc::clone(stream), copies, buffers })
    }

    fn buffer(&mut self, operand: AttentionOperand) -> Option<&mut Buffer> {
        self.buffers.iter_mut().find(|(own, _)| *own == operand).map(|(_, buffer)| buffer)
    }

    /// Of the first copy, or 0 if the call leaves it out.
    pub fn address(&mut self, operand: AttentionOperand) -> u64 {
        self.buffer(operand).map_or(0, |buffer| buffer.address(0))
    }

    fn pointers(&self, turn: usize) -> AttentionPointers {
        let with = |pointers: AttentionPointers, (operand, buffer): &(_, Buffer)| {
            pointers.with(*operand, buffer.address(turn))
        };
        self.buffers.iter().fold(AttentionPointers::new(0, 0, 0, 0), with)
    }

    /// Resets the outputs, and gives what they hold after `run`.
    pub fn outputs_after(&mut self, run: impl FnOnce() -> Result<()>) -> Result<Outputs> {
        for output in [AttentionOperand::Out, AttentionOperand::Lse] {
            let blank = self.operands.bytes(output).unwrap_or_default();
            self.buffer(output).map(|buffer| buffer.write(0, &blank)).transpose()?;
        }
        run()?;
        self.outputs()
    }

    pub fn outputs(&mut self) -> Result<Outputs> {
        let attention = self.attention;
        let mut read = |output| {
            let bytes = attention.span(output) as usize * attention.operand_dtype(output).bytes();
            self.buffer(output).map(|own| own.read(0..bytes)).transpose()
        };
        Ok((
            read(AttentionOperand::Out)?.context("a call has an output")?,
            read(AttentionOperand::Lse)?,
        ))
    }

    pub fn compare(&self, (out, lse): &Outputs) -> Result<()> {
        self.operands.compare(out, lse.as_deref())
    }
}

impl Fixture for AttentionFixture {
    type Variant = &'static AttentionKernel;

    /// All launches share one workspace, so each must leave its counters as it found them.
    unsafe fn ours(&self, gpu: &Gpu, &kernel: &Self::Variant) -> Result<Enqueue<'static>> {
        let plan = gpu.plan_attention_with(kernel, self.attention)?;
        let stream = Arc::clone(&self.stream);
        let mut workspace = plan.workspace(&stream)?;
        let pointers = Vec::from_iter((0..self.copies).map(|turn| self.pointers(turn)));
        Ok(Box::new(move |turn| {
            // SAFETY: each buffer has all that the plan spans, and the caller keeps them.
            Ok(unsafe { plan.run_raw(&stream, &mut workspace, pointers[turn % pointers.len()]) }?)
        }))
    }

    /// PyTorch runs in a process of its own, on its own operands.
    unsafe fn peers<'a>(&self, _: &'a Peers) -> Result<Vec<PeerVariant<'a>>> {
        Ok(Vec::new())
    }

    fn check(&mut self, _: Side, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let outputs = self.outputs_after(run)?;
        self.compare(&outputs)
    }
}

/// Runs `case` on `kernel`, and compares the result. A case that is split runs again with its blocks in
/// reverse, so that another one merges, and must give the same bits.
pub fn run(
    target: &Target,
    gpu: &Gpu,
    kernel: &'static AttentionKernel,
    case: &Case,
) -> Result<()> {
    let stream = &gpu.context().new_stream()?;
    let mut fixture = AttentionFixture::new(stream, kernel.attention(), case, 1)?;
    // SAFETY: the closure is dropped before the fixture.
    let mut enqueue = unsafe { fixture.ours(gpu, &kernel) }?;
    let found = fixture.outputs_after(|| run_once(stream, case.graph, &mut enqueue))?;
    fixture.compare(&found)?;
    if matches!(case.split, tilebake::Split::Parts(2..)) {
        target.emulated.iter().for_each(|device| device.set_schedule(Schedule::seeded(1)));
        ensure!(fixture.outputs_after(|| enqueue(0))? == found, "another run gave other bits");
    }
    Ok(())
}

/// Spoils each of the lengths and the table in turn. The kernel must report that, and not fault.
pub fn run_spoiled(gpu: &Gpu, kernel: &'static AttentionKernel) -> Result<()> {
    use AttentionOperand::{KeyLengths, PageTable, QueryStarts};
    let stream = &gpu.context().new_stream()?;
    // The second sequence has a whole step, so that its pages reach TMA too.
    let batch = Batch::new([[0, 1], [1, kernel.blocking().keys as usize]]).spaced(Spacing::Padded);
    let mut fixture =
        AttentionFixture::new(stream, kernel.attention(), &Case::new("spoiled", batch), 1)?;
    let attention = fixture.attention;
    let plan = gpu.plan_attention_with(kernel, attention)?;
    let mut workspace = plan.workspace(stream)?;
    let last_page =
        attention.table_pitch() + (kernel.blocking().keys as usize - 1) / attention.page_size();
    let spoilings = [
        (QueryStarts, 2, i32::MAX),
        (KeyLengths, 1, -1),
        (PageTable, last_page, attention.pages() as i32),
    ];
    for (operand, index, value) in spoilings {
        let Some(sound) = fixture.operands.bytes(operand) else { continue };
        let pointers = fixture.pointers(0);
        let buffer = fixture.buffer(operand).context("it has the operand")?;
        buffer.write(index * size_of::<i32>(), &value.to_le_bytes())?;
        // SAFETY: each buffer has all that the plan spans, and lives until the check has waited.
        unsafe { plan.run_raw(stream, &mut workspace, pointers) }?;
        match (operand, workspace.check_batches()) {
            (QueryStarts, Err(Error::Batch(InvalidBatch::QueryStarts { sequence: 1, .. })))
            | (KeyLengths, Err(Error::Batch(InvalidBatch::KeyLength { sequence: 1, .. })))
            | (PageTable, Err(Error::Batch(InvalidBatch::Page { sequence: 1, .. }))) => {}
            (_, other) => bail!("with {value} among its {operand:?}, it reported {other:?}"),
        }
        buffer.write(0, &sound)?;
    }
    let pointers = fixture.pointers(0);
    // SAFETY: as above.
    fixture.check(Side::Ours, || Ok(unsafe { plan.run_raw(stream, &mut workspace, pointers) }?))?;
    workspace.check_batches().context("it reported a sound batch")
}
