//! The operands that an epilogue or a table of rows adds to a call, and their checks.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{Error, Gemm, Gpu, Inputs, Operand, Pointers, RowIndices, f16};
use tilebake_emulator::{Device, Model};

use crate::emulate;

#[tilebake::gemm_kernels(manifest = "tests/gemm/inputs.toml")]
mod kernels {}

const fn small(gemm: Gemm) -> Gemm {
    gemm.with_m(2).with_n(4).with_k(8)
}

const MIXED: Gemm = small(kernels::MIXED);
const GATED: Gemm = small(kernels::GATED);
const CACHE: Gemm = small(kernels::CACHE).with_indexed_rows(5);

struct Bench {
    device: Device,
    gpu: Gpu,
    stream: Arc<CudaStream>,
    ones: CudaSlice<f16>,
    /// 0, 1, 2 and so on.
    counting: CudaSlice<f32>,
}

impl Bench {
    fn new() -> Self {
        let (device, gpu) = emulate(&kernels::SET, Model::A100);
        let stream = gpu.context().new_stream().unwrap();
        let ones = stream.clone_htod(&[f16::ONE; 32]).unwrap();
        let counting = stream.clone_htod(&Vec::from_iter((0..20u8).map(f32::from))).unwrap();
        Self { device, gpu, stream, ones, counting }
    }

    fn factors(&self) -> Inputs<'_> {
        Inputs::new(&self.ones, &self.ones)
    }

    fn mixed(&self) -> Inputs<'_> {
        let buffers = self.factors().with("bias", &self.counting).with("gate", &self.counting);
        buffers.with_scalar("s", 0.5).with_scalar("shift", 2)
    }

    /// D, which starts as 0, 1, 2 and so on.
    fn run(&self, gemm: Gemm, inputs: Inputs<'_>) -> Result<Vec<f32>, Error> {
        let (mut scratch, mut d) = (self.gpu.workspace(&self.stream)?, self.counting.clone());
        self.gpu.plan(gemm)?.run_with(&self.stream, &mut scratch, inputs, &mut d)?;
        Ok(self.stream.clone_dtoh(&d.slice(..gemm.elements(Operand::D))).unwrap())
    }

    fn run_raw(&self, gemm: Gemm, pointers: Pointers) -> Result<(), Error> {
        let mut scratch = self.gpu.workspace(&self.stream)?;
        // SAFETY: the emulator checks every access, and has finished when the call returns.
        unsafe { self.gpu.plan(gemm)?.run_raw(&self.stream, &mut scratch, pointers) }
    }

    fn table(&self, indices: &[u32], rows: usize) -> RowIndices {
        RowIndices::new(&self.stream, indices, rows).unwrap()
    }
}

#[test]
fn operands_are_given_by_name_and_a_later_one_replaces_an_earlier() {
    let bench = Bench::new();
    let expected = |s: f32| (0..8u8).map(|at| f32::from((8 + at % 4) * at) * s + 4.0).collect();
    assert_eq!(bench.run(MIXED, bench.mixed()), Ok(expected(0.5)));
    assert_eq!(bench.run(MIXED, bench.mixed().with_scalar("s", 3)), Ok(expected(3.0)));
}

