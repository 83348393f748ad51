//! Bakes `kernels.toml` from build.rs, and selects in a constant: only that kernel is linked.

use std::error::Error;

use tilebake::{Choice, DType, Device, Gemm, Layout, f16};

mod kernels {
    tilebake::include_kernels!();
}

const SCORES: Gemm =
    Gemm::new(100, 300, 64, DType::F16, Layout::NT).with_output(DType::F32).with_alpha(0.125);
const PICK: Choice = kernels::select(Device::ORIN, SCORES);

fn main() -> Result<(), Box<dyn Error>> {
    let ctx = match tilebake::context(0) {
        Err(error) if error.is_no_driver() => {
            println!("no GPU, so this runs on the emulator");
            tilebake_emulator::install(tilebake_emulator::Model::Orin)?;
            tilebake::context(0)?
        }
        other => other?,
    };
    let stream = ctx.default_stream();
    let scores = PICK.load(&ctx)?;
    let mut scratch = scores.workspace(&stream)?;

    let queries = stream.clone_htod(&vec![f16::ONE; SCORES.m() * SCORES.k()])?;
    let keys = stream.clone_htod(&vec![f16::ONE; SCORES.n() * SCORES.k()])?;
    let mut out = stream.alloc_zeros::<f32>(SCORES.m() * SCORES.n())?;
    scores.run(&stream, &mut scratch, &queries, &keys, &mut out)?;

    assert!(stream.clone_dtoh(&out)?.iter().all(|&score| score == 8.0));
    println!("{SCORES} ran on {}", PICK.kernel().name());
    Ok(())
}
