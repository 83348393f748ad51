//! The trials for a GPU, as far as the emulator can run them: at full size, on chosen blocks.

use tilebake::Kernel;
use tilebake_cli::check::{self, Case, Fill, Launch, Scale, Trial};
use tilebake_cli::stock;
use tilebake_cli::target::Target;
use tilebake_emulator::Model;

use crate::{edited, emulate, stock_kernel, yardstick};

fn try_on_emulator(trial: Trial, kernel: &'static Kernel) -> Result<u64, String> {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let target = Target::emulate(device.clone()).unwrap();
    trial.run(&target, &gpu, kernel, Scale::Full).map_err(|error| format!("{error:#}"))?;
    Ok(device.take_counters().blocks())
}

#[test]
fn offsets_do_not_wrap_at_32_bits() {
    for kernel in
        stock::SET.kernels().iter().filter(|kernel| kernel.dtype() == tilebake::DType::F16)
    {
        // Six launches of four blocks, and two blocks of the huge square.
        assert_eq!(try_on_emulator(Trial::Wrap, kernel), Ok(26), "{}", kernel.name());
    }
}

#[test]
fn a_kernel_whose_offsets_wrap_is_caught() {
    // Keeps the low half of each `row * pitch + column`.
    let truncate = |line: &str| match line.strip_prefix("\tmad.lo.u64 ") {
        Some(operands) => {
            format!("and.b64 {0},{0},0xffffffff;\n{line}", operands.split(',').nth(1).unwrap())
        }
        None => line.to_owned(),
    };
    let broken = edited(yardstick(), |ptx| ptx.split_inclusive('\n').map(truncate).collect());
    assert!(try_on_emulator(Trial::Battery, broken).is_ok());
    assert!(try_on_emulator(Trial::Wrap, broken).unwrap_err().starts_with("A with a pitch of"));
}

#[test]
fn more_than_65535_rows_of_tiles_reach_the_last() {
    for name in ["decode_sm80_f16_nn_16x32x128_s5", "general_sm80_bf16_tt_128x128x32_s4"] {
        assert_eq!(try_on_emulator(Trial::Tall, stock_kernel(name)), Ok(4), "{name}");
    }
}

#[test]
fn round_trips_show_a_launch_that_differs_from_the_rest() {
    let (_, gpu) = emulate(&stock::SET, Model::A100);
    let case = Case::sized(yardstick(), "races", [40, 40, 448], Fill::Signs).scaled(1.0, 1.0);
    let repeated = case.clone().launched(Launch::AfterRoundTrips(2));
    check::run(&gpu, yardstick(), &repeated).unwrap();

    // Right whenever alpha is positive, so the last launch and any single one are.
    let unsigned = |line: &str| match line.strip_prefix("\tld.param.f32 ") {
        Some(operands) => format!("{line}abs.f32 {0},{0};\n", operands.split(',').next().unwrap()),
        None => line.to_owned(),
    };
    let broken = edited(yardstick(), |ptx| ptx.split_inclusive('\n').map(unsigned).collect());
    check::run(&gpu, broken, &case).unwrap();
    let error = check::run(&gpu, broken, &repeated).unwrap_err();
    assert_eq!(error.to_string(), "not all of 4 launches gave the same product");
}
