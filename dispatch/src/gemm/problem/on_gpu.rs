//! A product on a GPU, reduced once to what every kernel is judged by.

use super::{Gemm, Shape, Signature, within};
use crate::compare::{greater, max, min};
use crate::estimate::{Constants, Split};
use crate::hardware::{Arch, CudaVersion, Device, Hardware, Rates};
use crate::types::{DType, Operand};

/// The multiply-adds of `wgmma` on 16-bit types, for one SM in one cycle.
pub(crate) const WGMMA_RATE: u32 = 2048;
/// Rows this far apart take the widest loads.
pub(crate) const BEST_ALIGNMENT: u64 = 16;

/// It is in the kernel's terms: a column-major product has been mirrored.
#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub(crate) constants: &'a Constants,
    /// With only the SMs that the product may use.
    pub(crate) gpu: Hardware,
    pub(crate) driver: Option<CudaVersion>,
    /// The GPU's own architecture.
    pub(crate) arch: Arch,
    pub(crate) cycle_ns: f64,
    /// One over the number of SMs.
    pub(crate) share_of_an_sm: f64,
    pub(crate) tensor_share: f64,
    pub(crate) rates: WarpRates,
    pub(crate) shared_cycles_per_byte: f64,
    pub(crate) l2_cycles_per_byte: f64,
    /// Of DRAM.
    pub(crate) sustained_bytes_per_ns: f64,
    /// Its math is the most that may be given up.
    pub(crate) signature: Signature,
    /// Its [`Signature::kind`].
    pub(crate) kind: u64,
    pub(crate) m: u64,
    pub(crate) n: u64,
    pub(crate) k: u64,
    /// That, or 0 if A and B are not to be read.
    pub(crate) depth: u32,
    /// How many products there are.
    pub(crate) count: u64,
    /// How many groups are likely to have rows: 0 if there are none.
    pub(crate) busy_groups: u64,
    /// m, n and `depth`, and `count`, as the model computes with them.
    pub(crate) extents: [f64; 3],
    pub(crate) products: f64,
    /// The rows of a likely group or else of all, and the columns.
    pub(crate) sides: [f64; 2],
    /// For A and B, the power of two, up to [`BEST_ALIGNMENT`], that all rows are a multiple of apart.
    pub(crate) alignments: [u64; 2],
    /// The bytes of A and of the Bs, in one product.
    pub(crate) input_bytes: [f64; 2],
    /// The bytes moved for each element of D.
    pub(crate) output_bytes: f64,
    /// The time to move everything once.
    pub(crate) least_dram_ns: f64,
    /// The time at the GPU's rated speed of arithmetic.
    pub(crate) arithmetic_ns: f64,
    /// The same at the speed that `wgmma` sustains.
    pub(crate) throttled_ns: f64,
    /// The time at the GPU's rated speed of arithmetic or of memory, whichever is the longer.
    pub(crate) roofline_ns: f64,
    pub(crate) split: Split,
    pub(crate) workspace_limit: u64,
    pub(crate) math_required: bool,
    pub(crate) batch_invariant: bool,
    /// Whether the caller's m is this n.
    pub(crate) is_mirrored: bool,
    pub(crate) dependent_launch: bool,
    /// Whether it is asked for as a tuner would time it: on all SMs, with the split left open, and
    /// with rows no worse aligned than dense ones.
    pub(crate) is_ordinary: bool,
}

impl<'a> Problem<'a> {
    /// For a valid product.
    pub(crate) const fn new(constants: &'a Constants, device: &Device, gemm: &Gemm) -> Self {
        let gpu = device.limited_to(gemm.sm_limit).hardware;
        let (a, a_is_worse) = alignment(gemm, Operand::A);
        let (b, b_is_worse) = alignment(gemm, Operand::B);
        let (m, n, layout, alignments) = if gemm.is_column_major() {
            (gemm.n() as u64, gemm.m() as u64, gemm.layout().mirrored(), [b, a])
        } else {
            (gemm.m() as u64, gemm.n() as u64, gemm.layout(), [a, b])
        };
        let signature = Signature { layout, ..gemm.outline.signature };
        let k = gemm.k() as u64;
        let arch = Arch::newest_for(gpu.capability);
        let rated_bytes_per_ns = max(gpu.dram_gb_per_s as u64, 1) as f64;
        let depth = if gemm.multiplies() { k as u32 } else { 0 };
        let [a_line_bytes, b_line_bytes] = signature.line_bytes(depth);
        let extents = [m as u32 as f64, n as u32 as f64, depth as f64];
        let products = gemm.outline.count as f64;
        let columns = extents[1] * signature.products() as f64;
        // One for each row while they are few, and nearly all once they are many, if routing is uneven.
        let busy_groups = match signature.group_count() {
            0 => 0,
            groups => (groups * m).div_ceil(max(groups + m - 1, 1)),
        };
        let rows = (m as u32).div_ceil(max(busy_groups, 1) as u32);
        let tensor_share = device.hardware.tensor_share();
        let mut problem = Self {
            busy_groups,
            constants,
            gpu,
            driver: device.driver,
            arch,
            tensor_share,
            rates: WarpRates::new(constants, arch, tensor_share, signature.dtype),
            sides: [rows as f64, extents[1]],
            shared_cycles_per_byte: 1.0 / constants.shared_bytes_per_cycle,
            l2_cycles_per_byte: 1.0 / constants.l2_bytes_per_cycle,
            sustained_bytes_per_ns: rated_bytes_per_ns * constants.dram_efficiency,
            cycle_ns: 1000.0 / max(gpu.clock_mhz as u64, 1) as f64,
            signature,
            kind: signature.kind(),
            m,
            n,
            k,
            depth,
            extents,
            products,
            share_of_an_sm: 1.0 / gpu.sms as f64,
            count: gemm.outline.count,
            alignments,
            output_bytes: signature.format(Operand::D).bytes(1) as f64
                * if gemm.reads_c() { 2.0 } else { 1.0 },
            input_bytes: [
                extents[0] * a_line_bytes,
                columns * b_line_bytes * max(busy_groups, 1) as u32 as f64,
            ],
            least_dram_ns: 0.0,
            arithmetic_ns: 0.0,
            throttled_ns: 0.0,
            roofline_ns: 0.0,
            split: gemm.split,
            workspace_limit: gemm.workspace_limit,
            math_required: gemm.math_required,
            batch_invariant: gemm.is_batch_invariant(),
            is_mirrored: gemm.is_column_major(),
            dependent_launch: gemm.has_dependent_launch() && device.has_dependent_launch(),
            is_ordinary: gpu.sms == device.sms()
                && matches!(gemm.split, Split::Auto)
                && gemm.multiplies()
                && !(a_is_worse || b_is_worse),
        };
        let bytes = problem.dram_bytes([1.0; 2]);
        let multiplies = extents[0] * columns * extents[2] * products;
        problem.arithmetic_ns =
            multiplies * problem.cycle_ns / (problem.peak_rate() as f64 * gpu.sms as f64);
        problem.throttled_ns = problem.arithmetic_ns / constants.wgmma_efficiency;
        problem.least_dram_ns = bytes / problem.sustained_bytes_per_ns;
        problem.roofline_ns = greater(problem.arithmetic_ns, bytes / rated_bytes_per_ns);
        problem
    }

