//! What can be checked of an operand from its address alone.

use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{MatrixArgs, Storage};

use crate::{Error, Operand};

/// An operand at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) address: CUdeviceptr,
    pub(crate) storage: Storage,
}

impl Region {
    fn bytes(&self, elements: u64) -> u128 {
        u128::from(self.storage.format.bytes(elements))
    }

    #[inline(never)]
    fn end(&self) -> u128 {
        u128::from(self.address) + self.bytes(self.storage.span())
    }

    /// Selection has checked that the pitch and the span, and so the strides, fit.
    pub(crate) fn arguments(&self) -> MatrixArgs {
        MatrixArgs {
            address: self.address,
            stride_bytes: self.storage.effective_strides().map(|stride| self.bytes(stride) as u64),
            pitch: self.storage.effective_pitch() as u32,
            flags: 0,
        }
    }

    /// Whether its rows share elements with the next row, or with those of the next matrix.
    pub(crate) fn repeats(&self) -> bool {
        let columns = self.storage.columns as u64;
        self.storage.dimensions().iter().any(|&(count, stride)| count > 1 && stride < columns)
    }

    /// Whether each element of the one is the same element of the other.
    pub(crate) fn coincides(&self, other: &Self) -> bool {
        let place = |Self { address, storage }: &Self| {
            (*address, storage.format, storage.effective_pitch(), storage.effective_strides())
        };
        place(self) == place(other)
    }

    /// Refuses the addresses that can be seen to be wrong without knowing the allocation.
    pub(crate) fn check_address(&self, operand: Operand) -> Result<(), Error> {
        let aligned = self.address.is_multiple_of(self.storage.format.alignment(1));
        if self.address == 0 || !aligned || self.end() > u128::from(u64::MAX) {
            return Err(Error::BadPointer { operand, address: self.address });
        }
        Ok(())
    }

    /// Whether two regions, neither of them empty, may share a byte.
    ///
    /// The answer is exact for two matrices of equal pitch, such as blocks side by side in a third.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (first, second) =
            if self.address <= other.address { (self, other) } else { (other, self) };
        if first.end() <= u128::from(second.address) {
            return false;
        }
        let [pitch, other_pitch] = [first, second].map(|at| at.bytes(at.storage.pitch as u64));
        let in_step = |at: &Self| {
            at.storage
                .effective_strides()
                .iter()
                .all(|&stride| at.bytes(stride).is_multiple_of(pitch))
        };
        if pitch != other_pitch || pitch == 0 || !in_step(first) || !in_step(second) {
            return true;
        }
        let [width, other_width] = [first, second].map(|at| at.bytes(at.storage.columns as u64));
        let start = u128::from(second.address - first.address) % pitch;
        start < width || start + other_width > pitch
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use tilebake_dispatch::internal::Format;

    use super::*;
    use crate::DType;

    fn region() -> impl Strategy<Value = Region> {
        let batch = prop_oneof![Just((1, 0)), (1..4usize, 0..30u64)];
        let parts = (1..40u64, 1..5usize, 1..5usize, 0..4usize, batch);
        parts.prop_map(|(start, rows, columns, pitch, (count, stride))| {
            let (pitch, batches, strides) = ([0, 2, 6, 8][pitch], [1, count], [0, stride]);
            let storage = Storage {
                rows,
                columns,
                pitch,
                batches,
                strides,
                format: Format::Plain(DType::F16),
            };
            Region { address: 2 * start, storage }
        })
    }

    fn elements(Region { address, storage }: Region) -> HashSet<u64> {
        let offsets = storage.dimensions().into_iter().fold(
            (0..storage.columns as u64).collect(),
            |offsets: Vec<_>, (count, stride)| {
                (0..count).flat_map(|i| offsets.iter().map(move |at| at + i * stride)).collect()
            },
        );
        offsets.into_iter().map(|offset| address + 2 * offset).collect()
    }

    proptest! {
        #![proptest_config(Config {
            cases: 4000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn an_overlap_is_never_missed_and_exact_for_equal_pitches(x in region(), y in region()) {
            let shared = !elements(x).is_disjoint(&elements(y));
            let single = x.storage.batches == [1, 1] && y.storage.batches == [1, 1];
            if shared || (single && x.storage.pitch == y.storage.pitch) {
                prop_assert_eq!(x.overlaps(&y), shared);
            }
        }
    }
}
