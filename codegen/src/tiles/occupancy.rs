//! The registers and shared memory of an SM, and how many blocks they allow.

use tilebake_dispatch::Arch;
use tilebake_dispatch::internal::reserved_shared_bytes;

use crate::ptx::WARP_SIZE;

/// An SM has four schedulers, each with a tensor core and a quarter of the registers.
pub(crate) const QUADRANTS: u32 = 4;
const REGISTERS_PER_SM: u32 = 65536;
const MAX_REGISTERS_PER_THREAD: u32 = 255;
/// The least that any architecture allows.
const MAX_BLOCKS_PER_SM: u32 = 16;
const MAX_WARPS_PER_SM: u32 = 32;
/// A spill costs more than one more resident block gains, so that block needs this margin.
const SPARE_REGISTERS: u32 = 16;

fn shared_bytes_per_sm(arch: Arch) -> u32 {
    arch.shared_bytes_per_block() + reserved_shared_bytes(arch.capability())
}

/// The most that a block can have if two are to share an SM.
pub(crate) fn half_of_shared_bytes(arch: Arch) -> u32 {
    shared_bytes_per_sm(arch) / 2 - reserved_shared_bytes(arch.capability())
}

/// The registers that each thread can have when this many warps share an SM.
pub(crate) fn register_limit(warps: u32) -> u32 {
    let per_thread = REGISTERS_PER_SM / (warps.next_multiple_of(QUADRANTS) * WARP_SIZE);
    // They are handed out in eights.
    (per_thread / 8 * 8).min(MAX_REGISTERS_PER_THREAD)
}

/// The blocks that can share an SM, without forcing ptxas to spill.
pub(crate) fn blocks_per_sm(arch: Arch, threads: u32, registers: u32, shared_bytes: u32) -> u32 {
    let warps = threads / WARP_SIZE;
    let by_shared =
        shared_bytes_per_sm(arch) / (shared_bytes + reserved_shared_bytes(arch.capability()));
    let most = by_shared.min(MAX_WARPS_PER_SM / warps).min(MAX_BLOCKS_PER_SM);
    let wanted = (registers + SPARE_REGISTERS).min(MAX_REGISTERS_PER_THREAD);
    (1..=most).rfind(|blocks| wanted <= register_limit(blocks * warps)).unwrap_or(1)
}
