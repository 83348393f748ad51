//! Transforms as a program calls them.

use cudarc::driver::DevicePtr;
use tilebake::{DType, Device, InPlace, RawArgument, TransformChoice, bf16, f16};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::{emulate, message, variants};

#[tilebake::transform_kernels(
    name = "hash",
    arch = "sm80",
    expression = |i: Index, seed: Scalar<i64>| -> (i64, i32) {
        let mixed = (i + seed) * 6364136223846793005 + -9223372036854775808;
        (mixed ^ mixed >> 29, mixed as i32)
    },
)]
mod hashing {}

#[tilebake::transform_kernels(
    arch = "sm75",
    dtype = "f32",
    expression = |x| (gelu_tanh(x), silu(x), relu(x)),
)]
mod activations {}

#[test]
fn buffers_views_scalars_and_outputs_go_in_the_closures_order() {
    let (_, target, gpu) = emulate(stock::SET, Model::H100);
    let stream = target.context.default_stream();
    let x = stream.clone_htod(&[9.0f32, 1.0, 2.0, 257.5]).unwrap();
    let mut y = stream.clone_htod(&[1.0f32; 4]).unwrap();

    let axpy = gpu.plan_transform(stock::AXPY.with_dtype(DType::F32).with_len(3)).unwrap();
    axpy.run(&stream, (2, &x.slice(1..), InPlace(0)), &mut y).unwrap();
    axpy.run(&stream, (0.5f32, InPlace(0), InPlace(0)), &mut y.slice_mut(1..)).unwrap();
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [3.0, 7.5, 774.0, 1.5]);

    let [mut high, mut low] = [(); 2].map(|()| stream.alloc_zeros::<bf16>(4).unwrap());
    gpu.plan_transform(stock::HIGH_LOW.with_len(4))
        .unwrap()
        .run(&stream, &x, (&mut high, &mut low))
        .unwrap();
    let last = [high, low].map(|part| stream.clone_dtoh(&part).unwrap()[3].to_f32());
    assert_eq!(last, [258.0, -0.5]);
}

#[test]
fn an_i64_is_exact_and_wraps_as_in_rust() {
    const PICK: TransformChoice = hashing::select_transform(Device::A100, hashing::HASH);
    let (_, target, _) = emulate(hashing::SET, Model::A100);
    let (stream, seed) = (target.context.default_stream(), (1i64 << 60) + 1);
    let (mut wide, mut narrow) =
        (stream.alloc_zeros::<i64>(700).unwrap(), stream.alloc_zeros::<i32>(700).unwrap());
    PICK.with_len(700)
        .load(&target.context)
        .unwrap()
        .run(&stream, seed, (&mut wide, &mut narrow))
        .unwrap();

    let mixed =
        (0..700i64).map(|i| (i + seed).wrapping_mul(6364136223846793005).wrapping_add(i64::MIN));
    let expected: (Vec<_>, Vec<_>) = mixed.map(|mixed| (mixed ^ mixed >> 29, mixed as i32)).unzip();
    assert_eq!((stream.clone_dtoh(&wide).unwrap(), stream.clone_dtoh(&narrow).unwrap()), expected);
}

#[test]
fn a_size_or_a_count_is_a_scalar_if_the_scalars_type_holds_it() {
    let (_, target, gpu) = emulate(stock::SET, Model::A100);
    let stream = target.context.default_stream();
    let iota = gpu.plan_transform(stock::IOTA.with_len(1)).unwrap();
    let mut numbers = stream.alloc_zeros::<i64>(2).unwrap();
    iota.run(&stream, u32::MAX, &mut numbers).unwrap();
    iota.run(&stream, usize::MAX / 2, &mut numbers.slice_mut(1..)).unwrap();
    assert_eq!(stream.clone_dtoh(&numbers).unwrap(), [u32::MAX.into(), i64::MAX]);

    let message = message(iota.run(&stream, usize::MAX / 2 + 1, &mut numbers));
    assert!(message.contains("`start` must be a number that i64 holds"), "{message}");
}

#[test]
fn activations_are_finite_at_the_extremes_and_keep_nan() {
    let (_, target, gpu) = emulate(activations::SET, Model::T4);
    let stream = target.context.default_stream();
    let x = stream.clone_htod(&[-100.0f32, -14.0, 11.0, 100.0, f32::NAN]).unwrap();
    let [mut gelu, mut silu, mut relu] = [(); 3].map(|()| stream.alloc_zeros::<f32>(5).unwrap());
    let plan = gpu.plan_transform(activations::TRANSFORM.with_len(5)).unwrap();
    plan.run(&stream, &x, (&mut gelu, &mut silu, &mut relu)).unwrap();
    for found in [gelu, silu, relu].map(|output| stream.clone_dtoh(&output).unwrap()) {
        let is_near = found
            .iter()
            .zip([0.0, 0.0, 11.0, 100.0])
            .all(|(found, expected)| (found - expected).abs() < 1e-3);
        assert!(is_near && found[4].is_nan(), "{found:?}");
    }
}

