//! Transforms of rows: one value for each, pitches, tables of rows, and what they all read.

use std::sync::Arc;

use tilebake::TransformAlgorithm::{Block, Split, Warp};
use tilebake::cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{Gpu, InPlace, RawArgument, Transform, bf16};
use tilebake_emulator::{Device, Model, Schedule};

#[tilebake::transform_kernels(
    name = "extremes",
    arch = "sm80",
    expression = |x: f32| -> (PerRow<i32>, PerRow<i64>, PerRow<f32>) {
        (row_argmax(x), row_argmin(x), row_max(x))
    },
)]
#[tilebake::transform_kernels(
    name = "share",
    arch = [sm75, sm80],
    dtype = "f32",
    expression = |x| -> (_, PerRow) { let up = x - row_min(x); (up / row_sum(up), row_sum(up)) },
)]
#[tilebake::transform_kernels(
    name = "place",
    arch = "sm80",
    dtype = "f32",
    expression = |x: Matrix, slots: RowIndices<i64>| -> (Indexed, Matrix) { (x, x + 100.0) },
)]
#[tilebake::transform_kernels(
    name = "embed",
    arch = "sm80",
    dtype = "bf16",
    expression = |table: Table, token: PerRow<i32>, width: Scalar<i64>, c: Column| {
        table[token as i64 * width + c]
    },
)]
mod kernels {}

fn emulate(model: Model) -> (Device, Arc<CudaStream>, Gpu) {
    let (device, context) = crate::emulate(model);
    (device, context.default_stream(), kernels::SET.load(&context).unwrap())
}

fn address<T>(stream: &CudaStream, buffer: &CudaSlice<T>) -> u64 {
    buffer.device_ptr(stream).0
}

#[test]
fn an_argmax_is_the_first_of_equal_maxima_and_passes_over_nan() {
    let (device, stream, gpu) = emulate(Model::A100);
    for (algorithm, columns) in [(Warp, 9), (Block, 2052), (Split, 9000), (Split, 4099)] {
        let mut x = vec![f32::NAN; 4 * columns];
        let rows: Vec<_> = x.chunks_mut(columns).collect();
        let Ok([ties, _, last, zeros]) = <[_; 4]>::try_from(rows) else { unreachable!() };
        ties[1..].fill(1.0);
        for column in [columns / 2, columns / 2 + 1, columns - 1] {
            ties[column] = 2.0;
        }
        last[columns - 1] = f32::NEG_INFINITY;
        zeros[2..].fill(0.0);
        zeros[2] = -0.0;

        let x = stream.clone_htod(&x).unwrap();
        let mut greatest = stream.alloc_zeros::<i32>(4).unwrap();
        let mut least = stream.alloc_zeros::<i64>(4).unwrap();
        let mut maxima = stream.alloc_zeros::<f32>(4).unwrap();
        let transform = kernels::EXTREMES.with_shape(4, columns).with_algorithm(algorithm);
        let plan = gpu.plan_transform(transform).unwrap();
        let mut scratch = plan.workspace(&stream).unwrap();
        device.take_counters();
        plan.run_with(&stream, &mut scratch, &x, (&mut greatest, &mut least, &mut maxima)).unwrap();

        let [middle, end] = [columns / 2, columns - 1].map(|column| column as i32);
        assert_eq!(stream.clone_dtoh(&greatest).unwrap(), [middle, 0, end, 2], "{transform}");
        assert_eq!(stream.clone_dtoh(&least).unwrap(), [1, 0, end.into(), 2], "{transform}");
        let maxima = stream.clone_dtoh(&maxima).unwrap();
        assert!(maxima[0] == 2.0 && maxima[1].is_nan(), "{maxima:?}");
        let counters = device.take_counters();
        assert_eq!(counters.bytes_read_from(address(&stream, &x)), 16 * columns as u64);
        assert_eq!(counters.blocks() > 4, algorithm == Split);
    }
}

