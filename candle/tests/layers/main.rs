//! The layers against sums in f64. With the `cuda` feature, most tests also run on CUDA device 0.

/// Makes a test of each function for the CPU, and one for the GPU.
macro_rules! on_each_device {
    ($($test:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $test() -> candle_core::Result<()> {
                super::$test(&mut crate::bed::Bed::cpu())
            })*
        }

        #[cfg(feature = "cuda")]
        mod cuda {
            $(#[test]
            fn $test() -> candle_core::Result<()> {
                super::$test(&mut crate::bed::Bed::cuda()?)
            })*
        }
    };
}

mod attention;
mod bed;
mod kernels;
mod linear;
mod quantised;
mod reference;
mod refusals;
