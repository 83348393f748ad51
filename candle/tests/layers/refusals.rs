//! Mistakes are errors that name their cause.

use candle_core::DType::{BF16, F16, F32, F64, U32};
use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{Device, Module, Result, Tensor, Var};
use tilebake_candle::{Kernels, Mask};

use crate::bed::{Bed, assert_refused};

on_each_device!(wrong_weights, wrong_inputs, wrong_attentions);

fn wrong_weights(bed: &mut Bed) -> Result<()> {
    let zeros = |dims: &[usize], dtype| Tensor::zeros(dims, dtype, &bed.device);
    let (kernels, weight) = (&bed.kernels, zeros(&[8, 32], BF16)?);
    assert_refused(kernels.linear(zeros(&[2, 8, 32], BF16)?, None), "not [2, 8, 32]");
    assert_refused(kernels.linear(zeros(&[8, 32], U32)?, None), "not U32");
    assert_refused(kernels.linear(weight.clone(), Some(zeros(&[32], BF16)?)), "a bias of [8]");
    assert_refused(kernels.linear(weight, Some(zeros(&[8], F16)?)), "not F16");

    let blocks = |format, bytes: &[u8], dims: &[usize]| {
        let storage = QStorage::from_data(bytes.into(), &bed.device, format)?;
        kernels.qmatmul(&QTensor::new(storage, dims)?)
    };
    for format in [GgmlDType::Q2K, GgmlDType::Q3K, GgmlDType::Q8K, GgmlDType::Q8_1] {
        let outcome = blocks(format, &vec![0; format.type_size()], &[1, format.block_size()]);
        assert_refused(outcome, &format!("no kernels for {format:?}"));
    }
    let [zero, nan] = [0, 0xff].map(|byte| vec![byte; GgmlDType::Q8_0.type_size()]);
    assert_refused(blocks(GgmlDType::Q8_0, &zero, &[1, 1, 32]), "not [1, 1, 32]");
    assert_refused(blocks(GgmlDType::Q8_0, &zero, &[2, 32]), "68");
    assert_refused(blocks(GgmlDType::Q8_0, &nan, &[1, 32]), "NaN or infinite");
    Ok(())
}

fn wrong_inputs(bed: &mut Bed) -> Result<()> {
    let (weight, tensor) =
        (bed.tensor(&[8, 32], BF16)?, bed.quantised([8, 32], GgmlDType::Q8_0)?.0);
    let zeros = |dims: &[usize], dtype| Tensor::zeros(dims, dtype, &bed.device);
    let dense = bed.kernels.linear(weight, Some(zeros(&[8], BF16)?))?;
    for layer in [&dense as &dyn Module, &bed.kernels.qmatmul(&tensor)?] {
        assert_refused(layer.forward(&zeros(&[2, 64], BF16)?), "[.., 32], not [2, 64]");
        assert_refused(layer.forward(&zeros(&[], BF16)?), "[.., 32], not []");
        assert_refused(layer.forward(&zeros(&[2, 32], F64)?), "not F64");
        assert_refused(layer.forward(&zeros(&[32], BF16)?.broadcast_left(1 << 40)?), "at most");
    }
    assert_refused(dense.forward(&zeros(&[2, 32], F16)?), "not F16");
    assert_refused(dense.forward(&zeros(&[2, 32], F32)?), "inputs in [BF16], not F32");
    Ok(())
}

fn wrong_attentions(bed: &mut Bed) -> Result<()> {
    let zeros = |dims: &[usize], dtype| Tensor::zeros(dims, dtype, &bed.device);
    let layer = || bed.kernels.attention(Mask::Causal);
    let (q, cache): (&[_], &[_]) = (&[1, 4, 1, 32], &[1, 2, 5, 32]);
    let shapes: [([&[usize]; 3], _); 8] = [
        ([&[4, 1, 32], cache, cache], "[batch, heads, tokens, head_dim]"),
        ([&[2, 4, 1, 32], cache, cache], "takes K and V of [2, 2, 5, 32]"),
        ([q, cache, &[1, 2, 6, 32]], "takes K and V of [1, 2, 5, 32]"),
        ([q, cache, &[1, 2, 5, 64]], "takes K and V of [1, 2, 5, 32]"),
        ([&[1, 3, 1, 32], cache, cache], "must divide"),
        ([&[1, 0, 1, 32], cache, cache], "heads must be from 1"),
        ([&[1, 1, 1, 40]; 3], "a multiple of 16"),
        ([&[1, 1, 1, 512]; 3], "from 1 to 256"),
    ];
    for (dims, words) in shapes {
        let [q, k, v] = dims.map(|dims| zeros(dims, BF16));
        assert_refused(layer().forward(&q?, &k?, &v?), words);
    }

    let (q, k, wide) = (zeros(q, BF16)?, zeros(cache, BF16)?, zeros(cache, F64)?);
    assert_refused(layer().forward(&q, &k, &zeros(cache, F16)?), "not [BF16, BF16, F16]");
    assert_refused(layer().forward(&wide, &wide, &wide), "not [F64, F64, F64]");
    assert_refused(layer().with_scale(f32::NAN).forward(&q, &k, &k), "scale");
    assert_refused(layer().with_window(0).forward(&q, &k, &k), "window");
    assert_refused(layer().with_soft_cap(0.0).forward(&q, &k, &k), "soft cap");
    // It would take petabytes to copy.
    let endless = zeros(&[1], BF16)?.broadcast_as((1, 2, 1 << 44, 32))?;
    assert_refused(layer().forward(&q, &endless, &endless), "2^29");
    Ok(())
}

