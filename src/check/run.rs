//! Takes one case through the runtime, as a user's program would.

use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{Error, Gpu, Kernel, Operand, Plan, Pointers};

use super::host::{HostMatrix, Number, with_types};
use super::reference::{Reference, THOROUGH};
use super::{Case, Launch, Verdict};
use crate::graph;

/// Runs `case` on `kernel`, and compares the result.
pub fn run(gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Verdict> {
    let plan = gpu.plan_with(kernel, case.gemm)?;
    with_types!(case.gemm, run_typed(gpu, &plan, case))
}

fn run_typed<T: Number, U: Number>(gpu: &Gpu, plan: &Plan, case: &Case) -> Result<Verdict> {
    let (a, b) = (HostMatrix::<T>::new(case, Operand::A)?, HostMatrix::<T>::new(case, Operand::B)?);
    let c = case.separate_c.then(|| HostMatrix::<U>::new(case, Operand::C)).transpose()?;
    let d = HostMatrix::<U>::new(case, Operand::D)?;

    let stream = gpu.context().default_stream();
    let mut inputs = Inputs::new(&stream, &a, &b, c.as_ref())?;
    let mut output = Uploaded::new(&stream, &d)?;
    inputs.check_short_buffers(plan, &stream, &mut output)?;
    match case.launch {
        Launch::Direct => inputs.launch(plan, &stream, &mut output, None)?,
        Launch::Elsewhere => {
            let (other, output) = (gpu.context().new_stream()?, &mut output);
            // Fresh copies, so that the thread has something of its own to drop.
            let fleeting = Inputs::new(&stream, &a, &b, c.as_ref())?;
            let launch = move || fleeting.launch(plan, &other, output, None);
            thread::scope(|scope| scope.spawn(launch).join())
                .map_err(|_| anyhow!("the launching thread panicked"))??;
        }
        Launch::Graph => inputs.replay(gpu, plan, &mut output)?,
        Launch::AfterRoundTrips(count) => {
            let undo = gpu.plan_with(plan.kernel(), case.gemm.with_alpha(-case.gemm.alpha()))?;
            for plan in [plan, &undo].into_iter().cycle().take(2 * count) {
                inputs.launch(plan, &stream, &mut output, None)?;
            }
            ensure!(
                output.is_unchanged(&stream)?,
                "not all of {} launches gave the same product",
                2 * count
            );
            inputs.launch(plan, &stream, &mut output, None)?;
        }
    }
    inputs.check_unchanged(&stream)?;

    let result = d.with_buffer(output.download(&stream)?);
    if let Some(offset) = d.first_stray_write(&result) {
        bail!("element {offset} from the start of D was written, but is no part of it");
    }
    let reference = Reference { case, a: &a, b: &b, c: c.as_ref().unwrap_or(&d), budget: THOROUGH };
    match case.sampled_blocks {
        Some(blocks) => reference.compare_tiles(&result, plan.kernel().tile(), blocks),
        None => reference.compare(&result),
    }
}

/// A matrix and its copy on the device.
struct Uploaded<'a, T> {
    host: &'a HostMatrix<T>,
    device: CudaSlice<T>,
}

impl<'a, T: Number> Uploaded<'a, T> {
    fn new(stream: &Arc<CudaStream>, host: &'a HostMatrix<T>) -> Result<Self> {
        Ok(Self { host, device: stream.clone_htod(&host.buffer)? })
    }

    fn address(&self, stream: &CudaStream) -> u64 {
        self.device.slice(self.host.view.clone()).device_ptr(stream).0
    }

    fn download(&self, stream: &Arc<CudaStream>) -> Result<Vec<T>> {
        let buffer = stream.clone_dtoh(&self.device)?;
        stream.synchronize()?;
        Ok(buffer)
    }

    fn is_unchanged(&self, stream: &Arc<CudaStream>) -> Result<bool> {
        let after = self.download(stream)?;
        Ok(after.iter().zip(&self.host.buffer).all(|(after, before)| after.bits() == before.bits()))
    }
}

