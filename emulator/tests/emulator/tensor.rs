//! Tensor maps, and the copies that use them.

use std::mem::transmute;

use cudarc::driver::sys::{self, CUresult, CUresult::*, CUtensorMapDataType as DataType};
use half::f16;
use tilebake_emulator::FaultKind::{self, *};
use tilebake_emulator::{Fault, Model, Schedule};

use crate::harness::{Gpu, wait};
use crate::twins::Shape;

#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub struct Map(pub [u8; 128]);

/// The arguments of `cuTensorMapEncodeTiled`.
#[derive(Clone)]
pub struct Tensor {
    pub data_type: DataType,
    pub size: usize,
    pub lens: Vec<usize>,
    /// In bytes, from the second axis on.
    pub strides: Vec<usize>,
    pub box_lens: Vec<usize>,
    pub steps: Vec<usize>,
    /// In bytes, 16 being none.
    pub swizzle: usize,
}

impl Tensor {
    /// Unsigned elements of `size` bytes, with each row padded to 16 bytes.
    pub fn packed(size: usize, lens: &[usize], box_lens: &[usize]) -> Self {
        let data_type = match size {
            1 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            4 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
            _ => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        };
        let strides = lens[..lens.len() - 1].iter().scan(size, |stride, len| {
            *stride = (*stride * len).next_multiple_of(16);
            Some(*stride)
        });
        let (strides, steps) = (strides.collect(), vec![1; lens.len()]);
        Self {
            data_type,
            size,
            lens: lens.into(),
            strides,
            box_lens: box_lens.into(),
            steps,
            swizzle: 16,
        }
    }

    fn encode_at(&self, map: *mut u8, address: u64) -> CUresult {
        let wide = |values: &[usize]| values.iter().map(|&value| value as u64).collect::<Vec<_>>();
        let narrow =
            |values: &[usize]| values.iter().map(|&value| value as u32).collect::<Vec<_>>();
        // SAFETY: `map` has room for a map, each list is as long as the rank asks, and the four
        // swizzles are numbered from 0.
        unsafe {
            sys::cuTensorMapEncodeTiled(
                map.cast(),
                self.data_type,
                self.lens.len() as u32,
                address as _,
                wide(&self.lens).as_ptr(),
                wide(&self.strides).as_ptr(),
                narrow(&self.box_lens).as_ptr(),
                narrow(&self.steps).as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                transmute::<u32, sys::CUtensorMapSwizzle>(self.swizzle.ilog2() - 4),
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        }
    }

    pub fn encode(&self, address: u64) -> Result<Map, CUresult> {
        let mut map = Map([0; _]);
        match self.encode_at(map.0.as_mut_ptr(), address) {
            CUDA_SUCCESS => Ok(map),
            status => Err(status),
        }
    }

    fn bytes(&self) -> usize {
        self.strides.last().unwrap_or(&self.size) * self.lens.last().unwrap()
    }

    /// For each byte of the box in shared memory, its offset in the tensor if it is in bounds.
    fn sources(&self, corner: &[i32]) -> Vec<Option<usize>> {
        let counts: Vec<_> =
            self.box_lens.iter().zip(&self.steps).map(|(len, step)| len.div_ceil(*step)).collect();
        let source = |shared: usize| {
            // By the ISA's tables, each line of 128 bytes exchanges its chunks in its own way.
            let (line, chunk) = (shared / 128, shared / 16 % 8);
            let plain = 128 * line + 16 * (chunk ^ (line % (self.swizzle / 16))) + shared % 16;
            let (mut index, mut offset) = (plain / self.size, plain % self.size);
            for (axis, stride) in [self.size].iter().chain(&self.strides).enumerate() {
                let at = corner[axis] + (index % counts[axis] * self.steps[axis]) as i32;
                offset += stride * usize::try_from(at).ok().filter(|&at| at < self.lens[axis])?;
                index /= counts[axis];
            }
            Some(offset)
        };
        (0..self.size * counts.iter().product::<usize>()).map(source).collect()
    }
}

/// A kernel's buffer: a tensor map, and then 4 KiB that start and end in its tile.
const TILE: usize = 4096;

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|i| ((i + seed).wrapping_mul(0x9e37_79b9) >> 11) as u8 | 1).collect()
}

