//! What four warps do together on Hopper: `wgmma`, and trading registers.

use std::fmt;

use tilebake_dispatch::DType;

use super::number::type_name;
use super::{Builder, Number, Shared, Sum, U32, U64, Vector};

pub(crate) const WARPGROUP_SIZE: u32 = 128;

/// A swizzled operand of `wgmma` in shared memory (PTX ISA, "Matrix Descriptor Format").
#[derive(Clone, Copy)]
pub(crate) struct Descriptor<'k> {
    /// The address and the leading offset, in units of 16 bytes.
    low: U32<'k>,
    /// The stride offset and the swizzle.
    high: u32,
    /// Whether m or n, and not k, is contiguous.
    transposed: bool,
}

impl<'k> Descriptor<'k> {
    const UNIT_BYTES: u32 = 16;

    /// For rows of 32, 64 or 128 bytes. `panel_bytes` is the way to the columns that follow those of
    /// a row, which only a transposed operand reaches.
    #[track_caller]
    pub(crate) fn new(
        start: Shared<'k>,
        row_bytes: u32,
        panel_bytes: u32,
        transposed: bool,
    ) -> Self {
        // In a cluster, the upper bits of an address name the block.
        let address = (start.address() & 0x3ffff) / Self::UNIT_BYTES;
        let leading = if transposed { panel_bytes / Self::UNIT_BYTES } else { 1 };
        let swizzle = 1 + (128 / row_bytes).ilog2();
        let high = (8 * row_bytes / Self::UNIT_BYTES) | swizzle << 30;
        Self { low: address | leading << 16, high, transposed }
    }

    /// The same layout `count * bytes` further on. No carry leaves the address's field.
    #[track_caller]
    pub(crate) fn strided(self, bytes: u32, count: U32<'k>) -> Self {
        Self { low: self.low + count * (bytes / Self::UNIT_BYTES), ..self }
    }

    #[track_caller]
    pub(crate) fn plus(self, bytes: u32) -> Self {
        self.strided(bytes, self.low.k.constant(1))
    }

    #[track_caller]
    fn bits(self) -> U64<'k> {
        self.low.k.compute("mov.b64", format_args!("{{{},{}}}", self.low, self.high))
    }
}

/// Multiplies that are being issued, after a fence and before a commit.
pub(crate) struct OpenBatch<'k>(&'k Builder);

impl<'k> OpenBatch<'k> {
    /// Multiplies 64 rows of A by the columns of B that `sums` has room for, over 32 bytes of K.
    /// Unless `accumulate` is set, the product replaces the sums.
    #[track_caller]
    pub(crate) fn multiply(
        &self,
        dtype: DType,
        sums: &[Sum<'k>],
        [a, b]: [Descriptor<'k>; 2],
        accumulate: bool,
    ) {
        let transposes = [a.transposed, b.transposed];
        self.issue(dtype, sums, format_args!("{},{}", a.bits(), b.bits()), &transposes, accumulate);
    }

    /// The same with each warp's 16 rows of A in its registers, as `mma` takes them. They too may not
    /// be touched until a wait covers the batch.
    #[track_caller]
    pub(crate) fn multiply_registers(
        &self,
        dtype: DType,
        sums: &[Sum<'k>],
        (a, b): (&[Number<'k>], Descriptor<'k>),
        accumulate: bool,
    ) {
        self.issue(
            dtype,
            sums,
            format_args!("{},{}", Vector(a), b.bits()),
            &[b.transposed],
            accumulate,
        );
    }

    #[track_caller]
    fn issue(
        &self,
        dtype: DType,
        sums: &[Sum<'k>],
        factors: fmt::Arguments<'_>,
        transposes: &[bool],
        accumulate: bool,
    ) {
        let (n, depth) = (2 * sums.len(), 32 / dtype.bytes());
        let input = if dtype == DType::F32 { "tf32" } else { type_name(dtype) };
        let types = format!("{}.{input}.{input}", type_name(dtype.sum_type()));
        // Floats have a sign for each factor, and those of 16 bits can be transposed.
        let mut options = String::from(if dtype == DType::I8 { "" } else { ",1,1" });
        if dtype.bytes() == 2 {
            options
                .extend(transposes.iter().map(|&transposed| if transposed { ",1" } else { ",0" }));
        }
        let sums: Vec<_> = sums.iter().map(|sum| sum.peek()).collect();
        let (sums, accumulate) = (Vector(&sums), u8::from(accumulate));
        self.0.emit(format_args!(
            "wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{types} {sums},{factors},{accumulate}{options}"
        ));
    }
}

impl Builder {
    /// Starts one group of multiplies. Their sums may not be touched until a wait covers it.
    #[track_caller]
    pub(crate) fn start_batch<'k>(&'k self, issue: impl FnOnce(&OpenBatch<'k>)) {
        self.require(8, 0);
        self.emit(format_args!("wgmma.fence.sync.aligned"));
        issue(&OpenBatch(self));
        self.emit(format_args!("wgmma.commit_group.sync.aligned"));
    }

    /// Waits for all but the newest `pending` batches.
    #[track_caller]
    pub(crate) fn wait_batches(&self, pending: u32) {
        self.emit(format_args!("wgmma.wait_group.sync.aligned {pending}"));
    }

    /// Returns all but this many registers of each of the warpgroup's threads to the block's pool.
    #[track_caller]
    pub(crate) fn shrink_registers(&self, count: u32) {
        self.emit(format_args!("setmaxnreg.dec.sync.aligned.u32 {count}"));
    }

    /// Waits until the pool can bring each of the warpgroup's threads up to this many registers.
    #[track_caller]
    pub(crate) fn grow_registers(&self, count: u32) {
        self.emit(format_args!("setmaxnreg.inc.sync.aligned.u32 {count}"));
    }
}
