//! What a target needs of a GPU or of the CPU. No path outside this crate leads here.

use std::fmt::Display;
use std::sync::Arc;

use tilebake_dispatch::internal::{AttentionOperand, Bindings, Elements, Given, Packing, Place};

use super::Error;
use crate::{Attention, Csr, CsrIndex, CsrValue, DType, Gemm, Quantised, Routing, Spmv, Transform};

/// Whatever frees some memory as it is dropped, after the work that has been enqueued.
pub type Memory = Arc<dyn Send + Sync>;

/// A call that has been recorded.
pub type Call<Q> = Box<dyn Fn(&mut Q) -> Result<(), Error> + Send + Sync>;

/// What is given for each operand of an attention.
pub type AttentionPlaces = [Option<Place>; AttentionOperand::ALL.len()];

/// Runs calls in their order, on memory that it knows by addresses.
///
/// Each call checks the types and lengths of its places. The unsafe ones require that their plans and
/// places come from this queue, that the places are still allocated, and that one which is written shares no
/// memory with another.
#[allow(clippy::missing_safety_doc, reason = "they have it in common")]
pub trait Queue: Display + Send + Sized + 'static {
    type Kernels;
    type Gemm: Send + Sync + 'static;
    type Transform: Send + Sync + 'static;
    type Attention: Send + Sync + 'static;
    type Lookup: Send + Sync + 'static;
    type Routing: Send + Sync + 'static;
    type Spmv: Send + Sync + 'static;
    /// What it needs to replay some calls, apart from those.
    type Graph: Send + Sync + 'static;

    fn new(kernels: Self::Kernels) -> Result<Self, Error>;

    /// The address of so many zeros, which is aligned for any access.
    fn allocate(&mut self, bytes: usize) -> Result<(u64, Memory), Error>;
    fn pack(&mut self, matrices: &[Quantised<'_>]) -> Result<(u64, Packing, Memory), Error>;
    fn groups(&mut self, plan: &Self::Routing) -> Result<(u64, Memory), Error>;
    unsafe fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error>;
    unsafe fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Error>;

    fn plan_gemm(&self, gemm: Gemm) -> Result<Self::Gemm, Error>;
    fn plan_transform(&self, transform: Transform) -> Result<Self::Transform, Error>;
    fn plan_attention(&self, attention: Attention) -> Result<Self::Attention, Error>;
    /// For one matrix, and a type of floats.
    fn plan_lookup(&self, packing: Packing, dtype: DType) -> Result<Self::Lookup, Error>;
    fn plan_routing(&self, routing: Routing) -> Result<Self::Routing, Error>;
    fn plan_spmv<I: CsrIndex, V: CsrValue>(
        &self,
        spmv: Spmv,
        matrix: &Csr<'_, I, V>,
    ) -> Result<Self::Spmv, Error>;

    unsafe fn multiply(
        &mut self,
        plan: &Self::Gemm,
        inputs: &Bindings<Place>,
        d: Place,
    ) -> Result<(), Error>;
    /// Each buffer comes with its address. The call has been checked.
    unsafe fn transform(
        &mut self,
        plan: &Self::Transform,
        arguments: &[(Given, u64)],
        outputs: &[(Elements, u64)],
    ) -> Result<(), Error>;
    unsafe fn attend(
        &mut self,
        plan: &Self::Attention,
        places: &AttentionPlaces,
    ) -> Result<(), Error>;
    /// The weights are those that were planned, and the other two have been checked.
    unsafe fn look_up(
        &mut self,
        plan: &Self::Lookup,
        weights_rows_and_output: [Place; 3],
    ) -> Result<(), Error>;
    /// The table is one for this routing.
    unsafe fn route(
        &mut self,
        plan: &Self::Routing,
        logits: Place,
        groups: Place,
    ) -> Result<(), Error>;
    /// As above.
    unsafe fn combine(
        &mut self,
        plan: &Self::Routing,
        groups_results_and_sums: [Place; 3],
        adds: bool,
    ) -> Result<(), Error>;
    unsafe fn multiply_sparse(
        &mut self,
        plan: &Self::Spmv,
        x_and_y: [Place; 2],
    ) -> Result<(), Error>;

    /// For calls that have all been made once.
    unsafe fn capture(&mut self, calls: &[Call<Self>]) -> Result<Self::Graph, Error>;
    unsafe fn replay(&mut self, graph: &Self::Graph, calls: &[Call<Self>]) -> Result<(), Error>;
}
