//! The trials for a GPU, as far as the emulator can run them: at full size, on chosen blocks.

use tilebake::{DType, Device, Form, Kernel, Layout, Operand, Scaling, Split};
use tilebake_cli::harness::verify::Trial;
use tilebake_cli::ops::gemm::{self, Case, Fill, Launch};
use tilebake_cli::stock;
use tilebake_cli::target::{Scale, Target};
use tilebake_emulator::Model;

use crate::{edited, emulate, field_offset, kernel_from, yardstick};

/// The general stock kernel with the smallest tile, of those that `keep` holds for.
fn smallest(keep: impl Fn(&Kernel) -> bool) -> &'static Kernel {
    let kernels = stock::SET.kernels().iter().filter(|own| !own.is_specialised() && keep(own));
    kernels.min_by_key(|kernel| kernel.tile().m * kernel.tile().n).expect("no such stock kernel")
}

fn splitting(form: Form) -> &'static Kernel {
    smallest(|kernel| {
        kernel.form() == form
            && kernel.can_split()
            && kernel.dtype() == DType::Bf16
            && kernel.epilogue().is_none()
    })
}

fn try_on_emulator(trial: Trial, kernel: &'static Kernel, scale: Scale) -> Result<(), String> {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let target = Target::emulate(device.clone()).unwrap();
    trial.run(&target, &gpu, kernel, scale).map_err(|error| format!("{error:#}"))?;
    assert!(device.take_counters().launches() > 0, "{} did not run", kernel.name());
    Ok(())
}

