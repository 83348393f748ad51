//! One GEMM workload in the child process: its contenders' kernels, and the operands that they share.

pub mod checker;
pub mod comparer;
pub mod compiler;

use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::__private::Tables;
use tilebake::{Gemm, Gpu, Kernel, Operand, Plan, Split};
use tilebake_build::internal::parse_config;
use tilebake_dispatch::internal::{GemmConfig, Workload};

use self::checker::Referee;
use self::compiler::Foundry;
use super::planted;
use super::{Case, Fill};
use crate::harness::timing::Stopwatch;
use crate::harness::tune::protocol::Entrant;
use crate::harness::tune::rig::{Replay, Rig};
use crate::harness::tune::worker::Stage;
use crate::ops::gemm;
use crate::reference::gemm::host::{products, span_bytes};
use crate::reference::gemm::operands::HostOperands;
use crate::target::Target;

/// A replay this long makes the cost of starting it, and the events' resolution, negligible.
pub const REPLAY_MICROSECONDS: f64 = 1000.0;
/// Between two uses of a copy of the operands, this many times the size of L2 passes through it.
const L2_TURNOVERS: u64 = 3;
const MOST_COPIES: usize = 512;
/// Of a product with more multiplies, the emulator checks a sample of the blocks, and replays nothing.
const MOST_EMULATED: usize = 1 << 20;

pub struct Track<'a> {
    target: &'a Target,
    foundry: &'a Foundry,
    gpu: Gpu,
    stopwatch: Stopwatch,
    workload: Workload,
    lanes: Vec<Lane>,
    /// For each lane. They are dropped before the rigs, whose memory they use.
    replays: Vec<Option<Replay>>,
    rigs: Option<Rigs>,
}

struct Rigs {
    referee: Referee,
    timed: Rig,
    /// In one replay.
    launches: usize,
}

/// A workload's operands on the host, which can be made while the GPU is busy with another.
pub struct Supplies {
    /// Small integers, on which one misplaced element shows.
    exact: (Case, HostOperands),
    /// Data that draws the power that real data does.
    timed: HostOperands,
}

impl Supplies {
    /// Nothing, for a product that is too large to emulate whole. `memory` is the GPU's, in bytes.
    pub fn new(gemm: Gemm, memory: usize, is_emulated: bool) -> Result<Option<Self>> {
        // Two to time and one to check with, which has two more of D.
        let copies = [(operand_bytes(&gemm), 3), (span_bytes(&gemm, Operand::D), 2)];
        let bytes = copies
            .iter()
            .fold(0u64, |all, (own, count)| all.saturating_add(own.saturating_mul(*count)));
        ensure!(
            bytes < memory as u64,
            "the copies of its operands take {} MiB, and do not fit the GPU",
            bytes >> 20
        );
        let multiplies =
            [gemm.m(), gemm.n(), gemm.k()].into_iter().fold(products(&gemm), usize::saturating_mul);
        if is_emulated && multiplies > MOST_EMULATED {
            return Ok(None);
        }
        let case = Case::new("tuning", gemm, Fill::Integers);
        Ok(Some(Self {
            timed: HostOperands::new(&Case::new("tuning", gemm, Fill::Normal).without_margins())?,
            exact: (case.clone(), HostOperands::new(&case)?),
        }))
    }
}

fn operand_bytes(gemm: &Gemm) -> u64 {
    let operands = gemm.operands().filter(|&operand| operand != Operand::C);
    operands.map(|operand| span_bytes(gemm, operand)).fold(0, u64::saturating_add)
}

/// A contender, whose kernel is generated when it is first needed.
struct Lane {
    config: GemmConfig,
    split: Split,
    fault: Option<usize>,
    kernel: OnceLock<&'static Kernel>,
}

impl Lane {
    fn plan(&self, foundry: &Foundry, gpu: &Gpu, gemm: Gemm) -> Result<Plan, tilebake::Error> {
        let kernel = self.kernel.get_or_init(|| {
            let kernel = foundry.kernel(self.config);
            self.fault.map_or(kernel, |fault| planted::kernels(kernel)[fault])
        });
        gpu.plan_with(kernel, gemm.with_split(self.split))
    }
}

