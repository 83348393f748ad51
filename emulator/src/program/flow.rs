//! Questions about a kernel's control-flow graph.

use super::{Instruction, Kernel, Op};

/// The instructions that may follow the one at `pc`, the later one first.
fn successors(code: &[Instruction], pc: usize) -> impl Iterator<Item = usize> {
    let Instruction { op, guard, .. } = &code[pc];
    let (target, falls_through) = match op {
        Op::Branch { target, .. } => (Some(*target), guard.is_some()),
        Op::Exit | Op::Trap => (None, guard.is_some()),
        _ => (None, true),
    };
    let next = falls_through.then_some(pc + 1);
    [next.max(target), next.min(target)].into_iter().flatten()
}

/// The instructions that can be reached from `start`, in depth-first postorder.
fn postorder(code: &[Instruction], start: usize) -> Vec<usize> {
    let mut seen = vec![false; code.len()];
    seen[start] = true;
    let mut stack = vec![(start, successors(code, start))];
    let mut order = Vec::new();
    while let Some((pc, remaining)) = stack.last_mut() {
        if let Some(next) = remaining.find(|&next| !seen[next]) {
            seen[next] = true;
            stack.push((next, successors(code, next)));
        } else {
            order.push(*pc);
            stack.pop();
        }
    }
    order
}

/// Numbers the instructions in reverse postorder.
///
/// A diverged warp runs its lowest-ranked lanes first, so lanes that reach a join wait there for
/// the rest, even when the compiler has moved the other side of the branch out of line.
pub(super) fn ranks(code: &[Instruction]) -> Vec<u32> {
    let mut ranks = vec![0; code.len()];
    for (pc, rank) in postorder(code, 0).into_iter().rev().zip(0..) {
        ranks[pc] = rank;
    }
    ranks
}

impl Kernel {
    /// Whether control can pass from `earlier` to `later`, and never back.
    pub fn strictly_precedes(&self, earlier: usize, later: usize) -> bool {
        postorder(&self.code, earlier).contains(&later)
            && !postorder(&self.code, later).contains(&earlier)
    }
}
