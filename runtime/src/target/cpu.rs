//! The CPU as a target. Each call has finished when it returns.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::{array, fmt, ptr, slice};

use tilebake_cpu::__private as raw;
use tilebake_dispatch::internal::{Bindings, Elements, Given, Packing, Place};

use super::queue::{AttentionPlaces, Call, Memory, Queue};
use super::{Backend, Error};
use crate::cpu::{self, Cpu};
use crate::{
    Attention, Csr, CsrIndex, CsrValue, DType, Gemm, Quantised, Routing, Spmv, Transform, bf16, f16,
};

impl Backend for Cpu {
    type Activation = f32;
    type Queue = CpuQueue;
}

pub struct CpuQueue {
    cpu: Cpu,
    scratch: cpu::Workspace,
    /// The latest product's.
    table: cpu::RowIndices,
    /// One row of a lookup.
    row: Vec<f32>,
}

/// A value that calls reach by its address.
struct Pinned<T>(UnsafeCell<T>);

// SAFETY: only calls of the queue that made it use the value, and each borrows that queue exclusively.
unsafe impl<T: Send> Sync for Pinned<T> {}

fn pin<T: Send + 'static>(value: T) -> (u64, Memory) {
    let pinned = Arc::new(Pinned(UnsafeCell::new(value)));
    (pinned.0.get().expose_provenance() as u64, pinned)
}

fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl fmt::Display for CpuQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the CPU ({}, threads: {})", self.cpu.isa(), self.cpu.threads())
    }
}

impl Queue for CpuQueue {
    type Kernels = Cpu;
    type Gemm = cpu::Plan;
    type Transform = cpu::TransformPlan;
    type Attention = cpu::AttentionPlan;
    type Lookup = ();
    type Routing = cpu::RoutingPlan;
    type Spmv = cpu::SpmvPlan;
    type Graph = ();

    fn new(cpu: Cpu) -> Result<Self, Error> {
        Ok(Self {
            scratch: cpu.workspace(),
            cpu,
            table: cpu::RowIndices::new(&[], 0)?,
            row: Vec::new(),
        })
    }

    fn allocate(&mut self, bytes: usize) -> Result<(u64, Memory), Error> {
        let memory = raw::Memory::lasting(bytes)?;
        Ok((memory.start().expose_provenance() as u64, Arc::new(memory)))
    }

