//! Random weights in every format, as checkpoints store them.

use fastrand::Rng;
use tilebake::{Floats, GlobalScale, Gptq, GptqVersion, Quantised, Weights};

/// Where the scales lie.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Range {
    /// Within a factor of a few, so that every weight counts in a sum.
    Narrow,
    /// Anywhere that their types allow, subnormals included.
    Whole,
}

pub(crate) struct Checkpoint {
    weights: Weights,
    sides: [usize; 2],
    codes: Vec<u8>,
    scales: Vec<u8>,
    zeros: Vec<u8>,
    g_idx: Vec<u8>,
}

/// The bytes of a GGUF block, and where its f16s are.
fn gguf_block(weights: Weights) -> Option<(usize, &'static [usize])> {
    Some(match weights {
        Weights::Q8_0 => (34, &[0]),
        Weights::Q4_0 => (18, &[0]),
        Weights::Q4_1 => (20, &[0, 2]),
        Weights::Q5_0 => (22, &[0]),
        Weights::Q5_1 => (24, &[0, 2]),
        Weights::Q4K => (144, &[0, 2]),
        Weights::Q5K => (176, &[0, 2]),
        Weights::Q6K => (210, &[208]),
        _ => return None,
    })
}

fn half(rng: &mut Rng, range: Range) -> [u8; 2] {
    let magnitude = rng.u16(if range == Range::Narrow { 0x3800..0x4000 } else { 0..0x7c00 });
    (magnitude | rng.u16(0..2) << 15).to_le_bytes()
}

impl Checkpoint {
    /// GPTQ's columns are shuffled among their groups, as with `desc_act`.
    pub(crate) fn new(weights: Weights, sides @ [n, k]: [usize; 2], range: Range) -> Self {
        let rng = &mut Rng::with_seed(u64::from(weights.key()));
        let random = |rng: &mut Rng, len| Vec::from_iter((0..len).map(|_| rng.u8(..)));
        let small = |rng: &mut Rng, len, [narrow, whole]: [std::ops::Range<u8>; 2]| {
            let own = if range == Range::Narrow { narrow } else { whole };
            Vec::from_iter((0..len).map(|_| rng.u8(own.clone())))
        };
        let group = weights.group().and_then(|group| group.size()).map_or(k, |size| size as usize);
        let mut groups: Vec<_> = (0..k).map(|column| (column / group) as i32).collect();
        rng.shuffle(&mut groups);
        let g_idx = groups.into_iter().flat_map(i32::to_le_bytes).collect();
        let halves = (0..n * k / group.max(1)).flat_map(|_| half(rng, range)).collect();

        let (codes, scales) = match (weights, gguf_block(weights)) {
            (_, Some((bytes, places))) => {
                let mut blocks = random(rng, n * k / weights.block() as usize * bytes);
                for block in blocks.chunks_mut(bytes) {
                    places
                        .iter()
                        .for_each(|&at| block[at..][..2].copy_from_slice(&half(rng, range)));
                }
                (blocks, Vec::new())
            }
            (Weights::Mxfp4, _) => {
                (random(rng, n * k / 2), small(rng, n * k / 32, [126..129, 0..255]))
            }
            (Weights::Nvfp4, _) => {
                (random(rng, n * k / 2), small(rng, n * k / 16, [48..64, 0..127]))
            }
            (Weights::Int4(_), _) => (random(rng, n * k / 2), halves),
            (Weights::E4m3(_), _) => {
                let finite = |code: u8| code - u8::from(code & 0x7f == 0x7f);
                (random(rng, n * k).into_iter().map(finite).collect(), halves)
            }
            _ => (random(rng, n * k), halves),
        };
        Self { weights, sides, codes, scales, zeros: random(rng, n * k / group.max(1) / 2), g_idx }
    }

    /// With GPTQ's columns in the order of their groups.
    pub(crate) fn in_order(mut self) -> Self {
        self.g_idx.as_chunks_mut().0.sort_by_key(|&group| i32::from_le_bytes(group));
        self
    }

    /// With this in every byte of its codes, and of GGUF's small scales.
    pub(crate) fn with_codes(mut self, byte: u8) -> Self {
        let (bytes, places) = gguf_block(self.weights).unwrap_or((1, &[]));
        let byte = if matches!(self.weights, Weights::E4m3(_)) { byte & !1 } else { byte };
        let is_code = |at: &usize| !places.contains(&(at % bytes / 2 * 2));
        (0..self.codes.len()).filter(is_code).for_each(|at| self.codes[at] = byte);
        self
    }

    pub(crate) fn read(&self) -> Quantised<'_> {
        let Self { weights, sides, ref codes, ref scales, .. } = *self;
        match weights {
            Weights::Mxfp4 => Quantised::mxfp4(sides, codes, scales),
            Weights::Nvfp4 => {
                Quantised::nvfp4(sides, codes, scales, GlobalScale::WeightGlobalScale(0.25))
            }
            Weights::Int4(group) => {
                let tensors = Gptq {
                    qweight: codes,
                    qzeros: &self.zeros,
                    scales: Floats::F16(scales),
                    g_idx: Some(&self.g_idx),
                    version: GptqVersion::V1,
                };
                Quantised::gptq(group, sides, tensors)
            }
            Weights::I8(group) => Quantised::i8(group, sides, codes, Floats::F16(scales), 1),
            Weights::E4m3(group) => Quantised::e4m3(group, sides, codes, Floats::F16(scales), 1),
            _ => Quantised::gguf(weights, sides, codes),
        }
        .unwrap()
    }

    /// As the checkpoint's reader gives them.
    pub(crate) fn rows(&self) -> Vec<Vec<f32>> {
        let matrix = self.read();
        (0..matrix.n()).map(|row| matrix.row(row).unwrap()).collect()
    }
}
