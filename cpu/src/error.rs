//! Everything that can go wrong on the CPU.

use std::fmt;

use tilebake_dispatch::{
    __call_errors, Attention, DType, Gemm, InvalidAttention, InvalidBatch, InvalidGemm,
    InvalidTransform, Math, Operand, Routing, Scaling, Spmv, Transform,
};
use tilebake_weights::{InvalidCsr, InvalidWeights};

use crate::Isa;

__call_errors! {
    /// Why a plan or a call was refused. Its outputs are then as they were.
    #[derive(Clone, Debug, PartialEq)]
    #[non_exhaustive]
    pub enum Error {
        /// No kernel could run the product, whatever was baked.
        Invalid(invalid: InvalidGemm) => ("the product is invalid: {invalid}"),
        /// Nothing that is declared for the CPU has this product's types, layout and epilogue.
        NoKernel(gemm: Box<Gemm>) => ("{}", fmt::from_fn(|f| advise(gemm, f))),
        /// No kernel could run the attention, whatever was baked.
        InvalidAttention(invalid: InvalidAttention) => ("the attention is invalid: {invalid}"),
        /// Nothing that is declared for the CPU has this attention's type, heads and options.
        NoAttention(attention: Box<Attention>) => (
            "no CPU kernel was baked for {attention}; add such an `[[attention]]` entry with `arch = \"cpu\"`"
        ),
        /// A length or a page number of an attention leads outside its buffers.
        Batch(invalid: InvalidBatch) => ("{invalid}"),
        /// No kernel could run the transform, whatever was baked.
        InvalidTransform(invalid: InvalidTransform) => ("the transform is invalid: {invalid}"),
        /// Nothing that is declared for the CPU has this transform's closure and type.
        NoTransform(transform: Box<Transform>) => (
            "no CPU kernel was baked for {transform}; its entry needs \"cpu\" in `arch`, and \"{}\" in `dtype`",
            transform.dtype()
        ),
        /// Nothing that is declared for the CPU has this SpMV's types.
        NoSpmv(spmv: Spmv) => (
            "no CPU kernel was baked for {spmv}; add an `[[spmv]]` entry with `arch = \"cpu\"`, \
             `storage = \"{}\"` and `compute = \"{}\"`",
            spmv.storage(),
            spmv.compute()
        ),
        /// A sparse matrix is malformed, or does not fit its type.
        Matrix(invalid: InvalidCsr) => ("{invalid}"),
        /// No kernel could run the routing, whatever was baked.
        InvalidRouting(routing: Routing) => ("{routing} is invalid: {}", routing.fault()),
        /// Nothing that is declared for the CPU has this routing's experts and types.
        NoRouting(routing: Routing) => (
            "no CPU kernel was baked for {routing}; its entry needs \"cpu\" in `arch`"
        ),
        /// An offset of a table of groups is less than the one before it.
        #[non_exhaustive]
        FallingOffset {
            /// Its place in the table.
            position: usize,
            /// Its value.
            offset: u32,
            /// The one before it.
            previous: u32,
        } => ("offset {position} of the groups falls from {previous} to {offset}"),
        /// An offset of a table of groups is past the rows of the product.
        #[non_exhaustive]
        OffsetPastRows {
            /// Its place in the table.
            position: usize,
            /// Its value.
            offset: u32,
            /// The rows.
            m: usize,
        } => ("offset {position} of the groups is {offset}, but there are {m} rows"),
        /// A slot has chosen an expert that does not exist.
        #[non_exhaustive]
        BadId {
            /// The token's number times `top_k`, plus which of its choices it is.
            slot: usize,
            /// What it has chosen.
            id: u32,
            /// How many there are.
            experts: usize,
        } => ("slot {slot} has the id {id}, but there are {experts} experts"),
        /// The ids of a table of groups were written, and it has not been sorted since.
        Unsorted => ("the ids of the groups have changed; call `sort` before they are used"),
        /// Matrices cannot be the groups of one product.
        Weights(invalid: InvalidWeights) => ("{invalid}"),
        /// This processor lacks the instruction set.
        NoIsa(isa: Isa) => ("this processor cannot run the {isa} kernels"),
        /// Weights were packed for another n, k or instruction set.
        #[non_exhaustive]
        ForeignWeights {
            /// B or the second B.
            operand: Operand,
        } => ("{operand} was packed for another n, k or instruction set; pack it with this plan"),
        /// Weights were packed for another batch, or with other strides.
        #[non_exhaustive]
        PackedBatch {
            /// B or the second B.
            operand: Operand,
        } => (
            "{operand} was packed for another batch or other strides; pack it with this plan, \
             or to share one matrix, give it a stride of 0 by `with_stride`"
        ),
        /// A column-major product was to pack its B, or was given a packed one.
        PackedColumnMajor => ("a column-major product cannot have packed weights"),
        /// A row was looked up in packed weights that are not quantised.
        NotQuantised => ("only quantised weights have rows to look up"),
        /// A row was looked up that the weights do not have.
        #[non_exhaustive]
        NoSuchRow {
            /// The one that was asked for.
            row: usize,
            /// How many there are.
            rows: usize,
        } => ("there is no row {row} among {rows}"),
        /// Scratch or packed weights could not be allocated.
        #[non_exhaustive]
        OutOfMemory {
            /// How much was asked for.
            bytes: usize,
        } => ("cannot allocate {bytes} bytes"),
    }
}

fn advise(gemm: &Gemm, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (dtype, output) = (gemm.dtype(), gemm.output());
    let layout = gemm.layout();
    write!(f, "no CPU kernel was baked for {gemm}; ")?;
    if dtype.bytes() == 1 || dtype.sum_type() == DType::I32 || gemm.scaling() != Scaling::None {
        return f.write_str("the CPU has f32, f64, bf16 and f16");
    }
    write!(
        f,
        "add an entry with `arch = \"cpu\"`, `dtype = \"{dtype}\"`, `output = \"{output}\"`, `layouts = \"{layout}\"`"
    )?;
    if let Some(weights) = gemm.weights() {
        write!(f, ", `weights = \"{}\"`", weights.name())?;
        weights.group().iter().try_for_each(|group| write!(f, ", `group = {:?}`", group.name()))?;
    }
    gemm.groups().iter().try_for_each(|groups| write!(f, ", `groups = {groups}`"))?;
    let others = [
        (gemm.math() == Math::Int8, ", `math = \"int8\"`"),
        (gemm.is_column_major(), ", `column_major = true`"),
        (gemm.indexed_rows().is_some(), ", `indexed_rows = true`"),
        (!gemm.epilogue().is_none(), " and that epilogue"),
    ];
    others.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, key)| f.write_str(key))
}

impl std::error::Error for Error {}

impl From<InvalidCsr> for Error {
    fn from(invalid: InvalidCsr) -> Self {
        Self::Matrix(invalid)
    }
}
