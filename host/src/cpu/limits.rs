//! What this machine can do at best: FMAs from registers, and reads from memory.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use tilebake::cpu::Isa;

const TRIALS: usize = 9;
/// Each trial of the FMA loop takes some tens of milliseconds.
const TURNS: usize = 1 << 23;
/// Read side by side, which is what draws the most from memory.
const STREAMS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// In f32. Nothing without vector FMAs.
    pub gflops: Option<f64>,
    pub gb_per_s: f64,
}

impl Limits {
    /// The best of several trials. `bytes` must be far more than the caches hold.
    pub fn measure(isa: Isa, threads: usize, bytes: usize) -> Self {
        let gflops = (isa != Isa::Portable).then(|| best_rate(threads, |_| multiply_adds(isa) * 2));
        // Odd lengths keep the streams out of each other's cache sets.
        let share = ((bytes / threads / STREAMS / size_of::<Line>()) | 1) * STREAMS;
        let memory = vec![[1; _]; share * threads];
        Self {
            gflops,
            gb_per_s: best_rate(threads, |thread| read(&memory[thread * share..][..share])),
        }
    }
}

/// In billions a second, of what `work` says that it has done.
fn best_rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let (barrier, work) = (&Barrier::new(threads), &work);
    let trials = move |thread| {
        let trial = |_| {
            barrier.wait();
            let start = Instant::now();
            (start, work(thread), Instant::now())
        };
        std::array::from_fn::<_, TRIALS, _>(trial)
    };
    let runs: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || trials(thread))).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    });
    let rate = |trial: usize| {
        let all = || runs.iter().map(|run| run[trial]);
        let time = all().map(|run| run.2).max()? - all().map(|run| run.0).min()?;
        Some(all().map(|run| run.1 as f64).sum::<f64>() / time.as_nanos() as f64)
    };
    (0..TRIALS).filter_map(rate).fold(0.0, f64::max)
}

type Line = [u64; 8];

/// One load brings in a whole cache line.
fn read(memory: &[Line]) -> usize {
    let length = memory.len() / STREAMS;
    let streams: [_; STREAMS] = std::array::from_fn(|index| &memory[index * length..][..length]);
    black_box(
        (0..length).fold(0, |sum, at| streams.iter().fold(sum, |sum, lines| sum ^ lines[at][0])),
    );
    size_of_val(memory)
}

/// Runs independent FMAs on whole vectors, and tells how many lanes' worth. The processor must have them.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn multiply_adds(isa: Isa) -> usize {
    cfg_select! {
        target_arch = "x86_64" => {
            macro_rules! run {
                ($fma:literal) => {
                    // SAFETY: it touches only registers, which it gives up.
                    unsafe {
                        std::arch::asm!(
                            "vzeroall", "2:", ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11", $fma, ".endr",
                            "dec rcx", "jnz 2b", "vzeroupper",
                            inout("rcx") TURNS => _, clobber_abi("sysv64"), options(nomem, nostack),
                        )
                    }
                };
            }
            if isa == Isa::Avx512 {
                run!(r"vfmadd231ps zmm\sum,zmm14,zmm15");
                TURNS * 12 * 16
            } else {
                run!(r"vfmadd231ps ymm\sum,ymm14,ymm15");
                TURNS * 12 * 8
            }
        }
        target_arch = "aarch64" => {
            // SAFETY: it touches only registers, which it gives up.
            unsafe {
                std::arch::asm!(
                    ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20", r"movi v\sum\().16b,#0", ".endr",
                    "2:", ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19",
                    r"fmla v\sum\().4s,v20.4s,v20.4s", ".endr", "subs x0,x0,#1", "b.ne 2b",
                    inout("x0") TURNS => _, clobber_abi("C"), options(nomem, nostack),
                );
            }
            TURNS * 20 * 4
        }
        _ => 0,
    }
}
