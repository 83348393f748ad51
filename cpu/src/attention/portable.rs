//! The micro-kernels in plain Rust, for processors that have no generated ones.

use std::array;
use std::f32::consts::LN_2;

use tilebake_dispatch::internal::cpu_attention::{
    BlendArgs, BlockArgs, QUAD_ROWS, RowTable, STRIP, WidenArgs,
};

use super::{AttentionRoutines, Steps, StoredRoutines};
use crate::element::Number;
use crate::math::Real;
use crate::{Isa, gemm};

/// Those of the vectors that most processors have. A quad's line of scores is then one key's.
const LANES: usize = QUAD_ROWS;
/// The sums that a panel keeps for each lane.
const LINES: usize = 4;

pub const fn attention(types: &'static [StoredRoutines]) -> AttentionRoutines {
    const fn panel<const WIDTH: usize>() -> Steps {
        Steps {
            scores: panel_scores::<WIDTH>,
            cap: cap::<WIDTH>,
            weights: weights::<WIDTH>,
            values: panel_values::<WIDTH>,
        }
    }
    AttentionRoutines {
        isa: Isa::Portable,
        lanes: LANES,
        panels: [panel::<LANES>(), panel::<{ 2 * LANES }>(), panel::<{ 3 * LANES }>()],
        transpose: gemm::portable::transpose::<f32>,
        types,
    }
}

pub const fn stored<T: Number<Wide = f32>>() -> StoredRoutines {
    let quad = Steps {
        scores: quad_scores::<T>,
        cap: cap::<LANES>,
        weights: weights::<LANES>,
        values: quad_values::<T>,
    };
    StoredRoutines { dtype: T::DTYPE, quad, widen: widen::<T>, blend: blend::<T> }
}

#[inline(always)]
fn add_multiple<const N: usize>(sums: &mut [f32; N], factor: f32, terms: &[f32; N]) {
    for lane in 0..N {
        sums[lane] += factor * terms[lane];
    }
}

/// One strip of a row of the table, which the caller vouches for.
#[inline(always)]
unsafe fn strip<T: Number<Wide = f32>>(table: &RowTable, row: usize, nth: usize) -> [f32; STRIP] {
    // SAFETY: as the caller promises.
    let stored = unsafe {
        table.start.add(table.offsets.add(row).read()).cast::<[T; STRIP]>().add(nth).read()
    };
    stored.map(T::widen)
}

/// Where one element of a key is in a panel's block.
#[inline(always)]
fn element(args: &BlockArgs, key: usize, at: usize) -> *const f32 {
    let strip = args.block.start.wrapping_add(at / STRIP * args.pitch);
    strip.cast::<f32>().wrapping_add(key * STRIP + at % STRIP)
}

unsafe fn panel_scores<const WIDTH: usize>(args: &BlockArgs) {
    // SAFETY: the caller vouches for the block and the scores, up to a whole turn of keys.
    unsafe {
        let [factor, _] = args.factors.read();
        for first in (0..args.keys).step_by(LINES) {
            let mut sums = [[0.0; WIDTH]; LINES];
            for at in 0..args.depth {
                let queries = &*args.queries.cast::<[f32; WIDTH]>().add(at);
                for (key, sums) in (first..).zip(&mut sums) {
                    add_multiple(sums, element(args, key, at).read(), queries);
                }
            }
            let scores = args.scores.add(first * WIDTH).cast::<[[f32; WIDTH]; LINES]>();
            scores.write(sums.map(|line| line.map(|sum| sum * factor)));
        }
    }
}

unsafe fn panel_values<const WIDTH: usize>(args: &BlockArgs) {
    // SAFETY: the caller vouches for the block, the weights, the state and the sums.
    unsafe {
        let [_, _, shrink] = args.state.cast::<[[f32; WIDTH]; 3]>().read();
        for first in (0..args.depth).step_by(LINES) {
            let place = args.sums.add(first * WIDTH).cast::<[[f32; WIDTH]; LINES]>();
            let mut sums = place.read().map(|line| array::from_fn(|at| line[at] * shrink[at]));
            for key in 0..args.keys {
                let weights = &*args.scores.cast::<[f32; WIDTH]>().add(key);
                for (at, sums) in (first..).zip(&mut sums) {
                    add_multiple(sums, element(args, key, at).read(), weights);
                }
            }
            place.write(sums);
        }
    }
}

