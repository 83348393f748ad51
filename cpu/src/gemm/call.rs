//! A call's operands, checked against its product and put in the kernels' terms.

use tilebake_dispatch::internal::{Binding, Contents, DType, Epilogue, Gemm, Operand, Role};

use super::{Buffer, Groups};
use crate::element::Slice;
use crate::{Error, Inputs};

/// One of the epilogue's parameters.
#[derive(Clone, Copy)]
pub(crate) enum Parameter {
    Absent,
    Scalar(f64),
    PerRow(Matrices),
    /// A `Matrix`, or with a pitch of 0 a value for each column.
    Rows(Matrices),
}

/// Every matrix lies inside its slice, and D shares no memory with another.
pub(crate) struct Call<'a> {
    pub(crate) a: Factor,
    pub(crate) b: Factor,
    pub(crate) second: Option<Factor>,
    /// For each column of the weights, that of A, if they were sorted into their groups. A
    /// grouped product has those of each matrix in turn.
    pub(crate) order: Option<&'a [u32]>,
    /// If it is read. It may be D.
    pub(crate) c: Option<Matrices>,
    pub(crate) d: Matrices,
    /// At least m of them, all different and inside D, but for those that skip.
    pub(crate) rows: Option<&'a [u32]>,
    /// Its groups follow one another within m.
    pub(crate) groups: Option<&'a Groups>,
    /// For each sorted row of a routing, the row that the epilogue takes it for.
    pub(crate) slots: Option<&'a [u32]>,
    pub(crate) parameters: [Parameter; Epilogue::MAX_PARAMETERS],
}

impl<'a> Call<'a> {
    /// `d` is from [`Slice::writable`]. `panel_width` is that of the weights that the plan packs.
    pub(crate) fn new(
        gemm: &Gemm,
        inputs: &Inputs<'a>,
        d: Slice<'_>,
        panel_width: usize,
    ) -> Result<Self, Error> {
        let operands = inputs
            .0
            .check(gemm, d.contents(), |operand, buffer| contents(gemm, operand, buffer))?;

        let factor = |operand| match operands.buffer(operand) {
            Some(Buffer::Slice(slice)) => Ok(Some(Factor::stored(gemm, operand, slice))),
            Some(Buffer::Packed(packed)) => packed.factor(gemm, operand, panel_width).map(Some),
            Some(Buffer::Rows(_) | Buffer::Groups(_)) | None => Ok(None),
        };
        let matrices = |operand| match operands.buffer(operand)? {
            Buffer::Slice(slice) => Some(Matrices::new(gemm, operand, slice.start, slice.dtype)),
            Buffer::Packed(_) | Buffer::Rows(_) | Buffer::Groups(_) => None,
        };
        let (a, b) = factor(Operand::A)?.zip(factor(Operand::B)?).expect("all inputs have both");
        let (a, b) = if gemm.is_column_major() { (b, a) } else { (a, b) };
        let second = factor(Operand::SecondB)?;
        let order = match operands.buffer(Operand::B) {
            Some(Buffer::Packed(packed)) => packed.order(),
            Some(Buffer::Slice(_) | Buffer::Rows(_) | Buffer::Groups(_)) | None => None,
        };
        let d = Matrices::new(gemm, Operand::D, d.start, d.dtype);
        let c = gemm.reads_c().then(|| matrices(Operand::C).unwrap_or(d));
        let rows = match operands.buffer(Operand::RowIndices) {
            Some(Buffer::Rows(table)) => Some(table.as_slice()),
            Some(Buffer::Slice(_) | Buffer::Packed(_) | Buffer::Groups(_)) | None => None,
        };
        let groups = match operands.buffer(Operand::Groups) {
            Some(Buffer::Groups(groups)) => groups.check(gemm.m()).map(|()| Some(groups))?,
            Some(Buffer::Slice(_) | Buffer::Packed(_) | Buffer::Rows(_)) | None => None,
        };
        let slots = groups.and_then(Groups::order);
        // A few slots keep their own rows in A and D, as they do on a GPU.
        let scatters = gemm.scatters() || groups.is_some_and(|groups| !groups.table.is_sorted());
        let rows = if scatters { slots } else { rows };

        let per_stored_row = if gemm.is_column_major() { Role::PerColumn } else { Role::PerRow };
        let mut parameters = [Parameter::Absent; _];
        for (slot, declared) in parameters.iter_mut().zip(gemm.epilogue().parameters()) {
            let operand = Operand::Extra(declared);
            if let Some(Binding::Scalar(value)) = operands.get(operand) {
                *slot = Parameter::Scalar(value);
            } else if let Some(own) = matrices(operand) {
                let is_per_row = declared.role() == per_stored_row;
                *slot = if is_per_row { Parameter::PerRow(own) } else { Parameter::Rows(own) };
            }
        }
        Ok(Self { a, b, second, order, c, d, rows, groups, slots, parameters })
    }