/// Runs `copy` in one thread, and returns the tile and the tensor after it.
fn run(
    tensor: &Tensor,
    schedule: Schedule,
    copy: &str,
    [tile, data]: [&[u8]; 2],
) -> Result<[Vec<u8>; 2], Fault> {
    let body = format!(
        "mad.wide.u32 %d0, %t, 16, %out; mad.lo.u32 %r0, %t, 16, %tile;
        ld.global.v2.b64 {{%d1, %d2}}, [%d0+128]; st.shared.v2.b64 [%r0], {{%d1, %d2}};
        @%first mbarrier.init.shared.b64 [%bar], 1;
        fence.proxy.async; bar.sync 0;
        @!%first bra DONE;
        {copy}
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;
        DONE: bar.sync 0;
        ld.shared.v2.b64 {{%d1, %d2}}, [%r0]; st.global.v2.b64 [%d0+128], {{%d1, %d2}};"
    );
    let gpu = Gpu::scheduled(Model::H100, schedule);
    let data = gpu.stream.clone_htod(data).unwrap();
    let map = tensor.encode(gpu.address(&data)).unwrap();
    let buffer = gpu.stream.clone_htod(&[&map.0, tile].concat()).unwrap();
    let function = gpu.function(&Shape::block(256).module(&body));
    gpu.launch(function, [1; 3], [256, 1, 1], 0, &[gpu.address(&buffer)]);
    gpu.finish()?;
    Ok([buffer.slice(128..), data.slice(..)].map(|view| gpu.stream.clone_dtoh(&view).unwrap()))
}

/// `.Nd`, and `[map, {corner}]`.
fn operand(corner: &[i32]) -> (String, String) {
    let list = corner.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
    (format!("tensor.{}d", corner.len()), format!("[%out, {{{list}}}]"))
}

fn load(corner: &[i32], bytes: usize) -> String {
    let (rank, tensor) = operand(corner);
    format!(
        "cp.async.bulk.prefetch.{rank}.L2.global {tensor};
        createpolicy.fractional.L2::evict_first.b64 %d3;
        mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {bytes};
        cp.async.bulk.{rank}.shared::cta.global.tile.mbarrier::complete_tx::bytes.L2::cache_hint [%tile], {tensor}, [%bar], %d3;
        {}",
        wait("%bar", "0")
    )
}

fn store(corner: &[i32]) -> String {
    let (rank, tensor) = operand(corner);
    format!("cp.async.bulk.{rank}.global.shared::cta.bulk_group {tensor}, [%tile];")
}

fn boxes() -> Vec<(Tensor, Vec<i32>)> {
    let swizzled =
        |swizzle: usize| Tensor { swizzle, ..Tensor::packed(2, &[75, 21], &[swizzle / 2, 19]) };
    vec![
        (Tensor::packed(1, &[100], &[64]), vec![48]),
        (Tensor::packed(1, &[100], &[128]), vec![-16]),
        (swizzled(32), vec![64, 5]),
        (swizzled(64), vec![-8, -3]),
        (swizzled(64), vec![56, 0]),
        (swizzled(128), vec![16, 4]),
        (swizzled(128), vec![80, 0]),
        (swizzled(128), vec![0, i32::MAX - 32]),
        (
            Tensor { steps: vec![1, 3, 2], ..Tensor::packed(4, &[9, 10, 5], &[8, 8, 4]) },
            vec![4, 2, 3],
        ),
        (Tensor::packed(8, &[5, 4, 3, 3], &[4, 3, 2, 2]), vec![2, 2, -1, 1]),
        (Tensor::packed(4, &[6, 3, 4, 2, 3], &[4, 2, 3, 2, 2]), vec![4, 1, 2, 0, 2]),
    ]
}

