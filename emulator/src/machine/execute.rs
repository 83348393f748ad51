//! One warp's turn: dispatching its operations, letting it diverge, and bringing it together.
//!
//! Each lane has its own program counter. A lane that comes to an instruction that needs other
//! lanes parks there, and the rest of the warp runs until they join it. If they never do, no other
//! warp can help, so that is a fault on the spot.

use super::block::Block;
use super::cluster::Common;
use super::global::Global;
use super::order::Level;
use super::warp::{Sleep, Strand, Wait, Warp};
use super::{Launch, Result, Site, Violation, each, first};
use crate::program::Op;
use crate::{Counters, FaultKind};

/// A strand that polls gives way to other lanes and warps this often.
const POLLS_PER_TURN: u32 = 32;

pub(super) struct Executor<'a> {
    pub launch: &'a Launch<'a>,
    pub global: &'a Global,
    pub common: &'a mut Common,
    pub counters: &'a mut Counters,
    pub warp: &'a mut Warp,
    /// The operation being executed.
    pub pc: usize,
    /// The operations left in this turn.
    pub fuel: u32,
}

impl<'a> Executor<'a> {
    pub fn site(&self, lane: usize) -> Site {
        Site::new(self.warp.id, lane, self.pc)
    }

    /// The warp's own block.
    pub fn block(&mut self) -> &mut Block {
        &mut self.common.blocks[self.warp.rank()]
    }