unsafe fn quad_scores<T: Number<Wide = f32>>(args: &BlockArgs) {
    // SAFETY: the caller vouches for the keys, the queries and the scores.
    unsafe {
        let [factor, _] = args.factors.read();
        for key in 0..args.keys {
            let mut sums = [[0.0; STRIP]; QUAD_ROWS];
            for nth in 0..args.depth / STRIP {
                let elements = strip::<T>(&args.block, key, nth);
                let queries = &*args.queries.cast::<[[f32; STRIP]; QUAD_ROWS]>().add(nth);
                for (sums, query) in sums.iter_mut().zip(queries) {
                    (0..STRIP).for_each(|at| sums[at] += query[at] * elements[at]);
                }
            }
            let scores = sums.map(|sums| sums.iter().sum::<f32>() * factor);
            args.scores.cast::<[f32; QUAD_ROWS]>().add(key).write(scores);
        }
    }
}

unsafe fn quad_values<T: Number<Wide = f32>>(args: &BlockArgs) {
    // SAFETY: the caller vouches for the values, the weights, the state and the sums.
    unsafe {
        let [_, _, shrink] = args.state.cast::<[[f32; LANES]; 3]>().read();
        for nth in 0..args.depth / STRIP {
            let place = |row| args.sums.byte_add(row * args.pitch).cast::<[f32; STRIP]>().add(nth);
            let mut sums: [_; QUAD_ROWS] =
                array::from_fn(|row| place(row).read().map(|sum| sum * shrink[row]));
            for key in 0..args.keys {
                let elements = strip::<T>(&args.block, key, nth);
                let weights = args.scores.cast::<[f32; QUAD_ROWS]>().add(key).read();
                (0..QUAD_ROWS)
                    .for_each(|row| add_multiple(&mut sums[row], weights[row], &elements));
            }
            sums.into_iter().enumerate().for_each(|(row, sums)| place(row).write(sums));
        }
    }
}

unsafe fn cap<const WIDTH: usize>(args: &BlockArgs) {
    // SAFETY: the caller vouches for the scores and the factors.
    let (scores, [_, cap]) = unsafe {
        (std::slice::from_raw_parts_mut(args.scores, args.lines * WIDTH), args.factors.read())
    };
    scores.iter_mut().for_each(|score| *score = cap * Real::tanh(*score * (LN_2 / 2.0), false));
}

unsafe fn weights<const WIDTH: usize>(args: &BlockArgs) {
    // SAFETY: the caller vouches for the scores and the state, which are apart.
    let (lines, [greatest, total, shrink]) = unsafe {
        (
            std::slice::from_raw_parts_mut(args.scores.cast::<[f32; WIDTH]>(), args.lines),
            &mut *args.state.cast::<[[f32; WIDTH]; 3]>(),
        )
    };
    let former = *greatest;
    for line in &*lines {
        (0..WIDTH).for_each(|lane| greatest[lane] = greatest[lane].max(line[lane]));
    }
    let weight = |score: f32, lane: usize| Real::exp((score - greatest[lane]) * LN_2, false);
    let mut added = [0.0; WIDTH];
    for line in lines {
        *line = array::from_fn(|lane| weight(line[lane], lane));
        add_multiple(&mut added, 1.0, line);
    }
    *shrink = array::from_fn(|lane| weight(former[lane], lane));
    *total = array::from_fn(|lane| total[lane] * shrink[lane] + added[lane]);
}

unsafe fn widen<T: Number<Wide = f32>>(args: &WidenArgs) {
    for row in 0..args.rows {
        for nth in 0..args.depth / STRIP {
            // SAFETY: the caller vouches for both sides.
            unsafe {
                let to = args.to.byte_add(row * args.row_pitch + nth * args.strip_pitch);
                to.cast::<[f32; STRIP]>().write(strip::<T>(&args.from, row, nth));
            }
        }
    }
}

unsafe fn blend<T: Number<Wide = f32>>(args: &BlendArgs) {
    for nth in 0..args.depth / STRIP {
        let mut sums = [0.0; STRIP];
        // SAFETY: the caller vouches for the parts, their weights and the row.
        unsafe {
            for part in 0..args.parts {
                let terms = &*args.from.byte_add(part * args.pitch).cast::<[f32; STRIP]>().add(nth);
                add_multiple(&mut sums, args.weights.add(part).read(), terms);
            }
            args.to.cast::<[T; STRIP]>().add(nth).write(sums.map(T::narrow));
        }
    }
}