struct Inputs<'a, T, U> {
    a: Uploaded<'a, T>,
    b: Uploaded<'a, T>,
    c: Option<Uploaded<'a, U>>,
}

impl<'a, T: Number, U: Number> Inputs<'a, T, U> {
    fn new(
        stream: &Arc<CudaStream>,
        a: &'a HostMatrix<T>,
        b: &'a HostMatrix<T>,
        c: Option<&'a HostMatrix<U>>,
    ) -> Result<Self> {
        let c = c.map(|c| Uploaded::new(stream, c)).transpose()?;
        Ok(Self { a: Uploaded::new(stream, a)?, b: Uploaded::new(stream, b)?, c })
    }

    /// Captures the launch while A is zero, and replays it after A is put back.
    fn replay(&mut self, gpu: &Gpu, plan: &Plan, d: &mut Uploaded<'_, U>) -> Result<()> {
        let stream = gpu.context().new_stream()?;
        let mut scratch = plan.workspace(&stream)?;
        let pointers =
            Pointers::new(self.a.address(&stream), self.b.address(&stream), d.address(&stream));
        let pointers = self.c.as_ref().map_or(pointers, |c| pointers.with_c(c.address(&stream)));
        stream.memset_zeros(&mut self.a.device)?;
        // SAFETY: the buffers have the product's sizes, and outlive the graph and the wait below.
        let launch = || Ok(unsafe { plan.run_raw(&stream, &mut scratch, pointers) }?);
        let graph = graph::capture(&stream, launch)?;
        ensure!(d.is_unchanged(&stream)?, "the kernel ran while it was being captured");
        stream.memcpy_htod(&self.a.host.buffer, &mut self.a.device)?;
        graph.launch()?;
        graph.launch()?;
        Ok(stream.synchronize()?)
    }

    /// Launches on views that are exactly long enough, except that `short` lacks its last element.
    fn launch(
        &self,
        plan: &Plan,
        stream: &Arc<CudaStream>,
        d: &mut Uploaded<'_, U>,
        short: Option<Operand>,
    ) -> Result<(), Error> {
        let range = |operand, view: &std::ops::Range<usize>| {
            view.start..view.end - usize::from(short == Some(operand))
        };
        let a = self.a.device.slice(range(Operand::A, &self.a.host.view));
        let b = self.b.device.slice(range(Operand::B, &self.b.host.view));
        let mut d = d.device.slice_mut(range(Operand::D, &d.host.view));
        let mut scratch = plan.workspace(stream)?;
        match &self.c {
            Some(c) => {
                let c = c.device.slice(range(Operand::C, &c.host.view));
                plan.run_with_c(stream, &mut scratch, &a, &b, &c, &mut d)
            }
            None => plan.run(stream, &mut scratch, &a, &b, &mut d),
        }
    }

    fn check_short_buffers(
        &self,
        plan: &Plan,
        stream: &Arc<CudaStream>,
        d: &mut Uploaded<'_, U>,
    ) -> Result<()> {
        let passed = [Operand::A, Operand::B, Operand::D].into_iter();
        let passed = passed.chain(self.c.as_ref().map(|_| Operand::C));
        for short in passed.filter(|&operand| plan.gemm().elements(operand) > 0) {
            match self.launch(plan, stream, d, Some(short)) {
                Err(Error::ShortBuffer { operand, .. }) if operand == short => {}
                other => bail!("with {short} one element short, the launch gave {other:?}"),
            }
        }
        Ok(())
    }

    fn check_unchanged(&self, stream: &Arc<CudaStream>) -> Result<()> {
        ensure!(self.a.is_unchanged(stream)?, "A was written");
        ensure!(self.b.is_unchanged(stream)?, "B was written");
        ensure!(self.c.as_ref().map_or(Ok(true), |c| c.is_unchanged(stream))?, "C was written");
        Ok(())
    }
}
