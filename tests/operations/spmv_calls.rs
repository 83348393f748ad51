//! SpMV as a program calls it: what is refused, and what a plan reports.

use cudarc::driver::DevicePtr;
use tilebake::{
    Csr, DType, Device, Error, InvalidCsr, Pattern, Spmv, SpmvAlgorithm, SpmvChoice, f16,
};
use tilebake_cli::stock;
use tilebake_emulator::Model;
use tilebake_host::reference::spmv::expected;
use tilebake_host::sparse::Matrix;

use crate::{emulate, message};

const HALF: Spmv = Spmv::new(DType::F16, DType::F32);

#[tilebake::spmv_kernels(arch = "sm80", storage = bf16, algorithm = [vector, balanced], lanes = 4)]
mod kernels {}

#[test]
fn a_constant_pick_runs_any_matrix_with_any_index_type() {
    const PICK: SpmvChoice = kernels::select_spmv(
        Device::A100,
        kernels::SPMV.with_algorithm(SpmvAlgorithm::Vector),
        Pattern::new(1000, 1000, 9000),
    );
    assert_eq!(PICK.kernel().name(), "spmv_sm80_bf16_f32_vector4");
    let (_, target, _) = emulate(kernels::SET, Model::A100);
    let stream = target.context.default_stream();
    let matrix = Csr::new(2, 2, &[0usize, 3, 3], &[1, 0, 1], &[f16::ONE; 3]).unwrap();
    let plan = PICK.load(&stream, &matrix).unwrap().scaled(2.0, -1.0);
    let (x, mut y) =
        (stream.clone_htod(&[1.0f32, 10.0]).unwrap(), stream.clone_htod(&[5.0f32, 7.0]).unwrap());
    plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &mut y).unwrap();
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [37.0, -7.0]);
}

