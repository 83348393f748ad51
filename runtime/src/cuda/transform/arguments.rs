//! How a call gives a transform its buffers and scalars: as tuples, in the closure's order.

use cudarc::driver::sys::CUdeviceptr;

use self::sealed::{List, ListMut, One, Value};
use crate::cuda::memory::{Buffer, BufferMut};
use crate::{DType, Transform};
pub(super) mod sealed {
    use super::{Buffer, BufferMut, RawArgument, Transform};

    #[derive(Clone, Copy)]
    pub enum Value<'a> {
        Buffer(&'a dyn Buffer),
        Output(usize),
        Number(RawArgument),
    }

    pub trait One {
        fn value(&self) -> Value<'_>;
    }

    pub trait List {
        fn all(&self) -> [Option<Value<'_>>; Transform::MAX_PARAMETERS];
    }

    pub trait ListMut {
        fn all(&mut self) -> [Option<&mut dyn BufferMut>; Transform::MAX_OUTPUTS];
    }
}

/// One argument of a transform: a reference to an [`Input`](crate::Input), [`InPlace`], or for a
/// scalar an `f32`, `f64`, `i32`, `u32`, `i64` or `usize`.
pub trait Argument: One {}

/// All of them: one [`Argument`], or a tuple of up to eight.
pub trait Arguments: List {}

/// Where a transform writes: a mutable reference to an [`Output`](crate::Output), or a tuple of them.
pub trait Outputs: ListMut {}

impl<T: One> Argument for T {}
impl<T: List> Arguments for T {}
impl<T: ListMut> Outputs for T {}

/// An input that is the output of this number, from 0, as it was before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPlace(pub usize);

/// One argument of [`TransformPlan::run_raw`](crate::TransformPlan::run_raw).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RawArgument {
    /// An input, other than a table.
    Address(CUdeviceptr),
    /// A table, and how many elements it has.
    Table(CUdeviceptr, usize),
    /// A scalar. It is rounded to a float type, and must be whole for an integer one.
    Float(f64),
    /// The same.
    Integer(i64),
}

impl RawArgument {
    /// Its bits as a scalar of this type, if it is a number that the type can stand for.
    pub(super) fn bits(self, dtype: DType) -> Option<u64> {
        match self {
            Self::Address(_) | Self::Table(..) => None,
            Self::Float(number) => dtype.bits_of_float(number),
            Self::Integer(number) => dtype.bits_of_integer(number),
        }
    }
}

impl<B: Buffer> One for &B {
    fn value(&self) -> Value<'_> {
        Value::Buffer(*self)
    }
}

impl One for InPlace {
    fn value(&self) -> Value<'_> {
        Value::Output(self.0)
    }
}

macro_rules! numbers {
    ($($type:ty => $variant:ident),*) => {$(
        impl One for $type {
            fn value(&self) -> Value<'_> {
                Value::Number(RawArgument::$variant((*self).into()))
            }
        }
    )*};
}

numbers!(f32 => Float, f64 => Float, i32 => Integer, u32 => Integer, i64 => Integer);

impl One for usize {
    /// Past the greatest i64, only a float can take it.
    fn value(&self) -> Value<'_> {
        let float = RawArgument::Float(*self as f64);
        Value::Number(i64::try_from(*self).map_or(float, RawArgument::Integer))
    }
}

fn padded<T, const N: usize, const MOST: usize>(items: [T; N]) -> [Option<T>; MOST] {
    let mut items = items.into_iter();
    std::array::from_fn(|_| items.next())
}

impl<A: One> List for A {
    fn all(&self) -> [Option<Value<'_>>; Transform::MAX_PARAMETERS] {
        padded([self.value()])
    }
}

impl<B: BufferMut> ListMut for &mut B {
    fn all(&mut self) -> [Option<&mut dyn BufferMut>; Transform::MAX_OUTPUTS] {
        padded([*self as &mut dyn BufferMut])
    }
}

macro_rules! lists {
    ($([$($item:ident $field:tt)*])*) => {$(
        impl<$($item: One),*> List for ($($item,)*) {
            fn all(&self) -> [Option<Value<'_>>; Transform::MAX_PARAMETERS] {
                padded([$(self.$field.value()),*])
            }
        }
    )*};
}

macro_rules! mutable_lists {
    ($([$($item:ident $field:tt)*])*) => {$(
        impl<$($item: BufferMut),*> ListMut for ($(&mut $item,)*) {
            fn all(&mut self) -> [Option<&mut dyn BufferMut>; Transform::MAX_OUTPUTS] {
                padded([$(self.$field as &mut dyn BufferMut),*])
            }
        }
    )*};
}

lists! {
    [] [A 0] [A 0 B 1] [A 0 B 1 C 2] [A 0 B 1 C 2 D 3] [A 0 B 1 C 2 D 3 E 4] [A 0 B 1 C 2 D 3 E 4 F 5]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6] [A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7]
}
mutable_lists!([A 0] [A 0 B 1] [A 0 B 1 C 2] [A 0 B 1 C 2 D 3]);
