//! A transform that is ready to launch.

use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{CudaContext, CudaStream};
use tilebake_dispatch::internal::TransformArgs;

use super::arguments::sealed::Value;
use super::{Arguments, Outputs, RawArgument};
use crate::cuda::memory::{BufferMut, BufferSpec, Span, named, order};
use crate::cuda::{Doing, LoadedKernel, driver};
use crate::{ArgumentError, Error, Parameter, Role, Transform, TransformKernel};

static OUTPUTS: [Parameter; Transform::MAX_OUTPUTS] =
    [named("output 0"), named("output 1"), named("output 2"), named("output 3")];

/// A transform with its kernel selected and compiled. It borrows no buffer, and runs any number of
/// times, from any thread.
///
/// ```
/// use tilebake::InPlace;
///
/// #[tilebake::transform_kernels(
///     name = "axpy",
///     arch = "sm80",
///     dtype = "f32",
///     expression = |a: Scalar, x, y| a * x + y,
/// )]
/// mod kernels {}
///
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
/// #   tilebake_emulator::install(tilebake_emulator::Model::A100)?;
///     let ctx = tilebake::context(0)?;
///     let stream = ctx.default_stream();
///     let axpy = kernels::SET.load(&ctx)?.plan_transform(kernels::AXPY.with_len(3))?;
///
///     let x = stream.clone_htod(&[1.0f32, 2.0, 3.0])?;
///     let mut y = stream.clone_htod(&[1.0f32; 3])?;
///     axpy.run(&stream, (10.0, &x, InPlace(0)), &mut y)?;
///     assert_eq!(stream.clone_dtoh(&y)?, [11.0, 21.0, 31.0]);
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct TransformPlan {
    pub(super) context: Arc<CudaContext>,
    pub(super) transform: Transform,
    pub(super) loaded: LoadedKernel<TransformKernel>,
}

impl TransformPlan {
    /// The transform.
    pub fn transform(&self) -> Transform {
        self.transform
    }

    plan_accessors!(TransformKernel, loaded);

    /// Enqueues the transform on the first [`Transform::len`] items of each buffer, and all of each table.
    ///
    /// `arguments` are the closure's, without the indices. The buffers can be dropped, or used on
    /// another stream, as soon as this returns: cudarc's events order that after the kernel.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if the arguments or outputs are not those of the closure, if a
    /// buffer is too short, of another type or from another context, or if the stream is from another
    /// context or is being captured.
    pub fn run(
        &self,
        stream: &CudaStream,
        arguments: impl Arguments,
        mut outputs: impl Outputs,
    ) -> Result<(), Error> {
        self.run_buffers(stream, arguments.all(), outputs.all())
    }

