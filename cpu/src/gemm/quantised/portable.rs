//! The micro-kernels for quantised weights in plain Rust. They serve every format.

use std::{array, slice};

use tilebake_dispatch::Weights;
use tilebake_dispatch::internal::{
    BLOCK_STEPS, DecodeArgs, LEAST_BLOCK_MAXIMUM, PANEL_ROWS, StageArgs, Staging,
};
use tilebake_weights::internal::{BLOCK, PanelBlock};

use super::{DecodeTile, Decoder};
use crate::Isa;

/// A number for each row of a panel.
type Lanes = [f32; PANEL_ROWS];

pub(super) fn decoder(weights: Weights, staging: Staging) -> Decoder {
    let (stage, tiles): (unsafe fn(&StageArgs), _) = match staging {
        Staging::Floats => (stage::<false>, &const { tiles::<false>() }),
        Staging::Bytes => (stage::<true>, &const { tiles::<true>() }),
    };
    Decoder { isa: Isa::Portable, has_dot_products: false, weights, staging, stage, tiles }
}

/// Decoding a block costs as much as multiplying it by several rows, so the tallest is tall.
const fn tiles<const ROUNDS: bool>() -> [DecodeTile; 3] {
    [
        DecodeTile { rows: 1, panels: 1, run: tile::<ROUNDS, 1> },
        DecodeTile { rows: 4, panels: 1, run: tile::<ROUNDS, 4> },
        DecodeTile { rows: 16, panels: 1, run: tile::<ROUNDS, 16> },
    ]
}

const fn staging(rounds: bool) -> Staging {
    if rounds { Staging::Bytes } else { Staging::Floats }
}

/// It leaves out the terms, since [`tile`] applies zero points and offsets itself.
unsafe fn stage<const ROUNDS: bool>(args: &StageArgs) {
    for nth in 0..args.blocks {
        // SAFETY: the caller vouches for so many blocks on both sides.
        unsafe {
            let values = args.from.cast::<[f32; BLOCK]>().add(nth).read();
            let to = args.to.add(nth * args.to_pitch);
            if ROUNDS {
                let (bytes, scale) = round(values);
                to.cast::<[i8; BLOCK]>().write(bytes);
                to.add(Staging::Bytes.scale_at()).cast::<f32>().write(scale);
            } else {
                to.cast::<[f32; BLOCK]>().write(values);
            }
        }
    }
}

/// As the generated kernels do. In the total order, a NaN is the largest magnitude.
fn round(values: [f32; BLOCK]) -> ([i8; BLOCK], f32) {
    let larger = |most: f32, value: &f32| std::cmp::max_by(most, value.abs(), f32::total_cmp);
    let most = values.iter().fold(LEAST_BLOCK_MAXIMUM, larger);
    (values.map(|value| (value * (127.0 / most)).round_ties_even() as i8), most * (1.0 / 127.0))
}

/// A staged block's values and their scale.
unsafe fn staged<const ROUNDS: bool>(from: *const u8) -> ([f32; BLOCK], f32) {
    // SAFETY: the caller vouches for the block, which `stage` has written.
    unsafe {
        if ROUNDS {
            let scale = from.add(Staging::Bytes.scale_at()).cast::<f32>().read();
            (from.cast::<[i8; BLOCK]>().read().map(f32::from), scale)
        } else {
            (from.cast::<[f32; BLOCK]>().read(), 1.0)
        }
    }
}

unsafe fn tile<const ROUNDS: bool, const ROWS: usize>(args: &DecodeArgs) {
    // SAFETY: the caller vouches for the description, and for a panel of so many blocks.
    let (panel, bytes) = unsafe {
        let panel = &*args.panel;
        (panel, slice::from_raw_parts(args.panels[0], panel.bytes(args.blocks)))
    };
    let depth = 4 * panel.part_steps();
    for nth in 0..args.blocks {
        let block = PanelBlock { panel, bytes, nth };
        let lanes = |factors| -> Lanes { array::from_fn(|row| block.times(factors, row, 1.0)) };
        let codes: [_; BLOCK_STEPS] = array::from_fn(|step| block.step(step));
        let offsets = panel.offset.map(lanes);
        for (part, scales) in panel.scales().map(lanes).enumerate() {
            let codes = &codes.as_flattened()[part * depth..][..depth];
            for row in 0..ROWS {
                // SAFETY: the caller vouches for so many rows of activations and of sums.
                let ((x, scale), totals) = unsafe {
                    let x = args.x.add((nth * ROWS + row) * staging(ROUNDS).bytes());
                    (staged::<ROUNDS>(x), &mut *args.sums.add(row * args.sums_pitch).cast())
                };
                let x = &x[part * depth..][..depth];
                let mut sums = [0.0; PANEL_ROWS];
                codes.iter().zip(x).for_each(|(codes, &x)| add_multiple(&mut sums, codes, x));
                add_multiple(totals, &array::from_fn(|lane| sums[lane] * scales[lane]), scale);
                if let Some(offsets) = &offsets {
                    add_multiple(totals, offsets, x.iter().sum::<f32>() * scale);
                }
            }
        }
    }
}

#[inline(always)]
fn add_multiple(sums: &mut Lanes, values: &Lanes, factor: f32) {
    let mut lane = 0;
    // A debug build would spend most of its time in an iterator.
    while lane < PANEL_ROWS {
        sums[lane] += values[lane] * factor;
        lane += 1;
    }
}