    /// The operation that a lane runs next.
    pub fn op_of(&self, lane: usize) -> &'a Op {
        &self.launch.kernel.code[self.warp.pcs[lane]].op
    }

    pub fn run(&mut self) -> Result {
        while self.fuel > 0 && self.warp.is_ready() {
            let Some(strand) = self.warp.next_strand(&self.launch.kernel.ranks) else {
                return Err(self.why_stuck());
            };
            self.run_strand(strand)?;
            if self.warp.parked != 0 {
                self.meet_at_collectives()?;
                self.meet_as_a_warp()?;
            }
        }
        Ok(())
    }

    /// Runs some lanes until they split up, park, exit, or catch up with other lanes.
    fn run_strand(&mut self, Strand { pc, lanes, next_rank }: Strand) -> Result {
        let kernel = self.launch.kernel;
        self.pc = pc;
        while self.fuel > 0 && kernel.ranks[self.pc] < next_rank {
            let instruction = &kernel.code[self.pc];
            self.fuel -= 1;
            self.warp.ticks += 1;
            self.counters.instructions += u64::from(instruction.cost > 0);
            self.common.slice.cost += u64::from(instruction.cost.max(1));
            let active = instruction.guard.map_or(lanes, |p| lanes & self.warp.lanes_where(p));
            if !instruction.fragments.is_empty() && active != 0 {
                let site = self.site(first(active));
                self.block().warpgroups.touch(&instruction.fragments, site)?;
            }
            match instruction.op {
                _ if active == 0 => {}
                Op::Branch { target, .. } if active == lanes => {
                    self.pc = target;
                    continue;
                }
                Op::Matrix(ref matrix) if active == u32::MAX => self.matrix(matrix)?,
                Op::Mbarrier(ref mbarrier) => {
                    if let Some(sleep) = self.mbarrier(mbarrier, active)? {
                        let lanes = lanes | self.warp.sleep.map_or(0, |earlier| earlier.lanes);
                        self.warp.sleep = Some(Sleep { lanes, ..sleep });
                        self.pc += 1;
                        break;
                    }
                }
                Op::Branch { .. }
                | Op::Exit
                | Op::Matrix(_)
                | Op::Warpgroup(_)
                | Op::Barrier(_)
                | Op::Collective(_) => {
                    return self.end_strand(&instruction.op, lanes, active);
                }
                ref op => self.execute(op, active)?,
            }
            self.pc += 1;
        }
        self.warp.jump(lanes, self.pc);
        Ok(())
    }

    /// Sends the `active` lanes of a strand one way, and the rest to the next operation.
    fn end_strand(&mut self, op: &Op, lanes: u32, active: u32) -> Result {
        let must_agree = match op {
            Op::Branch { is_uniform: true, .. } | Op::Matrix(_) | Op::Warpgroup(_) => {
                Some(FaultKind::DivergentInstruction)
            }
            Op::Barrier(barrier) if barrier.is_aligned => Some(FaultKind::DivergentBarrier),
            _ => None,
        };
        if let Some(kind) = must_agree.filter(|_| active != lanes) {
            let detail = format!("its guard holds in lanes {active:#010x} of {lanes:#010x} only");
            return Err(self.site(first(active)).violation(kind, detail));
        }
        self.warp.jump(lanes & !active, self.pc + 1);
        match *op {
            Op::Branch { target, .. } => self.warp.jump(active, target),
            Op::Exit => {
                self.warp.live &= !active;
                self.common.blocks[self.warp.rank()].barriers.note_exit(self.warp, active);
            }
            _ => {
                self.warp.jump(active, self.pc);
                self.warp.parked |= active;
            }
        }
        Ok(())
    }

    /// Executes an operation that needs no lanes but the `active` ones.
    fn execute(&mut self, op: &Op, active: u32) -> Result {
        match op {
            Op::Compute { dst, function } => {
                let values = function(&self.warp.rows);
                self.warp.write(*dst, active, &values);
            }
            Op::Clock(dst) => self.warp.write(*dst, active, &[self.warp.ticks; _]),
            Op::ActiveMask(dst) => self.warp.write(*dst, active, &[active.into(); _]),
            Op::Load(transfer) => self.load(transfer, active)?,
            Op::Store(transfer) => self.store(transfer, active)?,
            Op::Atomic(atomic) => self.atomic(atomic, active)?,
            &Op::Fence { acquires, releases, scope } => {
                self.warp.order.fence(acquires, releases, scope)
            }
            Op::ProxyFence => self.warp.order.raise(Level::Proxy),
            Op::InitFence => self.common.blocks[self.warp.rank()].mbarriers.fence(self.warp),
            Op::Bulk(bulk) => each(active).try_for_each(|lane| self.bulk(bulk, lane))?,
            Op::PeerStore(store) => self.store_to_peer(store, active)?,
            Op::WaitForGrids => self.wait_for_grids(active),
            Op::LaunchDependents => self.block().has_launched_dependents = true,
            Op::CopyAsync(copy) => self.copy_async(copy, active)?,
            Op::CommitCopies => self.warp.copies.commit(active),
            Op::WaitCopies(pending) => self.wait_for_copies(*pending, active),
            Op::Trap => {
                return Err(self
                    .site(first(active))
                    .violation(FaultKind::Trap, "the kernel aborted"));
            }
            Op::Nothing => {}
            Op::Branch { .. }
            | Op::Exit
            | Op::Mbarrier(_)
            | Op::Matrix(_)
            | Op::Warpgroup(_)
            | Op::Barrier(_)
            | Op::Collective(_) => {
                unreachable!("these can end a strand")
            }
        }
        Ok(())
    }

    /// Notes that some lanes read a location as a spin loop would.
    pub fn note_poll(&mut self, lanes: u32) {
        self.common.slice.last_poll = Some(self.site(first(lanes)));
        self.common.slice.polls += 1;
        if self.common.slice.polls.is_multiple_of(POLLS_PER_TURN) {
            self.warp.deferred |= lanes;
            self.fuel = 0;
        }
    }

    /// Executes the barrier or matrix instruction that every live lane has come to, if they have.
    fn meet_as_a_warp(&mut self) -> Result {
        let live = self.warp.live;
        if self.warp.parked != live || self.warp.wait.is_some() {
            return Ok(());
        }
        self.pc = self.warp.pcs[first(live)];
        let is_together = self.warp.lanes_at(self.pc, live) == live;
        let is_unaligned = |lane| matches!(self.op_of(lane), Op::Barrier(b) if !b.is_aligned);
        match self.op_of(first(live)) {
            Op::Matrix(matrix) if is_together && live == u32::MAX => self.matrix(matrix)?,
            Op::Warpgroup(_) if is_together && live == u32::MAX => {
                self.warp.wait = Some(Wait::Warpgroup);
                return Ok(());
            }
            Op::Barrier(_) if is_together || each(live).all(is_unaligned) => self.arrive()?,
            _ => return Err(self.why_stuck()),
        }
        self.warp.unpark(live);
        Ok(())
    }

    /// The fault to report when every live lane is parked and none can go on.
    fn why_stuck(&self) -> Box<Violation> {
        let live = self.warp.live;
        let culprit =
            |is: fn(&Op) -> bool, kind| Some((each(live).find(|&l| is(self.op_of(l)))?, kind));
        let (lane, kind) = culprit(
            |op| matches!(op, Op::Matrix(_) | Op::Warpgroup(_)),
            FaultKind::DivergentInstruction,
        )
        .or(culprit(|op| matches!(op, Op::Barrier(b) if b.is_aligned), FaultKind::DivergentBarrier))
        .or(culprit(|op| matches!(op, Op::Collective(_)), FaultKind::Deadlock))
        .unwrap_or((first(live), FaultKind::Deadlock));
        let here = self.warp.lanes_at(self.warp.pcs[lane], live);
        let why = match self.op_of(lane) {
            Op::Matrix(_) | Op::Warpgroup(_) if here == live => {
                "the rest of the warp has exited or does not exist"
            }
            _ if here == live => "their member masks disagree",
            _ => "other lanes of the warp wait elsewhere",
        };
        let violation = self
            .warp
            .site(lane)
            .violation(kind, format!("lanes {here:#010x} wait here, but {why}"));
        match each(live & !here).next() {
            Some(other) => violation.against(self.warp.site(other)),
            None => violation,
        }
    }
}
