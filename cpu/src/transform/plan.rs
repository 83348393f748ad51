//! A transform that is ready to run.

use tilebake_dispatch::internal::{Elements, Given};
use tilebake_dispatch::{DType, Transform};

use super::arguments::elements;
use super::arguments::sealed::Value;
use super::call::Call;
use super::job::Job;
use super::{Arguments, Outputs, TransformEntry};
use crate::element::Slice;
use crate::threads::Executor;
use crate::{Cpu, Error, Isa};

/// A transform with its loops. It borrows no slice, needs no workspace, and can be shared between
/// threads.
///
/// ```
/// use tilebake::InPlace;
///
/// #[tilebake::transform_kernels(
///     name = "axpy",
///     arch = "cpu",
///     dtype = "f32",
///     expression = |a: Scalar, x, y| a * x + y,
/// )]
/// mod kernels {}
///
/// fn main() -> Result<(), tilebake::cpu::Error> {
///     let axpy = kernels::CPU_SET.load().plan_transform(kernels::AXPY.with_len(3))?;
///     let (x, mut y) = ([1.0f32, 2.0, 3.0], [1.0f32; 3]);
///     axpy.run((10.0, &x, InPlace(0)), &mut y)?;
///     assert_eq!(y, [11.0, 21.0, 31.0]);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct TransformPlan {
    pub(super) transform: Transform,
    pub(super) entry: &'static TransformEntry,
    pub(super) isa: Isa,
    pub(super) executor: Executor,
}

impl Cpu {
    /// Prepares a transform. It allocates nothing. A demand for an algorithm is for GPUs, and changes
    /// nothing here.
    ///
    /// # Errors
    ///
    /// If the transform is invalid, or was not declared for the CPU with its type.
    pub fn plan_transform(&self, transform: Transform) -> Result<TransformPlan, Error> {
        transform.validate().map_err(Error::InvalidTransform)?;
        let key = |own: Transform| (own.expression().id, own.dtype());
        let entry =
            self.set.tables.transforms.iter().find(|entry| key(entry.transform) == key(transform));
        let entry = entry.ok_or_else(|| Error::NoTransform(Box::new(transform)))?;
        Ok(TransformPlan { transform, entry, isa: self.isa(), executor: self.executor.clone() })
    }
}

impl TransformPlan {
    /// The transform.
    pub fn transform(&self) -> Transform {
        self.transform
    }

    /// Runs it on the start of each slice, and on all of each table. `arguments` are the closure's,
    /// without the indices.
    ///
    /// # Errors
    ///
    /// If the arguments or outputs are not those of the closure, or a slice is too short or of
    /// another type.
    pub fn run(&self, arguments: impl Arguments, mut outputs: impl Outputs) -> Result<(), Error> {
        self.execute(&arguments.all(), &outputs.all())
    }

    /// It has no type parameters, so a program has one copy of it. The outputs are writable.
    fn execute(
        &self,
        arguments: &[Option<Value<'_>>; Transform::MAX_PARAMETERS],
        outputs: &[Option<Slice<'_>>; Transform::MAX_OUTPUTS],
    ) -> Result<(), Error> {
        let mut given = [Given::Integer(0); Transform::MAX_PARAMETERS];
        let mut written = [Elements { dtype: DType::F32, len: 0 }; Transform::MAX_OUTPUTS];
        self.transform.check_call(
            fill(&mut given, arguments, Value::given),
            fill(&mut written, outputs, elements),
        )?;
        if self.transform.len() > 0 {
            // SAFETY: the call has been checked, and the outputs are borrowed exclusively.
            let call = unsafe { Call::new(self, arguments, outputs) }?;
            Job { plan: self, call: &call, items: self.entry.items }.run();
        }
        Ok(())
    }
}

/// The start of `room`, with what `describe` says of each item that is there.
fn fill<'a, T: Copy, U>(
    room: &'a mut [U],
    items: &[Option<T>],
    describe: impl Fn(T) -> U,
) -> &'a [U] {
    let mut len = 0;
    for &item in items.iter().map_while(Option::as_ref) {
        room[len] = describe(item);
        len += 1;
    }
    &room[..len]
}

/// [`TransformPlan::run`] on buffers whose types are known only at run time.
///
/// # Safety
///
/// Each buffer's address must stand for a slice of such elements, and each output's for one that
/// nothing else refers to.
pub unsafe fn run_raw(
    plan: &TransformPlan,
    arguments: &[(Given, *const u8)],
    outputs: &[(Elements, *mut u8)],
) -> Result<(), Error> {
    plan.transform.check_counts(arguments.len(), outputs.len())?;
    // SAFETY: as the caller promises.
    let slice = |Elements { dtype, len }, start| unsafe { Slice::from_raw(start, len, dtype) };
    let value = |&(given, start): &(Given, *const u8)| match given {
        Given::Buffer(elements) => Value::Slice(slice(elements, start)),
        Given::InPlace(_) | Given::Float(_) | Given::Integer(_) => Value::Other(given),
    };
    plan.execute(
        &std::array::from_fn(|nth| arguments.get(nth).map(value)),
        &std::array::from_fn(|nth| {
            outputs.get(nth).map(|&(own, start)| slice(own, start.cast_const()))
        }),
    )
}
