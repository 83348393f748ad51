//! Division by a number that the host has prepared.

use std::mem::offset_of;

use tilebake_dispatch::internal as host;

use crate::ptx::{Builder, Pred, U32};

/// See [`host::Divisor`].
#[derive(Clone, Copy)]
pub(crate) struct Divisor<'k> {
    pub(crate) value: U32<'k>,
    multiplier: U32<'k>,
    shift: U32<'k>,
}

impl<'k> Divisor<'k> {
    pub(crate) fn constant(
        k: &'k Builder,
        host::Divisor { value, multiplier, shift }: host::Divisor,
    ) -> Self {
        Self {
            value: k.constant(value),
            multiplier: k.constant(multiplier),
            shift: k.constant(shift),
        }
    }

    #[track_caller]
    pub(crate) fn argument(k: &'k Builder, offset: usize) -> Self {
        Self {
            value: k.argument(offset + offset_of!(host::Divisor, value)),
            multiplier: k.argument(offset + offset_of!(host::Divisor, multiplier)),
            shift: k.argument(offset + offset_of!(host::Divisor, shift)),
        }
    }

    #[track_caller]
    pub(crate) fn or_else(self, unless: Pred<'k>, other: Self) -> Self {
        if self.value.known().is_some() && self.value.known() == other.value.known() {
            return self;
        }
        Self {
            value: unless.select(other.value, self.value),
            multiplier: unless.select(other.multiplier, self.multiplier),
            shift: unless.select(other.shift, self.shift),
        }
    }

    /// The quotient and remainder of a number below 2^31.
    #[track_caller]
    pub(crate) fn divide(self, number: U32<'k>) -> (U32<'k>, U32<'k>) {
        if self.value.known().is_some_and(u32::is_power_of_two) {
            return number.div_rem(self.value);
        }
        let quotient = (number * 2).mul_high(self.multiplier) >> self.shift;
        (quotient, number - quotient * self.value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tilebake_dispatch::Arch;

    use super::*;

    const MOST: u32 = i32::MAX as u32;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_is_exact_next_to_every_multiple(bits in 0..31u32, value in 1..=MOST, number in 0..=MOST) {
            let (k, value) = (Builder::new(Arch::Sm80), (value >> bits).max(1));
            let divisor = Divisor::constant(&k, host::Divisor::new(value));
            for multiple in [number, MOST].map(|number| number / value * value) {
                for number in [multiple.saturating_sub(1), multiple, number, MOST] {
                    let (quotient, remainder) = divisor.divide(k.constant(number));
                    prop_assert_eq!((quotient.known(), remainder.known()), (Some(number / value), Some(number % value)));
                }
            }
        }
    }
}
