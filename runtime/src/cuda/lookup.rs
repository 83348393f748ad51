//! Rows of packed weights, so that a model with tied embeddings keeps one copy of them.

use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::{
    CallError, Lookup, LookupArgs, Packing, Record, Selection, named,
};

use super::memory::{Buffer, BufferSpec, order};
use super::{Doing, LoadedKernel, driver};
use crate::{
    DType, Element, Error, Gemm, Gpu, Image, Input, KernelSet, LookupKernel, Operand, Output,
    Packed, Parameter,
};

static WEIGHTS: Parameter = named("weights");
static ROWS: Parameter = named("rows");
static OUTPUT: Parameter = named("output");

/// The alignment of a record, from which a thread loads up to 16 bytes at once.
const RECORD_ALIGNMENT: u64 = 32;

/// A lookup with its kernel compiled. It borrows no buffer, and runs any number of times.
#[derive(Clone, Debug)]
pub struct LookupPlan {
    context: Arc<CudaContext>,
    loaded: LoadedKernel<LookupKernel>,
    packing: Packing,
}

impl KernelSet {
    /// Its kernels for lookups.
    pub const fn lookup_kernels(&self) -> &'static [&'static LookupKernel] {
        self.0.lookups.kernels
    }
}

impl Gpu {
    /// Plans to write rows of `weights` as `dtype`.
    ///
    /// # Errors
    ///
    /// If no `[[lookup]]` declares that format and type for this GPU, or the driver refuses its kernel.
    pub fn plan_lookup(&self, weights: &Packed, dtype: DType) -> Result<LookupPlan, Error> {
        self.plan_lookup_in(weights.packing, dtype)
    }

    pub(super) fn plan_lookup_in(
        &self,
        packing: Packing,
        dtype: DType,
    ) -> Result<LookupPlan, Error> {
        let lookup = Lookup { weights: packing.weights, dtype };
        self.load_lookup(self.tables.lookups.select(&self.device(), lookup)?, packing)
    }

    /// The same on a kernel of the caller's choice.
    #[doc(hidden)]
    pub fn plan_lookup_with(
        &self,
        kernel: &'static LookupKernel,
        weights: &Packed,
    ) -> Result<LookupPlan, Error> {
        let selection = Selection::unchecked(kernel).moved_to(&self.device(), weights.weights())?;
        self.load_lookup(selection, weights.packing)
    }

    fn load_lookup(
        &self,
        selection: Selection<LookupKernel>,
        packing @ Packing { weights, sides: [n, k], .. }: Packing,
    ) -> Result<LookupPlan, Error> {
        check_one_matrix(packing)?;
        let band_bytes = Record::of(weights).band_bytes(k as u64);
        if [n as u64, k as u64, band_bytes].iter().any(|&size| size > Gemm::MAX_EXTENT as u64) {
            return Err(Error::LookupTooLarge);
        }
        let loaded = LoadedKernel::new(self.context(), selection)?;
        Ok(LookupPlan { context: Arc::clone(self.context()), loaded, packing })
    }
}

fn check_one_matrix(packing: Packing) -> Result<(), Error> {
    match packing.matrices {
        1 => Ok(()),
        found => Err(CallError::WrongGroups { expected: 1, found }.into()),
    }
}

