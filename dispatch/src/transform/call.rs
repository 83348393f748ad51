//! The check of a call's arguments against its transform, which the GPU and the CPU share.

use core::fmt;

use super::{Placement, Transform};
use crate::gemm::call::{CallError, check_elements};
use crate::types::{DType, Format, Operand, Parameter, Role};

/// An input that is the output of this number, from 0, as it was before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPlace(pub usize);

/// What a buffer holds.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Elements {
    pub dtype: DType,
    pub len: usize,
}

/// What a call gives for one parameter.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Given {
    Buffer(Elements),
    InPlace(usize),
    Float(f64),
    Integer(i64),
}

/// Stands in errors for a buffer that no closure names, such as an output.
pub const fn named(name: &'static str) -> Parameter {
    Parameter::new(0, name, Role::PerItem, None)
}

/// What errors call each output.
pub static OUTPUTS: [Parameter; Transform::MAX_OUTPUTS] =
    [named("output 0"), named("output 1"), named("output 2"), named("output 3")];

#[doc(hidden)]
impl Transform {
    /// Whether these are all that it takes, so that a kernel stays inside them and no item reads what
    /// another writes. It has been validated, and the outputs share no memory with anything else.
    pub fn check_call(&self, arguments: &[Given], outputs: &[Elements]) -> Result<(), CallError> {
        self.check_counts(arguments.len(), outputs.len())?;
        for (number, (name, found)) in OUTPUTS.iter().zip(outputs).enumerate() {
            let dtype = self.output_dtype(number).unwrap_or(self.dtype);
            found.check(name, Elements { dtype, len: self.output_len(number) })?;
        }
        for (parameter, &given) in self.parameters().iter().zip(arguments) {
            let dtype = self.parameter_dtype(parameter);
            let needed = Elements { dtype, len: self.parameter_len(parameter) };
            match given {
                _ if parameter.role() == Role::Scalar => _ = self.scalar_bits(parameter, given)?,
                Given::Float(_) | Given::Integer(_) => {
                    return Err(ArgumentError::NotABuffer.of(parameter));
                }
                Given::Buffer(found) => found.check(parameter, needed)?,
                Given::InPlace(output) => {
                    self.check_in_place(parameter, output).map_err(|cause| cause.of(parameter))?;
                    outputs[output].check(parameter, needed)?;
                }
            }
        }
        Ok(())
    }

    pub fn check_counts(&self, arguments: usize, outputs: usize) -> Result<(), CallError> {
        if [arguments, outputs] == [self.parameters().len(), self.outputs()] {
            return Ok(());
        }
        Err(CallError::ArgumentCount { transform: *self, arguments, outputs })
    }

    /// The bits of a scalar in its parameter's type. A float is rounded, and an integer must fit.
    pub fn scalar_bits(&self, parameter: &Parameter, given: Given) -> Result<u64, CallError> {
        let dtype = self.parameter_dtype(parameter);
        let bits = match given {
            Given::Float(number) => dtype.bits_of_float(number),
            Given::Integer(number) => dtype.bits_of_integer(number),
            Given::Buffer(_) | Given::InPlace(_) => None,
        };
        bits.ok_or(ArgumentError::NotAScalar(dtype).of(parameter))
    }

    /// Whether each item of the parameter has the same place as in this output.
    pub fn check_in_place(
        &self,
        parameter: &Parameter,
        output: usize,
    ) -> Result<(), ArgumentError> {
        if !matches!(parameter.role(), Role::PerItem | Role::Matrix) {
            Err(ArgumentError::NotPerItem)
        } else if output >= self.outputs() {
            Err(ArgumentError::NoSuchOutput)
        } else if matches!(self.placement(output), Placement::Indexed | Placement::PerRow)
            || self.rows > 1 && self.pitch(parameter) != self.output_pitch(output)
        {
            Err(ArgumentError::Misplaced)
        } else {
            Ok(())
        }
    }
}

impl Elements {
    fn check(self, parameter: &'static Parameter, needed: Self) -> Result<(), CallError> {
        let (operand, format) = (Operand::Extra(parameter), Format::Plain(needed.dtype));
        check_elements(operand, format, needed.len as u64, self.dtype, self.len)
    }
}

/// What is wrong with one argument of a transform or an SpMV.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentError {
    /// It is a number and should be a buffer, or is the wrong kind of raw buffer.
    NotABuffer,
    /// It is a buffer, or a number that the scalar's type does not hold.
    NotAScalar(DType),
    /// It is [`InPlace`] of an output that does not exist.
    NoSuchOutput,
    /// It is in place of an output, and other items would read what one item writes.
    NotPerItem,
    /// It is in place of an output that has another pitch, indexed rows, or one value for each row.
    Misplaced,
    /// It must start at a multiple of this many bytes, and does not.
    Misaligned(usize),
    /// It shares memory with the argument of this name, other than by being computed in place.
    Overlap(&'static str),
}

impl ArgumentError {
    #[doc(hidden)]
    pub const fn of(self, parameter: &Parameter) -> CallError {
        CallError::Argument { name: parameter.name(), cause: self }
    }
}

impl fmt::Display for ArgumentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotABuffer => {
                f.write_str("must be a buffer; arguments go in the closure's order")
            }
            Self::NotAScalar(dtype) => write!(
                f,
                "must be a number that {dtype} holds; arguments go in the closure's order"
            ),
            Self::NoSuchOutput => {
                f.write_str("is in place of an output that does not exist; they count from 0")
            }
            Self::NotPerItem => {
                f.write_str("cannot be in place, since it has no value of its own for each item")
            }
            Self::Misplaced => f.write_str(
                "cannot be in place of that output, which has another pitch or is `Indexed` or `PerRow`",
            ),
            Self::Misaligned(bytes) => write!(f, "must start at a multiple of {bytes} bytes"),
            Self::Overlap(other) => write!(f, "overlaps `{other}`"),
        }
    }
}
