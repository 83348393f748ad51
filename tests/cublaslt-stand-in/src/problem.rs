//! Checks that an operation and four layouts describe a product.

use crate::descriptor::{Layout, Operation};
use crate::status::{Result, supported, valid};

pub const F32: u32 = 0;
const F16: u32 = 2;
const BF16: u32 = 14;
const COMPUTE_32F: u32 = 68;

/// `D = alpha op(A) op(B) + beta C`, where D is `m` by `n`.
pub struct Problem {
    pub m: u64,
    pub n: u64,
    pub k: u64,
    pub input: u32,
    pub output: u32,
    /// The elements from one row to the next and from one column to the next, in op(A), op(B), C
    /// and D.
    pub strides: [[u64; 2]; 4],
}

impl Problem {
    pub fn new(operation: Operation, layouts: [Layout; 4]) -> Result<Self> {
        for Layout { rows, columns, leading, .. } in layouts {
            let is_apart = u64::try_from(leading).is_ok_and(|leading| leading >= rows);
            valid(is_apart, "a leading dimension is less than the rows: layouts are column-major")?;
            let fits = [rows, columns, leading as u64].iter().all(|x| (1..1 << 31).contains(x));
            supported(fits, "a dimension is 0, or 2^31 or more")?;
        }
        let mut shapes = layouts.map(|layout| [layout.rows, layout.columns]);
        let mut strides = layouts.map(|layout| [1, layout.leading as u64]);
        for (index, transform) in operation.transforms.into_iter().enumerate() {
            valid(transform <= 2, "a transform is not CUBLAS_OP_N, CUBLAS_OP_T or CUBLAS_OP_C")?;
            if transform != 0 {
                shapes[index].reverse();
                strides[index].reverse();
            }
        }
        let [[m, k], [depth, n], c, d] = shapes;
        valid(k == depth, "the columns of op(A) are not the rows of op(B)")?;
        valid(c == [m, n] && d == [m, n], "C or D has not the shape of op(A) op(B)")?;

        let [input, b, c, output] = layouts.map(|layout| layout.data_type);
        supported([F16, BF16].contains(&input) && b == input, "A and B are not both f16 or bf16")?;
        let is_usual = c == output && [input, F32].contains(&output);
        supported(is_usual, "C and D are not both f32 or both of the inputs' type")?;
        let types = (operation.compute_type, operation.scale_type);
        supported(types == (COMPUTE_32F, F32), "the compute or scale type is not plain f32")?;
        Ok(Self { m, n, k, input, output, strides })
    }
}
