//! From a call's buffers and scalars to the parameter of its kernel.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdeviceptr;
use tilebake_dispatch::internal::{Elements, Given, OUTPUTS, RowArgs};

use super::RawArgument;
use super::arguments::elements;
use super::arguments::sealed::Value;
use crate::cuda::memory::buffer::sealed::BufferMut;
use crate::cuda::memory::span::{BufferSpec, Span};
use crate::{ArgumentError, Error, Parameter, Role, Transform, TransformKernel};

fn input(transform: &Transform, parameter: &'static Parameter) -> BufferSpec {
    BufferSpec {
        parameter,
        dtype: transform.parameter_dtype(parameter),
        len: transform.parameter_len(parameter),
    }
}

fn outputs(transform: &Transform) -> impl Iterator<Item = BufferSpec> {
    let spec = |(number, parameter)| {
        let dtype = transform.output_dtype(number)?;
        Some(BufferSpec { parameter, dtype, len: transform.output_len(number) })
    };
    OUTPUTS.iter().enumerate().map_while(spec)
}

/// Whether safe code may run the transform on these.
#[inline]
pub(super) fn check_buffers(
    context: &CudaContext,
    transform: &Transform,
    arguments: &[Option<Value<'_>>; Transform::MAX_PARAMETERS],
    outputs: &[Option<&mut dyn BufferMut>; Transform::MAX_OUTPUTS],
) -> Result<(), Error> {
    let counts = [arguments.iter().flatten().count(), outputs.iter().flatten().count()];
    let given = arguments.map(|own| own.and_then(Value::given).unwrap_or(Given::Integer(0)));
    let nothing = Elements { dtype: transform.dtype(), len: 0 };
    let written =
        outputs.each_ref().map(|own| own.as_ref().map_or(nothing, |own| elements(&**own)));
    transform.check_call(&given[..counts[0]], &written[..counts[1]])?;

    for (spec, output) in self::outputs(transform).zip(outputs.iter().flatten()) {
        spec.check_context(context, &**output)?;
    }
    for (parameter, value) in transform.parameters().iter().zip(arguments.iter().flatten()) {
        if let Value::Buffer(input) = *value {
            self::input(transform, parameter).check_context(context, input)?;
        }
    }
    Ok(())
}

#[inline]
pub(super) fn pack(
    kernel: &TransformKernel,
    transform: &Transform,
    arguments: &[RawArgument],
    addresses: &[CUdeviceptr],
) -> Result<RowArgs, Error> {
    transform.check_counts(arguments.len(), addresses.len())?;
    let columns = transform.columns();
    let mut args = RowArgs::default();
    // Tiles can be shifted to suit the first output. Rows start where they do.
    let mut phases = Phases { first: transform.has_rows().then_some(0), differences: 0 };

    let mut written = [None::<Span>; Transform::MAX_OUTPUTS];
    for (number, (spec, &address)) in outputs(transform).zip(addresses).enumerate() {
        let pitch = transform.output_pitch(number);
        let span = spec.at(address)?.in_rows(columns, pitch);
        written.iter().flatten().try_for_each(|&earlier| span.check_apart(earlier))?;
        written[number] = Some(span);
        args.items.outputs[number] = address;
        args.output_pitches[number] = pitch as u32;
        if transform.placement(number).has_items() {
            phases.add(span);
        }
    }
    for (number, (parameter, &argument)) in transform.parameters().iter().zip(arguments).enumerate()
    {
        let spec = input(transform, parameter);
        let pitch = transform.pitch(parameter);
        let role = parameter.role();
        let span = match (role, argument) {
            (Role::Scalar, _) => {
                let refuse = || spec.refuse(ArgumentError::NotAScalar(spec.dtype));
                let given = argument.number().map_or_else(refuse, Ok)?;
                args.items.parameters[number] = transform.scalar_bits(parameter, given)?;
                continue;
            }
            (Role::Table, RawArgument::Table(address, len)) => {
                BufferSpec { len, ..spec }.at(address)?
            }
            (_, RawArgument::Address(address)) if role != Role::Table => {
                spec.at(address)?.in_rows(columns, pitch)
            }
            _ => spec.refuse(ArgumentError::NotABuffer)?,
        };
        for (nth, output) in written.iter().flatten().enumerate() {
            if !output.coincides(span) || transform.check_in_place(parameter, nth).is_err() {
                output.check_apart(span)?;
            }
        }
        args.items.parameters[number] = span.address;
        args.items.lengths[number] = span.spec.len as u64;
        args.parameter_pitches[number] = pitch as u32;
        if matches!(role, Role::PerItem | Role::Matrix | Role::PerColumn) {
            phases.add(span);
        }
    }

    if transform.has_rows() {
        let items = (0..transform.outputs()).filter(|&nth| transform.placement(nth).has_items());
        let pitches = items.map(|nth| args.output_pitches[nth]).chain(args.parameter_pitches);
        phases.differences |= pitches.fold(columns as u32, |all, pitch| all | pitch);
    }
    args.items.len = transform.len() as u64;
    args.items.columns = columns as u64;
    args.items.shift = phases.first.unwrap_or(0) % kernel.alignment();
    args.items.aligned = phases.differences.is_multiple_of(kernel.policy().vector).into();
    args.indexed_rows = transform.indexed_rows().unwrap_or(0) as u64;
    Ok(args)
}

/// Where the buffers that are accessed in vectors start, each counted in its own elements.
struct Phases {
    first: Option<u32>,
    /// The bits in which any differs from the first.
    differences: u32,
}

impl Phases {
    fn add(&mut self, span: Span) {
        let phase = (span.address / span.spec.dtype.bytes() as u64) as u32;
        self.differences |= phase ^ *self.first.get_or_insert(phase);
    }
}
