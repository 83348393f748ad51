//! The instructions that a warpgroup executes as one, once all four of its warps have come to them.
//!
//! Meeting there orders no memory. A `wgmma` computes at its issue, and then holds its registers
//! and its shared memory until a wait covers it: any use of them is a fault, so when it really
//! completes cannot be seen.

mod operand;
mod product;

use std::collections::VecDeque;

use super::cluster::Common;
use super::deadlock::Suspicion;
use super::order::Stamp;
use super::warp::{Wait, Warp};
use super::{Launch, Result, Site};
use crate::program::{Kernel, Op, Reg, WARPGROUP_SIZE, WarpgroupOp, Wgmma};
use crate::{Counters, FaultKind};

const WARPS: usize = 4;

/// One block's warpgroups.
pub(super) struct Warpgroups {
    groups: Vec<Warpgroup>,
    /// The registers in the block's pool, in units of one for each thread of a warpgroup.
    free_registers: u32,
}

#[derive(Default)]
struct Warpgroup {
    /// Its agent in the clocks, whose time counts its `wgmma`s, once it has issued one.
    agent: Option<usize>,
    issued: u32,
    /// How many had been issued at each commit that no wait has covered.
    commits: VecDeque<u32>,
    completed: u32,
    fences: u32,
    /// What has been done with each register, as far as any has been used.
    fragments: Vec<Fragment>,
    /// The registers of each thread, and the number that a `setmaxnreg.inc` is waiting to have.
    registers: u32,
    request: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Fragment {
    /// The latest `wgmma` to use it.
    holder: Option<Holder>,
    /// The latest other instruction to use it, and how many fences had run by then.
    user: Option<(Site, u32)>,
}

#[derive(Clone, Copy)]
struct Holder {
    site: Site,
    number: u32,
    /// The width of the accumulator that the register is part of, or `None` for a part of A.
    n: Option<u16>,
}

impl Warpgroup {
    fn fragment(&mut self, reg: Reg) -> &mut Fragment {
        let index = reg.0 as usize;
        if self.fragments.len() <= index {
            self.fragments.resize(index + 1, Fragment::default());
        }
        &mut self.fragments[index]
    }

    /// Takes the registers of a `wgmma`, which may share them only with others of the same shape.
    fn issue(&mut self, wgmma: &Wgmma, site: Site) -> Result {
        let Self { fences, completed, .. } = *self;
        if fences == 0 {
            let detail = "the warpgroup's first `wgmma` has no `wgmma.fence` before it";
            return Err(site.violation(FaultKind::MissingWgmmaFence, detail));
        }
        self.issued += 1;
        let accumulator = wgmma.d.registers.iter().map(|&reg| (reg, Some(wgmma.n as u16)));
        for (reg, n) in accumulator.chain(wgmma.a.registers().iter().map(|&reg| (reg, None))) {
            let holder = Holder { site, number: self.issued, n };
            let fragment = self.fragment(reg);
            if let Some((user, _)) = fragment.user.filter(|user| user.1 == fences) {
                let detail = "one of its registers has been used since the latest `wgmma.fence`";
                return Err(site.violation(FaultKind::MissingWgmmaFence, detail).against(user));
            }
            if let Some(earlier) = fragment.holder.replace(holder)
                && earlier.number > completed
                && earlier.n != n
            {
                let detail =
                    "a `wgmma` in flight uses one of its registers in another shape or role";
                return Err(site
                    .violation(FaultKind::WgmmaNotAwaited, detail)
                    .against(earlier.site));
            }
        }
        Ok(())
    }
}

impl Warpgroups {
    pub fn new(kernel: &Kernel, warps: usize) -> Self {
        let registers = kernel.entry_registers.unwrap_or(0);
        let groups =
            (0..warps.div_ceil(WARPS)).map(|_| Warpgroup { registers, ..Warpgroup::default() });
        Self { groups: groups.collect(), free_registers: 0 }
    }

    /// Notes that an instruction other than a `wgmma` reads or writes these registers.
    pub fn touch(&mut self, registers: &[Reg], site: Site) -> Result {
        let group = &mut self.groups[site.warp_id() % 32 / WARPS];
        let Warpgroup { fences, completed, .. } = *group;
        for &reg in registers {
            let fragment = group.fragment(reg);
            if let Some(holder) = fragment.holder.filter(|holder| holder.number > completed) {
                let part = if holder.n.is_some() { "the accumulator" } else { "the A operand" };
                let detail =
                    format!("it uses {part} of a `wgmma` that no `wgmma.wait_group` has covered");
                return Err(site
                    .violation(FaultKind::WgmmaNotAwaited, detail)
                    .against(holder.site));
            }
            fragment.user = Some((site, fences));
        }
        Ok(())
    }

    pub fn describe_wait(&self, group: usize) -> (Suspicion, String) {
        match self.groups[group] {
            Warpgroup { request: Some(count), registers, .. } => {
                let free = self.free_registers;
                let detail = format!(
                    "the warpgroup asks to go from {registers} to {count} registers a thread, but \
                     the block's pool has only {free} more"
                );
                (Suspicion::Registers, detail)
            }
            _ => (Suspicion::OtherWarps, "the rest of the warpgroup has not come".to_owned()),
        }
    }