#[test]
fn a_malformed_matrix_is_refused_with_the_cause() {
    let refusal = |rows, columns, offsets: &[i64], indices: &[i64], values: usize| {
        message(Csr::new(rows, columns, offsets, indices, &vec![1.0; values]))
    };
    for (message, expected) in [
        (
            refusal(1, 3, &[0, 1], &[3], 1),
            "row 0 has an entry in column 3, but there are 3 columns",
        ),
        (refusal(2, 3, &[0, 0, 1], &[-1], 1), "row 1 has an entry in column -1"),
        (refusal(2, 3, &[0, 3, 2], &[0, 1], 2), "row 1 starts at offset 3 and ends at 2"),
        (refusal(1, 3, &[1, 2], &[0], 1), "the first offset is 1"),
        (refusal(2, 3, &[0, 1], &[0], 1), "2 rows need 3 offsets, and there are 2"),
        (refusal(0, 3, &[], &[], 0), "0 rows need 1 offsets"),
        (
            refusal(1, 3, &[0, 2], &[0], 2),
            "the last offset is 2, and there are 1 column indices and 2 values",
        ),
        (
            refusal(1, 3, &[0, 1 << 31], &[], 0),
            "has 2147483648 entries, and 32-bit indices allow 2147483647",
        ),
        (refusal(usize::MAX, 3, &[0], &[], 0), "rows, and 32-bit"),
        (refusal(0, 1 << 31, &[0], &[], 0), "2147483648 columns"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn values_that_overflow_are_counted_and_those_that_vanish_are_reported() {
    let (_, target, gpu) = emulate(stock::SET, Model::A100);
    let stream = target.context.default_stream();
    let plan = |spmv, values: [f64; 4]| {
        gpu.plan_spmv(spmv, &stream, &Csr::new(1, 4, &[0, 4], &[0, 1, 2, 3], &values).unwrap())
    };

    let error = plan(HALF, [3.2e5, -65520.0, 65519.0, f64::INFINITY]).unwrap_err();
    assert!(matches!(
        error,
        Error::Matrix(InvalidCsr::Overflow { count: 2, suggestion: DType::Bf16, .. })
    ));
    assert_eq!(
        error.to_string(),
        "2 of the values would overflow f16; store them as bf16 or f32, or scale the matrix"
    );
    let rounded_on_load = Spmv::new(DType::F64, DType::F32);
    assert!(
        message(plan(rounded_on_load, [1e39; 4]))
            .starts_with("4 of the values would overflow f32; use f64 for both")
    );

    let flushed = [HALF, rounded_on_load, Spmv::new(DType::F64, DType::F64)]
        .map(|spmv| plan(spmv, [3e-40, -1e-50, 0.0, 6e-8]).unwrap().flushed());
    assert_eq!(flushed, [2, 1, 0]);
    let bound = |values, x| plan(HALF, values).unwrap().error_bound(x, f64::NAN);
    assert_eq!(
        [bound([f64::NAN; 4], 1.0), bound([6e4; 4], 1e34), bound([1.0; 4], f64::NAN)],
        [f64::INFINITY; 3]
    );
}

/// Rows cancel, so a bound that scaled with y would fail. It must also be near what is lost.
#[test]
fn the_error_bound_is_sound_and_not_idle() {
    let (_, target, gpu) = emulate(stock::SET, Model::A100);
    let (stream, mut rng) = (target.context.default_stream(), fastrand::Rng::with_seed(12));
    for (storage, scale) in [
        (DType::F16, 1e3),
        (DType::F16, 1e-7),
        (DType::Bf16, 1e30),
        (DType::F32, 1.0),
        (DType::F64, 1e-42),
    ] {
        let values: Vec<_> =
            (0..1200).map(|entry| scale * (1.0 + rng.f64()) * [1.0, -1.0][entry % 2]).collect();
        let offsets = (0..=300).map(|row| 4 * row).collect();
        let matrix =
            Matrix { rows: 300, columns: 4, offsets, indices: [0, 1, 2, 3].repeat(300), values };
        let csr = Csr::new(300, 4, &matrix.offsets, &matrix.indices, &matrix.values).unwrap();
        let plan =
            gpu.plan_spmv(Spmv::new(storage, DType::F32), &stream, &csr).unwrap().scaled(0.3, 0.0);
        let (x, mut y) =
            (stream.clone_htod(&[3.0f32; 4]).unwrap(), stream.alloc_zeros::<f32>(300).unwrap());
        plan.run(&stream, &mut plan.workspace(&stream).unwrap(), &x, &mut y).unwrap();

        let pairs = stream.clone_dtoh(&y).unwrap().into_iter().zip(expected(
            &matrix,
            0.3,
            &[3.0; 4],
            0.0,
            &[],
        ));
        let worst =
            pairs.map(|(found, expected)| (f64::from(found) - expected).abs()).fold(0.0, f64::max);
        let bound = plan.error_bound(3.0, 0.0);
        assert!(
            worst <= bound && bound < 12.0 * worst,
            "{storage} at {scale}: {worst:e} and {bound:e}"
        );
    }
}

#[test]
fn the_saving_counts_the_indices() {
    let (_, target, gpu) = emulate(stock::SET, Model::A100);
    let stream = target.context.default_stream();
    let (offsets, indices): (Vec<_>, Vec<_>) =
        ((0..=32).map(|row| 32 * row).collect(), (0..1024).collect());
    let csr = Csr::new(32, 1024, &offsets, &indices, &[1.0f32; 1024]).unwrap();
    let report = |spmv| {
        gpu.plan_spmv(spmv, &stream, &csr)
            .map(|plan| (plan.footprint_bytes(), plan.saving_bytes()))
            .unwrap()
    };
    assert_eq!(report(HALF.with_lanes(8)), (6 * 1024 + 4 * 33, 2 * 1024));
    assert_eq!(report(Spmv::new(DType::F64, DType::F32).with_lanes(8)).1, -4 * 1024);
    // Four steps, each with its row ends, windows and task.
    assert_eq!(
        report(HALF.with_algorithm(SpmvAlgorithm::Balanced)).0,
        4 * 1024 + 4 * (32 + 32 + 16)
    );
}

#[test]
fn a_wrong_call_is_an_error_before_any_launch() {
    let (device, target, gpu) = emulate(stock::SET, Model::A100);
    let (_, other, _) = emulate(stock::SET, Model::A100);
    let ([stream, second], foreign) =
        ([(); 2].map(|()| target.context.new_stream().unwrap()), other.context.default_stream());
    let csr = Csr::new(2, 3, &[0, 1, 2], &[0, 2], &[1.0; 2]).unwrap();
    let plan = gpu.plan_spmv(HALF.with_algorithm(SpmvAlgorithm::Balanced), &stream, &csr).unwrap();
    let [x, mut y] = [(); 2].map(|()| stream.alloc_zeros::<f32>(3).unwrap());
    let [wide, mut wide_y] = [(); 2].map(|()| stream.alloc_zeros::<f64>(3).unwrap());
    let (scratch, at) = (&mut gpu.workspace(&stream).unwrap(), x.device_ptr(&stream).0);
    let small =
        &mut gpu.plan_spmv(HALF.with_lanes(1), &stream, &csr).unwrap().workspace(&stream).unwrap();

    for (outcome, expected) in [
        (
            plan.run(&stream, scratch, &x.slice(1..), &mut y),
            "`x` has 2 elements, but its shape and strides need 3",
        ),
        (plan.run(&stream, scratch, &x, &mut y.slice_mut(2..)), "`y` has 1 elements"),
        (plan.run(&stream, scratch, &wide, &mut wide_y), "`x` holds f64, but the plan is for f32"),
        (
            plan.run(&stream, scratch, &foreign.alloc_zeros::<f32>(3).unwrap(), &mut y),
            "`x` belongs to another context",
        ),
        (plan.run(&second, scratch, &x, &mut y), "the workspace was made for another stream"),
        (plan.run(&stream, small, &x, &mut y), "the workspace has 0 bytes"),
        // SAFETY: it is refused.
        (unsafe { plan.run_raw(&stream, scratch, at, at + 8) }, "`y` overlaps `x`"),
        (gpu.plan_spmv(HALF, &foreign, &csr).map(drop), "the stream belongs to another context"),
        (
            gpu.plan_spmv(HALF.with_lanes(3), &stream, &csr).map(drop),
            "add that to `algorithm` and `lanes`",
        ),
        (
            gpu.plan_spmv(Spmv::new(DType::I8, DType::F32), &stream, &csr).map(drop),
            "values are stored as f16, bf16",
        ),
    ] {
        let message = message(outcome);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(device.take_counters().launches(), 0);
}

#[test]
fn two_streams_share_a_plan_that_cuts_rows() {
    let (device, target, gpu) = emulate(stock::SET, Model::A100);
    let indices: Vec<_> = (0..2000).collect();
    let csr = Csr::new(1, 2000, &[0, 2000], &indices, &[1.0; 2000]).unwrap();
    let plan = gpu
        .plan_spmv(
            HALF.with_algorithm(SpmvAlgorithm::Balanced),
            &target.context.default_stream(),
            &csr,
        )
        .unwrap();
    let mut sides = [1.0f32, 2.0].map(|value| {
        let stream = target.context.new_stream().unwrap();
        (
            stream.clone_htod(&[value; 2000]).unwrap(),
            stream.alloc_zeros::<f32>(1).unwrap(),
            gpu.workspace(&stream).unwrap(),
            stream,
        )
    });
    for _ in 0..3 {
        for (x, y, scratch, stream) in &mut sides {
            plan.scaled(1.0, 1.0).run(stream, scratch, x, y).unwrap();
        }
    }
    drop(plan);
    assert_eq!(sides.map(|(_, y, _, stream)| stream.clone_dtoh(&y).unwrap()[0]), [6000.0, 12000.0]);
    assert_eq!(device.fault(), None);
}
