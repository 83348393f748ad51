//! Finding what is wrong with a product itself.

use super::operands::OperandSet;
use super::storage::Spacing;
use super::{Gemm, Storage};
use crate::estimate::Split;
use crate::mismatch::InvalidGemm;
use crate::types::{DType, Math, Operand, Record, Scaling};

/// Keeps every offset in bytes from wrapping.
const MAX_SPAN_BYTES: u64 = 1 << 63;

const fn is_i32(scalar: f64) -> bool {
    scalar as i32 as f64 == scalar && scalar as i32 != i32::MIN
}

impl Gemm {
    #[doc(hidden)]
    pub const fn validate(&self) -> Result<(), InvalidGemm> {
        let outline = &self.outline;
        let [outer, inner] = self.batches();
        if !outline.unset.is_empty() {
            return Err(InvalidGemm::Unset { sizes: outline.unset });
        }
        let rows = if let Some(rows) = self.indexed_rows() { rows } else { self.m() };
        // The limit is all ones, so one comparison serves.
        if self.m() | self.n() | self.k() | rows | outer | inner > Self::MAX_EXTENT {
            return Err(InvalidGemm::TooLarge);
        }
        if let Err(invalid) = self.check_groups() {
            return Err(invalid);
        }
        // Most products are dense, and far too small to span all addresses.
        let longest = (self.m() | self.n() | self.k() | rows) as u64;
        let elements =
            (longest * longest).saturating_mul(outline.count + outline.signature.group_count());
        if !(self.is_dense && elements <= MAX_SPAN_BYTES / size_of::<f64>() as u64)
            && let Err(invalid) = self.check_operands()
        {
            return Err(invalid);
        }
        if let Err(invalid) = self.check_weights() {
            return Err(invalid);
        }
        let splits = matches!(self.split, Split::Parts(2..) | Split::Stream);
        Err(match (self.math(), self.scaling()) {
            (Math::Tf32, _) if !matches!(self.dtype(), DType::F32) => InvalidGemm::Math,
            (Math::FastAccumulation, _) if !self.dtype().is_fp8() => InvalidGemm::Math,
            (Math::Int8, _) if self.weights().is_none() => InvalidGemm::Math,
            (_, scaling) if !scaling.suits(self.dtype(), self.output()) => InvalidGemm::Scaling,
            _ if matches!(self.output(), DType::I32)
                && !(is_i32(self.alpha()) && is_i32(self.beta())) =>
            {
                InvalidGemm::Scalar
            }
            _ if matches!(self.split, Split::Parts(0)) => InvalidGemm::Split,
            _ if splits && self.is_batch_invariant() => InvalidGemm::Split,
            _ if self.sm_limit == 0 => InvalidGemm::SmLimit,
            _ if outline.signature.epilogue.products() > 1 && self.adds_c() => InvalidGemm::Beta,
            _ if rows < self.m() => InvalidGemm::IndexedRows,
            (_, scaling)
                if outline.column_major
                    && (matches!(scaling, Scaling::Block)
                        || outline.signature.epilogue.products() > 1
                        || outline.signature.indexed_rows) =>
            {
                InvalidGemm::ColumnMajor
            }
            _ if matches!(outline.signature.epilogue.spec().column_major, Some(own) if own != outline.column_major) => {
                InvalidGemm::Orientation
            }
            _ => return Ok(()),
        })
    }

    const fn check_weights(&self) -> Result<(), InvalidGemm> {
        let Some(weights) = self.weights() else { return Ok(()) };
        let spacings = [self.spacings[Operand::B.index()], self.spacings[Operand::SecondB.index()]];
        const DENSE: Spacing = Spacing::DENSE;
        if let Err(invalid) = self.outline.signature.check_weights(self.is_column_major()) {
            Err(invalid)
        } else if !matches!(spacings, [DENSE, DENSE]) {
            Err(InvalidGemm::Weights)
        } else if !self.k().is_multiple_of(weights.block() as usize) {
            Err(InvalidGemm::Blocks { weights })
        } else if Record::of(weights).band_bytes(self.k() as u64) > Self::MAX_EXTENT as u64 {
            Err(InvalidGemm::TooLarge)
        } else {
            Ok(())
        }
    }

    const fn check_operands(&self) -> Result<(), InvalidGemm> {
        // D first, so that a bad pitch that C inherits is blamed on it.
        const_try!(self.check_storage(Operand::D));
        let mut operands = OperandSet::of(&self.outline.signature);
        while let Some(operand) = operands.pop() {
            const_try!(self.check_storage(operand));
        }
        let d = self.storage(Operand::D);
        if d.span() > 0 && !d.is_nested() { Err(InvalidGemm::Strides) } else { Ok(()) }
    }

    const fn check_storage(&self, operand: Operand) -> Result<(), InvalidGemm> {
        let storage @ Storage { rows, columns, pitch, .. } = self.storage(operand);
        // An input may overlap itself, and a lone row has nothing to overlap.
        let overlaps = matches!(operand, Operand::D) && rows > 1 && pitch < columns;
        if pitch > Self::MAX_EXTENT || overlaps {
            Err(InvalidGemm::Pitch { operand, pitch, columns })
        } else if storage.span() > storage.format.values(MAX_SPAN_BYTES) {
            Err(InvalidGemm::Span { operand })
        } else {
            Ok(())
        }
    }
}
