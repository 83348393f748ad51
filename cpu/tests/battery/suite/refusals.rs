//! Every mistake is an error that names its cause, and leaves D as it was.

use tilebake::cpu::{Error, Inputs, Isa, RowIndices};
use tilebake::{DType, Gemm, Layout, Operand, bf16};

use super::cpus;
use crate::kernels;

const PLAIN: Gemm = Gemm::new(8, 8, 8, DType::F32, Layout::NT);
const X: &[f32] = &[1.0; 64];

#[track_caller]
fn names<T: std::fmt::Debug>(outcome: Result<T, Error>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn of_a_plan() {
    let cpu = &cpus()[0];
    let undeclared =
        Gemm::new(8, 8, 8, DType::F64, Layout::TN).with_epilogue(kernels::GATED.epilogue());
    names(
        cpu.plan(undeclared),
        "`dtype = \"f64\"`, `output = \"f64\"`, `layouts = \"tn\"` and that epilogue",
    );
    names(cpu.plan(PLAIN.with_indexed_rows(9)), "`indexed_rows = true`");
    names(
        cpu.plan(Gemm::new(8, 8, 8, DType::I8, Layout::NT)),
        "the CPU has f32, f64, bf16 and f16",
    );
    names(cpu.plan(PLAIN.with_pitch(Operand::D, 7)), "the pitch of D is 7");
    names(cpu.plan(kernels::GATED.with_m(3).with_n(32)), "nothing has set k; call `with_k`");
    names(cpu.plan(PLAIN.with_m(usize::MAX)), "at most 2147483647");
    names(cpu.plan(PLAIN.with_batch(2).with_stride(Operand::D, 8)), "the matrices of D overlap");
    let foreign = if cfg!(target_arch = "aarch64") { Isa::Avx2 } else { Isa::Neon };
    names(cpu.clone().with_isa(foreign), "this processor cannot run");
}

#[test]
fn of_a_call() {
    let cpu = &cpus()[0];
    let sized = |entry: Gemm| entry.with_m(8).with_n(8).with_k(8);
    let (fused, keys) = (sized(kernels::FUSED), sized(kernels::KEYS).with_indexed_rows(8));
    let table = |len, rows| RowIndices::new(&[0, 1, 2, 3, 4, 5, 6, 7][..len], rows).unwrap();
    let (short, wide, halves) = (table(7, 8), table(8, 9), [bf16::ONE; 64]);
    let plain = Inputs::new(X, X);
    let most = plain.with("bias", X).with("scale", X).with("gate", X);
    let blas = most.with("scale", &[1i8; 8]).with("gate", &halves);
    let pack = |gemm: Gemm| cpu.plan(gemm).unwrap().pack(&[1.0f32; 256]).unwrap();
    let (shallow, batched, packed) =
        (pack(PLAIN.with_k(7)), pack(PLAIN.with_batch(3)), pack(PLAIN));
    for (gemm, inputs, cause) in [
        (PLAIN, Inputs::new(&X[1..], X), "A has 63 elements, but its shape and strides need 64"),
        (PLAIN, Inputs::new(X, &X[1..]), "B has 63 elements"),
        (PLAIN.with_pitch(Operand::D, 9), plain, "D has 64 elements"),
        (PLAIN.with_beta(1.0), plain.with_c(&X[1..]), "C has 63 elements"),
        (PLAIN, Inputs::new(&halves, X), "A holds bf16, but the plan is for f32"),
        (PLAIN, Inputs::new(X, &halves), "B holds bf16"),
        (Gemm::new(8, 8, 8, DType::Bf16, Layout::NT), Inputs::new(X, &halves), "D holds f32"),
        (PLAIN, plain.with_second(X), "the second B is given, but the plan takes none"),
        (sized(kernels::GATED), plain, "give it by `with_second`"),
        (fused, most, "the plan takes `s`, which is missing; give it by `with_scalar`"),
        (fused, most.with("s", X), "`s` is a scalar"),
        (fused, most.with_scalar("gate", 1.0), "`gate` is a buffer"),
        (fused, most.with_scalar("s", 1).with("bias", &X[..7]), "`bias` has 7 elements"),
        (fused, most.with("bais", X), "has no `bais`; it takes `bias`, `scale`, `gate`, `s`"),
        (sized(kernels::FUSED_BLAS), blas.with_scalar("s", 0.5), "as a whole number"),
        (keys, plain.with("residual", X), "give it by `with_rows`"),
        (keys, plain.with("residual", X).with_rows(&short), "the table of rows has 7 elements"),
        (keys, plain.with("residual", X).with_rows(&wide), "the table was made for 9 rows"),
        (PLAIN, Inputs::new(X, &shallow), "B was packed for another n, k"),
        (PLAIN, Inputs::new(X, &batched), "B was packed for another batch"),
        (PLAIN.with_column_major(true), Inputs::new(X, &packed), "cannot have packed weights"),
    ] {
        let mut d = [5.0f32; 64];
        names(cpu.plan(gemm).unwrap().run_with(&mut cpu.workspace(), inputs, &mut d), cause);
        assert_eq!(d, [5.0; 64]);
    }
    if let [_, other] = &cpus()[..] {
        let outcome =
            other.plan(PLAIN).unwrap().run(&mut cpu.workspace(), X, &packed, &mut [0.0f32; 64]);
        names(outcome, "instruction set");
    }
}

/// Packed weights give what the slice would have given, or an error.
#[test]
fn of_weights_that_were_packed_for_another_batch() {
    let (cpu, one) = (&cpus()[0], Gemm::new(1, 1, 1, DType::F32, Layout::NN));
    let (a, b) = ([1.0f32; 4], [10.0f32, 20.0, 30.0, 40.0]);
    let pair = one.with_batch(2);
    let shared = pair.with_stride(Operand::B, 0);
    // Those of one group read the same matrices of B.
    let gemms = [
        (0, one),
        (0, shared),
        (1, pair),
        (2, pair.with_stride(Operand::B, 2)),
        (3, one.with_batch(4)),
        (4, one.with_batches([2, 2])),
    ];
    for (packed_group, packer) in gemms {
        let packed = cpu.plan(packer).unwrap().pack(&b).unwrap();
        for (group, gemm) in gemms {
            let (plan, mut got, mut want) = (cpu.plan(gemm).unwrap(), [0f32; 4], [0f32; 4]);
            let outcome = plan.run(&mut cpu.workspace(), &a, &packed, &mut got);
            if group == packed_group {
                outcome.and(plan.run(&mut cpu.workspace(), &a, &b, &mut want)).unwrap();
            } else {
                names(outcome, "B was packed for another batch or other strides");
            }
            assert_eq!(got, want, "{gemm}");
        }
    }
}

#[test]
fn of_packing() {
    let pack = |gemm: Gemm, b| cpus()[0].plan(gemm).unwrap().pack::<f32>(b);
    names(pack(PLAIN, &X[1..]), "B has 63 elements");
    names(pack(PLAIN.with_column_major(true), X), "cannot have packed weights");
    names(cpus()[0].plan(PLAIN).unwrap().pack_second(X), "the plan takes none");
    // One stored row stands for more than there is memory for.
    let endless =
        Gemm::new(1, Gemm::MAX_EXTENT, 1 << 20, DType::F32, Layout::NT).with_pitch(Operand::B, 0);
    names(pack(endless, &vec![0.0; 1 << 20]), "cannot allocate");
}

#[test]
fn of_a_table_of_rows() {
    names(RowIndices::new(&[0, 4], 4), "entry 1 of the table is row 4, but there are only 4 rows");
    let mut table = RowIndices::new(&[3, 0], 4).unwrap();
    names(table.update(&[2, 1, 2]), "entries 0 and 2 of the table are both row 2");
    assert_eq!(table.as_slice(), [3, 0]);
}
