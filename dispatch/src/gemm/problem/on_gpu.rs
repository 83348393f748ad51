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
    pub(crate) tensor_share: f64,
    pub(crate) shared_cycles_per_byte: f64,
    pub(crate) l2_cycles_per_byte: f64,
    /// Of DRAM.
    pub(crate) sustained_bytes_per_ns: f64,
    /// Its math is the most that may be given up.
    pub(crate) signature: Signature,
    pub(crate) m: u64,
    pub(crate) n: u64,
    pub(crate) k: u64,
    /// How many products there are.
    pub(crate) count: u64,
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
    pub(crate) multiplies: bool,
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
        let depth = if gemm.multiplies() { k } else { 0 };
        let [a_line_bytes, b_line_bytes] = signature.line_bytes(depth as u32);
        let columns = n as f64 * signature.products() as f64;
        let mut problem = Self {
            constants,
            gpu,
            driver: device.driver,
            arch,
            tensor_share: device.hardware.tensor_share(),
            shared_cycles_per_byte: 1.0 / constants.shared_bytes_per_cycle,
            l2_cycles_per_byte: 1.0 / constants.l2_bytes_per_cycle,
            sustained_bytes_per_ns: rated_bytes_per_ns * constants.dram_efficiency,
            cycle_ns: 1000.0 / max(gpu.clock_mhz as u64, 1) as f64,
            signature,
            m,
            n,
            k,
            count: gemm.outline.count(),
            alignments,
            output_bytes: signature.format(Operand::D).bytes(1) as f64
                * if gemm.reads_c() { 2.0 } else { 1.0 },
            input_bytes: [m as f64 * a_line_bytes, columns * b_line_bytes],
            least_dram_ns: 0.0,
            arithmetic_ns: 0.0,
            throttled_ns: 0.0,
            roofline_ns: 0.0,
            multiplies: gemm.multiplies(),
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
        let multiplies = m as f64 * columns * depth as f64 * problem.count as f64;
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
        let ([a, b], outputs) = (self.input_bytes, self.m as u32 as f64 * self.n as u32 as f64);
        (a * a_reads + b * b_reads + outputs * self.output_bytes) * self.count as f64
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
