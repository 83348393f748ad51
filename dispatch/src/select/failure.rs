//! A problem of any operation that no kernel can run, and the words for that.

use core::fmt;

use crate::attention::Variant;
use crate::gemm::{NearestMiss, Outline};
use crate::hardware::Label;
use crate::lookup::Lookup;
use crate::message::Message;
use crate::mismatch::Mismatch;
use crate::routing::Routing;
use crate::spmv::Spmv;
use crate::transform;

/// An operation's messages. The failure carries them, so that only a program that selects for the
/// operation links them.
#[derive(Clone, Copy)]
pub(super) struct Words<P>(fn(P, Mismatch, &Label, &mut Message));

/// They follow from the kind of problem.
impl<P> PartialEq for Words<P> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<P> Eq for Words<P> {}

/// `failures! { Variant(Problem) from constructor, .. }`, where each problem can `describe` itself and
/// `advise` on a mismatch.
macro_rules! failures {
    ($($variant:ident($problem:ty) from $constructor:ident,)*) => {
        /// A problem, and what stopped the kernel that came closest to running it.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(super) enum Failure {
            /// With [`Words`], the runtime's `Error` would grow to 128 bytes.
            Gemm(Outline, NearestMiss),
            $($variant($problem, Mismatch, Words<$problem>),)*
        }

        impl Failure {
            $(pub(super) const fn $constructor(problem: $problem, mismatch: Mismatch) -> Self {
                Self::$variant(problem, mismatch, Words($constructor))
            })*

            pub(super) const fn mismatch(&self) -> Mismatch {
                match *self {
                    Self::Gemm(_, nearest) => nearest.mismatch(),
                    $(Self::$variant(_, mismatch, _))|* => mismatch,
                }
            }

            pub(super) fn describe(&self, device: &Label, out: &mut Message) {
                match *self {
                    Self::Gemm(problem, nearest) => gemm(problem, nearest, device, out),
                    $(Self::$variant(problem, mismatch, Words(write)) => write(problem, mismatch, device, out),)*
                }
            }

            /// The same for a `const fn`, which cannot call through a pointer.
            pub(super) const fn describe_directly(&self, device: &Label, out: &mut Message) {
                match *self {
                    Self::Gemm(problem, nearest) => gemm(problem, nearest, device, out),
                    $(Self::$variant(problem, mismatch, _) => $constructor(problem, mismatch, device, out),)*
                }
            }
        }

        impl fmt::Debug for Failure {
            #[inline]
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    Self::Gemm(problem, nearest) => f.debug_tuple("Gemm").field(problem).field(nearest).finish(),
                    $(Self::$variant(problem, mismatch, _) => {
                        f.debug_tuple(stringify!($variant)).field(problem).field(mismatch).finish()
                    })*
                }
            }
        }

        $(const fn $constructor(problem: $problem, mismatch: Mismatch, device: &Label, out: &mut Message) {
            problem.describe(out.text(LEAD));
            problem.advise(mismatch, device.capability, on(device, out));
        })*
    };
}

failures! {
    Transform(transform::Outline) from transform,
    Spmv(Spmv) from spmv,
    Routing(Routing) from routing,
    Lookup(Lookup) from lookup,
    Attention(Variant) from attention,
}

const LEAD: &str = "no kernel fits ";

const fn gemm(problem: Outline, nearest: NearestMiss, device: &Label, out: &mut Message) {
    problem.describe(out.text(LEAD));
    nearest.advise(problem, device.capability, on(device, out));
}

/// What stands between the problem and the advice.
const fn on<'a>(device: &Label, out: &'a mut Message) -> &'a mut Message {
    device.describe(out.text(" on "));
    out.text(": ")
}
