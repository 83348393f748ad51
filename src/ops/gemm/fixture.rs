//! A product's operands, on the host and on the device.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use cudarc::driver::CudaStream;
use tilebake::{DType, Error, Gemm, Gpu, Kernel, Math, Operand, Plan, Pointers, Scaling, Split};
use tilebake_host::reference::gemm::{HostMatrix, HostOperands, Reference, THOROUGH};

use super::inputs::Inputs;
use super::uploaded::Uploaded;
use super::{Case, Fill, Verdict, peer};
use crate::harness::timing::Enqueue;
use crate::harness::{Fixture, PeerVariant, Side};
use crate::peers::Peers;
use crate::stock;

/// The multiplies that the check of a timed graph spends on the host.
pub const CHECK_BUDGET: usize = 1 << 25;

pub struct GemmFixture {
    pub case: Case,
    pub host: HostOperands,
    pub inputs: Inputs,
    pub d: Uploaded,
}

/// A kernel, and how it is to be launched.
#[derive(Clone, Copy)]
pub struct Variant {
    pub kernel: &'static Kernel,
    pub split: Split,
    pub is_dependent: bool,
}

impl Variant {
    pub fn plain(kernel: &'static Kernel, split: Split) -> Self {
        Self { kernel, split, is_dependent: false }
    }

    /// The same with dependent launch, if the kernel and the GPU have it.
    pub fn dependent(self, gpu: &Gpu) -> Option<Self> {
        let has_it = self.kernel.arch().can_start_early() && gpu.device().has_dependent_launch();
        has_it.then_some(Self { is_dependent: true, ..self })
    }

    pub fn plan(self, gpu: &Gpu, gemm: Gemm) -> Result<Plan> {
        let gemm = gemm.with_split(self.split).with_dependent_launch(self.is_dependent);
        Ok(gpu.plan_with(self.kernel, gemm)?)
    }
}

/// Aligned operands, with data that draws the power that real data does.
pub fn timed_case(gemm: Gemm) -> Case {
    Case::new("timed", gemm, Fill::Normal).without_margins()
}

impl GemmFixture {
    pub fn new(stream: &Arc<CudaStream>, case: &Case, copies: usize) -> Result<Self> {
        Self::of_host(stream, case, HostOperands::new(case)?, copies)
    }

    pub fn of_host(
        stream: &Arc<CudaStream>,
        case: &Case,
        host: HostOperands,
        copies: usize,
    ) -> Result<Self> {
        Self::with_upload(stream, case, host, |_, matrix| Uploaded::new(stream, matrix, copies))
    }

    /// With each buffer put on the device by `upload`.
    pub fn with_upload(
        stream: &Arc<CudaStream>,
        case: &Case,
        host: HostOperands,
        upload: impl Fn(Operand, &HostMatrix) -> Result<Uploaded>,
    ) -> Result<Self> {
        let inputs = Inputs::new(stream, case.gemm.m(), &host, &upload)?;
        Ok(Self { case: case.clone(), inputs, d: upload(Operand::D, &host.d)?, host })
    }

    pub fn stream(&self) -> Arc<CudaStream> {
        self.d.buffer.stream()
    }

    /// Another upload of its inputs.
    pub fn fresh_inputs(&self) -> Result<Inputs> {
        let stream = &self.stream();
        Inputs::new(stream, self.case.gemm.m(), &self.host, |_, own| Uploaded::new(stream, own, 1))
    }

    /// The arguments of a raw launch in this turn.
    pub fn pointers(&self, turn: usize) -> Pointers {
        self.inputs.pointers(turn, self.d.address(turn))
    }

