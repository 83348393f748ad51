//! Loops in Rust that are compiled once for each instruction set.
//!
//! A [`Kernel`] works on short arrays, which the compiler turns into vectors. A [`Unit`] does the few
//! things that it would not find by itself. Neither changes any result, except that the
//! functions of `math` use FMA where there is one.

#[cfg(target_arch = "x86_64")]
mod abreast;
#[cfg(target_arch = "x86_64")]
mod avx2_bf16;
#[cfg(target_arch = "x86_64")]
mod avx512_bf16;
mod compensated;
mod item;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::hint::black_box;
use std::mem::MaybeUninit;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

pub(crate) use self::compensated::Compensated;
pub use self::item::Item;
use crate::Isa;
use crate::element::Number;
use crate::math::Function;
use crate::memory::CACHE_LINE_BYTES;

/// Something for each value of a 16-bit type.
pub type Answers = [u16; 1 << 16];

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

    #[inline(always)]
    fn widen_bf16<const N: usize>(self, narrow: [bf16; N]) -> [f32; N] {
        lanes(|lane| narrow[lane].widen())
    }

    #[inline(always)]
    fn narrow_bf16<const N: usize>(self, wide: [f32; N]) -> [bf16; N] {
        lanes(|lane| Item::round(wide[lane]))
    }

    /// In whichever order of lanes is quickest.
    #[inline(always)]
    fn widen_bf16_unordered(self, narrow: [bf16; 32]) -> [f32; 32] {
        self.widen_bf16(narrow)
    }

    /// Puts such lanes back in order.
    #[inline(always)]
    fn narrow_bf16_unordered(self, wide: [f32; 32]) -> [bf16; 32] {
        self.narrow_bf16(wide)
    }

    /// Adds the quarters of a group's lanes, as `fold` would.
    #[inline(always)]
    fn sum_to_eight(self, terms: [f32; 32]) -> [f32; 8] {
        fold_to_eight(terms, |a, b| a + b)
    }

    /// A function of each item of a group.
    #[inline(always)]
    fn apply<F: Function>(self, values: [f32; 32]) -> [f32; 32] {
        lanes(
            #[inline(always)]
            |lane| F::of(values[lane], self.has_fma()),
        )
    }

    /// The answer for each item.
    #[inline(always)]
    fn look_up<const N: usize>(self, answers: &Answers, items: [u16; N]) -> [u16; N] {
        lanes(|lane| answers[usize::from(items[lane])])
    }

    /// Asks for a line that will soon be read. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// Writes whole cache lines without reading them first, and leaves them out of the caches.
    ///
    /// # Safety
    ///
    /// `T` must be a number, and `to` be writable and start a line. The thread must call `end_streams` before anything
    /// else touches that memory.
    #[inline(always)]
    unsafe fn stream<T: Copy, const N: usize>(self, to: *mut [T; N], items: [T; N]) {
        // SAFETY: as the caller promises.
        unsafe { to.write(items) }
    }
}

/// What every processor of the target has, which on AArch64 includes NEON.
#[derive(Clone, Copy)]
struct Baseline;

impl Unit for Baseline {}

/// [`Unit::stream`] for one line, with what every processor of the target has.
///
/// # Safety
///
/// As for that.
#[inline]
pub(crate) unsafe fn stream_line(to: *mut u8, line: [u8; CACHE_LINE_BYTES]) {
    // SAFETY: as the caller promises. Every x86-64 has the instruction.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for (at, part) in line.as_chunks::<16>().0.iter().enumerate() {
            use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};
            _mm_stream_si128(to.cast::<__m128i>().add(at), _mm_loadu_si128(part.as_ptr().cast()));
        }
        #[cfg(not(target_arch = "x86_64"))]
        Baseline.stream(to.cast(), line);
    }
}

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

/// Aligns the caller's frame, and so the vectors that the compiler spills there. Otherwise one may
/// straddle two pages, by the chance of where the stack starts, and that slows a loop tenfold.
#[inline(always)]
pub fn align_frame() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code, reason = "it only takes up room")] u8);
    black_box(&MaybeUninit::<Line>::uninit());
}

/// Marks a path that is seldom taken, so that the compiler keeps it behind its branch.
#[cold]
#[inline]
pub(crate) fn seldom() {}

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

/// Joins the halves of 8, 16 or 32 lanes, again and again.
#[inline(always)]
pub(crate) fn fold<T: Copy + Default, const N: usize>(all: [T; N], join: impl Fn(T, T) -> T) -> T {
    let all = fold_to_eight(all, &join);
    let all: [T; 4] = lanes(|lane| join(all[lane], all[lane + 4]));
    join(join(all[0], all[2]), join(all[1], all[3]))
}

/// The first steps of [`fold`].
#[inline(always)]
pub(crate) fn fold_to_eight<T: Copy + Default, const N: usize>(
    all: [T; N],
    join: impl Fn(T, T) -> T,
) -> [T; 8] {
    const { assert!(matches!(N, 8 | 16 | 32)) };
    // So that the order of these joins does not shape the loop before them.
    let all = black_box(all);
    let half = |lane: usize| if N == 32 { join(all[lane], all[lane + N / 2]) } else { all[lane] };
    lanes(|lane| if N == 8 { all[lane] } else { join(half(lane), half(lane + 8)) })
}
