//! The types that both candle and tilebake multiply.

use candle_core::{DType, Result, bail};

/// tilebake's name for one of candle's types.
pub(crate) fn translate(dtype: DType) -> Result<tilebake::DType> {
    Ok(match dtype {
        DType::F16 => tilebake::DType::F16,
        DType::BF16 => tilebake::DType::Bf16,
        DType::F32 => tilebake::DType::F32,
        DType::F64 => tilebake::DType::F64,
        _ => bail!("tilebake's layers take F16, BF16, F32 and F64, not {dtype:?}"),
    })
}

/// Evaluates `$body`, which gives a `Result`, with `$T` as the Rust type of a candle `DType`.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!($dtype, $T => $body, F16: tilebake::f16, Bf16: tilebake::bf16, F32: f32, F64: f64)
    };
    ($dtype:expr, $T:ident => $body:expr, $($name:ident: $type:ty),*) => {
        match $crate::dtype::translate($dtype)? {
            $(tilebake::DType::$name => {
                type $T = $type;
                $body
            })*
            _ => unreachable!("`translate` gives no other type"),
        }
    };
}
pub(crate) use with_float;
