//! Seeded square matrices with the structures that SpMV meets in practice.

use fastrand::Rng;

use super::Matrix;

/// The diagonals on each side of a band's main one.
const HALF_BAND: usize = 16;
const POWER_LAW_MEAN: usize = 16;
/// The length of the nth longest row goes as n to this power. The count of rows of a length then
/// goes as that length to the power of -2.25, as in graphs of the web.
const POWER_LAW_EXPONENT: f64 = -0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Structure {
    /// Seven points on a cubic grid.
    Stencil,
    /// 33 full diagonals.
    Banded,
    /// A few very long rows among many short ones, and a few much-used columns.
    PowerLaw,
    /// Three entries in each row but one, which is full.
    FullRow,
    /// Four entries in each row: the rows and entries of [`Self::FullRow`], evenly spread.
    Even,
}

impl Structure {
    pub const ALL: [Self; 5] =
        [Self::Stencil, Self::Banded, Self::PowerLaw, Self::FullRow, Self::Even];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stencil => "stencil",
            Self::Banded => "banded",
            Self::PowerLaw => "power-law",
            Self::FullRow => "full-row",
            Self::Even => "even",
        }
    }

    /// The entries of a row, on average.
    fn mean_row(self) -> usize {
        match self {
            Self::Stencil => 7,
            Self::Banded => 2 * HALF_BAND + 1,
            Self::PowerLaw => POWER_LAW_MEAN,
            Self::FullRow | Self::Even => 4,
        }
    }

    /// About how many rows and columns it has with this many entries.
    pub fn side(self, entries: usize) -> usize {
        (entries / self.mean_row()).max(1)
    }

    /// A matrix of about this many entries, which must be under 2^31. Their magnitudes are from 0.5
    /// to 1, so no type overflows or flushes them.
    pub fn generate(self, entries: usize, seed: u64) -> Matrix {
        assert!(entries < 1 << 31, "{entries} entries are too many for 32-bit offsets");
        let mut rng = Rng::with_seed(seed);
        let side = self.side(entries);
        let (offsets, indices) = match self {
            Self::Stencil => stencil((side as f64).cbrt().round() as usize),
            Self::Banded => by_row(side, |row| band(side, row, [HALF_BAND; 2])),
            Self::PowerLaw => power_law(side, &mut rng),
            Self::FullRow => {
                by_row(side, |row| if row == side / 2 { 0..side } else { band(side, row, [1, 1]) })
            }
            Self::Even => by_row(side, |row| band(side, row, [1, 2])),
        };
        let value = |_| {
            let signed = rng.f64() - 0.5;
            signed + 0.5_f64.copysign(signed)
        };
        let (rows, values) = (offsets.len() - 1, indices.iter().map(value).collect());
        Matrix { rows, columns: rows, offsets, indices, values }
    }
}

/// Offsets and column indices.
type Pattern = (Vec<u32>, Vec<u32>);

fn by_row<C: Iterator<Item = usize>>(rows: usize, mut columns: impl FnMut(usize) -> C) -> Pattern {
    let (mut offsets, mut indices) = (vec![0], Vec::new());
    for row in 0..rows {
        indices.extend(columns(row).map(|column| column as u32));
        offsets.push(indices.len() as u32);
    }
    (offsets, indices)
}

fn band(side: usize, row: usize, [before, after]: [usize; 2]) -> std::ops::Range<usize> {
    row.saturating_sub(before)..(row + after + 1).min(side)
}

fn stencil(edge: usize) -> Pattern {
    let strides = [1, edge, edge * edge];
    by_row(edge.pow(3), |point| {
        let along = move |stride: usize| point / stride % edge;
        let before = strides.into_iter().rev().filter(move |&stride| along(stride) > 0);
        let after = strides.into_iter().filter(move |&stride| along(stride) + 1 < edge);
        let before = before.map(move |stride| point - stride);
        before.chain([point]).chain(after.map(move |stride| point + stride))
    })
}

fn power_law(side: usize, rng: &mut Rng) -> Pattern {
    let weights: Vec<_> = (1..=side).map(|nth| libm::pow(nth as f64, POWER_LAW_EXPONENT)).collect();
    let scale = (side * POWER_LAW_MEAN) as f64 / weights.iter().sum::<f64>();
    let length = |weight: &f64| ((weight * scale).round() as usize).min(side);
    let mut lengths: Vec<_> = weights.iter().map(length).collect();
    rng.shuffle(&mut lengths);
    by_row(side, |row| {
        let (length, mut rng, mut least) = (lengths[row], rng.fork(), 0);
        // One draw from each of `length` equal parts of 0..1, so that the columns come in order.
        // Squaring it crowds them toward the first.
        (0..length).map(move |nth| {
            let draw = (nth as f64 + rng.f64()) / length as f64;
            let column = ((draw * draw * side as f64) as usize).clamp(least, side - (length - nth));
            least = column + 1;
            column
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted_lengths(structure: Structure, entries: usize) -> Vec<usize> {
        let matrix = structure.generate(entries, 1);
        let mut lengths: Vec<_> = (0..matrix.rows).map(|row| matrix.row(row).len()).collect();
        lengths.sort_unstable();
        lengths
    }

    #[test]
    fn each_is_valid_repeatable_and_of_about_the_size_asked_for() {
        for structure in Structure::ALL {
            for entries in [0, 1, 9, 40, 300, 50_000] {
                let matrix = structure.generate(entries, 7);
                assert_eq!(matrix.offsets.last(), Some(&(matrix.indices.len() as u32)));
                for row in 0..matrix.rows {
                    let columns = matrix.row(row).map(|(column, _)| column).chain([matrix.columns]);
                    assert!(columns.is_sorted_by(|a, b| a < b), "{structure:?}, row {row}");
                }
                assert!(matrix.values.iter().all(|value| (0.5..=1.0).contains(&value.abs())));
                assert!(entries < 1000 || matrix.entries().abs_diff(entries) < entries / 10);
                assert!(matrix == structure.generate(entries, 7));
                assert!(matrix != structure.generate(entries, 8));
            }
        }
    }

    #[test]
    fn a_stencil_joins_each_point_to_its_neighbours() {
        let matrix = Structure::Stencil.generate(7 * 27, 1);
        let columns = |row| matrix.row(row).map(|(column, _)| column).collect::<Vec<_>>();
        assert_eq!(columns(0), [0, 1, 3, 9]);
        assert_eq!(columns(13), [4, 10, 12, 13, 14, 16, 22]);
        assert_eq!(columns(26), [17, 23, 25, 26]);
    }

    #[test]
    fn the_skewed_ones_have_rows_far_above_their_mean() {
        let lengths = sorted_lengths(Structure::PowerLaw, 160_000);
        assert!(lengths[5000] < 8 && lengths[9999] > 5000, "{:?}", [lengths[5000], lengths[9999]]);

        let [full, even] = [Structure::FullRow, Structure::Even].map(|it| sorted_lengths(it, 4000));
        assert_eq!((full[2], full[998], full[999]), (3, 3, 1000));
        assert_eq!((even[3], even[999], even.len()), (4, 4, 1000));
    }
}