#[test]
fn loads_fill_with_zeros_and_stores_are_clipped_at_every_rank_and_swizzle() {
    for ((tensor, corner), seed) in
        boxes().into_iter().flat_map(|case| [(case.clone(), 0), (case, 1)])
    {
        let (tile, data, sources) =
            (pattern(TILE, 7), pattern(tensor.bytes(), 5000), tensor.sources(&corner));
        let run =
            |copy: String| run(&tensor, Schedule::seeded(seed), &copy, [&tile, &data]).unwrap();
        let (mut loaded, mut stored) = (tile.clone(), data.clone());
        for (shared, &source) in sources.iter().enumerate() {
            loaded[shared] = source.map_or(0, |at| data[at]);
            source.into_iter().for_each(|at| stored[at] = tile[shared]);
        }
        assert!(run(load(&corner, sources.len())) == [loaded, data.clone()], "{corner:?}");
        if corner.iter().all(|&at| at >= 0) {
            assert!(run(store(&corner)) == [tile.clone(), stored], "{corner:?}");
        }
    }
}

#[test]
fn a_reduction_takes_its_type_from_the_map() {
    let reduce = |data_type, size, operation: &str, source: &[u8], old: &[u8]| {
        let tensor =
            Tensor { data_type, ..Tensor::packed(size, &[old.len() / size], &[32 / size]) };
        let copy = format!(
            "cp.reduce.async.bulk.tensor.1d.global.shared::cta.{operation}.bulk_group [%out, {{0}}], [%tile];"
        );
        let tile: Vec<_> = source.iter().copied().cycle().take(TILE).collect();
        let outcome = run(&tensor, Schedule::seeded(1), &copy, [&tile, old]);
        outcome.map(|[_, data]| data).map_err(|fault| fault.kind())
    };
    let singles = |values: [f32; 3]| values.map(f32::to_le_bytes).concat();
    let halves = |values: [f32; 3]| values.map(|value| f16::from_f32(value).to_le_bytes()).concat();
    let integers = |values: [i32; 3]| values.map(i32::to_le_bytes).concat();
    let (single, half) =
        (DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32, DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
    let (a, b) = ([1.5, -2.0, 1e-40], [4.0, 0.25, 1e-40]);
    assert_eq!(reduce(single, 4, "add", &singles(a), &singles(b)), Ok(singles([5.5, -1.75, 0.0])));
    assert_eq!(reduce(half, 2, "add", &halves(a), &halves(b)), Ok(halves([5.5, -1.75, 0.0])));
    assert_eq!(reduce(half, 2, "min", &halves(a), &halves(b)), Ok(halves([1.5, -2.0, 0.0])));
    assert_eq!(reduce(single, 4, "min", &singles(a), &singles(b)), Err(InvalidOperand));
    let (a, b) = (integers([-1, 7, 2]), integers([3, 4, -9]));
    let (signed, unsigned) =
        (DataType::CU_TENSOR_MAP_DATA_TYPE_INT32, DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32);
    assert_eq!(reduce(signed, 4, "max", &a, &b), Ok(integers([3, 7, 2])));
    assert_eq!(reduce(unsigned, 4, "max", &a, &b), Ok(integers([-1, 7, -9])));
}

#[test]
fn a_bad_box_address_or_map_is_a_fault() {
    let tensor = Tensor::packed(2, &[64, 8], &[32, 8]);
    let outcome = |copy: &str, data_bytes| -> Option<FaultKind> {
        let data = pattern(data_bytes, 0);
        run(&tensor, Schedule::default(), copy, [&[0; TILE], &data]).err().map(|fault| fault.kind())
    };
    for copy in [load(&[32, 0], 512), store(&[32, 0])] {
        assert_eq!(outcome(&copy, 1024), None);
        assert_eq!(outcome(&copy, 1023), Some(OutOfBounds));
        assert_eq!(outcome(&copy.replace("{32,", "{36,"), 1024), Some(Misaligned));
        assert_eq!(outcome(&copy.replace("[%tile]", "[%tile+3584]"), 1024), None);
        assert_eq!(outcome(&copy.replace("[%tile]", "[%tile+64]"), 1024), Some(Misaligned));
        assert_eq!(outcome(&copy.replace("[%tile]", "[%tile+3712]"), 1024), Some(OutOfBounds));
        for (offset, kind) in [(32, Misaligned), (64, InvalidOperand)] {
            let moved =
                format!("add.u64 %d4, %out, {offset};\n{}", copy.replace("[%out,", "[%d4,"));
            assert_eq!(outcome(&moved, 1024), Some(kind));
        }
    }
    assert_eq!(outcome(&store(&[0, -1]), 1024), Some(InvalidOperand));
    assert_eq!(outcome(&store(&[0, 0, 0]), 1024), Some(InvalidOperand));
}

#[test]
fn encoding_checks_its_arguments() {
    let _gpu = Gpu::new(Model::H100);
    let good = Tensor { swizzle: 64, ..Tensor::packed(2, &[64, 8, 1], &[32, 8, 1]) };
    let status = |change: fn(&mut Tensor)| {
        let mut tensor = good.clone();
        change(&mut tensor);
        tensor.encode(0x1000).err()
    };
    let accepted: [fn(&mut Tensor); 4] =
        [|_| {}, |t| t.strides[1] = 0, |t| t.lens[1] = 1 << 32, |t| t.box_lens[1] = 256];
    assert_eq!(accepted.map(status), [None; _]);
    let invalid: [fn(&mut Tensor); _] = [
        |t| t.lens.clear(),
        |t| *t = Tensor::packed(2, &[8; 6], &[8, 1, 1, 1, 1, 1]),
        |t| t.lens[1] = 0,
        |t| t.lens[1] = (1 << 32) + 1,
        |t| t.strides[0] = 136,
        |t| t.strides[0] = 1 << 40,
        |t| t.strides[0] = 112,
        |t| t.box_lens[1] = 0,
        |t| t.box_lens[1] = 257,
        |t| t.box_lens[0] = 28,
        |t| t.box_lens[0] = 40,
        |t| t.box_lens = vec![32, 256, 256],
        |t| t.steps[1] = 0,
        |t| t.steps[1] = 9,
    ];
    assert_eq!(invalid.map(status), [Some(CUDA_ERROR_INVALID_VALUE); 14]);
    let refused: [fn(&mut Tensor); 2] =
        [|t| t.box_lens[0] = 16, |t| t.data_type = DataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32];
    assert_eq!(refused.map(status), [Some(CUDA_ERROR_NOT_SUPPORTED); _]);
    assert_eq!(good.encode(0x1008).err(), Some(CUDA_ERROR_INVALID_VALUE));
    let mut room = [Map([0; _]); 2];
    let misaligned = room.as_mut_ptr().cast::<u8>().wrapping_add(32);
    assert_eq!(good.encode_at(misaligned, 0x1000), CUDA_ERROR_INVALID_VALUE);

    let mut map = good.encode(0x1000).unwrap();
    // SAFETY: `map` is a tensor map.
    let replaced = unsafe { sys::cuTensorMapReplaceAddress((&raw mut map).cast(), 0x2000 as _) };
    assert_eq!(replaced, CUDA_SUCCESS);
    assert_eq!(map.0, good.encode(0x2000).unwrap().0);
    let _ampere = Gpu::new(Model::A100);
    assert_eq!(good.encode(0x1000).err(), Some(CUDA_ERROR_NOT_SUPPORTED));
}
