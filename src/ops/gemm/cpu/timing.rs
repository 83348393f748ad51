//! One shape, checked and then timed in turns with its peers.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tilebake::cpu::{Cpu, Element, Plan};
use tilebake::{DType, Gemm, bf16, f16};

use crate::harness::timing::{Timing, cold_copies, race};
use crate::peers::cpu::{Float, Peer};
use crate::target::Scale;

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
const MOST_ELEMENTS: usize = 1 << 30;
const SAMPLES: usize = 256;

pub struct Timer<'a> {
    pub cpu: &'a Cpu,
    pub plan: &'a Plan,
    pub peers: &'a [Peer],
    /// What calls must read before they come back to the same weights.
    pub cold_bytes: usize,
    pub scale: Scale,
}

impl Timer<'_> {
    /// Ours and then each peer's. In a rehearsal, nothing.
    pub fn run(&self) -> Result<Vec<Timing>> {
        match self.plan.gemm().dtype() {
            DType::F32 => self.of::<f32, f32>(|x| x, f64::from),
            DType::F64 => self.of::<f64, f64>(f64::from, |x| x),
            DType::Bf16 => self.of::<bf16, f32>(bf16::from_f32, bf16::to_f64),
            DType::F16 => self.of::<f16, f32>(f16::from_f32, f16::to_f64),
            other => bail!("the CPU has no {other}"),
        }
    }

    /// We multiply `T`, and the peers the same values as `P`.
    fn of<T: Element, P: Float>(
        &self,
        narrow: fn(f32) -> T,
        widen: fn(T) -> f64,
    ) -> Result<Vec<Timing>> {
        let (gemm, threads) = (self.plan.gemm(), self.cpu.threads());
        let [a_len, b_len, d_len] =
            [[gemm.m(), gemm.k()], [gemm.n(), gemm.k()], [gemm.m(), gemm.n()]]
                .map(|[rows, columns]| (rows * columns).saturating_mul(gemm.batches()[1]));
        ensure!(
            a_len.max(b_len).max(d_len) <= MOST_ELEMENTS,
            "an operand has over {MOST_ELEMENTS} elements"
        );
        let is_cold = gemm.m() <= DECODE_ROWS && self.scale == Scale::Full;
        let b_bytes = (b_len * size_of::<T>()).max(1);
        let copies = if is_cold {
            cold_copies(b_bytes as f64, self.cold_bytes as f64).min(MOST_COPIES)
        } else {
            1
        };
        // Each side has its own operands, and may pack A.
        let elements = 2.0 * a_len as f64 + b_len as f64 * copies as f64 + d_len as f64;
        crate::memory::ensure_room(elements * size_of::<(T, P)>() as f64, "timing it")?;

        let mut rng = fastrand::Rng::with_seed(1);
        let [a, b] = [a_len, b_len]
            .map(|len| Vec::from_iter((0..len).map(|_| narrow(2.0 * rng.f32() - 1.0))));
        let [wide_a, wide_b] =
            [&a, &b].map(|own| Vec::from_iter(own.iter().map(|&x| P::from(widen(x) as f32))));

        let (weights, wide_weights) = (vec![b; copies], vec![wide_b; copies]);
        let (mut scratch, mut calls) = (self.cpu.workspace(), 0);
        let (mut d, mut wide_d) = (vec![narrow(f32::NAN); d_len], vec![P::from(f32::NAN); d_len]);

        let factors = [&*wide_a, &*wide_weights[0]];
        self.plan.run(&mut scratch, &a, &weights[0], &mut d)?;
        check("tilebake", &gemm, gemm.output(), factors, |at| widen(d[at]))?;
        for peer in self.peers {
            wide_d.fill(P::from(f32::NAN));
            peer.multiply(&gemm, threads, factors, &mut wide_d);
            check(peer.name(), &gemm, gemm.dtype().sum_type(), factors, |at| wide_d[at].into())?;
        }
        if self.scale == Scale::Rehearsal {
            return Ok(Vec::new());
        }
        self.take_turns(&mut |peer| {
            calls += 1;
            match peer {
                None => self.plan.run(&mut scratch, &a, &weights[calls % copies], &mut d)?,
                Some(peer) => peer.multiply(
                    &gemm,
                    threads,
                    [&wide_a, &wide_weights[calls % copies]],
                    &mut wide_d,
                ),
            }
            Ok(())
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

/// The microseconds that a call takes.
fn burst(length: Duration, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let (start, mut calls) = (Instant::now(), 0.0);
    while calls == 0.0 || start.elapsed() < length {
        call()?;
        calls += 1.0;
    }
    Ok(1e6 * start.elapsed().as_secs_f64() / calls)
}

/// Compares a sample of a result in `output`, its corners included, with sums in f64.
fn check<P: Float>(
    who: &str,
    gemm: &Gemm,
    output: DType,
    [a, b]: [&[P]; 2],
    d: impl Fn(usize) -> f64,
) -> Result<()> {
    let (m, n, k, layout) = (gemm.m(), gemm.n(), gemm.k(), gemm.layout());
    let epsilon = |dtype| match dtype {
        DType::Bf16 => bf16::EPSILON.into(),
        DType::F16 => f16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let (mut rng, len) = (fastrand::Rng::with_seed(2), gemm.batches()[1] * m * n);
    for at in [0, len - 1].into_iter().chain((0..SAMPLES).map(|_| rng.usize(..len))) {
        let (product, i, j) = (at / (m * n), at / n % m, at % n);
        let term = |step: usize| {
            let a = a
                [product * m * k + if layout.transposes_a() { step * m + i } else { i * k + step }];
            let b = b
                [product * n * k + if layout.transposes_b() { j * k + step } else { step * n + j }];
            a.into() * b.into()
        };
        let (want, size) =
            (0..k).map(term).fold((0.0, 0.0), |(sum, size), x: f64| (sum + x, size + x.abs()));
        let bound =
            k as f64 * epsilon(output.sum_type()) * size + epsilon(output) * want.abs().max(1e-4);
        ensure!(
            (d(at) - want).abs() <= bound,
            "{who} gives {} for D[{i}, {j}], which is {want}",
            d(at)
        );
    }
    Ok(())
}
