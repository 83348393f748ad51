//! A kind of product: its types, and ranges of its sizes.

use super::{Epilogue, Gemm};
use crate::hardware::Arch;
use crate::mismatch::InvalidGemm;
use crate::types::{DType, Format, Layout, Math, Operand, Scaling, Weights};

/// The sizes that a specialised kernel takes. Each range includes both of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Shape {
    pub m: [u32; 2],
    pub n: [u32; 2],
    pub k: [u32; 2],
    /// The number of products.
    pub batch: [u32; 2],
}

impl Shape {
    /// That of the transposed product.
    pub const fn mirrored(self) -> Self {
        Self { m: self.n, n: self.m, ..self }
    }
}

pub(crate) const fn within([least, most]: [u32; 2], size: u64) -> bool {
    least as u64 <= size && size <= most as u64
}

/// What a kernel multiplies, and how exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Signature {
    pub dtype: DType,
    /// Those of type `dtype` have none.
    pub weights: Option<Weights>,
    /// The matrices that B has, if the rows of A are in groups.
    pub groups: Option<u16>,
    pub output: DType,
    pub layout: Layout,
    pub math: Math,
    pub scaling: Scaling,
    pub epilogue: Epilogue,
    pub indexed_rows: bool,
}

impl Signature {
    /// With the usual output, and nothing else.
    pub const fn plain(dtype: DType, layout: Layout) -> Self {
        Self {
            dtype,
            weights: None,
            groups: None,
            output: dtype.outputs()[0],
            layout,
            math: Math::Full,
            scaling: Scaling::None,
            epilogue: Epilogue::NONE,
            indexed_rows: false,
        }
    }

    /// A dense product that has these sizes as the kernel sees it. It is row-major, unless the
    /// epilogue was declared for column-major ones.
    pub const fn product(self, [m, n, k]: [usize; 3]) -> Gemm {
        let mut gemm = Gemm::new(m, n, k, self.dtype, self.layout);
        gemm.outline.signature = self;
        if matches!(self.epilogue.spec().column_major, Some(true)) { gemm.mirrored() } else { gemm }
    }

    /// How an operand's values are stored.
    pub const fn format(self, operand: Operand) -> Format {
        if let (Operand::B | Operand::SecondB, Some(weights)) = (operand, self.weights) {
            return Format::Quantised(weights);
        }
        Format::Plain(match operand {
            Operand::A | Operand::B | Operand::SecondB => self.dtype,
            Operand::C | Operand::D => self.output,
            Operand::ScaleA | Operand::ScaleB | Operand::SecondScaleB => DType::F32,
            Operand::RowIndices | Operand::Groups => DType::I32,
            Operand::Extra(parameter) => parameter.dtype(self.output),
        })
    }

    /// The bytes of `depth` values of a row of A, and of a column of B.
    pub(crate) const fn line_bytes(&self, depth: u32) -> [f64; 2] {
        let [a, b] = [self.format(Operand::A), self.format(Operand::B)];
        // They fit an i64, which converts in one instruction.
        [a.bytes(depth as u64) as i64 as f64, b.bytes(depth as u64) as i64 as f64]
    }

    /// The same for equal formats of weights, and only for those.
    #[inline(always)]
    pub const fn weights_key(&self) -> u8 {
        if let Some(weights) = self.weights { weights.key() } else { 0 }
    }

    /// The same for signatures that differ in no more than their math and epilogue, and only for those.
    pub(crate) const fn kind(&self) -> u64 {
        let [low, high] = (self.group_count() as u16).to_le_bytes();
        let Self { dtype, output, layout, scaling, indexed_rows, .. } = *self;
        let (weights, rows) = (self.weights_key(), indexed_rows as u8);
        u64::from_le_bytes([
            dtype as u8,
            weights,
            output as u8,
            layout as u8,
            scaling as u8,
            rows,
            low,
            high,
        ])
    }

    /// The number that k must be a multiple of.
    pub const fn block(&self) -> usize {
        if let Some(weights) = self.weights { weights.block() as usize } else { 1 }
    }

    /// Whether its weights go with the rest of it.
    pub const fn check_weights(&self, column_major: bool) -> Result<(), InvalidGemm> {
        if self.weights.is_none() {
            return Ok(());
        }
        let is_plain = matches!(
            (self.dtype, self.layout, self.scaling),
            (DType::F16 | DType::Bf16 | DType::F32, Layout::NT, Scaling::None)
        );
        if !is_plain || column_major || matches!(self.math, Math::Tf32) {
            Err(InvalidGemm::Weights)
        } else {
            Ok(())
        }
    }

    /// 0 if it has none.
    #[inline(always)]
    pub const fn group_count(&self) -> u64 {
        if let Some(groups) = self.groups { groups as u64 } else { 0 }
    }

    /// Whether its groups go with the rest of it.
    pub const fn check_groups(&self, column_major: bool) -> Result<(), InvalidGemm> {
        let is_plain = !(column_major || self.indexed_rows || self.layout.transposes_a());
        match self.groups {
            None => Ok(()),
            Some(groups) if is_plain && 0 < groups && groups as usize <= Gemm::MAX_GROUPS => Ok(()),
            Some(_) => Err(InvalidGemm::Groups),
        }
    }

    /// How many matrices A multiplies.
    pub const fn products(self) -> u32 {
        self.epilogue.products()
    }

    /// The bytes of the sums behind one element of D, in registers and in the workspace.
    pub const fn sum_bytes(self) -> u32 {
        self.products() * self.dtype.sum_type().bytes() as u32
    }

    /// Whether kernels for `arch` multiply it on tensor cores, and not with FMAs.
    pub const fn uses_tensor_cores(self, arch: Arch) -> bool {
        match self.dtype {
            DType::F32 => matches!(self.math, Math::Tf32),
            DType::F64 => arch.has_f64_tensor_cores(),
            DType::F16 | DType::Bf16 | DType::E4m3 | DType::E5m2 => true,
            DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::U32 => true,
        }
    }

    /// Whether the tensor cores' sums go to a second accumulator after each K step.
    pub const fn promotes(self) -> bool {
        self.dtype.is_fp8() && matches!(self.math, Math::Full)
    }
}