    /// Asks for a count of registers, on behalf of the warpgroup at `site`.
    fn request(&mut self, kernel: &Kernel, count: u32, increases: bool, site: Site) -> Result {
        let group = &mut self.groups[site.warp_id() % 32 / WARPS];
        let registers = group.registers;
        let is_backward = if increases { count < registers } else { count > registers };
        let detail = if kernel.entry_registers.is_none() {
            "ptxas ignores it unless the kernel has `.maxnreg`, or `.minnctapersm` and a block size"
                .to_owned()
        } else if is_backward {
            format!("it goes the wrong way, from {registers} to {count} registers")
        } else {
            group.request = Some(count);
            return Ok(());
        };
        Err(site.violation(FaultKind::RegisterPool, detail))
    }

    /// Meets every request that the pool can, and lets its warpgroup go on.
    fn grant(&mut self, warps: &mut [Warp]) {
        let fits = |group: &Warpgroup, free| {
            group.request.is_some_and(|count| count <= group.registers + free)
        };
        while let Some(index) =
            self.groups.iter().position(|group| fits(group, self.free_registers))
        {
            let group = &mut self.groups[index];
            self.free_registers += group.registers;
            group.registers = group.request.take().unwrap_or_default();
            self.free_registers -= group.registers;
            resume(&mut warps[WARPS * index..][..WARPS]);
        }
    }
}

fn resume(warps: &mut [Warp]) {
    for warp in warps {
        warp.wait = None;
        warp.unpark(u32::MAX);
    }
}

/// Executes the instruction that the warpgroup of warp `number` waits at, if all of it is there.
pub(super) fn meet(
    launch: &Launch<'_>,
    common: &mut Common,
    counters: &mut Counters,
    block_warps: &mut [Warp],
    number: usize,
) -> Result {
    let (index, end) =
        (number / WARPS, block_warps.len().min((number + 1).next_multiple_of(WARPS)));
    let warps = &mut block_warps[WARPS * index..end];
    let is_waiting = |warp: &&Warp| warp.wait == Some(Wait::Warpgroup);
    let Some(site) = warps.iter().find(is_waiting).map(|warp| warp.site(0)) else { return Ok(()) };
    if warps.len() < WARPS || warps.iter().any(|warp| warp.live == 0) {
        let detail = format!(
            "it needs all {WARPGROUP_SIZE} threads of a warpgroup, but some have exited or do not exist"
        );
        return Err(site.violation(FaultKind::DivergentInstruction, detail));
    }
    // Triton gives each warp of a group its own copy of one `setmaxnreg`.
    let request = |pc: usize| match launch.kernel.code[pc].op {
        Op::Warpgroup(WarpgroupOp::SetRegisters { count, increases }) => Ok((count, increases)),
        _ => Err(pc),
    };
    let is_elsewhere = |warp: &&Warp| request(warp.pcs[0]) != request(site.pc);
    if let Some(other) = warps.iter().filter(is_waiting).find(is_elsewhere) {
        let detail = "the warps of a warpgroup wait for each other at different instructions";
        return Err(site.violation(FaultKind::DivergentInstruction, detail).against(other.site(0)));
    }
    if warps.iter().filter(is_waiting).count() < WARPS {
        return Ok(());
    }
    let Op::Warpgroup(op) = &launch.kernel.code[site.pc].op else {
        unreachable!("the warps are parked at a warpgroup instruction");
    };
    let warpgroups = &mut common.blocks[site.rank()].warpgroups;
    let group = &mut warpgroups.groups[index];
    match *op {
        WarpgroupOp::SetRegisters { count, increases } => {
            warpgroups.request(launch.kernel, count, increases, site)?;
            warpgroups.grant(block_warps);
            return Ok(());
        }
        WarpgroupOp::Fence => group.fences += 1,
        WarpgroupOp::Commit => group.commits.push_back(group.issued),
        WarpgroupOp::Wait(latest) => {
            let due = group.commits.len().saturating_sub(latest as usize);
            group.completed = group.commits.drain(..due).next_back().unwrap_or(group.completed);
            if let Some(agent) = group.agent {
                let stamp = Stamp { agent, time: group.completed };
                warps.iter_mut().for_each(|warp| warp.order.known.learn(stamp));
            }
        }
        WarpgroupOp::Multiply(ref wgmma) => {
            group.issue(wgmma, site)?;
            let (agent, time) = (group.agent, group.issued);
            let agent = agent.unwrap_or_else(|| common.new_agent());
            let completion = common.begin_operation();
            common.completions[completion as usize].signal = Some(Stamp { agent, time });
            let block = &mut common.blocks[site.rank()];
            block.warpgroups.groups[index].agent = Some(agent);
            block.operations.push((completion, site));
            counters.matrix_instructions += WARPS as u64;
            operand::multiply(launch, common, wgmma, warps, site, completion)?;
        }
    }
    resume(warps);
    Ok(())
}
