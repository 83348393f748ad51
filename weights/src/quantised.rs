//! A checked matrix of quantised weights.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::{fmt, iter};

use tilebake_dispatch::Weights;
use tilebake_dispatch::internal::{Packing, WeightScales};

use crate::InvalidWeights;
use crate::block::{BLOCK, Block};

/// One kind of file.
pub(crate) trait Source: Send + Sync {
    /// The block that starts at `column`, which counts sorted columns if they were sorted.
    fn block(&self, row: usize, column: usize) -> Block;

    fn row_scale(&self, _row: usize) -> f32 {
        1.0
    }
}

/// A matrix of n rows of k quantised weights, in a checkpoint's own bytes.
///
/// A target packs it once, and the bytes are then no longer needed.
#[derive(Clone)]
pub struct Quantised<'a> {
    weights: Weights,
    n: usize,
    k: usize,
    source: Arc<dyn Source + 'a>,
    order: Option<Arc<[u32]>>,
}

/// Checks what holds for every kind of file, before any length is worked out.
pub(crate) fn check_depth(weights: Weights, k: usize, block: usize) -> Result<(), InvalidWeights> {
    if k.is_multiple_of(block) { Ok(()) } else { Err(InvalidWeights::Depth { weights, k, block }) }
}

impl<'a> Quantised<'a> {
    /// For a source whose lengths have been checked.
    pub(crate) fn new(
        weights: Weights,
        [n, k]: [usize; 2],
        source: impl Source + 'a,
        order: Option<Arc<[u32]>>,
    ) -> Result<Self, InvalidWeights> {
        Self { weights, n, k, source: Arc::new(source), order }.checked()
    }

    fn checked(self) -> Result<Self, InvalidWeights> {
        let encoding = self.weights.encoding();
        for row in 0..if self.k == 0 { 0 } else { self.n } {
            let is_finite = self.row_scale(row).is_finite();
            for nth in 0..self.k / BLOCK {
                if !is_finite || !self.block(row, nth).is_finite(encoding) {
                    return Err(InvalidWeights::NotFinite { row, column: nth * BLOCK });
                }
            }
        }
        Ok(self)
    }

    /// Its format.
    pub fn weights(&self) -> Weights {
        self.weights
    }

    /// Its rows, which are the columns of a product's D.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The weights in a row.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The values of one row.
    pub fn row(&self, row: usize) -> Result<Vec<f32>, InvalidWeights> {
        self.check_row(row)?;
        let scale = self.row_scale(row);
        let mut values = vec![0.0; self.k];
        for nth in 0..self.k / BLOCK {
            let block = self.block(row, nth).values(self.weights.encoding());
            for (place, value) in (nth * BLOCK..).zip(block) {
                values[self.order().map_or(place, |order| order[place] as usize)] = value * scale;
            }
        }
        Ok(values)
    }

    fn check_row(&self, row: usize) -> Result<(), InvalidWeights> {
        if row < self.n { Ok(()) } else { Err(InvalidWeights::NoSuchRow { row, rows: self.n }) }
    }

    /// The matrix of these rows: one expert of many, or every other row where gate and up alternate.
    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Result<Self, InvalidWeights> {
        let place = |row| self.check_row(row).map(|()| (0, row));
        let rows: Vec<_> = rows.into_iter().map(place).collect::<Result<_, _>>()?;
        Ok(self.of_rows(vec![Arc::clone(&self.source)], rows))
    }

    /// This matrix with `others` below it, as for a fused QKV. Each keeps its own scales.
    #[inline]
    pub fn stack(&self, others: &[Self]) -> Result<Self, InvalidWeights> {
        let mut sources = Vec::new();
        let mut rows = Vec::new();
        for (part, other) in iter::once(self).chain(others).enumerate() {
            let refuse = |differs_in| Err(InvalidWeights::Stack { part, differs_in });
            if other.weights != self.weights {
                return refuse("their format");
            } else if other.k != self.k {
                return refuse("k");
            } else if other.order != self.order {
                return refuse("`g_idx`");
            }
            sources.push(Arc::clone(&other.source));
            rows.extend((0..other.n).map(|row| (part, row)));
        }
        Ok(self.of_rows(sources, rows))
    }

