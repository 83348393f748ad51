//! Contenders on the CPU, timed in turns.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tilebake::cpu::__private::Machine;

use crate::timing::{Timing, race};

/// A turn is a burst of calls that lasts at least this long.
const TURN: Duration = Duration::from_millis(20);
/// There are at least the first so many rounds, and up to the second while `BUDGET` lasts.
const ROUNDS: [usize; 2] = [3, 41];
const BUDGET: Duration = Duration::from_millis(1500);

pub type Contender<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

/// What calls must read before they come back to the same memory, for it to have left the caches.
pub fn cold_bytes() -> usize {
    (8 * Machine::detect().caches[2]).clamp(64 << 20, 1 << 30)
}

/// The microseconds that a call takes.
pub fn burst(length: Duration, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    let mut calls = 0.0;
    while calls == 0.0 || start.elapsed() < length {
        call()?;
        calls += 1.0;
    }
    Ok(1e6 * start.elapsed().as_secs_f64() / calls)
}

/// Each has already run once.
pub fn take_turns(contenders: &mut [Contender<'_>]) -> Result<Vec<Timing>> {
    let start = Instant::now();
    let rounds = (0..ROUNDS[1]).take_while(|&round| round < ROUNDS[0] || start.elapsed() < BUDGET);
    let mut latest_us = vec![f64::INFINITY; contenders.len()];
    race(contenders.len(), rounds, |index| {
        // An untimed burst wakes the contender's threads, unless a call is too long to care.
        if latest_us[index] < 2e6 * TURN.as_secs_f64() {
            burst(TURN / 2, &mut contenders[index])?;
        }
        latest_us[index] = burst(TURN, &mut contenders[index])?;
        Ok(latest_us[index])
    })
}

/// Times a call that moves so many bytes beside the C library's copy of half as many, on as many
/// threads.
pub fn beside_a_copy(call: Contender<'_>, bytes: usize, threads: usize) -> Result<Vec<Timing>> {
    let share = (bytes / 2).div_ceil(threads);
    let [from, mut to] = [1u8, 2].map(|byte| vec![byte; bytes / 2]);
    let copy = || {
        thread::scope(|scope| {
            let mut parts = to.chunks_mut(share).zip(from.chunks(share));
            let own = parts.next();
            parts.for_each(|(to, from)| _ = scope.spawn(|| to.copy_from_slice(from)));
            own.into_iter().for_each(|(to, from)| to.copy_from_slice(from));
        });
        Ok(())
    };
    take_turns(&mut [call, Box::new(copy)])
}