    fn pack(&mut self, matrices: &[Quantised<'_>]) -> Result<(u64, Packing, Memory), Error> {
        let (address, memory) = pin(cpu::Packed::of_groups(&self.cpu, matrices)?);
        Ok((address, Quantised::packing_of_groups(matrices)?, memory))
    }

    fn groups(&mut self, plan: &cpu::RoutingPlan) -> Result<(u64, Memory), Error> {
        Ok(pin(plan.groups()?))
    }

    unsafe fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        // SAFETY: the caller vouches for the address, and no slice of a program's is a target's memory.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), pointer(address), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: as above.
        unsafe { ptr::copy_nonoverlapping(pointer(address), bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn plan_gemm(&self, gemm: Gemm) -> Result<cpu::Plan, Error> {
        Ok(self.cpu.plan(gemm)?)
    }

    fn plan_transform(&self, transform: Transform) -> Result<cpu::TransformPlan, Error> {
        Ok(self.cpu.plan_transform(transform)?)
    }

    fn plan_attention(&self, attention: Attention) -> Result<cpu::AttentionPlan, Error> {
        Ok(self.cpu.plan_attention(attention)?)
    }

    fn plan_lookup(&self, _: Packing, _: DType) -> Result<(), Error> {
        Ok(())
    }

    fn plan_routing(&self, routing: Routing) -> Result<cpu::RoutingPlan, Error> {
        Ok(self.cpu.plan_routing(routing)?)
    }

    fn plan_spmv<I: CsrIndex, V: CsrValue>(
        &self,
        spmv: Spmv,
        matrix: &Csr<'_, I, V>,
    ) -> Result<cpu::SpmvPlan, Error> {
        Ok(self.cpu.plan_spmv(spmv, matrix)?)
    }

    unsafe fn multiply(
        &mut self,
        plan: &cpu::Plan,
        inputs: &Bindings<Place>,
        d: Place,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the places.
        Ok(unsafe { raw::multiply(plan, &mut self.scratch, &mut self.table, inputs, d) }?)
    }

    unsafe fn transform(
        &mut self,
        plan: &cpu::TransformPlan,
        arguments: &[(Given, u64)],
        outputs: &[(Elements, u64)],
    ) -> Result<(), Error> {
        let given: [_; Transform::MAX_PARAMETERS] = array::from_fn(|nth| {
            let (given, address) = arguments.get(nth).copied().unwrap_or((Given::Integer(0), 0));
            (given, pointer::<u8>(address).cast_const())
        });
        let written: [_; Transform::MAX_OUTPUTS] = array::from_fn(|nth| {
            let (elements, address) = outputs[nth.min(outputs.len() - 1)];
            (elements, pointer(address))
        });
        // SAFETY: the caller vouches for the addresses.
        Ok(unsafe { raw::run_raw(plan, &given[..arguments.len()], &written[..outputs.len()]) }?)
    }

    unsafe fn attend(
        &mut self,
        plan: &cpu::AttentionPlan,
        places: &AttentionPlaces,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the places, whose types are those of `AttentionInputs`.
        Ok(unsafe { raw::attend(plan, &mut self.scratch, places) }?)
    }

    unsafe fn look_up(
        &mut self,
        (): &(),
        [weights, rows, output]: [Place; 3],
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the places.
        let (weights, rows) = unsafe {
            let rows = slice::from_raw_parts(pointer::<u32>(rows.address), rows.elements().1);
            (&*pointer::<cpu::Packed>(weights.address), rows)
        };
        self.row.resize(weights.k(), 0.0);
        for (nth, &row) in rows.iter().enumerate() {
            if (row as usize) < weights.n() {
                weights.read_row(row as usize, &mut self.row)?;
            } else {
                self.row.fill(0.0);
            }
            let (dtype, address) = (output.elements().0, output.address);
            // SAFETY: the output has a row for each of them, of one of these three types.
            unsafe {
                if dtype == DType::F32 {
                    store_row(&self.row, address, nth, |x| x);
                } else if dtype == DType::Bf16 {
                    store_row(&self.row, address, nth, bf16::from_f32);
                } else {
                    store_row(&self.row, address, nth, f16::from_f32);
                }
            }
        }
        Ok(())
    }

    unsafe fn route(
        &mut self,
        plan: &cpu::RoutingPlan,
        logits: Place,
        groups: Place,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the places.
        Ok(unsafe { raw::route(plan, logits, groups) }?)
    }

    unsafe fn combine(
        &mut self,
        plan: &cpu::RoutingPlan,
        places: [Place; 3],
        adds: bool,
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the places.
        Ok(unsafe { raw::combine(plan, places, adds) }?)
    }

    unsafe fn multiply_sparse(
        &mut self,
        plan: &cpu::SpmvPlan,
        places: [Place; 2],
    ) -> Result<(), Error> {
        // SAFETY: the caller vouches for the places.
        Ok(unsafe { raw::multiply_sparse(plan, &mut self.scratch, places) }?)
    }

    unsafe fn capture(&mut self, _: &[Call<Self>]) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn replay(&mut self, (): &(), calls: &[Call<Self>]) -> Result<(), Error> {
        calls.iter().try_for_each(|call| call(self))
    }
}

/// The matrix at `address` must have this row, and be the caller's to write.
unsafe fn store_row<T>(values: &[f32], address: u64, row: usize, round: impl Fn(f32) -> T) {
    // SAFETY: as the caller promises.
    let row = unsafe {
        slice::from_raw_parts_mut(pointer::<T>(address).add(row * values.len()), values.len())
    };
    row.iter_mut().zip(values).for_each(|(to, &from)| *to = round(from));
}