    /// The very same values as q8_0, so that matrices of q4_0, q5_0 and q8_0 can be [stacked](Self::stack).
    pub fn to_q8_0(&self) -> Result<Self, InvalidWeights> {
        let WeightScales::Half { zero } = self.weights.encoding().scales else {
            return Err(InvalidWeights::NotQ8_0(self.weights));
        };
        let source = Arc::new(Signed { source: Arc::clone(&self.source), zero });
        Ok(Self { weights: Weights::Q8_0, source, ..self.clone() })
    }

    fn of_rows(&self, sources: Vec<Arc<dyn Source + 'a>>, rows: Vec<(usize, usize)>) -> Self {
        Self { n: rows.len(), source: Arc::new(Rows { sources, rows }), ..self.clone() }
    }

    /// Block number `nth` of a row, in the columns' [order](Self::order).
    #[doc(hidden)]
    pub fn block(&self, row: usize, nth: usize) -> Block {
        self.source.block(row, nth * BLOCK)
    }

    #[doc(hidden)]
    pub fn row_scale(&self, row: usize) -> f32 {
        self.source.row_scale(row)
    }

    #[doc(hidden)]
    #[inline]
    pub fn packing(&self) -> Packing {
        let order =
            self.order().map(|order| BuildHasherDefault::<DefaultHasher>::new().hash_one(order));
        Packing {
            weights: self.weights,
            sides: [self.n, self.k],
            matrices: 1,
            order,
            exceeds_f16: false,
        }
    }

    /// That of one matrix for each group, which must agree in all but their values and their `g_idx`.
    #[doc(hidden)]
    #[inline]
    pub fn packing_of_groups(matrices: &[Self]) -> Result<Packing, InvalidWeights> {
        let first = matrices.first().ok_or(InvalidWeights::NoGroups)?.packing();
        let differs =
            |other: &Self| (other.weights, [other.n, other.k]) != (first.weights, first.sides);
        if let Some(part) = matrices.iter().position(differs) {
            return Err(InvalidWeights::Stack { part, differs_in: "their format, n or k" });
        }
        let orders: Vec<_> = matrices.iter().map(|matrix| matrix.packing().order).collect();
        let is_sorted = orders.iter().any(Option::is_some);
        let order = is_sorted.then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(&orders));
        Ok(Packing { matrices: matrices.len(), order, ..first })
    }

    /// The column of A for each place in a row, if the columns had to be sorted into their groups.
    #[doc(hidden)]
    pub fn order(&self) -> Option<&[u32]> {
        self.order.as_deref()
    }
}

impl fmt::Debug for Quantised<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quantised({}x{} {})", self.n, self.k, self.weights)
    }
}

/// Rows of other matrices.
struct Rows<'a> {
    sources: Vec<Arc<dyn Source + 'a>>,
    /// The source of each, and its row there.
    rows: Vec<(usize, usize)>,
}

impl Source for Rows<'_> {
    fn block(&self, row: usize, column: usize) -> Block {
        let (source, row) = self.rows[row];
        self.sources[source].block(row, column)
    }

    fn row_scale(&self, row: usize) -> f32 {
        let (source, row) = self.rows[row];
        self.sources[source].row_scale(row)
    }
}

/// Another matrix, with its zero point taken from each code.
struct Signed<'a> {
    source: Arc<dyn Source + 'a>,
    zero: u8,
}

impl Source for Signed<'_> {
    fn block(&self, row: usize, column: usize) -> Block {
        let block = self.source.block(row, column);
        Block { codes: block.codes.map(|code| code.wrapping_sub(self.zero)), ..block }
    }
}