#[test]
fn each_mistake_in_a_call_is_named_and_nothing_is_launched() {
    let (bench, elsewhere) = (Bench::new(), Bench::new());
    let Bench { ones, counting, .. } = &bench;
    let (short, table) = (counting.slice(..3), bench.table(&[0, 1], 5));
    let many = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let crowded = many.into_iter().fold(bench.mixed(), |all, name| all.with_scalar(name, 1));
    for (gemm, inputs, message) in [
        (MIXED, bench.factors(), "the plan takes `bias`, which is missing; give it by `with`"),
        (GATED, bench.factors(), "the second B, which is missing; give it by `with_second`"),
        (CACHE, bench.factors(), "the table of rows, which is missing; give it by `with_rows`"),
        (MIXED, bench.mixed().with_second(ones), "the second B is given, but the plan takes none"),
        (MIXED, bench.mixed().with_rows(&table), "rows is given, but the plan takes none"),
        (
            MIXED,
            bench.mixed().with("bais", ones),
            "no `bais`; it takes `bias`, `gate`, `s`, `shift`",
        ),
        (MIXED, crowded, "has no `a`"),
        (MIXED, bench.mixed().with("s", counting), "`s` is a scalar; give it by `with_scalar`"),
        (MIXED, bench.mixed().with_scalar("gate", 1), "`gate` is a buffer; give it by `with`"),
        (MIXED, bench.mixed().with_scalar("shift", 0.5), "for i32 as a whole number in range"),
        (MIXED, bench.mixed().with_scalar("shift", 3e9), "for i32 as a whole number in range"),
        (MIXED, bench.mixed().with_scalar("shift", f64::NAN), "for i32 as a whole number in range"),
        (MIXED, bench.mixed().with("bias", ones), "`bias` holds f16, but the plan is for f32"),
        (MIXED, bench.mixed().with("bias", &short), "`bias` has 3 elements, but its shape"),
        (
            MIXED,
            bench.mixed().with("gate", &elsewhere.counting),
            "`gate` belongs to another context",
        ),
        (GATED, bench.factors().with_second(counting), "the second B holds f32, but the plan is"),
        (
            GATED.with_beta(1.0),
            bench.factors().with_second(ones),
            "with two products beta must be 0",
        ),
        (CACHE.with_indexed_rows(1), bench.factors(), "D needs at least m of them"),
        (CACHE.with_column_major(true), bench.factors(), "a column-major product cannot have"),
    ] {
        let error = bench.run(gemm, inputs).expect_err(message).to_string();
        assert!(error.contains(message), "expected `{message}` in: {error}");
    }
    assert_eq!(bench.device.take_counters().launches(), 0);
}

#[test]
fn a_matrix_may_be_d_itself_and_nothing_else_may_overlap_it() {
    let bench = Bench::new();
    let output = bench.counting.clone();
    let [bias, d] = [&bench.counting, &output].map(|own| own.device_ptr(&bench.stream).0);
    let ones = bench.ones.device_ptr(&bench.stream).0;
    let pointers = Pointers::new(ones, ones, d).with("bias", bias).with("gate", d);
    let pointers = pointers.with_scalar("s", 0.5).with_scalar("shift", 2);
    let gate = MIXED.epilogue().operand("gate").unwrap();
    for (gemm, pointers, message) in [
        (MIXED, pointers.with("gate", d + 4), "D overlaps `gate`"),
        (MIXED.with_pitch(gate, 5), pointers, "D overlaps `gate`"),
        (MIXED, pointers.with("bias", d), "D overlaps `bias`"),
        (MIXED, pointers.with("bias", bias + 2), "`bias`"),
        (MIXED, pointers.with("gate", 0), "`gate`"),
        (GATED, Pointers::new(ones, ones, d).with_second(d), "D overlaps the second B"),
        (CACHE, Pointers::new(ones, ones, d).with_rows(d + 64), "D overlaps the table of rows"),
    ] {
        let error = bench.run_raw(gemm, pointers).expect_err(message).to_string();
        assert!(error.contains(message), "expected `{message}` in: {error}");
    }
    assert_eq!(bench.device.take_counters().launches(), 0);

    bench.run_raw(MIXED, pointers).unwrap();
    let in_place = bench.stream.clone_dtoh(&output.slice(..8)).unwrap();
    assert_eq!(Ok(in_place), bench.run(MIXED, bench.mixed()));
}

