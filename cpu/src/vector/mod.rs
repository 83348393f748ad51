//! Loops in Rust that are compiled once for each instruction set.
//!
//! A [`Kernel`] works on short arrays, which the compiler turns into vectors. A [`Unit`] does the few
//! things that it would not find by itself. Neither changes any result, except that the
//! functions of `math` use FMA where there is one.

mod compensated;
mod item;
#[cfg(target_arch = "x86_64")]
mod x86;

use half::f16;
use half::slice::HalfFloatSliceExt;

pub(crate) use self::compensated::Compensated;
pub use self::item::Item;
use crate::Isa;

/// Proof that this processor has some instructions. Arrays have a multiple of 16 elements.
pub trait Unit: Copy {
    /// Whether `mul_add` is one instruction.
    #[inline(always)]
    fn has_fma(self) -> bool {
        cfg!(any(target_arch = "aarch64", target_feature = "fma"))
    }

    #[inline(always)]
    fn widen_f16<const N: usize>(self, narrow: [f16; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        narrow.convert_to_f32_slice(&mut wide);
        wide
    }

    #[inline(always)]
    fn narrow_f16<const N: usize>(self, wide: [f32; N]) -> [f16; N] {
        let mut narrow = [f16::ZERO; N];
        narrow.convert_from_f32_slice(&wide);
        narrow
    }

    /// Asks for a line that will soon be read. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// Writes whole cache lines without reading them first, and leaves them out of the caches.
    ///
    /// # Safety
    ///
    /// `to` must be writable and start a line. The thread must call `end_streams` before anything
    /// else touches that memory.
    #[inline(always)]
    unsafe fn stream<T: Item, const N: usize>(self, to: *mut [T; N], items: [T; N]) {
        // SAFETY: as the caller promises.
        unsafe { to.write(items) }
    }
}

/// What every processor of the target has, which on AArch64 includes NEON.
#[derive(Clone, Copy)]
struct Baseline;

impl Unit for Baseline {}

/// Orders this thread's [`Unit::stream`]s before whatever it does next.
#[inline]
pub(crate) fn end_streams() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// A loop over what an `A` describes.
pub trait Kernel<A> {
    /// It must be `#[inline(always)]`, as must all that it calls, to get the unit's instructions.
    fn run(unit: impl Unit, args: &A);
}

/// # Safety
///
/// The processor must have the instructions.
pub unsafe fn launch<K: Kernel<A>, A>(isa: Isa, args: &A) {
    match isa {
        // SAFETY: as the caller promises.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => unsafe { x86::on_avx512::<K, A>(args) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => unsafe { x86::on_avx2::<K, A>(args) },
        #[cfg(not(target_arch = "x86_64"))]
        Isa::Avx512 | Isa::Avx2 => unreachable!("only x86-64 has {isa}"),
        Isa::Neon | Isa::Portable => on_baseline::<K, A>(args),
    }
}

#[inline(never)]
fn on_baseline<K: Kernel<A>, A>(args: &A) {
    K::run(Baseline, args);
}

/// As `array::from_fn`, which is not always inlined.
#[inline(always)]
pub(crate) fn lanes<T: Copy + Default, const N: usize>(mut of: impl FnMut(usize) -> T) -> [T; N] {
    let mut all = [T::default(); N];
    let mut lane = 0;
    while lane < N {
        all[lane] = of(lane);
        lane += 1;
    }
    all
}

/// Joins the halves of 16 or 32 lanes, again and again.
#[inline(always)]
pub(crate) fn fold<T: Copy + Default, const N: usize>(all: [T; N], join: impl Fn(T, T) -> T) -> T {
    const { assert!(N == 16 || N == 32) };
    // So that the order of these joins does not shape the loop before them.
    let all = std::hint::black_box(all);
    let all: [T; 16] =
        lanes(|lane| if N == 16 { all[lane] } else { join(all[lane], all[lane + N / 2]) });
    let all: [T; 8] = lanes(|lane| join(all[lane], all[lane + 8]));
    let all: [T; 4] = lanes(|lane| join(all[lane], all[lane + 4]));
    join(join(all[0], all[2]), join(all[1], all[3]))
}
