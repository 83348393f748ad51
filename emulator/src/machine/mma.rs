//! Dense `mma.sync`.
//!
//! One rule gives the fragment layout of every shape but the f16 `m8n8k4`. A register is a tile of
//! 8 lines, which are rows of A and columns of B. Four consecutive lanes hold one line, each with
//! as many consecutive values of `k` as fit in its register. A's registers go down its rows first
//! and then along `k`; B's go along `k`. Each lane holds two adjacent columns of the accumulator.

use std::array::from_fn;
use std::sync::LazyLock;

use super::warp::Warp;
use crate::numeric::{Format, Integer, Rounding};
use crate::program::{Arithmetic, Element, Fragment, Mma, Row, WARP_SIZE};

static F16_VALUES: LazyLock<Vec<f32>> =
    LazyLock::new(|| (0..1 << 16).map(|raw| Format::F16.decode(raw) as f32).collect());

/// The raw bits of the accumulator, by row and column.
type Accumulator = [[u64; 8]; 16];

pub(super) fn multiply(mma: &Mma, warp: &mut Warp) {
    match (mma.arithmetic, mma.a.element, mma.b.element) {
        (Arithmetic::QuadPairs { a_is_row_major, b_is_row_major }, ..) => {
            quad_pairs(mma, warp, a_is_row_major, b_is_row_major);
        }
        (Arithmetic::Double(rounding), ..) => {
            let a = operand::<_, 16, 16, 1>(&mma.a, mma.m, warp, f64::from_bits);
            let b = operand::<_, 8, 16, 1>(&mma.b, 8, warp, f64::from_bits);
            accumulate(mma, warp, |row, c| {
                let step = |sum, k: usize| {
                    from_fn(|column| {
                        let sum: [u64; 8] = sum;
                        Format::F64.fma(
                            a[k][row],
                            b[k][column],
                            f64::from_bits(sum[column]),
                            rounding,
                        )
                    })
                };
                (0..mma.k).fold(c, step)
            });
        }
        (_, Element::Float(a), Element::Float(b)) => match a {
            Format::BF16 => single::<2>(mma, warp, [|raw| f32::from_bits((raw as u32) << 16); 2]),
            Format::F16 => {
                let values = &F16_VALUES[..1 << 16];
                single::<2>(mma, warp, [|raw| values[usize::from(raw as u16)]; 2]);
            }
            // The bits of an f32 that tf32 lacks are ignored, which truncates it.
            Format::TF32 => single::<1>(mma, warp, [|raw| f32::from_bits(raw as u32 & !0x1fff); 2]),
            _ => single::<4>(mma, warp, [a, b].map(|format| move |raw| format.decode(raw) as f32)),
        },
        _ => match mma.a.element.bits() {
            8 => integer::<32, 4>(mma, warp),
            4 => integer::<64, 8>(mma, warp),
            _ => integer::<256, 32>(mma, warp),
        },
    }
}

/// Unpacks A or B, which has `lines` rows or columns and `PACKED` values to a register, into an
/// array indexed by `k` and then by line.
#[inline]
fn operand<T: Copy + Default, const LINES: usize, const K: usize, const PACKED: usize>(
    fragment: &Fragment,
    lines: usize,
    warp: &Warp,
    decode: impl Fn(u64) -> T,
) -> [[T; LINES]; K] {
    let mut values = [[T::default(); LINES]; K];
    let tiles = values.chunks_exact_mut(4 * PACKED).zip(fragment.registers.chunks(lines / 8));
    for (values, registers) in tiles {
        for (&reg, first_line) in registers.iter().zip((0..LINES).step_by(8)) {
            let register = &warp[reg];
            for (k, values) in values.iter_mut().enumerate() {
                for (line, value) in values[first_line..][..8].iter_mut().enumerate() {
                    *value =
                        decode(register[4 * line + k / PACKED] >> (k % PACKED * (32 / PACKED)));
                }
            }
        }
    }
    values
}

/// The `index`th element that a lane holds of a fragment, in the low bits.
fn element(fragment: &Fragment, warp: &Warp, lane: usize, index: usize) -> u64 {
    match fragment.element.bits() {
        16 => warp[fragment.registers[index / 2]][lane] >> (index % 2 * 16),
        _ => warp[fragment.registers[index]][lane],
    }
}

/// Writes D, given each lane's elements by index.
fn write_result(d: &Fragment, warp: &mut Warp, element: impl Fn(usize, usize) -> u64) {
    for (index, &reg) in d.registers.iter().enumerate() {
        warp[reg] = match d.element.bits() {
            16 => from_fn(|lane| element(lane, 2 * index) | element(lane, 2 * index + 1) << 16),
            _ => from_fn(|lane| element(lane, index)),
        };
    }
}

