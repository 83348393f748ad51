//! What generated code, tests and the command line need of the GPU runtime's private parts.

use tilebake_dispatch::internal::{
    Blocking, Code, GemmConfig, Method, Policy, Schedule, Selection, Signature, TransformOverrides,
    Variant,
};

pub use super::set::Tables;
use crate::{
    Arch, Attention, AttentionAlgorithm, AttentionChoice, AttentionKernel, Choice, DType, Form,
    Gemm, Kernel, Layout, OnlineTuner, Split, Spmv, SpmvAlgorithm, SpmvChoice, SpmvKernel, Tile,
    TileOrder, Transform, TransformChoice, TransformKernel,
};

/// What to ask of a choice's kernel, to have it share out the product as the choice does.
pub const fn split_of(choice: &Choice) -> Split {
    choice.selection.split
}

/// `clock` gives the microseconds that a launch of a kernel is said to take. The winners are marked as
/// simulated, in plans and in what is exported.
pub fn with_simulated_clock(mut tuner: OnlineTuner, clock: fn(&Kernel) -> f64) -> OnlineTuner {
    tuner.simulated_clock = Some(clock);
    tuner
}

/// What `select` returns in a module whose declaration has a mistake. That build fails, and this keeps
/// a constant from reporting the same mistake again.
pub const fn gemm_placeholder(gemm: Gemm) -> Choice {
    static NONE: Kernel = Kernel::without_code(GemmConfig {
        arch: Arch::Sm80,
        signature: Signature::plain(DType::F16, Layout::NN),
        schedule: Schedule {
            form: Form::Multistage,
            tile: Tile { m: 16, n: 8, k: 16 },
            warps: [1, 1],
            cluster: [1, 1],
            stages: 2,
            splits: false,
            threads: 32,
            shared_bytes: 0,
            blocks_per_sm: 1,
        },
        order: TileOrder::Rows,
        shape: None,
    });
    Choice { selection: Selection::unchecked(&NONE), gemm }
}

/// The same for `select_transform`.
pub const fn transform_placeholder(transform: Transform) -> TransformChoice {
    const POLICY: Policy =
        Policy::derive(Arch::Sm80, Transform::PLACEHOLDER.footprint(), &TransformOverrides::NONE);
    // SAFETY: there is no code to load.
    static NONE: TransformKernel =
        unsafe { TransformKernel::from_parts(NO_CODE, Transform::PLACEHOLDER, POLICY) };
    TransformChoice { selection: Selection::unchecked(&NONE), transform }
}

/// The same for `select_spmv`.
pub const fn spmv_placeholder() -> SpmvChoice {
    const METHOD: Method = Method { algorithm: SpmvAlgorithm::Balanced, lanes: None };
    // SAFETY: there is no code to load.
    static NONE: SpmvKernel =
        unsafe { SpmvKernel::from_parts(NO_CODE, Spmv::new(DType::F32, DType::F32), METHOD) };
    SpmvChoice { selection: Selection::unchecked(&NONE) }
}

/// The same for `select_attention`.
pub const fn attention_placeholder(attention: Attention) -> AttentionChoice {
    const BLOCKING: Blocking =
        Blocking { algorithm: AttentionAlgorithm::Decode, rows: 16, keys: 64, warps: 4, stages: 3 };
    // SAFETY: there is no code to load.
    static NONE: AttentionKernel = unsafe {
        AttentionKernel::from_parts(NO_CODE, Variant::plain(DType::F16, 1, 1, 16), BLOCKING)
    };
    AttentionChoice { selection: Selection::unchecked(&NONE), attention }
}

const NO_CODE: Code = Code::empty(Arch::Sm80);
