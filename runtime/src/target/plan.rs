//! Planning each operation on a target, and the calls of each plan.

use std::fmt;
use std::sync::Arc;

use tilebake_dispatch::internal::{AttentionOperand, CallError, Format, check_elements, named};

use super::arguments::{Value, elements};
use super::memory::{Handle, Owner};
use super::queue::Queue;
use super::{
    Arguments, AttentionInputs, Backend, Buffer, Element, Error, Factor, Groups, Inputs, Outputs,
    Packed, Target,
};
use crate::{
    Attention, Csr, CsrIndex, CsrValue, DType, Gemm, Operand, Parameter, Routing, Spmv, Transform,
};

/// What a target can [plan](Target::plan): a [`Gemm`], a [`Transform`], an [`Attention`], a [`Routing`]
/// or a [`Lookup`].
pub trait Operation: Planned {
    #[doc(hidden)]
    fn plan<Q: Queue>(&self, queue: &Q) -> Result<Self::On<Q>, Error>;
}

/// No path outside this crate leads to it.
pub trait Planned: Clone + fmt::Debug {
    /// Its plan in a queue's own terms.
    type On<Q: Queue>: Send + Sync + 'static;
}

macro_rules! operations {
    ($($name:ident $(by $plan:ident)?),*) => {$(
        impl Planned for $name {
            type On<Q: Queue> = Q::$name;
        }

        $(impl Operation for $name {
            fn plan<Q: Queue>(&self, queue: &Q) -> Result<Q::$name, Error> {
                queue.$plan(*self)
            }
        })?
    )*};
}

operations!(Gemm by plan_gemm, Transform by plan_transform, Attention by plan_attention);
operations!(Routing by plan_routing, Lookup, Spmv);

/// An operation with its kernel selected and compiled. It runs any number of times, on the target that
/// planned it.
///
/// Every call fails before it writes anything if a buffer is too short, of another type or another
/// target's, or if an output shares memory with another buffer.
pub struct Plan<B: Backend, O: Planned> {
    owner: Owner,
    operation: O,
    kernel: Arc<O::On<B::Queue>>,
}

impl<B: Backend> Target<B> {
    /// Selects an operation's kernel, and on a GPU compiles it if this is its first use.
    ///
    /// # Errors
    ///
    /// If the operation is invalid, or the set has no kernel for it here.
    pub fn plan<O: Operation>(&self, operation: O) -> Result<Plan<B, O>, Error> {
        let kernel = Arc::new(operation.plan(&self.queue)?);
        Ok(Plan { owner: self.owner, operation, kernel })
    }

    /// The same for y = A x, with a copy of a sparse matrix in the kernel's layout.
    ///
    /// # Errors
    ///
    /// Also if a value would overflow its type, memory has run out, or a graph is being recorded.
    pub fn plan_spmv<I: CsrIndex, V: CsrValue>(
        &self,
        spmv: Spmv,
        matrix: &Csr<'_, I, V>,
    ) -> Result<Plan<B, Spmv>, Error> {
        self.check_idle("allocate")?;
        let kernel = Arc::new(self.queue.plan_spmv(spmv, matrix)?);
        Ok(Plan { owner: self.owner, operation: spmv, kernel })
    }
}

impl<B: Backend, O: Planned> Plan<B, O> {
    /// What it computes.
    pub fn operation(&self) -> &O {
        &self.operation
    }

    /// As [`Target::submit`], and `call` also gets the kernel, which is that target's.
    fn submit(
        &self,
        target: &mut Target<B>,
        handles: [&[&Handle]; 2],
        call: impl Fn(&mut B::Queue, &O::On<B::Queue>) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.owner.check(target.owner)?;
        let kernel = Arc::clone(&self.kernel);
        target.submit(handles, move |queue| call(queue, &kernel))
    }
}

impl<B: Backend> Plan<B, Gemm> {
    /// Computes D = alpha A B + beta D.
    pub fn run<E: Element, D: Element>(
        &self,
        target: &mut Target<B>,
        a: &Buffer<E>,
        b: &dyn Factor,
        d: &mut Buffer<D>,
    ) -> Result<(), Error> {
        self.run_with(target, Inputs::new(a, b), d)
    }

