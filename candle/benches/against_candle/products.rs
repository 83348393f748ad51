//! One layer of a feed-forward network, dense and quantised.

use candle_core::quantized::{self, GgmlDType, QStorage, QTensor};
use candle_core::{DType, Device, Module, Result};
use tilebake_candle::{Kernels, Linear, Math};

use crate::race::{heading, race, random};

const N: usize = 5632;
const K: usize = 2048;
const ROWS: [usize; 3] = [1, 16, 256];
/// Each contender steps through so many bytes of layers, so that its weights come from memory as a
/// model's do.
const WEIGHT_BYTES: usize = 128 << 20;

fn layers<L>(bytes_of_one: usize, make: impl Fn() -> Result<L>) -> Result<Vec<L>> {
    (0..WEIGHT_BYTES.div_ceil(bytes_of_one)).map(|_| make()).collect()
}

fn nth<L>(layers: &[L], call: usize) -> &L {
    &layers[call % layers.len()]
}

pub fn linear() -> Result<()> {
    heading(&["Type", "Rows", "candle", "tilebake"]);
    // candle has no bf16 product on the CPU, so its users convert such a model to f32.
    for (dtype, candles) in
        [DType::F32, DType::F16, DType::BF16].into_iter().zip([DType::F32, DType::F16, DType::F32])
    {
        let weight = random(&[N, K], candles)?;
        let bytes = |dtype: DType| N * K * dtype.size_in_bytes();
        let theirs = layers(bytes(candles), || Ok(candle_nn::Linear::new(weight.copy()?, None)))?;
        let weight = weight.to_dtype(dtype)?;
        let ours = layers(bytes(dtype), || Linear::new(weight.clone(), None))?;
        for rows in ROWS {
            let (their_x, x) = (random(&[1, rows, K], candles)?, random(&[1, rows, K], dtype)?);
            race(
                &format!("{} | {rows}", dtype.as_str()),
                1,
                &[&|call| nth(&theirs, call).forward(&their_x), &|call| {
                    nth(&ours, call).forward(&x)
                }],
            )?;
        }
    }
    Ok(())
}

pub fn quantised() -> Result<()> {
    heading(&["Format", "Rows", "candle", "tilebake, int8", "tilebake, f32"]);
    let (full, int8) = (Kernels::general(), Kernels::general().with_math(Math::Int8));
    for format in [GgmlDType::Q8_0, GgmlDType::Q4_0, GgmlDType::Q4K, GgmlDType::Q6K] {
        // Quantising is slow, so the matrix repeats a few rows.
        let bytes =
            QTensor::quantize(&random(&[64, K], DType::F32)?, format)?.data()?.repeat(N / 64);
        let tensor =
            || QTensor::new(QStorage::from_data((&bytes).into(), &Device::Cpu, format)?, (N, K));
        let theirs = layers(bytes.len(), || quantized::QMatMul::from_qtensor(tensor()?))?;
        let rounded = layers(bytes.len(), || int8.qmatmul(&tensor()?))?;
        let exact = layers(bytes.len(), || full.qmatmul(&tensor()?))?;
        for rows in ROWS {
            let x = random(&[1, rows, K], DType::F32)?;
            race(
                &format!("{format:?} | {rows}"),
                if rows < 256 { theirs.len() } else { 1 },
                &[
                    &|call| nth(&theirs, call).forward(&x),
                    &|call| nth(&rounded, call).forward(&x),
                    &|call| nth(&exact, call).forward(&x),
                ],
            )?;
        }
    }
    Ok(())
}
