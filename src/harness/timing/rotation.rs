//! Copies of the operands, so that none is still in the cache when its turn comes again.

use tilebake::Device;

/// Between two uses of a copy, this many times the size of L2 passes through it.
const L2_TURNOVERS: f64 = 3.0;

/// How many copies of the operands there are, and how many launches one replay holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    pub copies: usize,
    pub launches: usize,
}

impl Rotation {
    pub const ONCE: Self = Self { copies: 1, launches: 1 };
    pub const PAIR: Self = Self { copies: 2, launches: 2 };

    /// A replay of about `replay_us` or more, which goes through all copies equally often.
    pub fn new(copies: usize, launch_us: f64, replay_us: f64) -> Self {
        let wanted = (replay_us / launch_us) as usize;
        Self { copies, launches: (wanted / copies).max(1) * copies }
    }
}

/// How many copies of `bytes` put `cold_bytes` between two uses of one. A pass over more than that
/// evicts its own start, so one copy will do.
pub fn cold_copies(bytes: f64, cold_bytes: f64) -> usize {
    if bytes >= cold_bytes { 1 } else { ((cold_bytes / bytes).ceil() as usize).saturating_add(1) }
}

/// The same for a GPU's L2.
pub fn copies_past_l2(bytes: f64, device: Device) -> usize {
    cold_copies(bytes, L2_TURNOVERS * f64::from(device.hardware().l2_bytes))
}
