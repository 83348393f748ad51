//! How a program's integers lie across the lanes of a CPU's group, and the reads of a table that
//! this turns into loads and shuffles.
//!
//! In a group that starts at a multiple of 32, `c % 64 / 2` is some number plus 0, 0, 1, 1 and so on.
//! A table read at that, or at that plus anything uniform, needs only 16 neighbours.

use std::array;

use tilebake_dispatch::DType;

use super::{Operation, Operator, Program, Step};

/// The lanes of a group. Generated code does not compile if the runtime has another number.
const GROUP: usize = 32;
/// The most neighbours that a group's read may span.
const MOST_WINDOW: i64 = 4 * GROUP as i64;

/// What is known of a value in the lanes of a group.
#[derive(Clone, Copy, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a program has few, and they are copied freely")]
pub(crate) enum Pattern {
    /// It is the same in the whole row.
    Uniform,
    Offsets {
        /// Each lane's integer less the first lane's, where arithmetic wraps.
        offsets: [i64; GROUP],
        /// If there is one, the first lane has a multiple of it, and no lane is negative. The offsets
        /// are from 0, and below it.
        block: Option<i64>,
    },
    Unknown,
}

/// A read of a table in which a group's lanes have fixed places among some neighbours.
pub(crate) struct Window {
    /// The position of the table among the parameters.
    pub(crate) table: usize,
    /// It gives the index.
    pub(crate) index: Program,
    /// From the first lane's index to the first neighbour's.
    pub(crate) start: i64,
    pub(crate) len: i64,
    pub(crate) places: [i64; GROUP],
}

impl Pattern {
    /// That of an integer that goes up by one. If `is_fixed`, it starts at a multiple of the group.
    pub(crate) fn counting(is_fixed: bool) -> Self {
        let block = is_fixed.then_some(GROUP as i64);
        Self::Offsets { offsets: array::from_fn(|lane| lane as i64), block }
    }

    fn offsets(self) -> Option<[i64; GROUP]> {
        match self {
            Self::Uniform => Some([0; GROUP]),
            Self::Offsets { offsets, .. } => Some(offsets),
            Self::Unknown => None,
        }
    }

    /// For an operation that can be done to the offsets alone.
    fn linear(self, other: Self, operation: impl Fn(i64, i64) -> i64) -> Option<Self> {
        let (own, other) = (self.offsets()?, other.offsets()?);
        let offsets = array::from_fn(|lane| operation(own[lane], other[lane]));
        Some(Self::Offsets { offsets, block: None })
    }

    /// The quotient and the remainder, if the divisor and the block are in a whole ratio.
    fn divided(self, divisor: i64) -> Option<[Self; 2]> {
        let Self::Offsets { offsets, block: Some(block) } = self else { return None };
        (divisor > 0 && (block % divisor == 0 || divisor % block == 0)).then(|| {
            let of = |offsets, block| Self::Offsets { offsets, block: Some(block) };
            [
                of(offsets.map(|offset| offset / divisor), (block / divisor).max(1)),
                of(offsets.map(|offset| offset % divisor), block),
            ]
        })
    }

    /// Of an integer with this pattern, and a literal on its right.
    fn with_literal(self, operator: Operator, literal: i64) -> Option<Self> {
        match operator {
            Operator::Multiply => self.linear(self, |offset, _| offset.wrapping_mul(literal)),
            Operator::Divide => Some(self.divided(literal)?[0]),
            Operator::Remainder => Some(self.divided(literal)?[1]),
            Operator::ShiftRight if (0..63).contains(&literal) => {
                Some(self.divided(1 << literal)?[0])
            }
            Operator::And if literal.wrapping_add(1).count_ones() == 1 => {
                Some(self.divided(literal.wrapping_add(1))?[1])
            }
            _ => None,
        }
    }
}

impl Program {
    /// Whether it has patterns that hold only if groups start at multiples of their size.
    pub(crate) fn gains_from_fixed_groups(&self, parameter: impl Fn(usize) -> Pattern) -> bool {
        self.steps.iter().zip(self.patterns(parameter)).any(|(step, pattern)| {
            !step.operands.is_empty() && matches!(pattern, Pattern::Offsets { block: Some(_), .. })
        })
    }

    /// Its windows, and itself with a further parameter for each. They are numbered from `parameters`.
    pub(crate) fn without_windows(
        &self,
        parameters: usize,
        parameter: impl Fn(usize) -> Pattern,
    ) -> (Vec<Window>, Self) {
        let patterns = self.patterns(parameter);
        let mut rest = self.clone();
        let mut windows = Vec::new();
        for step in &mut rest.steps {
            if let Operation::Read(table) = step.operation
                && let Pattern::Offsets { offsets, .. } = patterns[step.operands[0]]
                && let start = offsets.into_iter().fold(0, i64::min)
                && let last = offsets.into_iter().fold(0, i64::max).saturating_sub(start)
                && last < MOST_WINDOW
            {
                let index = self.giving(&step.operands);
                step.become_parameter(parameters + windows.len());
                let places = offsets.map(|offset| offset - start);
                windows.push(Window { table, index, start, len: last + 1, places });
            }
        }
        (windows, rest.giving(&rest.results))
    }

    fn patterns(&self, parameter: impl Fn(usize) -> Pattern) -> Vec<Pattern> {
        let mut all = Vec::new();
        for step in &self.steps {
            let operands: Vec<_> = step.operands.iter().map(|&operand| all[operand]).collect();
            all.push(match step.operation {
                Operation::Parameter(position) => parameter(position),
                _ if operands.iter().all(|&operand| operand == Pattern::Uniform) => {
                    Pattern::Uniform
                }
                _ => self.varying_pattern(step, &operands).unwrap_or(Pattern::Unknown),
            });
        }
        all
    }

    /// Only integers have offsets, so an operand that has them is one.
    fn varying_pattern(&self, step: &Step, operands: &[Pattern]) -> Option<Pattern> {
        let literal = |nth: usize| match self.steps[step.operands[nth]].operation {
            Operation::Constant(value) => Some(value as i64),
            Operation::Whole(value) => Some(value),
            _ => None,
        };
        match (step.operation, operands) {
            (Operation::Binary(Operator::Add), &[a, b]) => a.linear(b, i64::wrapping_add),
            (Operation::Binary(Operator::Subtract), &[a, b]) => a.linear(b, i64::wrapping_sub),
            (Operation::Binary(Operator::Multiply), &[Pattern::Uniform, b]) => {
                b.with_literal(Operator::Multiply, literal(0)?)
            }
            (Operation::Binary(operator), &[a, _]) => a.with_literal(operator, literal(1)?),
            // Widening would hide a wrap in the middle of a group.
            (Operation::Cast(DType::I32), &[a]) => a.linear(a, |offset, _| offset),
            (Operation::Select, &[Pattern::Uniform, a, b]) if a.offsets() == b.offsets() => {
                a.linear(b, |offset, _| offset)
            }
            _ => None,
        }
    }
}
