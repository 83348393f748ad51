//! How a call gives a transform its slices and scalars: as tuples, in the closure's order.

use tilebake_dispatch::internal::{Elements, Given};
use tilebake_dispatch::{InPlace, Transform};

use self::sealed::{Buffer, BufferMut, List, ListMut, One, Value};
use crate::Element;
use crate::element::Slice;

pub(super) mod sealed {
    use super::{Given, Slice, Transform};

    #[derive(Clone, Copy)]
    pub enum Value<'a> {
        Slice(Slice<'a>),
        Other(Given),
    }

    pub trait Buffer {
        fn slice(&self) -> Slice<'_>;
    }

    pub trait BufferMut {
        fn writable(&mut self) -> Slice<'_>;
    }

    pub trait One {
        fn value(&self) -> Value<'_>;
    }

    pub trait List {
        fn all(&self) -> [Option<Value<'_>>; Transform::MAX_PARAMETERS];
    }

    pub trait ListMut {
        fn all(&mut self) -> [Option<Slice<'_>>; Transform::MAX_OUTPUTS];
    }
}

/// One argument of a transform: a reference to a slice, array or `Vec` of an [`Element`],
/// [`InPlace`], or for a scalar an `f32`, `f64`, `i32`, `u32`, `i64` or `usize`.
pub trait Argument: One {}

/// All of them: one [`Argument`], or a tuple of up to eight.
pub trait Arguments: List {}

/// Where a transform writes: a mutable reference to a slice, array or `Vec`, or a tuple of them.
pub trait Outputs: ListMut {}

impl<T: One> Argument for T {}
impl<T: List> Arguments for T {}
impl<T: ListMut> Outputs for T {}

pub(super) fn elements(slice: Slice<'_>) -> Elements {
    Elements { dtype: slice.dtype, len: slice.len }
}

impl Value<'_> {
    pub(super) fn given(self) -> Given {
        match self {
            Self::Slice(slice) => Given::Buffer(elements(slice)),
            Self::Other(given) => given,
        }
    }
}

macro_rules! buffers {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Element, $($generics)*> Buffer for $type {
            fn slice(&self) -> Slice<'_> {
                Slice::new(self)
            }
        }

        impl<T: Element, $($generics)*> BufferMut for $type {
            fn writable(&mut self) -> Slice<'_> {
                Slice::writable(self)
            }
        }
    )*};
}

buffers!([] [T], [const N: usize] [T; N], [] Vec<T>, [] Box<[T]>, [] &mut [T]);

impl<B: Buffer + ?Sized> Buffer for &B {
    fn slice(&self) -> Slice<'_> {
        (**self).slice()
    }
}

impl<B: Buffer + ?Sized> One for &B {
    fn value(&self) -> Value<'_> {
        Value::Slice((**self).slice())
    }
}

impl One for InPlace {
    fn value(&self) -> Value<'_> {
        Value::Other(Given::InPlace(self.0))
    }
}

macro_rules! numbers {
    ($($type:ty => $variant:ident),*) => {$(
        impl One for $type {
            fn value(&self) -> Value<'_> {
                Value::Other(Given::$variant((*self).into()))
            }
        }
    )*};
}

numbers!(f32 => Float, f64 => Float, i32 => Integer, u32 => Integer, i64 => Integer);

impl One for usize {
    /// Past the greatest i64, only a float can take it.
    fn value(&self) -> Value<'_> {
        Value::Other(i64::try_from(*self).map_or(Given::Float(*self as f64), Given::Integer))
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

impl<B: BufferMut + ?Sized> ListMut for &mut B {
    fn all(&mut self) -> [Option<Slice<'_>>; Transform::MAX_OUTPUTS] {
        padded([self.writable()])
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
        impl<$($item: BufferMut + ?Sized),*> ListMut for ($(&mut $item,)*) {
            fn all(&mut self) -> [Option<Slice<'_>>; Transform::MAX_OUTPUTS] {
                padded([$(self.$field.writable()),*])
            }
        }
    )*};
}

lists! {
    [] [A 0] [A 0 B 1] [A 0 B 1 C 2] [A 0 B 1 C 2 D 3] [A 0 B 1 C 2 D 3 E 4] [A 0 B 1 C 2 D 3 E 4 F 5]
    [A 0 B 1 C 2 D 3 E 4 F 5 G 6] [A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7]
}
mutable_lists!([A 0] [A 0 B 1] [A 0 B 1 C 2] [A 0 B 1 C 2 D 3]);
