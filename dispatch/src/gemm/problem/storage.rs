//! Where each operand's elements lie.

use super::{Gemm, Outline, Signature};
use crate::types::{Format, Operand, Role, Scaling};

/// What has been set of an operand's pitch, and of its outer and inner stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spacing {
    pub(crate) pitch: Option<usize>,
    pub(crate) strides: [Option<u64>; 2],
}

impl Spacing {
    pub(crate) const DENSE: Self = Self { pitch: None, strides: [None; 2] };

    /// With a pitch of its own it takes nothing from `model`, and with strides only the pitch.
    const fn or(self, model: Self) -> Self {
        match self {
            Self { pitch: Some(_), .. } => self,
            Self { strides: [_, Some(_)], .. } => Self { pitch: model.pitch, ..self },
            _ => model,
        }
    }
}

impl Gemm {
    #[doc(hidden)]
    pub const fn format(&self, operand: Operand) -> Format {
        self.outline.signature.format(operand)
    }

    #[doc(hidden)]
    pub const fn storage(&self, operand: Operand) -> Storage {
        let (rows, columns) = self.shape(operand);
        let own = self.spacings[operand.index()];
        let Spacing { pitch, strides: [outer, inner] } = match operand {
            Operand::C => own.or(self.spacings[Operand::D.index()]),
            Operand::SecondB => own.or(self.spacings[Operand::B.index()]),
            Operand::SecondScaleB => own.or(self.spacings[Operand::ScaleB.index()]),
            Operand::RowIndices | Operand::Groups => Spacing::DENSE,
            Operand::A
            | Operand::B
            | Operand::D
            | Operand::ScaleA
            | Operand::ScaleB
            | Operand::Extra(_) => own,
        };
        let pitch = if let Some(pitch) = pitch { pitch } else { columns };
        let inner = match (inner, operand) {
            (Some(inner), _) => inner,
            _ if self.groups().is_some()
                && !matches!(self.format(operand), Format::Quantised(_)) =>
            {
                (rows as u64).saturating_mul(pitch as u64)
            }
            // One bias, table or matrix of quantised weights serves the whole batch.
            (_, Operand::RowIndices) => 0,
            (_, Operand::B | Operand::SecondB) if self.weights().is_some() => 0,
            (_, Operand::Extra(parameter)) if !matches!(parameter.role(), Role::Matrix) => 0,
            // The next matrix starts where the last of the overlapping rows ends.
            _ if pitch < columns => (rows.saturating_sub(1) as u64)
                .saturating_mul(pitch as u64)
                .saturating_add(columns as u64),
            _ => (rows as u64).saturating_mul(pitch as u64),
        };
        let batches = match self.groups() {
            Some(groups) if operand.is_per_group() => [1, groups],
            Some(_) | None => self.batches(),
        };
        let outer =
            if let Some(outer) = outer { outer } else { inner.saturating_mul(batches[1] as u64) };
        let format = self.format(operand);
        Storage { rows, columns, pitch, batches, strides: [outer, inner], format }
    }

    /// The rows and columns of one matrix of an operand, as it is stored.
    const fn shape(&self, operand: Operand) -> (usize, usize) {
        let Outline { m, n, k, signature: Signature { layout, .. }, .. } = self.outline;
        let output_rows = if let Some(rows) = self.indexed_rows() { rows } else { m };
        match operand {
            Operand::A => self.stored(layout.transposes_a(), self.stored_rows(), k),
            Operand::B | Operand::SecondB => self.stored(layout.transposes_b(), k, n),
            Operand::C | Operand::D => self.stored(false, output_rows, n),
            Operand::ScaleA => self.scales(self.stored_rows(), self.stored_rows()),
            Operand::ScaleB | Operand::SecondScaleB => {
                self.scales(n, n.div_ceil(Scaling::BLOCK as usize))
            }
            Operand::RowIndices => (1, m),
            Operand::Groups => (1, self.outline.signature.group_count() as usize + 1),
            Operand::Extra(parameter) => match parameter.role() {
                Role::PerRow => (1, m),
                Role::PerColumn => (1, n),
                Role::Matrix => self.stored(false, m, n),
                Role::Scalar | Role::PerItem | Role::Table => (0, 0),
            },
        }
    }

    /// The scales of a factor that has `lines` rows or columns, in `blocks` for block scales.
    const fn scales(&self, lines: usize, blocks: usize) -> (usize, usize) {
        match self.scaling() {
            Scaling::None => (0, 0),
            Scaling::Tensor => (1, 1),
            Scaling::Row => (lines, 1),
            Scaling::Block => (blocks, self.k().div_ceil(Scaling::BLOCK as usize)),
        }
    }

