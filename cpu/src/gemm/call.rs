//! A call's operands, checked against its product and put in the kernels' terms.

use tilebake_dispatch::internal::Storage;
use tilebake_dispatch::{DType, Epilogue, Gemm, Operand, Role};

use crate::gemm::inputs::{Given, Held, Slice};
use crate::{Error, Inputs};

/// The matrices of one operand. All distances are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub(crate) start: *const u8,
    pub(crate) dtype: DType,
    pub(crate) pitch: usize,
    pub(crate) strides: [usize; 2],
}

impl Matrices {
    /// For a slice that holds all of `storage`, in elements of its own type.
    fn new(start: *const u8, dtype: DType, storage: Storage) -> Self {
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

/// How a factor's lines lie: the rows of A, or the columns of B.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lie {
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
    pub(crate) lie: Lie,
}

impl Factor {
    /// The address of an element. In panels, the line must be the first of one.
    pub(crate) fn at(&self, product: [usize; 2], line: usize, k: usize) -> *const u8 {
        match self.lie {
            Lie::AlongK => self.matrices.at(product, line, k),
            Lie::AcrossK => self.matrices.at(product, k, line),
            Lie::Panels(width) => self.matrices.at(product, line / width, k * width),
        }
    }
}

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
    /// If it is read. It may be D.
    pub(crate) c: Option<Matrices>,
    pub(crate) d: Matrices,
    /// At least m of them, all different and inside D.
    pub(crate) rows: Option<&'a [u32]>,
    pub(crate) parameters: [Parameter; Epilogue::MAX_PARAMETERS],
}

/// D, without its type.
pub(crate) struct Output {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    pub(crate) dtype: DType,
}

impl<'a> Call<'a> {
    pub(crate) fn new(gemm: &Gemm, inputs: &Inputs<'a>, d: Output) -> Result<Self, Error> {
        let optional = [
            (Operand::SecondB, inputs.second.is_some(), gemm.epilogue().products() > 1),
            (Operand::RowIndices, inputs.rows.is_some(), gemm.indexed_rows().is_some()),
        ];
        for (operand, is_given, is_wanted) in optional {
            match (is_given, is_wanted) {
                (false, true) => return Err(Error::MissingOperand { operand }),
                (true, false) => return Err(Error::NeedlessOperand { operand }),
                _ => {}
            }
        }
        let a = factor(gemm, Operand::A, Held::Stored(inputs.a))?;
        let b = factor(gemm, Operand::B, inputs.b)?;
        let second = inputs.second.map(|b| factor(gemm, Operand::SecondB, b)).transpose()?;
        let c = inputs.c.map(|c| stored(gemm, Operand::C, c)).transpose()?;
        let d = checked(gemm, Operand::D, d.start, d.len, d.dtype)?;
        let (a, b) = if gemm.is_column_major() { (b, a) } else { (a, b) };
        let c = gemm.reads_c().then(|| c.unwrap_or(d));

        if let Some((table, rows)) = inputs.rows.zip(gemm.indexed_rows()) {
            let (needed, found) = (gemm.m() as u64, table.as_slice().len());
            if table.rows > rows {
                return Err(Error::RowsPastOutput { table: table.rows, rows });
            } else if found < gemm.m() {
                return Err(Error::ShortBuffer { operand: Operand::RowIndices, needed, found });
            }
        }
        let rows = inputs.rows.map(|table| table.as_slice());
        Ok(Self { a, b, second, c, d, rows, parameters: parameters(gemm, inputs)? })
    }
}

fn checked(
    gemm: &Gemm,
    operand: Operand,
    start: *const u8,
    len: usize,
    found: DType,
) -> Result<Matrices, Error> {
    let storage = gemm.storage(operand);
    let (expected, needed) = (storage.dtype, storage.span());
    let is_activation =
        operand == Operand::A && expected.bytes() == 2 && matches!(found, DType::F32 | DType::Bf16);
    if found != expected && !is_activation {
        Err(Error::WrongType { operand, expected, found })
    } else if (len as u64) < needed {
        Err(Error::ShortBuffer { operand, needed, found: len })
    } else {
        Ok(Matrices::new(start, found, storage))
    }
}

fn stored(gemm: &Gemm, operand: Operand, slice: Slice<'_>) -> Result<Matrices, Error> {
    checked(gemm, operand, slice.start, slice.len, slice.dtype)
}

pub(crate) fn factor(gemm: &Gemm, operand: Operand, held: Held<'_>) -> Result<Factor, Error> {
    let slice = match held {
        Held::Stored(slice) => slice,
        Held::Packed(packed) => return packed.factor(gemm, operand),
    };
    let layout = gemm.layout();
    let along_k =
        if operand == Operand::A { !layout.transposes_a() } else { layout.transposes_b() };
    let lie = if along_k != gemm.is_column_major() { Lie::AlongK } else { Lie::AcrossK };
    Ok(Factor { matrices: stored(gemm, operand, slice)?, lie })
}

fn parameters(
    gemm: &Gemm,
    inputs: &Inputs<'_>,
) -> Result<[Parameter; Epilogue::MAX_PARAMETERS], Error> {
    let (epilogue, mut parameters) = (gemm.epilogue(), [Parameter::Absent; _]);
    for &(name, given) in inputs.named.iter().flatten() {
        let Some(index) = epilogue.parameters().iter().position(|own| own.name() == name) else {
            return Err(Error::UnknownOperand { name, epilogue });
        };
        let own = &epilogue.parameters()[index];
        let (operand, is_whole) = (Operand::Extra(own), own.dtype(gemm.output()) == DType::I32);
        parameters[index] = match (given, own.role(), gemm.is_column_major()) {
            (Given::Scalar(value), Role::Scalar, _)
                if !is_whole || f64::from(value as i32) == value =>
            {
                Parameter::Scalar(value)
            }
            (Given::Scalar(_), ..) | (_, Role::Scalar, _) => {
                return Err(Error::WrongRole { operand });
            }
            (Given::Slice(slice), Role::PerRow, false)
            | (Given::Slice(slice), Role::PerColumn, true) => {
                Parameter::PerRow(stored(gemm, operand, slice)?)
            }
            (Given::Slice(slice), ..) => Parameter::Rows(stored(gemm, operand, slice)?),
        };
    }
    let mut declared = epilogue.parameters().iter().zip(&parameters);
    match declared.find(|(_, given)| matches!(given, Parameter::Absent)) {
        Some((own, _)) => Err(Error::MissingOperand { operand: Operand::Extra(own) }),
        None => Ok(parameters),
    }
}
