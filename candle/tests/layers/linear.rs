//! `Linear` over candle's views.

use candle_core::DType::{BF16, F16, F32, F64};
use candle_core::{Module, Result, Tensor};

use crate::bed::Bed;
use crate::reference::{exact, product};

on_each_device!(any_views_give_the_product, strides_spare_the_copy, empty_sizes_are_taken);

fn any_views_give_the_product(bed: &mut Bed) -> Result<()> {
    let same = [(BF16, BF16), (BF16, BF16), (F16, F16), (F32, F32), (F64, F64)];
    let types = [&same[..], bed.either(&[(BF16, F32), (F16, F32)], &[])].concat();
    for _ in 0..bed.either(400, 80) {
        let (weights, activations) = bed.pick(&types);
        let [n, k] = [(); 2].map(|()| bed.pick(&[1, 3, 8, 16, 37]));
        let mut dims: Vec<_> = (0..bed.rng.usize(..5)).map(|_| bed.rng.usize(1..4)).collect();
        dims.push(k);
        let weight = bed.any_view(&[n, k], weights)?;
        let bias = bed.rng.bool().then(|| bed.any_view(&[n], activations)).transpose()?;
        let x = bed.any_view(&dims, activations)?;

        let y = bed.kernels.linear(weight.clone(), bias.clone())?.forward(&x)?;
        let case = (weights, activations, x.layout(), weight.layout(), bias.is_some());
        product(&x, &weight, bias.as_ref(), exact)?.check(&y, case)?;
    }
    Ok(())
}

/// A name, the stored dimensions, the view, and the copies that it takes.
pub type Case = (&'static str, &'static [usize], fn(Tensor) -> Result<Tensor>, usize);

/// Inputs of 32 columns, each of whose rows is contiguous.
pub const WHOLE_ROWS: [Case; 9] = [
    ("a vector", &[32], Ok, 0),
    ("an offset", &[9, 32], |x| x.narrow(0, 2, 5), 0),
    ("part of a fused QKV", &[2, 5, 96], |x| x.narrow(2, 32, 32), 0),
    ("unaligned rows", &[5, 35], |x| x.narrow(1, 1, 32), 0),
    ("the last tokens", &[3, 5, 32], |x| x.narrow(1, 4, 1), 0),
    ("some tokens of each sequence", &[7, 5, 32], |x| x.narrow(1, 1, 2), 0),
    ("heads before tokens", &[2, 5, 3, 32], |x| x.transpose(1, 2), 0),
    ("a broadcast batch", &[5, 32], |x| x.broadcast_left((2, 3)), 0),
    ("four strides", &[2, 3, 2, 3, 32], |x| x.permute((3, 2, 1, 0, 4)), 1),
];

pub const TRANSPOSED: [Case; 3] = [
    ("a transpose", &[32, 5], |x| x.t(), 0),
    ("channels before tokens", &[3, 32, 2], |x| x.transpose(1, 2), 0),
    ("a column", &[32, 5], |x| x.t()?.narrow(0, 3, 1), 0),
];

fn strides_spare_the_copy(bed: &mut Bed) -> Result<()> {
    let (weight, bias) = (bed.tensor(&[24, 32], BF16)?, bed.tensor(&[24], BF16)?);
    let layer = bed.kernels.linear(weight.clone(), Some(bias.clone()))?;
    let scattered: Case = ("no stride of 1", &[5, 32, 2], |x| x.narrow(2, 1, 1)?.squeeze(2), 1);
    for (name, stored, view, copies) in [&WHOLE_ROWS[..], &TRANSPOSED, &[scattered]].concat() {
        let (x, before) = (bed.view(stored, BF16, view)?, bed.kernels.copies());
        product(&x, &weight, Some(&bias), exact)?.check(&layer.forward(&x)?, name)?;
        assert_eq!(bed.kernels.copies() - before, copies, "{name}");
    }
    Ok(())
}

fn empty_sizes_are_taken(bed: &mut Bed) -> Result<()> {
    for [batch, m, n, k] in [[0, 3, 8, 8], [2, 0, 8, 8], [2, 3, 0, 8], [2, 3, 8, 0]] {
        // Each starts past the end of its storage.
        let mut tail = |dims: &[usize]| {
            let stored: Vec<_> = dims.iter().map(|dim| dim + 1).collect();
            bed.view(&stored, BF16, |all| {
                dims.iter().enumerate().try_fold(all, |view, (dim, &len)| view.narrow(dim, 1, len))
            })
        };
        let (x, weight, bias) = (tail(&[batch, m, k])?, tail(&[n, k])?, tail(&[n])?);
        for bias in [None, Some(bias)] {
            let y = bed.kernels.linear(weight.clone(), bias.clone())?.forward(&x)?;
            product(&x, &weight, bias.as_ref(), exact)?.check(&y, [batch, m, n, k])?;
        }
    }
    Ok(())
}
