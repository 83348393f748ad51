//! A number for each kernel that is the same in every build.

use super::{GemmConfig, Schedule, Tile, TileOrder};
use crate::gemm::problem::{Shape, Signature};
use crate::message::Message;

/// FNV-1a.
#[derive(Clone, Copy)]
struct Hash(u64);

impl Hash {
    const START: Self = Self(0xcbf2_9ce4_8422_2325);

    const fn bytes(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, rest @ ..] = bytes {
            (self.0, bytes) = ((self.0 ^ *byte as u64).wrapping_mul(0x100_0000_01b3), rest);
        }
        self
    }

    const fn word(self, word: &str) -> Self {
        self.bytes(word.as_bytes()).bytes(b" ")
    }

    const fn numbers(mut self, mut numbers: &[u32]) -> Self {
        while let [number, rest @ ..] = numbers {
            (self, numbers) = (self.bytes(&number.to_le_bytes()), rest);
        }
        self
    }
}

impl TileOrder {
    /// Its name in a manifest, and its `band` if it has one.
    pub(crate) const fn spelling(self) -> (&'static str, Option<u32>) {
        match self {
            Self::Rows => ("rows", None),
            Self::Columns => ("columns", None),
            Self::Grouped(band) => ("grouped", Some(band)),
            Self::Serpentine(band) => ("serpentine", Some(band)),
        }
    }
}

impl GemmConfig {
    /// Users keep these, so it hashes only what a manifest can say, and by name. A choice that is
    /// added later must join in only where it differs from its default.
    pub const fn id(&self) -> u64 {
        let Signature {
            dtype,
            weights,
            groups,
            output,
            layout,
            math,
            scaling,
            epilogue,
            indexed_rows,
        } = self.signature;
        let Schedule { form, tile: Tile { m, n, k }, warps, cluster, stages, splits, .. } =
            self.schedule;
        let (order, band) = self.order.spelling();
        let mut hash = Hash::START
            .word(self.arch.name())
            .word(dtype.name())
            .word(output.name())
            .word(layout.name())
            .word(math.name())
            .word(scaling.name())
            .word(form.name())
            .word(order)
            .bytes(&epilogue.spec().id.to_le_bytes())
            .numbers(&[indexed_rows as u32, m, n, k, stages, splits as u32])
            .numbers([warps, cluster].as_flattened());
        if let Some(weights) = weights {
            hash = hash.word(weights.describe(&mut Message::new()).as_str());
        }
        if let Some(groups) = groups {
            hash = hash.word("groups").numbers(&[groups as u32]);
        }
        if let Some(band) = band {
            hash = hash.numbers(&[band]);
        }
        if let Some(Shape { m, n, k, batch }) = self.shape {
            hash = hash.numbers([m, n, k, batch].as_flattened());
        }
        hash.0
    }
}
