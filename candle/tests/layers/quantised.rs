//! `QMatMul` against the values that candle reads from the same blocks.

use candle_core::DType::{BF16, F16, F32};
use candle_core::quantized::GgmlDType::{self, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use candle_core::{Module, Result, Tensor};
use tilebake_candle::Math;

use crate::bed::Bed;
use crate::linear::{TRANSPOSED, WHOLE_ROWS};
use crate::reference::{Expected, exact, product, rounding};

on_each_device!(each_format_takes_any_view, whole_rows_are_read_in_place, floats_keep_their_type);

const FORMATS: [GgmlDType; 8] = [Q8_0, Q4K, Q4_0, Q4_1, Q5_0, Q5_1, Q5K, Q6K];

/// A GPU rounds each weight and its scales to the activations' type.
fn expected(x: &Tensor, weights: &Tensor) -> Result<Expected> {
    let error = if x.device().is_cuda() { 2.0 * rounding(x.dtype()) } else { 0.0 };
    product(x, weights, None, |x, _| error * x.abs())
}

fn each_format_takes_any_view(bed: &mut Bed) -> Result<()> {
    for &format in &FORMATS[..bed.either(8, 2)] {
        let k = format.block_size().max(96);
        let (tensor, weights) = bed.quantised([19, k], format)?;
        let layer = bed.kernels.qmatmul(&tensor)?;
        for &dtype in [BF16, F16, F32][..bed.either(3, 2)].iter().cycle().take(12) {
            let mut dims: Vec<_> = (0..bed.rng.usize(..4)).map(|_| bed.rng.usize(1..4)).collect();
            dims.push(k);
            let x = bed.any_view(&dims, dtype)?;
            expected(&x, &weights)?.check(&layer.forward(&x)?, (format, dtype, x.layout()))?;
        }
        let none = bed.view(&[2, 1, k], BF16, |x| x.narrow(1, 1, 0))?;
        assert_eq!(layer.forward(&none)?.dims(), [2, 0, 19]);
    }
    Ok(())
}

fn whole_rows_are_read_in_place(bed: &mut Bed) -> Result<()> {
    let (tensor, weights) = bed.quantised([24, 32], Q8_0)?;
    let layer = bed.kernels.qmatmul(&tensor)?;
    let transposed = TRANSPOSED.map(|(name, stored, view, _)| (name, stored, view, 1));
    for (name, stored, view, copies) in [&WHOLE_ROWS[..], &transposed].concat() {
        let (x, before) = (bed.view(stored, F16, view)?, bed.kernels.copies());
        expected(&x, &weights)?.check(&layer.forward(&x)?, name)?;
        assert_eq!(bed.kernels.copies() - before, copies, "{name}");
    }
    Ok(())
}

fn floats_keep_their_type(bed: &mut Bed) -> Result<()> {
    for (format, own) in [(GgmlDType::F32, F32), (GgmlDType::F16, F16), (GgmlDType::BF16, BF16)] {
        let (tensor, weights) = bed.quantised([7, 20], format)?;
        let layer = bed.kernels.qmatmul(&tensor)?;
        for dtype in [own, bed.either(F32, own)] {
            let x = bed.tensor(&[3, 20], dtype)?;
            product(&x, &weights, None, exact)?.check(&layer.forward(&x)?, (format, dtype))?;
        }
    }
    Ok(())
}

#[test]
fn int8_math_rounds_only_the_activations_of_quantised_layers() -> Result<()> {
    let mut bed = Bed::cpu();
    let rounded = bed.kernels.clone().with_math(Math::Int8);
    let x = bed.tensor(&[5, 256], F32)?;
    for format in FORMATS {
        let (tensor, weights) = bed.quantised([19, 256], format)?;
        let y = rounded.qmatmul(&tensor)?.forward(&x)?;
        // Half a step of 127, with activations of at most 1.
        product(&x, &weights, None, |_, weight| weight.abs() / 254.0)?.check(&y, format)?;

        let unrounded = product(&x, &weights, None, exact)?;
        assert!(unrounded.first_miss(&y)?.is_some(), "{format:?} ran without int8 math");
        unrounded.check(&rounded.linear(weights, None)?.forward(&x)?, format)?;
    }
    Ok(())
}
