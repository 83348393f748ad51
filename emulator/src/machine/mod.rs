//! Runs a launch: its blocks on host threads, each block's warps in turns, each warp as a whole.

mod access;
mod barrier;
mod block;
mod collective;
mod copy;
mod execute;
mod grid;
mod matrix;
mod mma;
mod order;
mod shared;
mod traffic;
mod warp;

use crate::memory::AddressSpace;
use crate::model::Spec;
use crate::program::{Kernel, Thread};
use crate::{Fault, FaultKind, Schedule};

pub(crate) use shared::SHARED_BASE;

/// Everything that stays the same while a kernel runs.
pub(crate) struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub parameters: &'a [u8],
    /// The addresses of the module's variables.
    pub variables: &'a [u64],
    pub memory: &'a AddressSpace,
    pub gpu: Spec,
    pub schedule: Schedule,
    /// The only blocks to run, in ascending order.
    pub block_filter: Option<&'a [u64]>,
}

impl Launch<'_> {
    fn threads_per_block(&self) -> u32 {
        self.block.iter().product()
    }

    fn shared_bytes(&self) -> u32 {
        self.kernel.static_shared_bytes + self.dynamic_shared_bytes
    }

    fn thread(&self, block_index: u64, index: u32) -> Thread {
        Thread {
            grid: self.grid,
            block: self.block,
            block_index,
            index,
            multiprocessors: self.gpu.multiprocessors,
            warps_per_multiprocessor: self.gpu.threads_per_sm / 32,
            dynamic_shared_bytes: self.dynamic_shared_bytes,
        }
    }

    fn report(&self, block_index: u64, violation: &Violation) -> Fault {
        let &Violation { kind, site, ref detail, other } = violation;
        let tuple = |[x, y, z]: [u64; 3]| format!("({x}, {y}, {z})");
        let thread = |site: Site| self.thread(block_index, site.thread);
        let line = |site: Site| self.kernel.code[site.pc].line;
        let quote = |site| format!("line {}: {}", line(site), self.kernel.line_text(line(site)));
        let mut message = format!(
            "{} in kernel `{}`, block {}, thread {}: {detail}\n  {}",
            kind.title(),
            self.kernel.name,
            tuple(thread(site).block_coordinates()),
            tuple(thread(site).coordinates()),
            quote(site),
        );
        if let Some(other) = other {
            let thread = tuple(thread(other).coordinates());
            message += &format!("\n  and thread {thread} at {}", quote(other));
        }
        Fault::new(kind, line(site), message)
    }
}

/// A thread of a block, at an instruction.
#[derive(Clone, Copy)]
struct Site {
    thread: u32,
    pc: usize,
}

impl Site {
    fn new(warp: usize, lane: usize, pc: usize) -> Self {
        Self { thread: (32 * warp + lane) as u32, pc }
    }

    #[cold]
    fn violation(self, kind: FaultKind, detail: impl Into<String>) -> Box<Violation> {
        Box::new(Violation { kind, site: self, detail: detail.into(), other: None })
    }
}

/// A fault, before it is put into words.
struct Violation {
    kind: FaultKind,
    site: Site,
    detail: String,
    other: Option<Site>,
}

impl Violation {
    fn against(mut self: Box<Self>, other: Site) -> Box<Self> {
        self.other = Some(other);
        self
    }
}

type Result<T = ()> = std::result::Result<T, Box<Violation>>;

/// The positions of the set bits of a mask of lanes or warps, lowest first.
fn each(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| first(mask))?;
        mask &= mask - 1;
        Some(position)
    })
}

/// The lowest set bit of a mask that is not empty.
fn first(mask: u32) -> usize {
    mask.trailing_zeros() as usize % 32
}

/// The members of `mask` for which `holds` is true.
fn select(mask: u32, holds: impl Fn(usize) -> bool) -> u32 {
    each(mask).fold(0, |selected, position| selected | u32::from(holds(position)) << position)
}
