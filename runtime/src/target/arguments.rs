//! How a call gives a transform its buffers and scalars: as tuples, in the closure's order.

use tilebake_dispatch::internal::{Elements, Given};

use super::memory::Handle;
use super::{Buffer, Element};
use crate::InPlace;

/// No path outside this crate leads to it.
pub enum Value<'a> {
    Buffer(&'a Handle),
    Other(Given),
}

impl<'a> Value<'a> {
    pub(super) fn handle(&self) -> Option<&'a Handle> {
        if let Self::Buffer(handle) = *self { Some(handle) } else { None }
    }

    /// With a buffer's address.
    pub(super) fn given(&self) -> (Given, u64) {
        match *self {
            Self::Buffer(handle) => (Given::Buffer(elements(handle).0), handle.place.address),
            Self::Other(given) => (given, 0),
        }
    }
}

/// With their address.
pub(super) fn elements(handle: &Handle) -> (Elements, u64) {
    let (dtype, len) = handle.place.elements();
    (Elements { dtype, len }, handle.place.address)
}

/// One argument of a transform: a reference to a [`Buffer`], [`InPlace`], or for a scalar an `f32`,
/// `f64`, `i32`, `u32`, `i64` or `usize`.
pub trait Argument {
    #[doc(hidden)]
    fn value(&self) -> Value<'_>;
}

/// All of them: one [`Argument`], or a tuple of up to eight.
pub trait Arguments {
    #[doc(hidden)]
    fn values(&self) -> Vec<Value<'_>>;
}

/// Where a transform writes: a mutable reference to a [`Buffer`], or a tuple of up to four.
pub trait Outputs {
    #[doc(hidden)]
    fn handles(&self) -> Vec<&Handle>;
}

impl<E: Element> Argument for &Buffer<E> {
    fn value(&self) -> Value<'_> {
        Value::Buffer(&self.handle)
    }
}

macro_rules! others {
    ($($type:ty: |$own:ident| $given:expr;)*) => {$(
        impl Argument for $type {
            fn value(&self) -> Value<'_> {
                let $own = *self;
                Value::Other($given)
            }
        }
    )*};
}

others! {
    InPlace: |output| Given::InPlace(output.0);
    f32: |x| Given::Float(x.into());
    f64: |x| Given::Float(x);
    i32: |x| Given::Integer(x.into());
    u32: |x| Given::Integer(x.into());
    i64: |x| Given::Integer(x);
    usize: |x| i64::try_from(x).map_or(Given::Float(x as f64), Given::Integer);
}

impl<A: Argument> Arguments for A {
    fn values(&self) -> Vec<Value<'_>> {
        vec![self.value()]
    }
}

impl Arguments for () {
    fn values(&self) -> Vec<Value<'_>> {
        Vec::new()
    }
}

impl<E: Element> Outputs for &mut Buffer<E> {
    fn handles(&self) -> Vec<&Handle> {
        vec![&self.handle]
    }
}

/// For these types, and then for all but the first.
macro_rules! tuples {
    () => {};
    ($first:ident $($other:ident)*) => {
        #[allow(non_snake_case)]
        impl<$first: Argument, $($other: Argument),*> Arguments for ($first, $($other),*) {
            fn values(&self) -> Vec<Value<'_>> {
                let ($first, $($other),*) = self;
                vec![$first.value(), $($other.value()),*]
            }
        }

        #[allow(non_snake_case)]
        impl<$first: Outputs, $($other: Outputs),*> Outputs for ($first, $($other),*) {
            fn handles(&self) -> Vec<&Handle> {
                let ($first, $($other),*) = self;
                [$first.handles(), $($other.handles()),*].concat()
            }
        }

        tuples!($($other)*);
    };
}

tuples!(A B C D E F G H);