    /// # Safety
    ///
    /// As for [`Fixture::ours`]. The plan reaches no further than the operands' buffers.
    pub unsafe fn enqueue(&self, plan: Plan) -> Result<Enqueue<'static>> {
        let stream = self.stream();
        let mut workspace = plan.workspace(&stream)?;
        let pointers = Vec::from_iter((0..self.d.buffer.copies()).map(|turn| self.pointers(turn)));
        Ok(Box::new(move |turn| {
            // SAFETY: the caller vouches for the operands, and the workspace is the plan's own.
            Ok(unsafe { plan.run_raw(&stream, &mut workspace, pointers[turn % pointers.len()]) }?)
        }))
    }

    pub fn clear_a(&mut self) -> Result<()> {
        Ok(self.stream().memset_zeros(&mut self.inputs.a_mut().buffer.device)?)
    }

    /// Puts back what A and D first held.
    pub fn restore(&mut self) -> Result<()> {
        self.inputs.a_mut().buffer.write(0, &self.host.matrix(Operand::A).buffer)?;
        self.restore_output()
    }

    pub fn restore_output(&mut self) -> Result<()> {
        self.d.buffer.write(0, &self.host.d.buffer)
    }

    pub fn output_is(&self, expected: &HostMatrix) -> Result<bool> {
        self.d.buffer.holds(&expected.buffer)
    }

    /// D, if no other part of its buffer has been written.
    pub fn output(&self) -> Result<HostMatrix> {
        let d = self.host.d.with_buffer(self.d.buffer.read(0..self.host.d.buffer.len())?);
        self.host.check_untouched(self.case.gemm.m(), &d)?;
        Ok(d)
    }

    pub fn check_inputs_unchanged(&self) -> Result<()> {
        for (operand, host) in &self.host.inputs {
            ensure!(
                self.inputs.matrix(*operand).buffer.holds(&host.buffer)?,
                "{operand} was written"
            );
        }
        Ok(())
    }

    /// Checks that a bad table of groups has been reported, and no other.
    pub fn check_report(&mut self) -> Result<()> {
        let stream = self.stream();
        let Some(((groups, _), host)) = self.inputs.groups.as_mut().zip(self.host.groups.as_ref())
        else {
            return Ok(());
        };
        match groups.check(&stream) {
            Err(Error::BadGroups) if host.is_bad => Ok(()),
            Ok(()) if host.is_bad => bail!("the bad offset was not reported"),
            outcome => Ok(outcome?),
        }
    }

    pub fn reference(&self, budget: usize) -> Reference<'_> {
        Reference { case: &self.case, operands: &self.host, budget }
    }

    pub fn compare(&self, d: &HostMatrix) -> Result<Verdict> {
        self.reference(THOROUGH).compare(d)
    }
}

impl Fixture for GemmFixture {
    type Variant = Variant;

    unsafe fn ours(&self, gpu: &Gpu, variant: &Variant) -> Result<Enqueue<'static>> {
        // SAFETY: the plan is of the fixture's own product, and the caller vouches for the rest.
        unsafe { self.enqueue(variant.plan(gpu, self.case.gemm)?) }
    }

    unsafe fn peers<'a>(&self, peers: &'a Peers) -> Result<Vec<PeerVariant<'a>>> {
        if self.host.groups.is_some() {
            return Ok(Vec::new());
        }
        // SAFETY: the caller vouches for it.
        unsafe {
            peer::variants(peers.cublaslt()?, self.case.gemm, &self.host, &self.inputs, &self.d)
        }
    }

    fn check(&mut self, side: Side, run: impl FnOnce() -> Result<()>) -> Result<()> {
        self.restore_output()?;
        run()?;
        let case = &Case { unfused: side == Side::Peer, ..self.case.clone() };
        let reference = Reference { case, ..self.reference(CHECK_BUDGET) };
        let error = reference.compare(&self.output()?)?.largest_error;
        let Some((typical, share)) = typical_output(&case.gemm) else { return Ok(()) };
        ensure!(
            error <= typical * share,
            "an output is off by {error:.1e}, where most are about {typical:.1}"
        );
        Ok(())
    }
}

/// The size of an output, and a share of it that rounding alone stays below, even for k = 1.
///
/// The worst-case bound grows with k squared. For a deep product it would pass anything, such as
/// tf32 in place of f32. It is all that there is where the size of an output is not known.
fn typical_output(gemm: &Gemm) -> Option<(f64, f64)> {
    let sum = (gemm.k() as f64).sqrt();
    let is_rescaled = gemm.scaling() != Scaling::None
        || gemm.output().bytes() == 1
        || (gemm.dtype() == DType::I8 && gemm.output() != DType::I32);
    if is_rescaled {
        return None;
    } else if !gemm.epilogue().is_none() {
        return (gemm.epilogue() == stock::SWIGLU.epilogue()).then_some((sum * sum, 0.5));
    }
    // Each of k additions moves a partial sum by a random share of an ulp.
    let share = if gemm.dtype() == DType::F64 {
        16.0 * sum * f64::EPSILON
    } else if gemm.dtype() == DType::F32 && gemm.math() == Math::Full {
        16.0 * sum * f64::from(f32::EPSILON)
    } else {
        0.1
    };
    Some((sum, share))
}