impl<'a> Track<'a> {
    /// `modelled_us` is about what one launch takes.
    pub fn new(
        target: &'a Target,
        foundry: &'a Foundry,
        stream: &Arc<CudaStream>,
        (workload, supplies): (Workload, Option<Supplies>),
        entrants: &[Entrant],
        modelled_us: f64,
    ) -> Result<Self> {
        let lane = |&Entrant { ref kernel, parts, fault }: &Entrant| {
            let config = parse_config::<Gemm>(kernel, &workload)?;
            Ok(Lane { config, split: parts.into(), fault, kernel: OnceLock::new() })
        };
        let gpu = Tables::EMPTY.into_set().load(&target.context)?;
        let rigs = |supplies| Rigs::new(target, &gpu, stream, supplies, modelled_us);
        Ok(Self {
            target,
            foundry,
            stopwatch: Stopwatch::new(stream, !target.is_emulated())?,
            workload,
            lanes: entrants.iter().map(lane).collect::<Result<_>>()?,
            replays: entrants.iter().map(|_| None).collect(),
            rigs: supplies.map(rigs).transpose()?,
            gpu,
        })
    }

    fn plan(&self, lane: usize, gemm: Gemm) -> Result<Plan> {
        Ok(self.lanes[lane].plan(self.foundry, &self.gpu, gemm)?)
    }

    fn check_alone(&self, plan: &Plan) -> Result<()> {
        let case = Case::new("tuning", plan.gemm(), Fill::Integers);
        gemm::run_on(self.target, &self.gpu, plan.kernel(), &case).map(drop)
    }
}

impl Stage for Track<'_> {
    fn compile(&self) {
        let (foundry, gpu, gemm) = (self.foundry, &self.gpu, self.workload.largest());
        foundry.each(&self.lanes, |lane| _ = lane.plan(foundry, gpu, gemm));
    }

    /// Compares the largest product with the reference.
    fn check(&mut self, lane: usize) -> Result<()> {
        let plan = self.plan(lane, self.workload.largest())?;
        match &mut self.rigs {
            Some(rigs) => rigs.referee.check(&plan),
            None => self.check_alone(&plan),
        }
    }

    /// The same for the smallest. A declared kernel's range may start within the workload's.
    fn confirm(&mut self, lane: usize) -> Result<()> {
        // A later contender may have shown a fault in the result that this one was compared with.
        if self.rigs.is_some() {
            self.check(lane)?;
        }
        let wanted = self.workload.shape;
        let own = self.lanes[lane].config.shape.unwrap_or(wanted);
        let gemm =
            self.workload.product(own.m[0].max(wanted.m[0]), own.batch[0].max(wanted.batch[0]));
        if gemm == self.workload.largest() {
            return Ok(());
        }
        self.check_alone(&self.plan(lane, gemm)?)
    }

    fn time(&mut self, lane: usize) -> Result<Option<f64>> {
        let Some(Rigs { timed, launches, .. }) = &self.rigs else { return Ok(None) };
        let replay = match &mut self.replays[lane] {
            Some(replay) => replay,
            none => {
                let plan =
                    self.lanes[lane].plan(self.foundry, &self.gpu, self.workload.largest())?;
                // SAFETY: the track holds both the graph and the rig, and drops the graph first.
                none.insert(unsafe { timed.capture(&plan, *launches) }?)
            }
        };
        let time = self.stopwatch.time(&replay.graph)? / *launches as f64;
        Ok((!self.target.is_emulated()).then_some(time))
    }
}

impl Rigs {
    fn new(
        target: &Target,
        gpu: &Gpu,
        stream: &Arc<CudaStream>,
        Supplies { exact: (case, exact), timed }: Supplies,
        modelled_us: f64,
    ) -> Result<Self> {
        let (gemm, l2_bytes) = (case.gemm, gpu.device().hardware().l2_bytes);
        let (copies, launches) = match target.is_emulated() {
            true => (1, 1),
            false => rotation(operand_bytes(&gemm), l2_bytes, modelled_us),
        };
        let timed = Rig::new(stream, &gemm, &timed, copies)?;
        Ok(Self { referee: Referee::new(stream, case, exact)?, timed, launches })
    }
}

/// How many copies of the operands keep each out of L2 until its next turn, and how many launches go
/// through them in one replay.
fn rotation(bytes: u64, l2_bytes: u32, modelled_us: f64) -> (usize, usize) {
    let others = (L2_TURNOVERS * u64::from(l2_bytes)).div_ceil(bytes) as usize;
    let copies = (others + 1).min(MOST_COPIES);
    (copies, ((REPLAY_MICROSECONDS / modelled_us) as usize / copies).max(1) * copies)
}

#[cfg(test)]
mod tests {
    use super::rotation;

    #[test]
    fn a_replay_goes_through_all_copies_equally() {
        let l2_bytes = 50 << 20;
        assert_eq!(rotation(32 << 20, l2_bytes, 15.0), (6, 66));
        assert_eq!(rotation(400 << 20, l2_bytes, 1400.0), (2, 2));
        assert_eq!(rotation(1000, l2_bytes, 2.5), (512, 512));
    }
}