#[test]
fn a_long_row_is_split_in_one_launch_with_the_same_bits_in_any_order() {
    let (device, stream, gpu) = emulate(Model::A100);
    let columns = 30_000;
    let x = Vec::from_iter((0..columns).map(|column| (column * 7919 % 1013) as f32 * 0.37 - 50.0));
    let plan = gpu.plan_transform(kernels::SHARE.with_shape(1, columns)).unwrap();
    let mut scratch = gpu.workspace(&stream).unwrap();
    let mut run = |seed| {
        device.set_schedule(Schedule::seeded(seed));
        let mut y = stream.clone_htod(&x).unwrap();
        let mut sum = stream.alloc_zeros::<f32>(1).unwrap();
        device.take_counters();
        plan.run_with(&stream, &mut scratch, InPlace(0), (&mut y, &mut sum)).unwrap();
        let results = [y, sum].map(|result| stream.clone_dtoh(&result).unwrap());
        let counters = device.take_counters();
        assert_eq!((counters.launches(), counters.blocks()), (1, 3 * 15));
        results
    };
    let [shares, sum] = run(0);
    let expected: f64 = x.iter().map(|&x| f64::from(x + 50.0)).sum();
    assert!((f64::from(sum[0]) / expected - 1.0).abs() < 2e-7, "{sum:?}");
    assert!(shares.iter().zip(&x).all(|(&share, x)| share == (x + 50.0) / sum[0]));
    assert!((1..4).all(|seed| run(seed) == [&shares[..], &sum]));

    let mut small = gpu.plan_transform(kernels::SHARE.with_len(1)).unwrap().workspace(&stream);
    let [mut y, mut sum] = [columns, 1].map(|len| stream.alloc_zeros::<f32>(len).unwrap());
    let error = plan.run_with(&stream, small.as_mut().unwrap(), InPlace(0), (&mut y, &mut sum));
    assert!(error.unwrap_err().to_string().contains("the workspace has 0 bytes"));
}

/// The last is too long for shared memory, and has no workspace to be split with.
#[test]
fn a_row_that_fits_on_the_chip_is_read_once() {
    for (model, columns, reads) in [
        (Model::A100, 100, 1),
        (Model::A100, 1001, 1),
        (Model::A100, 20_000, 1),
        (Model::T4, 4096, 1),
        (Model::T4, 17_000, 3),
    ] {
        let (device, stream, gpu) = emulate(model);
        let x = Vec::from_iter((0..2 * columns).map(|item| f32::from(item % columns % 2 == 1)));
        let x = stream.clone_htod(&x).unwrap();
        let [mut y, mut sums] = [2 * columns, 2].map(|len| stream.alloc_zeros::<f32>(len).unwrap());
        let plan = gpu.plan_transform(kernels::SHARE.with_shape(2, columns)).unwrap();
        plan.run(&stream, &x, (&mut y, &mut sums)).unwrap();

        let sum = (columns / 2) as f32;
        assert_eq!(stream.clone_dtoh(&sums).unwrap(), [sum; 2]);
        assert_eq!(stream.clone_dtoh(&y).unwrap()[columns..][..2], [0.0, 1.0 / sum]);
        let counters = device.take_counters();
        let read = counters.bytes_read_from(address(&stream, &x));
        assert_eq!((read, counters.bank_conflicts()), (reads * 8 * columns as u64, 0), "{columns}");
    }
}

#[test]
fn gathering_whole_rows_has_the_traffic_of_a_copy() {
    let (device, stream, gpu) = emulate(Model::A100);
    for width in [256, 576 * 2, 8192] {
        let values = Vec::from_iter((0..5 * width).map(|item| bf16::from_f32((item % 251) as f32)));
        let table = stream.clone_htod(&values).unwrap();
        let tokens = stream.clone_htod(&[4, 0, 4]).unwrap();
        let mut y = stream.alloc_zeros::<bf16>(3 * width).unwrap();
        let plan = gpu.plan_transform(kernels::EMBED.with_shape(3, width)).unwrap();
        device.take_counters();
        plan.run(&stream, (&table, &tokens, width), &mut y).unwrap();

        let expected = [4, 0, 4].map(|row| &values[row * width..][..width]).concat();
        assert_eq!(stream.clone_dtoh(&y).unwrap(), expected);
        let counters = device.take_counters();
        let copy = 3 * width as u64 * 2 / 32;
        // Each warp also reads its token.
        let warps = counters.blocks() * u64::from(plan.kernel().threads()) / 32;
        assert!(counters.global_sectors_read() <= copy + warps, "{width}: {counters:?}");
        assert_eq!(counters.global_sectors_written(), copy);
    }
}

