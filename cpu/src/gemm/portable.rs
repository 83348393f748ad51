//! The micro-kernels in plain Rust, for processors that have no generated ones.

use std::ops::{Add, Mul};

use half::{bf16, f16};
use tilebake_dispatch::internal::{DOT_COLUMNS, DotArgs, MoveArgs, TileArgs};

use super::Routines;
use crate::Isa;
use crate::element::Number;

macro_rules! routines {
    ($($name:ident: $type:ty, $lanes:literal;)*) => {$(
        pub static $name: Routines = Routines {
            isa: Isa::Portable,
            dtype: <$type>::DTYPE,
            lanes: $lanes,
            tiles: &[&[
                tile::<$type, 1, $lanes>,
                tile::<$type, 2, $lanes>,
                tile::<$type, 3, $lanes>,
                tile::<$type, 4, $lanes>,
            ]],
            dots: &[dot::<$type, $lanes>],
            copy: copy::<$type>,
            transpose: transpose::<$type>,
        };
    )*};
}

// Two registers of 16 bytes to a vector, so that a tile takes 8 of the 16 that most processors have.
routines! {
    F16: f16, 8;
    BF16: bf16, 8;
    F32: f32, 8;
    F64: f64, 4;
}

pub(crate) trait Sum: Copy + Default + Add<Output = Self> + Mul<Output = Self> {}
impl Sum for f32 {}
impl Sum for f64 {}

unsafe fn tile<T: Number<Wide: Sum>, const LINES: usize, const LANES: usize>(args: &TileArgs) {
    // SAFETY: the caller vouches for `LINES` of X, and for `LANES` columns of V and of the sums.
    unsafe {
        let place = |line| args.sums.add(line * args.sums_pitch).cast::<[T::Wide; LANES]>();
        let mut sums = [[T::Wide::default(); LANES]; LINES];
        if args.resumes != 0 {
            sums = std::array::from_fn(|line| place(line).read());
        }
        for step in 0..args.depth {
            let v = args.v.add(step * args.v_pitch).cast::<[T; LANES]>().read().map(T::widen);
            for (line, sums) in sums.iter_mut().enumerate() {
                let x = args.x.add(line * args.x_pitch).cast::<T::Wide>().add(step).read();
                sums.iter_mut().zip(v).for_each(|(sum, v)| *sum = *sum + x * v);
            }
        }
        sums.into_iter().enumerate().for_each(|(line, sums)| place(line).write(sums));
    }
}

unsafe fn dot<T: Number<Wide: Sum>, const LANES: usize>(args: &DotArgs) {
    // SAFETY: the caller vouches for one row of A and of the sums, and for `DOT_COLUMNS` of B.
    unsafe {
        let mut sums = [[T::Wide::default(); LANES]; DOT_COLUMNS];
        for step in 0..args.depth / LANES {
            let a = args.a.cast::<[T::Wide; LANES]>().add(step).read();
            for (column, sums) in sums.iter_mut().enumerate() {
                let b = args.b.add(column * args.b_pitch).cast::<[T; LANES]>().add(step).read();
                (0..LANES).for_each(|lane| sums[lane] = sums[lane] + a[lane] * b[lane].widen());
            }
        }
        for (column, sums) in sums.into_iter().enumerate() {
            let total = args.sums.cast::<T::Wide>().add(column);
            total.write(sums.into_iter().fold(total.read(), Add::add));
        }
    }
}

/// It takes any size, and so also serves for the edges that vectors leave.
pub(crate) unsafe fn copy<T: Number>(args: &MoveArgs) {
    // SAFETY: as the caller promises.
    unsafe { relocate::<T>(args, [args.to_pitch, size_of::<T::Wide>()]) }
}

/// As for [`copy`].
pub(crate) unsafe fn transpose<T: Number>(args: &MoveArgs) {
    // SAFETY: as the caller promises.
    unsafe { relocate::<T>(args, [size_of::<T::Wide>(), args.to_pitch]) }
}

#[inline(always)]
unsafe fn relocate<T: Number>(args: &MoveArgs, [row_bytes, column_bytes]: [usize; 2]) {
    for row in 0..args.rows {
        for column in 0..args.columns {
            // SAFETY: the caller vouches for both matrices.
            unsafe {
                let value = args.from.add(row * args.from_pitch).cast::<T>().add(column).read();
                let place = args.to.add(row * row_bytes + column * column_bytes);
                place.cast::<T::Wide>().write(value.widen());
            }
        }
    }
}
