//! The ways in which a case takes its plan through the runtime, as a user's program would.

use std::ops::Range;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use cudarc::driver::CudaStream;
use tilebake::{DType, Error, Gpu, Operand, Plan, Pointers, RowIndices, Scaling, Workspace};

use super::fixture::GemmFixture;
use super::gate::Gate;
use super::uploaded::Uploaded;
use super::{Case, Launch};
use crate::harness::timing::Replay;

/// A plan with its operands and workspace on one stream.
pub struct Launcher<'a> {
    gpu: &'a Gpu,
    plan: &'a Plan,
    stream: Arc<CudaStream>,
    scratch: Workspace,
    pub fixture: GemmFixture,
}

impl<'a> Launcher<'a> {
    /// The plan is for the case's product.
    pub fn new(
        gpu: &'a Gpu,
        plan: &'a Plan,
        case: &Case,
        stream: &Arc<CudaStream>,
    ) -> Result<Self> {
        let fixture = GemmFixture::new(stream, case, 1)?;
        Ok(Self {
            gpu,
            plan,
            stream: Arc::clone(stream),
            scratch: plan.workspace(stream)?,
            fixture,
        })
    }

    pub fn run(&mut self, launch: Launch) -> Result<()> {
        match launch {
            Launch::Direct => self.once(),
            Launch::Elsewhere => self.elsewhere(),
            Launch::Graph => self.replay(),
            Launch::AfterRoundTrips(count) => self.round_trips(count),
            Launch::Repeated(count) => self.repeat(count),
            Launch::Chain => self.chain(),
        }
    }

    pub fn once(&mut self) -> Result<()> {
        Ok(self.launch(self.plan)?)
    }

    fn launch(&mut self, plan: &Plan) -> Result<(), Error> {
        self.fixture.inputs.launch(plan, &mut self.scratch, &mut self.fixture.d)
    }

    /// Checks that the launch is refused if any one operand lacks its last element.
    pub fn check_short_buffers(&mut self) -> Result<()> {
        let gemm = self.plan.gemm();
        for short in gemm.operands() {
            let Some(view) = self.view(short).filter(|view| view.start < view.end).cloned() else {
                continue;
            };
            let end = view.end - gemm.format(short).dtype().bytes();
            self.view(short).into_iter().for_each(|view| view.end = end);
            self.check_refused(short)?;
            self.view(short).into_iter().for_each(|short| short.end = view.end);
        }
        if let Some(rows) =
            self.fixture.host.rows.as_ref().filter(|_| gemm.elements(Operand::RowIndices) > 0)
        {
            let short = RowIndices::new(&self.stream, &rows[..gemm.m() - 1], rows.len())?;
            let whole = self.fixture.inputs.table.replace(short);
            self.check_refused(Operand::RowIndices)?;
            self.fixture.inputs.table = whole;
        }
        Ok(())
    }

    fn check_refused(&mut self, short: Operand) -> Result<()> {
        match self.launch(self.plan) {
            Err(Error::ShortBuffer { operand, .. }) if operand == short => Ok(()),
            other => bail!("with {short} one element short, the launch gave {other:?}"),
        }
    }

    fn view(&mut self, operand: Operand) -> Option<&mut Range<usize>> {
        let matrix = if operand == Operand::D {
            Some(&mut self.fixture.d)
        } else {
            self.fixture.inputs.get_mut(operand)
        };
        matrix.map(|matrix| &mut matrix.view)
    }

    /// The plan that takes the product away again.
    fn undo(&self) -> Result<Plan> {
        let gemm = self.plan.gemm();
        Ok(self.gpu.plan_with(self.plan.kernel(), gemm.with_alpha(-gemm.alpha()))?)
    }

    fn elsewhere(&mut self) -> Result<()> {
        // Fresh copies, so that the thread has something of its own to drop.
        let fleeting = self.fixture.fresh_inputs()?;
        let plan = self.plan;
        let other = self.gpu.context().new_stream()?;
        let d = &mut self.fixture.d;
        let launch = move || fleeting.launch(plan, &mut plan.workspace(&other)?, d);
        let outcome = thread::scope(|scope| scope.spawn(launch).join());
        Ok(outcome.map_err(|_| anyhow!("the launching thread panicked"))??)
    }

