//! The operations in f64, and how far a result may be from them.

use candle_core::{DType, Device, Result, Tensor};

/// In row-major order, from any device.
pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    if tensor.elem_count() == 0 {
        return Ok(Vec::new());
    }
    tensor.to_device(&Device::Cpu)?.to_dtype(DType::F64)?.flatten_all()?.to_vec1()
}

/// The greatest relative error of one rounding.
pub fn rounding(dtype: DType) -> f64 {
    2f64.powi(match dtype {
        DType::BF16 => -8,
        DType::F16 => -11,
        DType::F32 => -24,
        _ => -53,
    })
}

/// The right value of each element, and the error that it may have before it is rounded.
pub struct Expected {
    dims: Vec<usize>,
    dtype: DType,
    elements: Vec<[f64; 2]>,
}

impl Expected {
    #[track_caller]
    pub fn check(&self, result: &Tensor, case: impl std::fmt::Debug) -> Result<()> {
        assert_eq!((result.dims(), result.dtype()), (&*self.dims, self.dtype), "{case:?}");
        let miss = self.first_miss(result)?;
        assert!(miss.is_none(), "(index, found, right) is {miss:?} for {case:?}");
        Ok(())
    }

    pub fn first_miss(&self, result: &Tensor) -> Result<Option<(usize, f64, f64)>> {
        let subnormal = if self.dtype == DType::F16 { 2f64.powi(-25) } else { 0.0 };
        let mut pairs = values(result)?.into_iter().zip(&self.elements).enumerate();
        Ok(pairs.find_map(|(index, (found, &[right, error]))| {
            let bound = error + (right.abs() + error) * rounding(self.dtype) + subnormal;
            let is_near = (found - right).abs() <= bound;
            (!is_near).then_some((index, found, right))
        }))
    }
}

/// x Wᵀ + bias. `term_error` gives what one x and one weight may add to the error of an f32 or f64 sum.
pub fn product(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    term_error: impl Fn(f64, f64) -> f64,
) -> Result<Expected> {
    let ((n, k), dtype) = (weight.dims2()?, x.dtype());
    let rows = &x.dims()[..x.rank() - 1];
    let (x, weight) = (values(x)?, values(weight)?);
    let bias = bias.map_or(Ok(vec![0.0; n]), values)?;
    // Twice the usual bound, since tensor cores truncate.
    let summing = 2.0 * (k + 2) as f64 * rounding(dtype).min(rounding(DType::F32));
    let element = |index: usize| {
        let (row, column) = (index / n, index % n);
        let terms = x[row * k..][..k].iter().zip(&weight[column * k..][..k]);
        terms.fold([bias[column], summing * bias[column].abs()], |[sum, error], (&x, &w)| {
            [sum + x * w, error + summing * (x * w).abs() + term_error(x, w)]
        })
    };
    let dims = [rows, &[n]].concat();
    Ok(Expected { elements: (0..dims.iter().product()).map(element).collect(), dims, dtype })
}

/// For [`product`], where neither factor is rounded.
pub fn exact(_: f64, _: f64) -> f64 {
    0.0
}

/// The settings of an attention.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub causal: bool,
    pub scale: Option<f32>,
    pub window: Option<usize>,
    pub soft_cap: Option<f32>,
}

impl Settings {
    fn sees(&self, position: isize, key: usize) -> bool {
        let is_near = self.window.is_none_or(|window| position.abs_diff(key as isize) < window);
        is_near && (!self.causal || key as isize <= position)
    }

    fn score(&self, query: &[f64], key: &[f64]) -> f64 {
        let scale = self.scale.map_or((query.len() as f64).sqrt().recip(), f64::from);
        let score = scale * query.iter().zip(key).map(|(q, k)| q * k).sum::<f64>();
        self.soft_cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh())
    }
}

/// For inputs from -1 to 1.
pub fn attention([q, k, v]: [&Tensor; 3], settings: Settings) -> Result<Expected> {
    let (dims, dtype) = (q.dims().to_vec(), q.dtype());
    let ((_, heads, tokens, depth), (_, kv_heads, keys, _)) = (q.dims4()?, k.dims4()?);
    // A GPU rounds the softmax's weights to the inputs' type.
    let error = 1e-5 + if q.device().is_cuda() { rounding(dtype) } else { 0.0 };
    let (q, k, v) = (values(q)?, values(k)?, values(v)?);
    let mut elements = Vec::new();
    for (row, query) in q.chunks(depth).enumerate() {
        let first_key = row / tokens / (heads / kv_heads) * keys;
        let position = (row % tokens + keys) as isize - tokens as isize;
        let (mut sums, mut total) = (vec![0.0; depth], 0.0);
        for key in (0..keys).filter(|&key| settings.sees(position, key)) {
            let start = (first_key + key) * depth;
            let weight = settings.score(query, &k[start..][..depth]).exp();
            sums.iter_mut().zip(&v[start..]).for_each(|(sum, value)| *sum += weight * value);
            total += weight;
        }
        elements
            .extend(sums.iter().map(|sum| [if total > 0.0 { sum / total } else { 0.0 }, error]));
    }
    Ok(Expected { dims, dtype, elements })
}