#[test]
fn a_table_is_checked_when_it_is_made_and_when_it_is_refilled() {
    let bench = Bench::new();
    let refusal = |indices: &[u32]| RowIndices::new(&bench.stream, indices, 5).unwrap_err();
    assert!(matches!(
        refusal(&[0, 5]),
        Error::RowOutOfRange { position: 1, index: 5, rows: 5, .. }
    ));
    assert!(matches!(refusal(&[u32::MAX - 1]), Error::RowOutOfRange { position: 0, .. }));
    assert!(matches!(refusal(&[1, 1]), Error::RepeatedRow { index: 1, positions: [0, 1], .. }));
    assert!(matches!(refusal(&[3, 0, 4, 3]), Error::RepeatedRow { positions: [0, 3], .. }));
    assert!(bench.table(&[], 0).is_empty());

    // The rows that have been written, each of which holds 8s.
    let written = |table: &RowIndices| {
        let d = bench.run(CACHE, bench.factors().with_rows(table))?;
        let untouched = |row: usize| (4 * row..4 * row + 4).all(|at| d[at] == at as f32);
        let rows: Vec<_> = (0..5).filter(|&row| !untouched(row)).collect();
        assert!(rows.iter().all(|row| d[4 * row..][..4] == [8.0; 4]), "{d:?}");
        Ok::<_, Error>(rows)
    };
    let mut table = bench.table(&[4, 1, 0], 5);
    let address = table.address(&bench.stream);
    assert_eq!(written(&table), Ok(vec![1, 4]));
    for bad in [&[2, 2][..], &[0, 7], &[0, 1, 2, 3]] {
        table.update(&bench.stream, bad).unwrap_err();
        assert_eq!((table.len(), written(&table)), (3, Ok(vec![1, 4])));
    }
    table.update(&bench.stream, &[0, 2]).unwrap();
    assert_eq!((written(&table), table.address(&bench.stream)), (Ok(vec![0, 2]), address));

    table.update(&bench.stream, &[3]).unwrap();
    let error = written(&table).unwrap_err();
    assert!(matches!(error, Error::ShortBuffer { operand: Operand::RowIndices, .. }), "{error}");
    assert_eq!(written(&bench.table(&[2, 3], 4)), Ok(vec![2, 3]));
    let error = written(&bench.table(&[0, 1], 6)).unwrap_err();
    assert!(matches!(error, Error::RowsPastOutput { table: 6, rows: 5, .. }), "{error}");

    let elsewhere = Bench::new();
    assert_eq!(table.update(&elsewhere.stream, &[0]), Err(Error::ForeignStream));
    let error = written(&elsewhere.table(&[0, 1], 5)).unwrap_err();
    assert!(matches!(error, Error::ForeignBuffer { operand: Operand::RowIndices, .. }), "{error}");
}

#[test]
fn a_row_is_skipped_if_its_index_says_so_or_is_outside_d() {
    let bench = Bench::new();
    let gemm = CACHE.with_m(4).with_beta(1.0);
    let added = |at: u8| f32::from(if at / 4 == 3 { at + 8 } else { at });
    let expected = Ok(Vec::from_iter((0..20).map(added)));
    let checked = bench.table(&[RowIndices::SKIP, 3, RowIndices::SKIP, RowIndices::SKIP], 5);
    assert_eq!(bench.run(gemm, bench.factors().with_rows(&checked)), expected);
    for indices in [[-1, 5, 3, i32::MAX], [3, i32::MIN, 1 << 30, -2]] {
        let table = bench.stream.clone_htod(&indices).unwrap();
        assert_eq!(bench.run(gemm, bench.factors().with_device_rows(&table)), expected);
        let error = bench.run(gemm, bench.factors().with_device_rows(&table.slice(1..)));
        assert!(matches!(error, Err(Error::ShortBuffer { operand: Operand::RowIndices, .. })));
    }
    assert_eq!(bench.device.fault(), None);
}

/// The emulator reports a race between streams that no event orders.
#[test]
fn a_table_and_an_epilogues_buffers_are_tracked_across_streams() {
    let bench = Bench::new();
    let other = bench.gpu.context().new_stream().unwrap();
    let (mut table, mut bias) = (bench.table(&[0, 1], 5), bench.counting.clone());
    let launch = |gemm, inputs: Inputs<'_>| {
        let (plan, mut d) = (bench.gpu.plan(gemm).unwrap(), bench.counting.clone());
        plan.run_with(&other, &mut plan.workspace(&other).unwrap(), inputs, &mut d).unwrap();
    };
    launch(CACHE, bench.factors().with_rows(&table));
    table.update(&bench.stream, &[2, 3]).unwrap();
    launch(MIXED, bench.mixed().with("bias", &bias));
    bench.stream.memset_zeros(&mut bias).unwrap();
    assert_eq!((bench.device.fault(), bench.device.take_counters().launches()), (None, 2));
}