const PLACE: Transform = kernels::PLACE.with_shape(4, 2).with_indexed_rows(3);

#[test]
fn a_slice_goes_to_the_rows_of_a_table_whatever_the_table_holds() {
    let (device, stream, gpu) = emulate(Model::A100);
    let fused = stream.clone_htod(&Vec::from_iter((0..20u8).map(f32::from))).unwrap();
    let slots = stream.clone_htod(&[2i64, -1, 1 << 32, 0]).unwrap();
    let mut cache = stream.clone_htod(&[-1.0f32; 8]).unwrap();
    let mut y = stream.alloc_zeros::<f32>(8).unwrap();
    let plan = gpu.plan_transform(PLACE.with_pitch("x", 5).with_output_pitch(0, 3)).unwrap();
    plan.run(&stream, (&fused.slice(3..), &slots), (&mut cache, &mut y)).unwrap();
    assert_eq!(stream.clone_dtoh(&cache).unwrap(), [18., 19., -1., -1., -1., -1., 3., 4.]);
    assert_eq!(stream.clone_dtoh(&y).unwrap()[..4], [103., 104., 108., 109.]);

    // Two slices of one matrix share no memory.
    let plan = gpu.plan_transform(PLACE.with_pitch("x", 5).with_output_pitch(1, 5)).unwrap();
    let start = address(&stream, &fused);
    let arguments = [start, address(&stream, &slots)].map(RawArgument::Address);
    let cache = address(&stream, &cache);
    // SAFETY: each buffer has its rows, and lives until the stream is synchronised.
    let run =
        |column: u64| unsafe { plan.run_raw(&stream, &arguments, &[cache, start + 4 * column]) };
    assert!(run(1).unwrap_err().to_string().contains("`output 1` overlaps `x`"));
    run(3).unwrap();
    assert_eq!(stream.clone_dtoh(&fused).unwrap()[15..], [15., 16., 17., 115., 116.]);
    assert_eq!(device.fault(), None);
}

#[test]
fn wrong_spacing_is_an_error_that_names_the_setting() {
    let (device, stream, gpu) = emulate(Model::A100);
    for (transform, expected) in [
        (PLACE.with_pitch("y", 8), "`with_pitch` names no `Matrix`"),
        (kernels::SHARE.with_len(2).with_pitch("x", 8), "`with_pitch` names no `Matrix`"),
        (kernels::SHARE.with_len(2).with_output_pitch(1, 8), "names no output that has a pitch"),
        (PLACE.with_output_pitch(2, 8), "names no output that has a pitch"),
        (PLACE.with_output_pitch(0, 1), "at least the length of its rows"),
        (PLACE.with_pitch("x", usize::MAX), "below 2^31"),
        (PLACE.with_indexed_rows(1 << 31), "below 2^31"),
        (kernels::PLACE.with_len(2), "call `with_indexed_rows`"),
        (kernels::SHARE.with_len(2).with_indexed_rows(2), "has an `Indexed` output"),
        (kernels::SHARE.with_shape(2, 0), "at least one column"),
    ] {
        let message = gpu.plan_transform(transform).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }

    let slots = stream.alloc_zeros::<i64>(4).unwrap();
    let [x, mut cache, mut y] = [16; 3].map(|len| stream.alloc_zeros::<f32>(len).unwrap());
    let plan = |transform| gpu.plan_transform(transform).unwrap();
    let wide = plan(PLACE.with_pitch("x", 5));
    let narrow = plan(PLACE.with_pitch("x", 3));
    let tall = plan(PLACE.with_indexed_rows(9));
    for (outcome, expected) in [
        (wide.run(&stream, (&x, &slots), (&mut cache, &mut y)), "`x` has 16 elements"),
        (tall.run(&stream, (&x, &slots), (&mut cache, &mut y)), "`output 0` has 16 elements"),
        (narrow.run(&stream, (InPlace(1), &slots), (&mut cache, &mut y)), "has another pitch"),
        (plan(PLACE).run(&stream, (InPlace(0), &slots), (&mut cache, &mut y)), "is `Indexed`"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(device.take_counters().launches(), 0);
}