#[test]
fn a_wrong_call_is_an_error_before_any_launch() {
    let (device, target, gpu) = emulate(stock::SET, Model::A100);
    let (_, other, _) = emulate(stock::SET, Model::A100);
    let (stream, foreign) = (target.context.default_stream(), other.context.default_stream());
    let plan = gpu.plan_transform(stock::AXPY.with_len(8)).unwrap();
    let [x, mut y, mut z] = [(); 3].map(|()| stream.alloc_zeros::<f16>(8).unwrap());
    let (wide, far) =
        (stream.alloc_zeros::<f32>(8).unwrap(), foreign.alloc_zeros::<f16>(8).unwrap());
    let iota = gpu.plan_transform(stock::IOTA.with_len(1)).unwrap();
    let mut numbers = stream.alloc_zeros::<i64>(1).unwrap();

    for (outcome, expected) in [
        (
            plan.run(&stream, (1.0, &x.slice(1..), &x), &mut y),
            "`x` has 7 elements, but its shape and strides need 8",
        ),
        (plan.run(&stream, (1.0, &x, &x), &mut y.slice_mut(..2)), "`output 0` has 2 elements"),
        (plan.run(&stream, (1.0, &x, &wide), &mut y), "`y` holds f32, but the plan is for f16"),
        (plan.run(&stream, (1.0, &far, &x), &mut y), "`x` belongs to another context"),
        (plan.run(&stream, (&x, 1.0, &x), &mut y), "`a` must be a number that f32 holds"),
        (plan.run(&stream, (1.0, 1.0, &x), &mut y), "`x` must be a buffer"),
        (
            plan.run(&stream, (1.0, &x, InPlace(1)), &mut y),
            "`y` is in place of an output that does not exist",
        ),
        (
            plan.run(&stream, (1.0, &x), &mut y),
            "takes the arguments (a, x, y) and 1 to write; the call gives 2 and 1",
        ),
        (plan.run(&stream, (1.0, &x, &x), (&mut y, &mut z)), "the call gives 3 and 2"),
        (plan.run(&foreign, (1.0, &x, &x), &mut y), "the stream belongs to another context"),
        (iota.run(&stream, 0.5, &mut numbers), "`start` must be a number that i64 holds"),
        (iota.run(&stream, 1e19, &mut numbers), "`start` must be a number that i64 holds"),
    ] {
        let message = message(outcome);
        assert!(message.contains(expected), "{message}");
    }

    let (cast, at) =
        (gpu.plan_transform(stock::CAST.with_len(4)).unwrap(), wide.device_ptr(&stream).0);
    for (input, output, expected) in [
        (at, at, "`output 0` overlaps `x`"),
        (at, at + 14, "`output 0` overlaps `x`"),
        (0, at, "`x` cannot start at 0x0"),
        (at + 2, at + 24, "`x` cannot start at"),
        (at, u64::MAX - 1, "`output 0` cannot start at"),
    ] {
        // SAFETY: it is refused.
        let message =
            message(unsafe { cast.run_raw(&stream, &[RawArgument::Address(input)], &[output]) });
        assert!(message.contains(expected), "{message}");
    }

    let mut none = y.slice_mut(..0);
    gpu.plan_transform(stock::FILL.with_len(0)).unwrap().run(&stream, 1.0, &mut none).unwrap();
    assert_eq!(device.take_counters().launches(), 0);
}

#[test]
fn an_input_can_be_dropped_or_reused_on_another_stream_at_once() {
    let (device, target, gpu) = emulate(stock::SET, Model::A100);
    let [first, second] = [(); 2].map(|()| target.context.new_stream().unwrap());
    let copy = gpu.plan_transform(stock::COPY.with_len(2)).unwrap();
    let x = first.clone_htod(&[1.0f32, 2.0]).unwrap();
    let [mut y, mut z] = [(); 2].map(|()| first.alloc_zeros::<f32>(2).unwrap());
    copy.run(&second, &x, &mut y).unwrap();
    drop(x);
    copy.run(&first, &y, &mut z).unwrap();
    assert_eq!((first.clone_dtoh(&z).unwrap(), device.fault()), (vec![1.0, 2.0], None));
}

#[test]
fn rows_take_tables_and_values_for_each_row_or_column() {
    let (_, target, gpu) = emulate(variants::SET, Model::H100);
    let stream = target.context.default_stream();
    let table = stream.clone_htod(&Vec::from_iter((0..10u8).map(f16::from))).unwrap();
    let (tokens, mut y) =
        (stream.clone_htod(&[1, -1, 0]).unwrap(), stream.alloc_zeros::<f32>(12).unwrap());
    let embed = gpu.plan_transform(variants::EMBED.with_shape(3, 4)).unwrap();
    embed.run(&stream, (&table, &tokens), &mut y).unwrap();
    // Past either end, a table gives 0.
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [7., 8., 9., 0., 1., 1., 1., 1., 2., 3., 4., 5.]);
    assert!(
        message(embed.run(&stream, (&table, &tokens.slice(1..)), &mut y))
            .contains("`token` has 2 elements")
    );
    assert!(
        message(embed.run(&stream, (InPlace(0), &tokens), &mut y))
            .contains("`table` cannot be in place")
    );

    let softmax = stock::select_transform(Device::H100, stock::SOFTMAX)
        .with_shape(2, 2)
        .load(&target.context)
        .unwrap();
    let mut scores = stream.clone_htod(&[1000.0f32, 1000.0, f32::NEG_INFINITY, -1000.0]).unwrap();
    softmax.run(&stream, InPlace(0), &mut scores).unwrap();
    assert_eq!(stream.clone_dtoh(&scores).unwrap(), [0.5, 0.5, 0.0, 1.0]);
}
