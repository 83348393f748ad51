//! Packing for the CPU, into the panels that `tilebake_dispatch` describes, and reading them back.

use std::array;

use half::f16;
use tilebake_dispatch::internal::{
    BLOCK_STEPS, E2M1_AS_UNSIGNED, Factors, Field, FieldType, LINE_BYTES, PANEL_ROWS, Panel, Piece,
    WeightCode, WeightScales,
};

use crate::Quantised;
use crate::block::{BLOCK, e4m3, power_of_two};

/// Writes the panel whose first row is `top` over zeros. Rows past the matrix keep scales of 0.
pub fn pack_panel(matrix: &Quantised<'_>, top: usize, bytes: &mut [u8]) {
    let (panel, encoding) = (Panel::of(matrix.weights()), matrix.weights().encoding());
    let bias = if panel.code == WeightCode::I8 { 0x8080_8080 } else { 0 };
    let offset_sign = if encoding.scales == WeightScales::TwoLevelAndOffset { -1.0 } else { 1.0 };
    let pieces: Vec<_> =
        (0..BLOCK_STEPS).flat_map(|step| panel.pieces(step).map(move |own| (step, own))).collect();
    // Of a block's two small scales, the offset or the second half takes the second.
    let fields: Vec<_> = (panel.scales().map(|own| (own, false)))
        .chain(panel.offset.map(|own| (own, true)))
        .enumerate()
        .flat_map(|(nth, (Factors(first, second), is_offset))| {
            [first].into_iter().chain(second).map(move |field| (field, nth, is_offset))
        })
        .collect();

    for (lane, row) in (top..matrix.n().min(top + PANEL_ROWS)).enumerate() {
        let row_scale = matrix.row_scale(row);
        for nth in 0..matrix.k() / BLOCK {
            let block = matrix.block(row, nth);
            let mut words = [0; BLOCK_STEPS];
            for &(step, Piece { line, shift, mask }) in &pieces {
                let codes = u32::from_le_bytes(block.codes.as_chunks().0[step]) ^ bias;
                words[line] |= (codes & u32::from_le_bytes([mask; 4])) << shift;
            }
            let lines = bytes[panel.lines_at(nth)..][..panel.block_bytes()].chunks_mut(LINE_BYTES);
            for (line, word) in lines.zip(words) {
                line.as_chunks_mut().0[lane] = word.to_le_bytes();
            }
            for &(field, small, is_offset) in &fields {
                let bits = match field.stored {
                    FieldType::F16 => {
                        let number =
                            if is_offset { offset_sign * block.offset } else { block.scale };
                        f16::from_f32(number).to_bits().into()
                    }
                    FieldType::F32 if encoding.has_row_scale => row_scale.to_bits(),
                    FieldType::F32 | FieldType::ShortF32 | FieldType::ZeroPoint => {
                        block.scale.to_bits() | u32::from(block.zero_point)
                    }
                    FieldType::I8 | FieldType::HalvedE8m0 | FieldType::HalvedE4m3 => {
                        block.bytes[small].into()
                    }
                };
                let size = field.stored.bytes();
                bytes[panel.field_at(field, nth, lane)..][..size]
                    .copy_from_slice(&bits.to_le_bytes()[..size]);
            }
        }
    }
}

/// One block of a packed panel.
pub struct PanelBlock<'a> {
    /// The shape of the panel.
    pub panel: &'a Panel,
    /// From the start of a record.
    pub bytes: &'a [u8],
    /// Which of the blocks there it is.
    pub nth: usize,
}

impl PanelBlock<'_> {
    /// For the four columns of a step, each row's `code - zero`.
    pub fn step(&self, step: usize) -> [[f32; PANEL_ROWS]; 4] {
        let lines = self.bytes[self.panel.lines_at(self.nth)..].as_chunks::<LINE_BYTES>().0;
        let mut codes = [0; LINE_BYTES];
        for Piece { line, shift, mask } in self.panel.pieces(step) {
            codes
                .iter_mut()
                .zip(lines[line])
                .for_each(|(code, bits)| *code |= bits >> shift & mask);
        }
        let zero = f32::from(self.panel.zero);
        let values = match self.panel.code {
            WeightCode::Unsigned(_) | WeightCode::I8 => codes.map(|code| f32::from(code) - zero),
            WeightCode::E2m1 => codes.map(|code| f32::from(E2M1_AS_UNSIGNED[code as usize]) - zero),
            WeightCode::E4m3 => codes.map(e4m3),
        };
        array::from_fn(|column| array::from_fn(|row| values[4 * row + column]))
    }

    /// `value` times a row's scale or offset.
    pub fn times(&self, Factors(inner, outer): Factors, row: usize, value: f32) -> f32 {
        let product = self.field(inner, row) * value;
        outer.map_or(product, |outer| self.field(outer, row) * product)
    }

    /// The weights of one row.
    pub fn values(&self, row: usize) -> [f32; BLOCK] {
        let (panel, mut values) = (self.panel, [0.0; BLOCK]);
        let offset = panel.offset.map(|offset| self.times(offset, row, 1.0));
        let scales =
            panel.scales().flat_map(|scale| std::iter::repeat_n(scale, panel.part_steps()));
        for ((step, four), scale) in values.as_chunks_mut().0.iter_mut().enumerate().zip(scales) {
            let scaled = self.step(step).map(|codes| self.times(scale, row, codes[row]));
            *four = scaled.map(|scaled| offset.map_or(scaled, |offset| scaled + offset));
        }
        values
    }

    fn field(&self, field: Field, row: usize) -> f32 {
        let bytes = &self.bytes[self.panel.field_at(field, self.nth, row)..];
        let word = || u32::from_le_bytes(bytes.as_chunks().0[0]);
        match field.stored {
            FieldType::F16 => f16::from_le_bytes(bytes.as_chunks().0[0]).to_f32(),
            FieldType::F32 => f32::from_bits(word()),
            FieldType::I8 => bytes[0].cast_signed().into(),
            FieldType::HalvedE8m0 => power_of_two(bytes[0]) / 2.0,
            FieldType::HalvedE4m3 => e4m3(bytes[0]) / 2.0,
            FieldType::ShortF32 => f32::from_bits(word() & !15),
            FieldType::ZeroPoint => -f32::from(bytes[0] & 15),
        }
    }
}
