//! One shape, checked and then timed in turns with its peers.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tilebake::cpu::{Cpu, Element, Plan};
use tilebake::{DType, Gemm, Operand, bf16, f16};

use super::elements;
use crate::cpu::turns::burst;
use crate::memory::ensure_room;
use crate::peers::cpu::{Float, Peer};
use crate::reference::Fill;
use crate::reference::gemm::{Case, HostOperands, Reference, operand_bytes, span_bytes};
use crate::timing::{Timing, cold_copies, race};

/// A turn is a burst of calls that lasts at least this long.
const TURN: Duration = Duration::from_millis(20);
/// There are at least the first so many rounds, and up to the second while `BUDGET` lasts.
const ROUNDS: [usize; 2] = [15, 41];
const BUDGET: Duration = Duration::from_secs(4);
/// OpenBLAS's threads spin for about a tenth of a second after a call, and would slow the next turn.
const SETTLING: Duration = Duration::from_millis(150);
/// Up to so many rows, a model reads each weight once for a token, so it must come from memory.
const DECODE_ROWS: usize = 64;
const MOST_COPIES: usize = 4096;
/// The multiplies that one check spends.
const CHECK_BUDGET: usize = 1 << 22;

pub struct Timer<'a> {
    pub cpu: &'a Cpu,
    pub plan: &'a Plan,
    pub peers: &'a [Peer],
    /// What calls must read before they come back to the same weights.
    pub cold_bytes: usize,
    pub is_rehearsal: bool,
}

impl Timer<'_> {
    /// Ours and then each peer's. In a rehearsal, nothing.
    pub fn run(&self) -> Result<Vec<Timing>> {
        let dtype = self.plan.gemm().dtype();
        let is_widened = self.plan.gemm().output() == DType::F32;
        match dtype {
            DType::F32 => self.of::<f32, f32, f32>(),
            DType::F64 => self.of::<f64, f64, f64>(),
            DType::Bf16 if is_widened => self.of::<bf16, f32, f32>(),
            DType::Bf16 => self.of::<bf16, bf16, f32>(),
            DType::F16 if is_widened => self.of::<f16, f32, f32>(),
            DType::F16 => self.of::<f16, f16, f32>(),
            DType::E4m3
            | DType::E5m2
            | DType::I8
            | DType::I32
            | DType::I64
            | DType::U8
            | DType::U32 => {
                bail!("the CPU has no {dtype}")
            }
            _ => bail!("{dtype} is missing from the benchmark"),
        }
    }

    /// Of B, for calls to take in turn.
    pub(super) fn copies(&self) -> usize {
        let gemm = self.plan.gemm();
        let is_cold = gemm.m() <= DECODE_ROWS && !self.is_rehearsal;
        let copies = cold_copies(span_bytes(&gemm, Operand::B) as f64, self.cold_bytes as f64);
        if is_cold { copies.min(MOST_COPIES) } else { 1 }
    }

    /// We multiply `T` into `U`, and the peers `P`, which is the type of the sums.
    fn of<T: Element, U: Element, P: Float>(&self) -> Result<Vec<Timing>> {
        let gemm = self.plan.gemm();
        let wide = Gemm::new(gemm.m(), gemm.n(), gemm.k(), gemm.dtype().sum_type(), gemm.layout());
        let wide = wide.with_batches(gemm.batches());
        let copies = self.copies();
        let mut ours = CpuFixture::<T, U>::new(gemm, copies)?;
        let mut theirs = CpuFixture::<P, P>::new(wide, copies)?;

        let mut scratch = self.cpu.workspace();
        let mut run_ours =
            |[a, b]: [&[T]; 2], d: &mut [U]| Ok(self.plan.run(&mut scratch, a, b, d)?);
        let run_peer = |peer: Peer| {
            move |factors: [&[P]; 2], d: &mut [P]| {
                peer.multiply(&wide, self.cpu.threads(), factors, d);
                Ok(())
            }
        };
        ours.check(&mut run_ours).context("tilebake")?;
        for &peer in self.peers {
            theirs.check(run_peer(peer)).context(peer.name())?;
        }
        if self.is_rehearsal {
            return Ok(Vec::new());
        }
        self.take_turns(&mut |peer| match peer {
            None => ours.call(&mut run_ours),
            Some(peer) => theirs.call(run_peer(peer)),
        })
    }

    fn take_turns(&self, call: &mut dyn FnMut(Option<Peer>) -> Result<()>) -> Result<Vec<Timing>> {
        let contenders: Vec<_> =
            [None].into_iter().chain(self.peers.iter().copied().map(Some)).collect();
        let start = Instant::now();
        let rounds =
            (0..ROUNDS[1]).take_while(|&round| round < ROUNDS[0] || start.elapsed() < BUDGET);
        let mut spins = self.peers.iter().any(|peer| peer.is_openblas());
        let mut latest_us = vec![0.0; contenders.len()];
        race(contenders.len(), rounds, |index| {
            let contender = contenders[index];
            let is_openblas = contender.is_some_and(Peer::is_openblas);
            if std::mem::replace(&mut spins, is_openblas) && !is_openblas && self.cpu.threads() > 1
            {
                thread::sleep(SETTLING);
            }
            // An untimed burst wakes the contender's threads, unless a call is too long to care.
            if latest_us[index] < 2e6 * TURN.as_secs_f64() {
                burst(TURN / 2, || call(contender))?;
            }
            latest_us[index] = burst(TURN, || call(contender))?;
            Ok(latest_us[index])
        })
    }
}

/// One side's operands, in buffers such as a program would have.
struct CpuFixture<T, U> {
    case: Case,
    host: HostOperands,
    a: Vec<T>,
    /// The copies of B, which calls take in turn.
    weights: Vec<Vec<T>>,
    d: Vec<U>,
    calls: usize,
}

impl<T: Element, U: Element> CpuFixture<T, U> {
    fn new(gemm: Gemm, copies: usize) -> Result<Self> {
        let case = Case::new("timed", gemm, Fill::Random).without_margins();
        let host = HostOperands::new(&case)?;
        // A call may pack A.
        let weight_bytes = span_bytes(&gemm, Operand::B) as f64 * copies as f64;
        ensure_room(2.0 * operand_bytes(&gemm) as f64 + weight_bytes, "timing it")?;
        let a = elements(host.matrix(Operand::A))?.to_vec();
        let weights = vec![elements(host.matrix(Operand::B))?.to_vec(); copies];
        Ok(Self { case, host, a, weights, d: Vec::new(), calls: 0 })
    }

    fn call(&mut self, run: impl FnOnce([&[T]; 2], &mut [U]) -> Result<()>) -> Result<()> {
        self.calls += 1;
        run([&self.a, &self.weights[self.calls % self.weights.len()]], &mut self.d)
    }

    fn check(&mut self, run: impl FnOnce([&[T]; 2], &mut [U]) -> Result<()>) -> Result<()> {
        self.d = elements(&self.host.d)?.to_vec();
        self.call(run)?;
        compare(&self.case, &self.host, &self.d)
    }
}

pub(super) fn compare<T: Element>(case: &Case, host: &HostOperands, d: &[T]) -> Result<()> {
    // SAFETY: an element has no padding, so each of its bytes is a valid u8.
    let (_, bytes, _) = unsafe { d.align_to::<u8>() };
    let reference = Reference { case, operands: host, budget: CHECK_BUDGET };
    reference.compare(&host.d.with_buffer(bytes.to_vec())).map(drop)
}
