//! Takes one case through the runtime, as a user's program would.

use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use cudarc::driver::{CudaSlice, CudaStream};
use tilebake::{DType, Error, Gpu, Kernel, Operand, Plan, bf16, f16};

use super::host::{HostMatrix, Number};
use super::reference::Reference;
use super::{Case, Verdict};

/// Runs `case` on `kernel`, and compares the result.
pub fn run(gpu: &Gpu, kernel: &'static Kernel, case: &Case) -> Result<Verdict> {
    let plan = gpu.plan_with(kernel, case.gemm)?;
    match (kernel.dtype(), kernel.output()) {
        (DType::F16, DType::F16) => run_typed::<f16, f16>(gpu, &plan, case),
        (DType::F16, DType::F32) => run_typed::<f16, f32>(gpu, &plan, case),
        (DType::Bf16, DType::Bf16) => run_typed::<bf16, bf16>(gpu, &plan, case),
        (DType::Bf16, DType::F32) => run_typed::<bf16, f32>(gpu, &plan, case),
        (dtype, output) => bail!("there is no reference for {dtype} inputs with {output} output"),
    }
}

fn run_typed<T: Number, U: Number>(gpu: &Gpu, plan: &Plan, case: &Case) -> Result<Verdict> {
    let (a, b) = (HostMatrix::<T>::new(case, Operand::A)?, HostMatrix::<T>::new(case, Operand::B)?);
    let c = case.separate_c.then(|| HostMatrix::<U>::new(case, Operand::C)).transpose()?;
    let d = HostMatrix::<U>::new(case, Operand::D)?;

    let stream = gpu.context().default_stream();
    let inputs = Inputs {
        a: Uploaded::new(&stream, &a)?,
        b: Uploaded::new(&stream, &b)?,
        c: c.as_ref().map(|c| Uploaded::new(&stream, c)).transpose()?,
    };
    let mut output = Uploaded::new(&stream, &d)?;
    inputs.check_short_buffers(plan, &stream, &mut output)?;
    if case.elsewhere {
        let (other, output) = (gpu.context().new_stream()?, &mut output);
        thread::scope(|scope| {
            scope.spawn(move || inputs.launch(plan, &other, output, None)).join()
        })
        .map_err(|_| anyhow!("the launching thread panicked"))??;
    } else {
        inputs.launch(plan, &stream, &mut output, None)?;
        inputs.check_unchanged(&stream)?;
    }

    let result = d.with_buffer(output.download(&stream)?);
    if let Some(offset) = d.first_stray_write(&result) {
        bail!("element {offset} from the start of D was written, but is no part of it");
    }
    Reference { case, a: &a, b: &b, c: c.as_ref().unwrap_or(&d) }
        .compare(&result, plan.kernel().tile())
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

impl<T: Number, U: Number> Inputs<'_, T, U> {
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