    /// Computes a product that has more inputs: C, those of an epilogue, or a table of rows or groups.
    pub fn run_with<D: Element>(
        &self,
        target: &mut Target<B>,
        inputs: Inputs<'_>,
        d: &mut Buffer<D>,
    ) -> Result<(), Error> {
        let mut read = Vec::new();
        let places = inputs.0.map(|handle| {
            read.push(handle);
            handle.place
        });
        let written = d.handle.place;
        // SAFETY: `submit` has checked the plan and the places.
        self.submit(target, [&read, &[&d.handle]], move |queue, plan| unsafe {
            queue.multiply(plan, &places, written)
        })
    }
}

impl<B: Backend> Plan<B, Transform> {
    /// Runs it on the start of each buffer, and on all of each table. `arguments` are the closure's,
    /// without the indices.
    pub fn run(
        &self,
        target: &mut Target<B>,
        arguments: impl Arguments,
        outputs: impl Outputs,
    ) -> Result<(), Error> {
        self.run_values(target, &arguments.values(), &outputs.handles())
    }

    fn run_values(
        &self,
        target: &mut Target<B>,
        values: &[Value<'_>],
        written: &[&Handle],
    ) -> Result<(), Error> {
        let read = Vec::from_iter(values.iter().filter_map(Value::handle));
        let arguments = Vec::from_iter(values.iter().map(Value::given));
        let outputs = Vec::from_iter(written.iter().copied().map(elements));
        self.operation.check_call(
            &Vec::from_iter(arguments.iter().map(|&(given, _)| given)),
            &Vec::from_iter(outputs.iter().map(|&(elements, _)| elements)),
        )?;
        // SAFETY: the call has been checked, and `submit` has checked the plan and the places.
        self.submit(target, [&read, written], move |queue, plan| unsafe {
            queue.transform(plan, &arguments, &outputs)
        })
    }
}

impl<B: Backend> Plan<B, Attention> {
    /// Writes `[tokens, heads, head_dim]`. Tokens that belong to no sequence are left as they are.
    pub fn run<E: Element>(
        &self,
        target: &mut Target<B>,
        inputs: AttentionInputs<'_>,
        out: &mut Buffer<E>,
    ) -> Result<(), Error> {
        let read = Vec::from_iter(inputs.0.into_iter().flatten());
        let mut places = inputs.0.map(|input| input.map(|handle| handle.place));
        places[AttentionOperand::Out as usize] = Some(out.handle.place);
        // SAFETY: `submit` has checked the plan and the places.
        self.submit(target, [&read, &[&out.handle]], move |queue, plan| unsafe {
            queue.attend(plan, &places)
        })
    }
}

/// Rows of packed weights, such as the embeddings of some tokens.
#[derive(Clone, Debug)]
pub struct Lookup {
    weights: Packed,
    dtype: DType,
}

impl Lookup {
    /// For rows of `dtype`. A GPU needs a `[[lookup]]` entry for that type and the weights' format. The
    /// CPU needs none, and also writes f32.
    pub fn new(weights: &Packed, dtype: DType) -> Self {
        Self { weights: weights.clone(), dtype }
    }
}

static ROWS: Parameter = named("output");

impl Operation for Lookup {
    fn plan<Q: Queue>(&self, queue: &Q) -> Result<Q::Lookup, Error> {
        let (packing, dtype) = (self.weights.packing, self.dtype);
        if ![DType::F16, DType::Bf16, DType::F32].contains(&dtype) {
            Err(Error::NoKernel(format!("a lookup cannot write rows of {dtype}")))
        } else if packing.matrices != 1 {
            Err(CallError::WrongGroups { expected: 1, found: packing.matrices }.into())
        } else if packing.exceeds_f16 && dtype == DType::F16 {
            Err(CallError::WeightsTooLarge { operand: Operand::B }.into())
        } else {
            queue.plan_lookup(packing, dtype)
        }
    }
}

impl<B: Backend> Plan<B, Lookup> {
    /// Row i of `output` becomes row `rows[i]` of the weights, or zeros if they have no such row.
    pub fn run<E: Element>(
        &self,
        target: &mut Target<B>,
        rows: &Buffer<i32>,
        output: &mut Buffer<E>,
    ) -> Result<(), Error> {
        let Lookup { weights, dtype } = &self.operation;
        let needed = (rows.len() as u64).saturating_mul(weights.k() as u64);
        check_elements(
            Operand::Extra(&ROWS),
            Format::Plain(*dtype),
            needed,
            E::DTYPE,
            output.len(),
        )?;
        let places = [&weights.handle, &rows.handle, &output.handle].map(|handle| handle.place);
        let handles: [&[_]; 2] = [&[&weights.handle, &rows.handle], &[&output.handle]];
        // SAFETY: the output has been checked, and `submit` has checked the plan and the places.
        self.submit(target, handles, move |queue, plan| unsafe { queue.look_up(plan, places) })
    }
}

impl<B: Backend> Plan<B, Routing> {
    /// A table for its number of tokens, in which no group has a row yet.
    pub fn groups(&self, target: &mut Target<B>) -> Result<Groups, Error> {
        self.owner.check(target.owner)?;
        target.check_idle("allocate")?;
        let (address, memory) = target.queue.groups(&self.kernel)?;
        Ok(Groups::new(self.owner, address, self.operation.table(), memory))
    }

