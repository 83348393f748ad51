//! Calls on memory that a `tilebake::target::Target` owns, and knows only by its addresses.
//!
//! Each checks types and lengths as the call on slices does. Each is unsafe for the same reason: every
//! place must hold what it says, and nothing else may refer to one that is written.

#![allow(missing_docs, clippy::missing_safety_doc)]

use std::ptr;

use tilebake_dispatch::Operand;
use tilebake_dispatch::internal::{AttentionOperand, Bindings, Contents, Place};

use crate::element::Slice;
use crate::gemm::Buffer;
use crate::{
    AttentionInputs, AttentionPlan, Error, Inputs, Plan, RoutingPlan, RowIndices, SpmvPlan,
    Workspace,
};

fn pointer<T>(place: Place) -> *mut T {
    ptr::with_exposed_provenance_mut(place.address as usize)
}

unsafe fn slice<'a>(place: Place) -> Slice<'a> {
    let (dtype, len) = place.elements();
    // SAFETY: as the caller promises.
    unsafe { Slice::from_raw(pointer(place), len, dtype) }
}

unsafe fn buffer<'a>(place: Place) -> Buffer<'a> {
    // SAFETY: as the caller promises.
    unsafe {
        match place.contents {
            Contents::Quantised(_) | Contents::Packed { .. } => Buffer::Packed(&*pointer(place)),
            Contents::Groups(_) => Buffer::Groups(&*pointer(place)),
            Contents::Elements { .. }
            | Contents::Converted { .. }
            | Contents::RowIndices { .. } => Buffer::Slice(slice(place)),
        }
    }
}

/// A table of rows is of i32. As on a GPU, an index outside D skips its row. `table` is room for it.
pub unsafe fn multiply(
    plan: &Plan,
    scratch: &mut Workspace,
    table: &mut RowIndices,
    inputs: &Bindings<Place>,
    d: Place,
) -> Result<(), Error> {
    // SAFETY: as the caller promises.
    let (mut buffers, d) = unsafe { (inputs.map(|place| buffer(place)), slice(d)) };
    if let Some(given) = inputs.buffer(Operand::RowIndices) {
        // SAFETY: as the caller promises, and any i32 is a u32.
        let indices = unsafe { slice(given).typed::<u32>() };
        let (m, rows) = (plan.gemm().m(), plan.gemm().indexed_rows().unwrap_or(0));
        table.refill(indices.get(..m).unwrap_or(indices), rows)?;
        buffers = buffers.with(Operand::RowIndices, Buffer::Rows(table));
    }
    plan.execute(scratch, &Inputs(buffers), d, None)
}

/// Q, K, V and the output are all there. Tables are of i32, and sinks of f32.
pub unsafe fn attend(
    plan: &AttentionPlan,
    scratch: &mut Workspace,
    places: &[Option<Place>; AttentionOperand::ALL.len()],
) -> Result<(), Error> {
    use AttentionOperand as O;
    // SAFETY: as the caller promises.
    let given = |operand: O| places[operand as usize].map(|place| unsafe { slice(place) });
    let [q, k, v, out] = [O::Q, O::K, O::V, O::Out].map(|own| given(own).expect("all are there"));
    // SAFETY: as above.
    let table = |operand| given(operand).map(|slice| unsafe { slice.typed() });
    let [query_starts, key_lengths, page_table] =
        [O::QueryStarts, O::KeyLengths, O::PageTable].map(table);
    // SAFETY: as above.
    let sinks = given(O::Sinks).map(|slice| unsafe { slice.typed() });
    let inputs = AttentionInputs { q, k, v, query_starts, key_lengths, page_table, sinks };
    plan.execute(scratch, inputs, out, given(O::Lse))
}

pub unsafe fn route(plan: &RoutingPlan, logits: Place, groups: Place) -> Result<(), Error> {
    // SAFETY: as the caller promises.
    unsafe { plan.route_slice(slice(logits), &mut *pointer(groups)) }
}

pub unsafe fn combine(
    plan: &RoutingPlan,
    [groups, results, sums]: [Place; 3],
    adds: bool,
) -> Result<(), Error> {
    // SAFETY: as the caller promises.
    unsafe { plan.combine_slices(&*pointer(groups), slice(results), slice(sums), adds) }
}

pub unsafe fn multiply_sparse(
    plan: &SpmvPlan,
    scratch: &mut Workspace,
    [x, y]: [Place; 2],
) -> Result<(), Error> {
    // SAFETY: as the caller promises.
    unsafe { plan.execute(scratch, slice(x), slice(y)) }
}