impl LookupPlan {
    /// The kernel that runs it.
    pub fn kernel(&self) -> &'static LookupKernel {
        self.loaded.selection.kernel
    }

    /// Whether [`Self::kernel`] was loaded as a cubin or as PTX.
    pub fn image(&self) -> Image {
        self.loaded.function.image
    }

    /// Enqueues the lookup: row i of `output`, of k elements, becomes row `rows[i]` of the weights. For
    /// a number that is n or more, it becomes zeros.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if the weights differ in format or size from those that were
    /// planned, if `output` is too short or of another type, if a buffer or the stream is from another
    /// context, or if the stream is being captured.
    pub fn run<T: Element>(
        &self,
        stream: &CudaStream,
        weights: &Packed,
        rows: &impl Input<u32>,
        output: &mut impl Output<T>,
    ) -> Result<(), Error> {
        self.check_stream(stream)?;
        self.check_weights(weights)?;
        let count = rows.elements();
        let [rows_spec, output_spec] = self.specs(count);
        rows_spec.check(&self.context, rows)?;
        output_spec.check(&self.context, output)?;
        order::check_events(stream, [weights.home(), rows.home(), output.home()].into_iter())?;
        let packing = weights.packing;
        let (weights, _weights_guard) = weights.read_on(stream);
        let (rows, _rows_guard) = rows.read_on(stream);
        let (output, _output_guard) = output.write_on(stream);
        stream.context().check_err().doing("wait for the operands")?;
        // SAFETY: all three are on this context, and have the sizes that were checked. The output is
        // borrowed exclusively, and the events order any later use or free.
        unsafe { Self { packing, ..self.clone() }.run_raw(stream, weights, rows, count, output) }
    }

    /// Enqueues the lookup of `count` rows on raw addresses, without cudarc's events. This is the form
    /// to capture in a graph, each replay of which reads the numbers anew.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if an address is null or not aligned, if `output` overlaps `rows`,
    /// or if the stream does not belong here.
    ///
    /// # Safety
    ///
    /// `weights` must be the [`Packed::address`] of those that were planned. `rows` must point to `count`
    /// of `u32`, and `output` to `count` times k elements, which this plan's context can access. Until
    /// the kernel has finished, and every replay of a graph that captured it, all must stay allocated,
    /// nothing else may write them, and nothing else may read the output.
    #[inline]
    pub unsafe fn run_raw(
        &self,
        stream: &CudaStream,
        weights: CUdeviceptr,
        rows: CUdeviceptr,
        count: usize,
        output: CUdeviceptr,
    ) -> Result<(), Error> {
        self.check_stream(stream)?;
        let [rows_spec, output_spec] = self.specs(count);
        output_spec.at(output)?.check_apart(rows_spec.at(rows)?)?;
        if weights == 0 || !weights.is_multiple_of(RECORD_ALIGNMENT) {
            return Err(Error::BadPointer { operand: Operand::Extra(&WEIGHTS), address: weights });
        } else if count > Gemm::MAX_EXTENT {
            return Err(Error::LookupTooLarge);
        } else if output_spec.len == 0 {
            return Ok(());
        }
        let [n, k] = self.packing.sides.map(|side| side as u32);
        let is_sorted = self.packing.order.is_some();
        let stores_pairs = (!is_sorted && output.is_multiple_of(4)).into();
        let mut args =
            LookupArgs { weights, rows, output, n, k, is_sorted: is_sorted.into(), stores_pairs };
        driver::make_current(&self.context)?;
        // SAFETY: the function is this context's and takes these arguments. It reads no row from n on,
        // and the caller vouches for the addresses.
        unsafe { self.loaded.enqueue(stream, count as u32, &mut [(&raw mut args).cast()]) }
    }

    fn check_stream(&self, stream: &CudaStream) -> Result<(), Error> {
        if *stream.context() == self.context { Ok(()) } else { Err(Error::ForeignStream) }
    }

    #[inline]
    fn check_weights(&self, weights: &Packed) -> Result<(), Error> {
        let operand = Operand::Extra(&WEIGHTS);
        check_one_matrix(weights.packing)?;
        let [planned, given] = [self.packing, weights.packing];
        if planned.weights != given.weights {
            let [expected, found] = [planned.weights, given.weights].map(Some);
            Err(CallError::WrongWeights { operand, expected, found }.into())
        } else if planned.sides != given.sides {
            Err(CallError::WrongSides { operand, expected: planned.sides, found: given.sides }
                .into())
        } else if given.exceeds_f16 && self.kernel().dtype() == DType::F16 {
            Err(CallError::WeightsTooLarge { operand }.into())
        } else if *weights.context() != *self.context {
            Err(Error::ForeignBuffer { operand })
        } else {
            Ok(())
        }
    }

    fn specs(&self, count: usize) -> [BufferSpec; 2] {
        let len = count.saturating_mul(self.packing.sides[1]);
        [
            BufferSpec { parameter: &ROWS, dtype: DType::U32, len: count },
            BufferSpec { parameter: &OUTPUT, dtype: self.kernel().dtype(), len },
        ]
    }
}
