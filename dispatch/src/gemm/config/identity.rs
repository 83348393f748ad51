//! What stands for a config outside a build: its id, and its text in `tuning.toml`.

use core::fmt::{self, Display, Formatter};

use super::{GemmConfig, Pipeline, Schedule, Tile, TileOrder};
use crate::gemm::{Shape, Signature};
use crate::message::Message;
use crate::types::Math;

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
    #[inline]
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

/// As an inline table of all that it takes to generate the kernel again, given its workload.
impl Display for GemmConfig {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { arch, signature, schedule, order, shape } = *self;
        let Schedule { form, tile, warps, cluster, stages, splits, .. } = schedule;
        write!(f, "{{ arch = \"{arch}\", form = \"{form}\", tile = \"{tile}\"")?;
        if signature.math != Math::Full {
            write!(f, ", math = \"{}\"", signature.math)?;
        }
        match form.facts().pipeline {
            Pipeline::Skinny => {}
            Pipeline::Multistage => {
                write!(f, ", warps = \"{}x{}\", stages = {stages}", warps[0], warps[1])?
            }
            Pipeline::Sm90 => {
                write!(f, ", cluster = \"{}x{}\", stages = {stages}", cluster[0], cluster[1])?
            }
        }
        let (order, band) = order.spelling();
        write!(f, ", split = {splits}, order = \"{order}\"")?;
        band.map_or(Ok(()), |band| write!(f, ", band = {band}"))?;
        shape.map_or(Ok(()), |shape| write!(f, ", shape = {shape}"))?;
        f.write_str(" }")
    }
}
