//! Copies of the operands, so that none is still in the cache when its turn comes again.

use tilebake::Device;
use tilebake_host::timing::cold_copies;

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

/// How many copies of `bytes` put a GPU's L2 several times between two uses of one.
pub fn copies_past_l2(bytes: f64, device: Device) -> usize {
    cold_copies(bytes, L2_TURNOVERS * f64::from(device.hardware().l2_bytes))
}