    /// It has no type parameters, so a program has one copy of it.
    fn run_buffers(
        &self,
        stream: &CudaStream,
        arguments: [Option<Value<'_>>; Transform::MAX_PARAMETERS],
        mut outputs: [Option<&mut dyn BufferMut>; Transform::MAX_OUTPUTS],
    ) -> Result<(), Error> {
        let parameters = self.transform().parameters();
        let counts = [arguments.iter().flatten().count(), outputs.iter().flatten().count()];
        self.check_call(stream, counts)?;
        for (spec, output) in self.outputs().zip(outputs.iter().flatten()) {
            spec.check(&self.context, &**output)?;
        }
        for (parameter, value) in parameters.iter().zip(arguments.iter().flatten()) {
            let spec = self.spec(parameter);
            match (parameter.role(), *value) {
                (Role::Scalar, Value::Number(_)) => {}
                (Role::Scalar, _) => spec.refuse(ArgumentError::NotAScalar(spec.dtype))?,
                (_, Value::Number(_)) => spec.refuse(ArgumentError::NotABuffer)?,
                (_, Value::Buffer(input)) => spec.check(&self.context, input)?,
                (Role::PerItem, Value::Output(number)) => {
                    match outputs.iter().flatten().nth(number) {
                        Some(output) => spec.check(&self.context, &**output)?,
                        None => spec.refuse(ArgumentError::NoSuchOutput)?,
                    }
                }
                (_, Value::Output(_)) => spec.refuse(ArgumentError::NotPerItem)?,
            }
        }
        let input_homes = arguments.iter().flatten().filter_map(|value| match value {
            Value::Buffer(input) => Some(input.home()),
            Value::Output(_) | Value::Number(_) => None,
        });
        let output_homes = outputs.iter().flatten().map(|output| output.home());
        order::check_events(stream, input_homes.chain(output_homes))?;

        // Taking an address makes the stream wait for the buffer's earlier uses. Dropping the guard
        // that comes with it records this use, so the guards live until after the launch.
        let written =
            outputs.each_mut().map(|output| output.as_mut().map(|output| output.write_on(stream)));
        let addresses =
            written.each_ref().map(|output| output.as_ref().map_or(0, |output| output.0));
        let mut guards = [const { None }; Transform::MAX_PARAMETERS];
        let mut raw = [RawArgument::Address(0); Transform::MAX_PARAMETERS];
        for (index, value) in arguments.into_iter().flatten().enumerate() {
            raw[index] = match value {
                Value::Buffer(input) => {
                    let address = guards[index].insert(input.read_on(stream)).0;
                    if parameters[index].role() == Role::Table {
                        RawArgument::Table(address, input.elements())
                    } else {
                        RawArgument::Address(address)
                    }
                }
                Value::Output(number) => RawArgument::Address(addresses[number]),
                Value::Number(number) => number,
            };
        }
        stream.context().check_err().doing("wait for the operands")?;
        // SAFETY: each buffer is cudarc's own, on this context, and has the type and length that the
        // transform needs. The outputs are borrowed exclusively, and the events order any later use.
        unsafe { self.run_raw(stream, &raw[..counts[0]], &addresses[..counts[1]]) }
    }

    /// Enqueues the transform on raw addresses, without cudarc's events. This is the form to capture
    /// in a graph.
    ///
    /// An output may be at the address of an input whose items have its size.
    ///
    /// # Errors
    ///
    /// Before anything is launched, if the arguments or outputs are not those of the closure, if an
    /// address is null or not aligned to its element, if an output overlaps a buffer in any other way,
    /// or if the stream belongs to another context.
    ///
    /// # Safety
    ///
    /// Each address must point to as many elements of its type as it is taken for, which this plan's context can
    /// access. Until the kernel has finished, and every replay of a graph that captured it, they must
    /// stay allocated, nothing else may write them, and nothing else may read the outputs.
    pub unsafe fn run_raw(
        &self,
        stream: &CudaStream,
        arguments: &[RawArgument],
        outputs: &[CUdeviceptr],
    ) -> Result<(), Error> {
        self.check_call(stream, [arguments.len(), outputs.len()])?;
        let mut args = self.pack(arguments, outputs)?;
        if args.len == 0 {
            return Ok(());
        }
        let blocks = match self.kernel().policy() {
            policy if policy.algorithm.is_for_rows() => self.estimate().blocks(),
            policy => (args.len + u64::from(args.shift)).div_ceil(policy.tile().into()),
        };
        driver::make_current(&self.context)?;
        // SAFETY: the function is this context's and takes these arguments. The caller vouches for
        // the addresses.
        unsafe { self.loaded.enqueue(stream, blocks as u32, &mut [(&raw mut args).cast()]) }
    }

    fn check_call(
        &self,
        stream: &CudaStream,
        [arguments, outputs]: [usize; 2],
    ) -> Result<(), Error> {
        let transform = self.transform();
        if *stream.context() != self.context {
            Err(Error::ForeignStream)
        } else if [arguments, outputs] != [transform.parameters().len(), transform.outputs()] {
            Err(Error::ArgumentCount { transform, arguments, outputs })
        } else {
            Ok(())
        }
    }

    fn spec(&self, parameter: &'static Parameter) -> BufferSpec {
        let dtype = self.transform.parameter_dtype(parameter);
        BufferSpec { parameter, dtype, len: self.transform.parameter_len(parameter) }
    }

    fn outputs(&self) -> impl Iterator<Item = BufferSpec> {
        let len = self.transform.len();
        let dtypes = (0..).map_while(|number| self.transform.output_dtype(number));
        OUTPUTS.iter().zip(dtypes).map(move |(parameter, dtype)| BufferSpec {
            parameter,
            dtype,
            len,
        })
    }

    fn pack(
        &self,
        arguments: &[RawArgument],
        outputs: &[CUdeviceptr],
    ) -> Result<TransformArgs, Error> {
        let kernel = self.kernel();
        let transform = self.transform;
        let mut args = TransformArgs { len: transform.len() as u64, ..TransformArgs::default() };
        let mut spans = [None::<Span>; Transform::MAX_OUTPUTS + Transform::MAX_PARAMETERS];
        let (written, read) = spans.split_at_mut(Transform::MAX_OUTPUTS);
        for (number, (spec, &address)) in self.outputs().zip(outputs).enumerate() {
            let span = spec.at(address)?;
            written.iter().flatten().try_for_each(|&earlier| span.check_apart(earlier))?;
            (written[number], args.outputs[number]) = (Some(span), address);
        }
        for (number, (parameter, &argument)) in
            transform.parameters().iter().zip(arguments).enumerate()
        {
            let spec = self.spec(parameter);
            let role = parameter.role();
            let span = match (role, argument) {
                (Role::Scalar, _) => {
                    let bits = argument.bits(spec.dtype);
                    args.parameters[number] = bits
                        .map_or_else(|| spec.refuse(ArgumentError::NotAScalar(spec.dtype)), Ok)?;
                    continue;
                }
                (Role::Table, RawArgument::Table(address, len)) => {
                    BufferSpec { len, ..spec }.at(address)?
                }
                (_, RawArgument::Address(address)) if role != Role::Table => spec.at(address)?,
                _ => spec.refuse(ArgumentError::NotABuffer)?,
            };
            let is_in_place = |output: &&Span| role == Role::PerItem && output.coincides(span);
            let mut others = written.iter().flatten().filter(|output| !is_in_place(output));
            others.try_for_each(|output| output.check_apart(span))?;
            (args.parameters[number], args.lengths[number]) = (span.address, span.spec.len as u64);
            read[number] = matches!(role, Role::PerItem | Role::PerColumn).then_some(span);
        }

        let phase = |span: &Span| (span.address / span.spec.dtype.bytes() as u64) as u32;
        let mut phases = spans.iter().flatten().map(phase);
        // Tiles can be shifted to suit the first output. Rows start where they do.
        let first = if transform.has_rows() {
            transform.columns() as u32
        } else {
            phases.next().unwrap_or(0)
        };
        let vector = kernel.policy().vector;
        let shift = if transform.has_rows() { 0 } else { first % kernel.alignment() };
        let aligned = phases.chain([first]).all(|phase| phase % vector == shift % vector);
        let columns = transform.columns() as u64;
        Ok(TransformArgs { shift, aligned: aligned.into(), columns, ..args })
    }
}