    /// A column-major matrix lies in memory as its transpose would in row-major order.
    const fn stored(&self, transposed: bool, rows: usize, columns: usize) -> (usize, usize) {
        if transposed == self.is_column_major() { (rows, columns) } else { (columns, rows) }
    }
}

/// An operand as it lies in memory, in elements. Its rows are whatever is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Storage {
    pub rows: usize,
    pub columns: usize,
    pub pitch: usize,
    /// The outer and the inner batch dimension.
    pub batches: [usize; 2],
    pub strides: [u64; 2],
    pub format: Format,
}

impl Storage {
    /// The count and stride of each dimension but the contiguous one, innermost first.
    pub const fn dimensions(&self) -> [(u64, u64); 3] {
        let ([outer, inner], [outer_stride, inner_stride]) = (self.batches, self.strides);
        let rows = (self.rows as u64, self.pitch as u64);
        [rows, (inner as u64, inner_stride), (outer as u64, outer_stride)]
    }

    /// The distance from the first element to just past the last.
    #[inline(never)]
    pub const fn span(&self) -> u64 {
        let dimensions = self.dimensions();
        let (mut span, mut rest) = (self.columns as u64, dimensions.as_slice());
        while let [(count, stride), others @ ..] = rest {
            if *count == 0 || span == 0 {
                return 0;
            }
            (span, rest) = (span.saturating_add((*count - 1).saturating_mul(*stride)), others);
        }
        span
    }

    /// The pitch that a kernel is given. A lone row has none, so it never counts as unaligned.
    pub const fn effective_pitch(&self) -> usize {
        if self.rows > 1 { self.pitch } else { 0 }
    }

    /// The strides that a kernel is given. A dimension of one has none.
    pub const fn effective_strides(&self) -> [u64; 2] {
        let [outer, inner] = self.strides;
        [if self.batches[0] > 1 { outer } else { 0 }, if self.batches[1] > 1 { inner } else { 0 }]
    }

    /// The greatest power of two of bytes that all rows of all matrices are a multiple of apart.
    pub const fn row_alignment(&self) -> u64 {
        let [outer, inner] = self.effective_strides();
        self.format.alignment(self.effective_pitch() as u64 | outer | inner)
    }

    /// Whether the dimensions nest, in some order, so that no two elements share an address.
    pub(crate) const fn is_nested(&self) -> bool {
        let (mut dimensions, mut span, mut round) = (self.dimensions(), self.columns as u64, 0);
        while round < dimensions.len() {
            let mut other = round + 1;
            while other < dimensions.len() {
                if dimensions[other].1 < dimensions[round].1 {
                    dimensions.swap(round, other);
                }
                other += 1;
            }
            let (count, stride) = dimensions[round];
            if count > 1 && stride < span {
                return false;
            }
            span = span.saturating_add(count.saturating_sub(1).saturating_mul(stride));
            round += 1;
        }
        true
    }
}

impl Gemm {
    /// Sets the distance, in elements, between an operand's rows as they are stored.
    ///
    /// An input's rows may overlap, and 0 repeats one row. D's may not. C has D's pitch, and a second
    /// B the first's, unless it is given its own.
    pub const fn with_pitch(mut self, operand: Operand, pitch: usize) -> Self {
        self.spacings[operand.index()].pitch = Some(pitch);
        self.is_dense = false;
        self
    }

    /// Sets the distance, in elements, between an operand's matrices along the inner batch dimension.
    ///
    /// 0 repeats one matrix of an input. C has D's strides, and a second B the first's, unless it is
    /// given its own. An epilogue's vectors are repeated unless they are given one.
    pub const fn with_stride(mut self, operand: Operand, stride: usize) -> Self {
        self.spacings[operand.index()].strides[1] = Some(stride as u64);
        self.is_dense = false;
        self
    }

    /// Sets the distances along both the outer and the inner batch dimension.
    pub const fn with_strides(mut self, operand: Operand, [outer, inner]: [usize; 2]) -> Self {
        self.spacings[operand.index()].strides = [Some(outer as u64), Some(inner as u64)];
        self.is_dense = false;
        self
    }

    /// The distance, in elements, between an operand's stored rows.
    pub const fn pitch(&self, operand: Operand) -> usize {
        self.storage(operand).pitch
    }

    /// The distances, in elements, between an operand's matrices: outer, then inner.
    pub const fn strides(&self, operand: Operand) -> [usize; 2] {
        let [outer, inner] = self.storage(operand).strides;
        [saturate(outer), saturate(inner)]
    }

    /// The fewest elements that a buffer for `operand` can have.
    pub const fn elements(&self, operand: Operand) -> usize {
        saturate(self.storage(operand).span())
    }
}

const fn saturate(elements: u64) -> usize {
    if elements > usize::MAX as u64 { usize::MAX } else { elements as usize }
}