    /// Whether a B comes in panels.
    pub(crate) fn is_packed(&self) -> bool {
        [Some(self.b), self.second]
            .iter()
            .flatten()
            .any(|b| matches!(b.layout, FactorLayout::Panels(_)))
    }
}

fn contents(gemm: &Gemm, operand: Operand, buffer: Buffer<'_>) -> Contents {
    match buffer {
        // A is widened as it is packed, so beside 16-bit weights it can have either usual type.
        Buffer::Slice(slice)
            if operand == Operand::A
                && matches!(gemm.format(operand).dtype(), DType::F16 | DType::Bf16)
                && matches!(slice.dtype, DType::F32 | DType::Bf16) =>
        {
            Contents::Converted { len: slice.len }
        }
        Buffer::Slice(slice) => slice.contents(),
        Buffer::Packed(packed) => packed.contents(),
        Buffer::Rows(table) => Contents::RowIndices { len: table.len(), rows: table.rows() },
        Buffer::Groups(groups) => Contents::Groups(groups.table),
    }
}

/// The matrices of one operand. All distances are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub(crate) start: *const u8,
    pub(crate) dtype: DType,
    pub(crate) pitch: usize,
    pub(crate) strides: [usize; 2],
}

impl Matrices {
    /// For a buffer that holds all of the operand, in elements of its own type.
    pub(crate) fn new(gemm: &Gemm, operand: Operand, start: *const u8, dtype: DType) -> Self {
        let storage = gemm.storage(operand);
        // Those of an empty operand have no bound, and are never followed to an element.
        let bytes = |elements: usize| elements.wrapping_mul(dtype.bytes());
        let strides = storage.effective_strides().map(|stride| bytes(stride as usize));
        Self { start, dtype, pitch: bytes(storage.effective_pitch()), strides }
    }

    /// The address of an element, by the row and column that it is stored in.
    pub(crate) fn at(&self, [outer, inner]: [usize; 2], row: usize, column: usize) -> *const u8 {
        let matrix = outer * self.strides[0] + inner * self.strides[1];
        self.start.wrapping_add(matrix + row * self.pitch + column * self.dtype.bytes())
    }
}

/// How a factor's lines are laid out: the rows of A, or the columns of B.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FactorLayout {
    /// Each is a stored row.
    AlongK,
    /// Each is a stored column.
    AcrossK,
    /// Each stored row is a panel of this many, side by side for one k after another.
    Panels(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Factor {
    pub(crate) matrices: Matrices,
    pub(crate) layout: FactorLayout,
}

impl Factor {
    /// For a slice that holds all of A or a B, in the product's layout.
    pub(crate) fn stored(gemm: &Gemm, operand: Operand, slice: Slice<'_>) -> Self {
        let stored = gemm.layout();
        let along_k =
            if operand == Operand::A { !stored.transposes_a() } else { stored.transposes_b() };
        let layout = if along_k != gemm.is_column_major() {
            FactorLayout::AlongK
        } else {
            FactorLayout::AcrossK
        };
        Self { matrices: Matrices::new(gemm, operand, slice.start, slice.dtype), layout }
    }

    /// The address of an element. In panels, the line must be the first of one.
    pub(crate) fn at(&self, product: [usize; 2], line: usize, k: usize) -> *const u8 {
        match self.layout {
            FactorLayout::AlongK => self.matrices.at(product, line, k),
            FactorLayout::AcrossK => self.matrices.at(product, k, line),
            FactorLayout::Panels(width) => self.matrices.at(product, line / width, k * width),
        }
    }
}
