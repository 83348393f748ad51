//! Declares a layer with the attribute, and selects one of its kernels at run time for each batch size.

use std::error::Error;

use tilebake::bf16;

#[tilebake::gemm_kernels(
    name = "linear",
    arch = ["sm80", "sm90"],
    dtype = "bf16",
    shapes = [{ m = 1..=2048, n = 512, k = 256 }],
)]
mod kernels {}

const INPUTS: usize = kernels::LINEAR.k();
const OUTPUTS: usize = kernels::LINEAR.n();

fn main() -> Result<(), Box<dyn Error>> {
    let ctx = match tilebake::context(0) {
        Err(error) if error.is_no_driver() => {
            println!("no GPU, so this runs on the emulator");
            tilebake_emulator::install(tilebake_emulator::Model::H100)?;
            tilebake::context(0)?
        }
        other => other?,
    };
    let stream = ctx.default_stream();
    let gpu = kernels::SET.load(&ctx)?;
    let mut scratch = gpu.workspace(&stream)?;
    let weights = stream.clone_htod(&vec![bf16::from_f32(0.5); OUTPUTS * INPUTS])?;

    for tokens in [4, 2048] {
        let x = stream.clone_htod(&vec![bf16::ONE; tokens * INPUTS])?;
        let mut y = stream.alloc_zeros::<bf16>(tokens * OUTPUTS)?;

        let linear = gpu.plan(kernels::LINEAR.with_m(tokens))?;
        linear.run(&stream, &mut scratch, &x, &weights, &mut y)?;

        assert!(stream.clone_dtoh(&y)?.iter().all(|y| y.to_f32() == 128.0));
        println!("{} ran on {}", linear.gemm(), linear.kernel().name());
    }
    Ok(())
}