    /// Chooses each token's experts and their weights. `logits` has a row for each token.
    pub fn route<E: Element>(
        &self,
        target: &mut Target<B>,
        logits: &Buffer<E>,
        groups: &mut Groups,
    ) -> Result<(), Error> {
        self.operation.check_table(&groups.table)?;
        let [read, table] = [logits.handle.place, groups.handle.place];
        // SAFETY: the table has been checked, and `submit` has checked the plan and the places.
        self.submit(target, [&[&logits.handle], &[&groups.handle]], move |queue, plan| unsafe {
            queue.route(plan, read, table)
        })
    }

    /// Writes the weighted sum of each token's `results`, which have a row for each slot.
    pub fn combine<E: Element>(
        &self,
        target: &mut Target<B>,
        groups: &Groups,
        results: &Buffer<E>,
        sums: &mut Buffer<E>,
    ) -> Result<(), Error> {
        self.sum_up(target, groups, [&results.handle, &sums.handle], false)
    }

    /// The same, added to what `sums` holds, such as the residual.
    pub fn combine_into<E: Element>(
        &self,
        target: &mut Target<B>,
        groups: &Groups,
        results: &Buffer<E>,
        sums: &mut Buffer<E>,
    ) -> Result<(), Error> {
        self.sum_up(target, groups, [&results.handle, &sums.handle], true)
    }

    fn sum_up(
        &self,
        target: &mut Target<B>,
        groups: &Groups,
        [results, sums]: [&Handle; 2],
        adds: bool,
    ) -> Result<(), Error> {
        self.operation.check_table(&groups.table)?;
        let places = [&groups.handle, results, sums].map(|handle| handle.place);
        // SAFETY: the table has been checked, and `submit` has checked the plan and the places.
        self.submit(target, [&[&groups.handle, results], &[sums]], move |queue, plan| unsafe {
            queue.combine(plan, places, adds)
        })
    }
}

impl<B: Backend> Plan<B, Spmv> {
    /// Computes y = A x.
    pub fn run<E: Element>(
        &self,
        target: &mut Target<B>,
        x: &Buffer<E>,
        y: &mut Buffer<E>,
    ) -> Result<(), Error> {
        let places = [x.handle.place, y.handle.place];
        // SAFETY: `submit` has checked the plan and the places.
        self.submit(target, [&[&x.handle], &[&y.handle]], move |queue, plan| unsafe {
            queue.multiply_sparse(plan, places)
        })
    }
}

impl<B: Backend, O: Planned> Clone for Plan<B, O> {
    fn clone(&self) -> Self {
        let Self { owner, operation, kernel } = self;
        Self { owner: *owner, operation: operation.clone(), kernel: Arc::clone(kernel) }
    }
}

impl<B: Backend, O: Planned> fmt::Debug for Plan<B, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plan").field(&self.operation).finish()
    }
}
