//! The instructions that take a member mask: shuffles, votes, matches, reductions and syncs.

use super::execute::Executor;
use super::{Result, each, first, select};
use crate::FaultKind;
use crate::numeric::Integer;
use crate::program::{Collective, CollectiveKind, Op, POISON, Reduction, Shuffle, Vote, WARP_SIZE};

/// The source operands of each lane.
type Sources = [[u64; 3]; WARP_SIZE];

impl<'a> Executor<'a> {
    /// The collective at which a lane is parked, and the member mask that it gives.
    fn collective_of(&self, lane: usize) -> Option<(&'a Collective, u32)> {
        match self.op_of(lane) {
            Op::Collective(op) if self.warp.parked >> lane & 1 == 1 => {
                Some((op, self.warp[op.members][lane] as u32))
            }
            _ => None,
        }
    }

    /// Executes each collective whose live members have all arrived, at whichever instructions.
    pub fn meet_at_collectives(&mut self) -> Result {
        for lane in each(self.warp.parked) {
            let Some((op, mask)) = self.collective_of(lane) else { continue };
            if mask >> lane & 1 == 0 {
                let detail = format!("lane {lane} is not in its own member mask {mask:#010x}");
                return Err(self.warp.site(lane).violation(FaultKind::InvalidOperand, detail));
            }
            let members = mask & self.warp.live;
            let has_arrived = |member| {
                self.collective_of(member)
                    .is_some_and(|(theirs, m)| theirs.kind == op.kind && m == mask)
            };
            if members & !self.warp.parked == 0 && each(members).all(has_arrived) {
                match op.kind {
                    CollectiveKind::Sync => self.warp.order.synchronize(members, self.warp.live),
                    kind => self.exchange(kind, members),
                }
                self.warp.unpark(members);
            }
        }
        Ok(())
    }

    fn exchange(&mut self, kind: CollectiveKind, members: u32) {
        let ops: [_; WARP_SIZE] = std::array::from_fn(|lane| Some(self.collective_of(lane)?.0));
        let sources: Sources = std::array::from_fn(|lane| {
            ops[lane].map_or([POISON; 3], |op| op.sources.map(|reg| self.warp[reg][lane]))
        });
        for (lane, op) in each(members).filter_map(|lane| Some((lane, ops[lane]?))) {
            let (value, predicate) = result(kind, &sources, members, lane);
            self.warp[op.results[1]][lane] = predicate.into();
            self.warp[op.results[0]][lane] = value;
        }
    }
}

/// The value and the predicate that one of the `members` receives.
fn result(kind: CollectiveKind, sources: &Sources, members: u32, lane: usize) -> (u64, bool) {
    let value = |lane: usize| sources[lane][0];
    match kind {
        CollectiveKind::Sync => (0, false),
        CollectiveKind::Elect => (first(members) as u64, lane == first(members)),
        CollectiveKind::Shuffle(mode) => {
            let source = shuffle_source(mode, lane, sources[lane][1], sources[lane][2]);
            let from = source.unwrap_or(lane);
            (if members >> from & 1 == 1 { value(from) } else { POISON }, source.is_some())
        }
        CollectiveKind::Vote(mode) => {
            let ayes = select(members, |lane| value(lane) & 1 == 1);
            let result = match mode {
                Vote::All => (ayes == members).into(),
                Vote::Any => (ayes != 0).into(),
                Vote::Uniform => (ayes == members || ayes == 0).into(),
                Vote::Ballot => ayes.into(),
            };
            (result, false)
        }
        CollectiveKind::Match { all, bits } => {
            let int = Integer::new(bits, false);
            let equal = select(members, |other| int.truncate(value(other) ^ value(lane)) == 0);
            (if all && equal != members { 0 } else { equal.into() }, equal == members)
        }
        CollectiveKind::Reduce { op, signed } => {
            let int = Integer::new(32, signed);
            let values = each(members).map(|lane| int.extend(value(lane)) as i64);
            let reduced = values.reduce(|a, b| match op {
                Reduction::Add => a + b,
                Reduction::Min => a.min(b),
                Reduction::Max => a.max(b),
                Reduction::And => a & b,
                Reduction::Or => a | b,
                Reduction::Xor => a ^ b,
            });
            (reduced.unwrap_or_default() as u64, false)
        }
    }
}

/// The lane that `lane` reads from, unless that lies outside its segment.
fn shuffle_source(mode: Shuffle, lane: usize, operand: u64, control: u64) -> Option<usize> {
    let [operand, clamp, segment] =
        [operand, control, control >> 8].map(|field| field as usize % 32);
    let bound = lane & segment | clamp & !segment;
    let source = match mode {
        Shuffle::Up => return lane.checked_sub(operand).filter(|&source| source >= bound),
        Shuffle::Down => lane + operand,
        Shuffle::Butterfly => lane ^ operand,
        Shuffle::Index => lane & segment | operand & !segment,
    };
    (source <= bound).then_some(source)
}