#[test]
fn gradients_are_refused() -> Result<()> {
    let mut bed = Bed::cpu();
    let (fixed, tensor) = (bed.tensor(&[32, 32], F32)?, bed.quantised([8, 32], GgmlDType::Q8_0)?.0);
    let trained = Var::from_tensor(&fixed)?.into_inner();
    assert_refused(bed.kernels.linear(trained.clone(), None), "cannot be trained");
    assert_refused(bed.kernels.linear(fixed.clone(), Some(trained.get(0)?)), "cannot be trained");

    let (dense, blocks) =
        (bed.kernels.linear(trained.detach(), None)?, bed.kernels.qmatmul(&tensor)?);
    let (q, v) = (fixed.reshape((1, 2, 16, 32))?, trained.reshape((1, 2, 16, 32))?);
    let attended = bed.kernels.attention(Mask::Causal).forward(&q, &q, &v)?;
    for y in [dense.forward(&trained)?, blocks.forward(&trained.t()?)?, attended] {
        assert_refused(y.sum_all()?.backward(), "backward is not supported for tilebake's");
    }
    Ok(())
}

/// candle does not check that a tensor's data fill its shape.
#[test]
fn a_short_tensor_is_not_read_past_its_end() -> Result<()> {
    let (kernels, cpu) = (Kernels::general(), &Device::Cpu);
    let short = Tensor::from_storage(
        candle_core::Storage::Cpu(candle_core::CpuStorage::F32(vec![0.0; 20])),
        (2, 16),
        candle_core::op::BackpropOp::none(),
        false,
    );
    assert_refused(kernels.linear(short.clone(), None), "32");
    assert_refused(kernels.linear(Tensor::zeros((2, 16), F32, cpu)?, None)?.forward(&short), "32");
    Ok(())
}

#[cfg(feature = "cuda")]
mod gpu {
    use super::*;

    #[test]
    fn cuda_tensors_must_be_on_one_device() -> Result<()> {
        let mut bed = Bed::cuda()?;
        let (weight, x) = (bed.tensor(&[32, 32], BF16)?, bed.tensor(&[1, 2, 2, 32], BF16)?);
        // A second `Device` of the same GPU has a stream of its own.
        for other in [Device::Cpu, Device::new_cuda(0)?] {
            let (far, bias) =
                (Tensor::zeros(x.shape(), BF16, &other)?, Tensor::zeros(32, BF16, &other)?);
            assert_refused(bed.kernels.linear(weight.clone(), Some(bias)), "the bias on");
            assert_refused(bed.kernels.linear(weight.clone(), None)?.forward(&far), "its input on");
            assert_refused(bed.kernels.attention(Mask::Causal).forward(&x, &x, &far), "one device");
        }
        Ok(())
    }

    #[test]
    fn cuda_kernels_must_be_declared() -> Result<()> {
        let mut bed = Bed::cuda()?;
        let (weight, x) = (bed.tensor(&[8, 32], BF16)?, bed.tensor(&[1, 2, 2, 32], BF16)?);
        assert_refused(Kernels::general().linear(weight, None), "with_cuda(&module::SET)");
        assert_refused(bed.kernels.attention(Mask::Causal).forward(&x, &x, &x), "[[attention]]");
        let tensor = bed.quantised([8, 32], GgmlDType::Q4_0)?.0;
        assert_refused(bed.kernels.qmatmul(&tensor)?.forward(&x), "q4_0");
        Ok(())
    }

    #[test]
    fn cuda_does_not_round_f32_activations() -> Result<()> {
        let mut bed = Bed::cuda()?;
        let (weight, x) = (bed.tensor(&[8, 32], BF16)?, bed.tensor(&[1, 4, 2, 32], F32)?);
        let tensor = bed.quantised([8, 32], GgmlDType::Q8_0)?.0;
        assert_refused(bed.kernels.linear(weight, None)?.forward(&x), "not F32");
        assert_refused(bed.kernels.qmatmul(&tensor)?.forward(&x), "not F32");
        let k = x.narrow(1, 0, 2)?;
        assert_refused(bed.kernels.attention(Mask::Causal).forward(&x, &k, &k), "f16 and bf16");
        Ok(())
    }
}