    fn replay(&mut self) -> Result<()> {
        let fixture = &mut self.fixture;
        fixture.clear_a()?;
        // SAFETY: the plan is for the fixture's product, and the graph goes with this call.
        let graph = Replay::new(&self.stream, 1, unsafe { fixture.enqueue(self.plan.clone()) }?)?;
        ensure!(fixture.output_is(&fixture.host.d)?, "the kernel ran while it was being captured");
        graph.launch()?;
        fixture.restore()?;
        graph.launch()?;
        Ok(self.stream.synchronize()?)
    }

    fn round_trips(&mut self, count: usize) -> Result<()> {
        let undo = self.undo()?;
        let launches = 2 * count;
        for plan in [self.plan, &undo].into_iter().cycle().take(launches) {
            self.launch(plan)?;
        }
        let is_unchanged = self.fixture.output_is(&self.fixture.host.d)?;
        ensure!(is_unchanged, "not all of {launches} launches gave the same product");
        self.once()
    }

    fn repeat(&mut self, count: usize) -> Result<()> {
        // What this leaves in the workspace is of no use to the launches after it.
        self.fixture.clear_a()?;
        self.once()?;
        self.fixture.restore()?;
        self.once()?;
        let first = self.fixture.output()?;
        for turn in 2..=count {
            self.fixture.restore_output()?;
            self.once()?;
            ensure!(
                self.fixture.output_is(&first)?,
                "launch {turn} gave other bits than the first"
            );
        }
        Ok(())
    }

    fn chain(&mut self) -> Result<()> {
        let pointers = self.fixture.pointers(0);
        let mut links = Vec::new();
        let originals = self.fixture.fresh_inputs()?;
        for operand in [Operand::A, Operand::B] {
            if self.can_rewrite() && originals.get(operand).is_some() {
                let [original, input] =
                    [&originals, &self.fixture.inputs].map(|all| all.matrix(operand));
                links.extend(self.rewrite(operand, original, input)?);
            }
            links.push((self.plan.clone(), pointers));
        }
        links.push((self.undo()?, pointers));
        let mut gate = Gate::new(self.gpu.context())?;
        gate.hold(&[&self.stream])?;
        for (plan, pointers) in &links {
            // SAFETY: each buffer has the size that its plan needs, and is freed in the order of
            // this stream.
            unsafe { plan.run_raw(&self.stream, &mut self.scratch, *pointers) }?;
        }
        Ok(self.stream.synchronize()?)
    }

    /// Whether the kernel takes an input's sizes, and copies any bytes of it as they are. Those of
    /// -1 as an i8 would be a float's NaN.
    fn can_rewrite(&self) -> bool {
        let kernel = self.plan.kernel();
        let keeps_bytes = kernel.dtype() != DType::I8 || kernel.output() == DType::I32;
        let has_table = kernel.has_indexed_rows() || self.plan.gemm().groups().is_some();
        keeps_bytes && !kernel.is_specialised() && !has_table
    }

    /// Two launches with nothing to sum, which take an input's rows for those of their D. The
    /// first clears it, and the second copies the original back from C.
    fn rewrite(
        &self,
        operand: Operand,
        original: &Uploaded,
        input: &Uploaded,
    ) -> Result<[(Plan, Pointers); 2]> {
        let (kernel, gemm) = (self.plan.kernel(), self.plan.gemm());
        let (rows, output_bytes) = (gemm.storage(operand).rows, gemm.output().bytes());
        ensure!(
            input.view.len().is_multiple_of(rows * output_bytes),
            "a chain needs dense inputs whose rows are a whole number of D's elements"
        );
        let clear = kernel.product([rows, input.view.len() / rows / output_bytes, 0]);
        let clear = clear.with_dependent_launch(gemm.has_dependent_launch());
        let (from, to) = (original.address(0), input.address(0));
        let mut pointers = Pointers::new(from, from, to).with_c(from);
        if gemm.scaling() != Scaling::None {
            pointers = pointers.with_scales(from, from);
        }
        let link = |gemm| self.gpu.plan_with(kernel, gemm).map(|plan| (plan, pointers));
        Ok([link(clear)?, link(clear.with_beta(1.0))?])
    }
}