/// Makes each row of D from its number and the same row of C.
#[inline]
fn accumulate(mma: &Mma, warp: &mut Warp, row_of_d: impl Fn(usize, [u64; 8]) -> [u64; 8]) {
    let mut d = Accumulator::default();
    for (half, rows) in d[..mma.m].chunks_exact_mut(8).enumerate() {
        let columns: [Row; 2] = from_fn(|odd| match mma.c.element.bits() {
            16 => warp[mma.c.registers[half]].map(|pair| pair >> (16 * odd)),
            _ => warp[mma.c.registers[2 * half + odd]],
        });
        for (line, row) in rows.iter_mut().enumerate() {
            let c = from_fn(|column| columns[column % 2][4 * line + column / 2]);
            *row = row_of_d(8 * half + line, c);
        }
    }
    write_result(&mma.d, warp, |lane, index| {
        d[index / 2 % 2 * 8 + lane / 4][lane % 4 * 2 + index % 2]
    });
}

fn widen(element: Element, raw: u64) -> f32 {
    if element.bits() == 16 { Format::F16.decode(raw) as f32 } else { f32::from_bits(raw as u32) }
}

fn narrow(element: Element, value: f32) -> u64 {
    match element.bits() {
        16 => Format::F16.encode(value.into(), Rounding::Nearest),
        _ if value.is_nan() => Format::F32.nan(),
        _ => value.to_bits().into(),
    }
}

/// Adds the products to C in order of `k`, in single precision, which is all the ISA promises.
fn single<const PACKED: usize>(mma: &Mma, warp: &mut Warp, decode: [impl Fn(u64) -> f32; 2]) {
    let a = operand::<_, 16, 32, PACKED>(&mma.a, mma.m, warp, &decode[0]);
    let b = operand::<_, 8, 32, PACKED>(&mma.b, 8, warp, &decode[1]);
    let mut sums = [[0.0; 8]; 16];
    let c = |row: usize, column: usize| {
        element(&mma.c, warp, row % 8 * 4 + column / 2, row / 8 * 2 + column % 2)
    };
    for (row, sums) in sums.iter_mut().enumerate() {
        *sums = from_fn(|column| widen(mma.c.element, c(row, column)));
    }
    // Four rows at a time keep enough independent sums in flight to fill the host's pipeline.
    for (group, rows) in sums.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        *rows = a.iter().zip(&b).take(mma.k).fold(*rows, |sums, (a, b)| {
            from_fn(|row| from_fn(|column| sums[row][column] + a[4 * group + row] * b[column]))
        });
    }
    write_result(&mma.d, warp, |lane, index| {
        narrow(mma.d.element, sums[index / 2 % 2 * 8 + lane / 4][lane % 4 * 2 + index % 2])
    });
}

fn integer<const K: usize, const PACKED: usize>(mma: &Mma, warp: &mut Warp) {
    let decode = |element: Element| {
        let signed = matches!(element, Element::Integer { signed: true, .. });
        let int = Integer::new(element.bits() as u32, signed);
        move |raw| int.extend(raw) as i32
    };
    let a = operand::<_, 16, K, PACKED>(&mma.a, mma.m, warp, decode(mma.a.element));
    let b = operand::<_, 8, K, PACKED>(&mma.b, 8, warp, decode(mma.b.element));
    let is_xor = matches!(mma.arithmetic, Arithmetic::XorCount);
    let saturates = matches!(mma.arithmetic, Arithmetic::Integer { saturate: true });
    accumulate(mma, warp, |row, c| {
        from_fn(|column| {
            let terms = a.iter().zip(&b).take(mma.k).map(|(a, b)| (a[row], b[column]));
            let sum: i32 = terms.map(|(a, b)| if is_xor { a ^ b } else { a * b }).sum();
            let c = c[column] as i32;
            (if saturates { c.saturating_add(sum) } else { c.wrapping_add(sum) }) as u64
        })
    });
}

/// The f16 `m8n8k4`. Lanes `4i..4i + 4` and those 16 above them share the `i`th of four products.
fn quad_pairs(mma: &Mma, warp: &mut Warp, a_is_row_major: bool, b_is_row_major: bool) {
    // Where a lane's `index`th accumulator element lies, which depends on the accumulator's type.
    let position = |fragment: &Fragment, lane: usize, index: usize| match fragment.element.bits() {
        16 => (lane / 16 * 4 + lane % 4, index),
        _ => (lane / 16 * 4 + (lane & 1) + (index & 2), (index & 5) + (lane & 2)),
    };
    let input = |fragment, lane_holds_line: bool, product: usize, line: usize, k: usize| {
        let (within_quad, index) = if lane_holds_line { (line % 4, k) } else { (k, line % 4) };
        widen(
            mma.a.element,
            element(fragment, warp, line / 4 * 16 + 4 * product + within_quad, index),
        )
    };
    let mut sums = [[[0.0; 8]; 8]; 4];
    for (lane, index) in (0..WARP_SIZE).flat_map(|lane| (0..8).map(move |index| (lane, index))) {
        let (product, (row, column)) = (lane / 4 % 4, position(&mma.c, lane, index));
        let c = widen(mma.c.element, element(&mma.c, warp, lane, index));
        sums[product][row][column] = (0..4).fold(c, |sum, k| {
            let a = input(&mma.a, a_is_row_major, product, row, k);
            sum + a * input(&mma.b, !b_is_row_major, product, column, k)
        });
    }
    write_result(&mma.d, warp, |lane, index| {
        let (row, column) = position(&mma.d, lane, index);
        narrow(mma.d.element, sums[lane / 4 % 4][row][column])
    });
}