    pub(crate) const fn is_within(&self, shape: &Shape) -> bool {
        within(shape.n, self.n)
            && within(shape.k, self.k)
            && within(shape.m, self.m)
            && within(shape.batch, self.count)
    }

    /// What crosses the memory bus if A and B cross it so many times.
    pub(crate) const fn dram_bytes(&self, [a_reads, b_reads]: [f64; 2]) -> f64 {
        let ([a, b], outputs) = (self.input_bytes, self.extents[0] * self.extents[1]);
        (a * a_reads + b * b_reads + outputs * self.output_bytes) * self.products
    }

    /// The multiply-adds of one SM in one cycle, with the best instructions that kernels use.
    const fn peak_rate(&self) -> u64 {
        let Rates { mma, f32, f64 } = self.arch.rates();
        let dtype = self.signature.dtype;
        if matches!(dtype, DType::F64) {
            return f64 as u64;
        } else if !self.signature.uses_tensor_cores(self.arch) {
            return f32 as u64;
        }
        let sixteen_bit = if matches!(self.arch, Arch::Sm90) { WGMMA_RATE } else { mma };
        max((tensor_rate(sixteen_bit, dtype) * self.tensor_share) as u64, f32 as u64)
    }
}

/// The multiply-adds that one SM sustains in one cycle on a product's type, by what a warp issues.
#[derive(Clone, Copy)]
pub(crate) struct WarpRates {
    pub(crate) mma: f64,
    /// For a kernel from before [`mma_peak_arch`].
    pub(crate) small_mma: f64,
    /// If it did nothing else.
    pub(crate) fma: f64,
}

impl WarpRates {
    const fn new(constants: &Constants, arch: Arch, tensor_share: f64, dtype: DType) -> Self {
        let rates = arch.rates();
        let (mma, fma) = if matches!(dtype, DType::F64) {
            (rates.f64 as f64, if arch.has_f64_tensor_cores() { rates.f64 / 2 } else { rates.f64 })
        } else {
            let dtype = if dtype.is_fp8() && arch.emulates_fp8_mma() { DType::F16 } else { dtype };
            (tensor_rate(rates.mma, dtype), rates.f32)
        };
        let mma = mma * constants.multiply_efficiency * tensor_share;
        Self {
            mma,
            small_mma: if arch.is_at_least(mma_peak_arch(dtype)) { mma / 2.0 } else { mma },
            fma: fma as f64 * constants.multiply_efficiency,
        }
    }
}

/// The architecture that brought the `mma.sync` with which it and later ones reach their peak. An older
/// kernel's instructions are half as large.
pub(crate) const fn mma_peak_arch(dtype: DType) -> Arch {
    if matches!(dtype, DType::F64) { Arch::Sm90 } else { Arch::Sm80 }
}

/// The rate of tensor cores that multiply in `dtype`, from that for 16 bits: it doubles as the type halves.
pub(crate) const fn tensor_rate(sixteen_bit: u32, dtype: DType) -> f64 {
    ((2 * sixteen_bit) >> dtype.bytes().ilog2()) as f64
}

/// The alignment of an operand's rows, and whether its pitch or strides have made that worse.
const fn alignment(gemm: &Gemm, operand: Operand) -> (u64, bool) {
    let storage = gemm.storage(operand);
    let actual = min(storage.row_alignment(), BEST_ALIGNMENT);
    (actual, actual < min(storage.format.alignment(storage.columns as u64), BEST_ALIGNMENT))
}