#[test]
fn offsets_do_not_wrap_at_32_bits() {
    for (kernel, scale) in [
        (yardstick(), Scale::Full),
        (smallest(|own| own.layout() == Layout::TN && own.dtype() == DType::Bf16), Scale::Full),
        (splitting(Form::Skinny), Scale::Full),
        // Without the huge square, of which a persistent block has hundreds of tiles.
        (splitting(Form::Cooperative), Scale::Rehearsal),
        (smallest(|kernel| kernel.scaling() == Scaling::Block), Scale::Rehearsal),
        (kernel_from("turing_bytes"), Scale::Rehearsal),
        (kernel_from("single"), Scale::Rehearsal),
        (kernel_from("dmma"), Scale::Rehearsal),
        (kernel_from("two"), Scale::Rehearsal),
        (kernel_from("table_hopper"), Scale::Rehearsal),
        (kernel_from("table_skinny"), Scale::Rehearsal),
    ] {
        assert_eq!(try_on_emulator(Trial::Wrap, kernel, scale), Ok(()), "{}", kernel.name());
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
    assert_eq!(try_on_emulator(Trial::RealSize, broken, Scale::Rehearsal), Ok(()));
    let error = try_on_emulator(Trial::Wrap, broken, Scale::Full).unwrap_err();
    assert!(error.starts_with("A with a pitch of"), "{error}");
}

#[test]
fn more_than_65535_rows_of_tiles_and_products_reach_the_last() {
    for kernel in [splitting(Form::Skinny), splitting(Form::Multistage)] {
        assert_eq!(try_on_emulator(Trial::Tall, kernel, Scale::Full), Ok(()), "{}", kernel.name());
    }
}

/// Each has cases of its own in some trial, which would otherwise first run on a GPU.
#[test]
fn every_trial_takes_kernels_that_cannot_undo_their_product() {
    for entry in
        ["roles_hopper", "roles_mirrored", "two", "table", "quantised_skinny", "dmma_hopper"]
    {
        let kernel = kernel_from(entry);
        for trial in Trial::of(kernel, Scale::Rehearsal).filter(|&own| own != Trial::Cubin) {
            assert_eq!(
                try_on_emulator(trial, kernel, Scale::Rehearsal),
                Ok(()),
                "{entry}, {trial:?}"
            );
        }
    }
}

#[test]
fn two_streams_split_at_once() {
    let kernel = splitting(Form::Cooperative);
    assert_eq!(try_on_emulator(Trial::Streams, kernel, Scale::Rehearsal), Ok(()));

    // The counters are never reset, so only the first round finishes.
    let broken = edited(kernel, |ptx| ptx.replace("global.inc.u32", "global.add.u32"));
    let error = try_on_emulator(Trial::Streams, broken, Scale::Rehearsal).unwrap_err();
    assert_eq!(error, "round 2 differs from the first");
}

#[test]
fn a_sample_of_a_split_product_finishes_the_tiles_that_the_partition_says() {
    let (device, gpu) = emulate(&stock::SET, Model::H100);
    let target = Target::emulate(device.clone()).unwrap();
    for kernel in [splitting(Form::Multistage), splitting(Form::Cooperative)] {
        let case = Case::sized(kernel, "stream-K", [730, 700, 640], Fill::Integers);
        let case = case.batches([1, 3]).split(Split::Stream);
        let estimate = kernel.estimate(Device::H100, case.gemm).unwrap();
        assert!(estimate.parts() > 1 && estimate.partition().whole_tiles > 0, "{estimate:?}");

        let verdict = gemm::run_on(&target, &gpu, kernel, &case).unwrap();
        let blocks = device.take_counters().blocks();
        assert!(verdict.sampled_blocks == Some(blocks as usize) && blocks < estimate.blocks());
    }
}

#[test]
fn each_kernel_that_splits_gets_shares_that_span_two_tiles() {
    let kernels: Vec<_> = stock::SET
        .kernels()
        .iter()
        .filter(|own| own.can_split() && !own.is_specialised())
        .collect();
    assert!(!kernels.is_empty());
    for kernel in kernels {
        let cases = gemm::battery(kernel);
        let partitions =
            cases.iter().map(|case| kernel.estimate(Device::H100, case.gemm).unwrap().partition());
        let spanning = partitions.filter(|own| {
            own.shared_tiles > 1 && own.sharer_of(own.span - 1) == own.sharer_of(own.span)
        });
        let after_a_wave: Vec<_> = spanning.map(|partition| partition.whole_tiles > 0).collect();
        assert_eq!(after_a_wave, [true, false, false], "{}", kernel.name());
    }
}

#[test]
fn a_kernel_that_takes_a_scale_from_the_wrong_place_is_caught() {
    let field =
        |operand: Operand, offset: usize| format!("[args+{}]", field_offset(operand) + offset);
    for (scaling, right, wrong) in [
        (Scaling::Row, field(Operand::ScaleB, 0), field(Operand::ScaleA, 0)),
        (Scaling::Block, field(Operand::ScaleA, 8), field(Operand::ScaleA, 16)),
        (Scaling::Block, field(Operand::ScaleB, 16), field(Operand::ScaleB, 8)),
    ] {
        let kernel = smallest(|kernel| kernel.scaling() == scaling);
        let case = Case::sized(kernel, "scaled", [9, 9, 256], Fill::Integers).batches([2, 2]);
        let (_, gpu) = emulate(&stock::SET, Model::H100);
        gemm::run(&gpu, kernel, &case).unwrap();
        let broken = edited(kernel, |ptx| ptx.replace(&right, &wrong));
        let error = gemm::run(&gpu, broken, &case).expect_err(&right);
        assert!(error.to_string().contains("but should be"), "{error:#}");
    }
}

#[test]
fn round_trips_show_a_launch_that_differs_from_the_rest() {
    let (_, gpu) = emulate(&stock::SET, Model::A100);
    let case = Case::sized(yardstick(), "races", [40, 40, 448], Fill::Signs).scaled(1.0, 1.0);
    let repeated = case.clone().launched(Launch::AfterRoundTrips(2));
    gemm::run(&gpu, yardstick(), &repeated).unwrap();

    // Right whenever alpha is positive, so the last launch and any single one are.
    let unsigned = |line: &str| match line.strip_prefix("\tld.param.f32 ") {
        Some(operands) => format!("{line}abs.f32 {0},{0};\n", operands.split(',').next().unwrap()),
        None => line.to_owned(),
    };
    let broken = edited(yardstick(), |ptx| ptx.split_inclusive('\n').map(unsigned).collect());
    gemm::run(&gpu, broken, &case).unwrap();
    let error = gemm::run(&gpu, broken, &repeated).unwrap_err();
    assert_eq!(error.to_string(), "not all of 4 launches gave the same product");
}
