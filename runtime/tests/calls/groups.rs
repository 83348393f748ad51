//! Grouped products: one kernel of each main loop, with every way to divide its rows. The values are small
//! whole numbers, so results are exact.

use std::sync::Arc;

use tilebake::cudarc::driver::{CudaSlice, CudaStream};
use tilebake::{
    Arch, DType, Element, Error, F8E4M3, Gpu, Groups, Inputs, Kernel, Operand, Packed, Quantised,
    Scaled, Scaling, Weights, f16,
};
use tilebake_emulator::Model;

use crate::emulate;

#[tilebake::gemm_kernels(name = "decode", arch = "sm80", output = "f32", weights = ["f16", "q8_0"], groups = 6, form = "skinny", tiles = 8x16x512)]
#[tilebake::gemm_kernels(name = "tiled", arch = ["sm75", "sm80"], output = "f32", weights = ["f16", "q8_0"], groups = 6, tiles = 32x32x64)]
#[tilebake::gemm_kernels(name = "many", arch = "sm80", output = "f32", layouts = "nn", groups = 131, tiles = 16x32x32)]
#[tilebake::gemm_kernels(name = "hopper", arch = "sm90a", output = "f32", groups = 6, tiles = 128x32x64, stages = 4)]
#[tilebake::gemm_kernels(name = "turns", arch = "sm90a", output = "f32", groups = 6, form = "pingpong", tiles = 64x32x64, stages = 2)]
#[tilebake::gemm_kernels(name = "swapped", arch = "sm90a", output = "f32", weights = ["f16", "q8_0"], groups = 6, form = "swapped", tiles = 16x64x64)]
#[tilebake::gemm_kernels(name = "scaled", arch = "sm90a", dtype = "e4m3", output = "f32", scales = "block", groups = 6, tiles = 64x32x128)]
#[tilebake::gemm_kernels(
    name = "fused", arch = ["sm80", "sm90a"], output = "f32", groups = 6, tiles = 64x32x64,
    epilogue = |acc, bias: PerColumn, weight: PerRow, addend: Matrix| (acc + bias) * weight + addend,
)]
mod kernels {}

const N: usize = 40;
const K: usize = 288;
const UNTOUCHED: f32 = 12345.0;

#[derive(Clone, Debug)]
enum Rows {
    /// With m.
    Offsets(Vec<u32>, usize),
    Routed {
        ids: Vec<u32>,
        top_k: usize,
        gathers: bool,
        scatters: bool,
    },
}

impl Rows {
    fn m(&self) -> usize {
        match self {
            Self::Offsets(_, m) => *m,
            Self::Routed { ids, .. } => ids.len(),
        }
    }

    /// The group, the row of A, the slot and the row of D, for each row that is computed.
    fn places(&self, groups: usize) -> Vec<[usize; 4]> {
        match self {
            Self::Offsets(offsets, m) => (0..groups)
                .take_while(|&group| (offsets[group]..=*m as u32).contains(&offsets[group + 1]))
                .flat_map(|group| {
                    (offsets[group] as usize..offsets[group + 1] as usize)
                        .map(move |row| [group, row, row, row])
                })
                .collect(),
            Self::Routed { ids, top_k, gathers, scatters } => {
                let mut slots: Vec<_> = (0..ids.len()).collect();
                if ids.len() > *top_k {
                    slots.sort_by_key(|&slot| ids[slot]);
                }
                let place = |(row, slot): (usize, usize)| {
                    [
                        ids[slot] as usize,
                        if *gathers { slot / top_k } else { row },
                        slot,
                        if *scatters { slot } else { row },
                    ]
                };
                slots.into_iter().enumerate().map(place).collect()
            }
        }
    }
}

struct Bench {
    stream: Arc<CudaStream>,
    gpu: Gpu,
    random: fastrand::Rng,
}

impl Bench {
    fn values(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| f32::from(self.random.i8(-3..=3))).collect()
    }

    fn upload<T: Element>(&self, values: &[f32], convert: fn(f32) -> T) -> CudaSlice<T> {
        self.stream.clone_htod(&values.iter().copied().map(convert).collect::<Vec<_>>()).unwrap()
    }

    /// Compares all of D, and gives what the table has to report.
    fn check(&mut self, kernel: &'static Kernel, rows: &Rows, pitch: usize) -> Result<(), Error> {
        let (stream, m) = (Arc::clone(&self.stream), rows.m());
        let mut gemm = kernel.product([m, N, K]).with_pitch(Operand::A, pitch).with_sm_limit(2);
        let count = gemm.groups().unwrap();
        let mut groups = match rows {
            Rows::Offsets(offsets, _) => Groups::from_offsets(&stream, offsets).unwrap(),
            Rows::Routed { ids, top_k, gathers, scatters } => {
                gemm =
                    if *gathers { gemm.with_gather(*top_k) } else { gemm }.with_scatter(*scatters);
                Groups::from_ids(&stream, count, *top_k, ids).unwrap()
            }
        };
        let a = self.values(gemm.elements(Operand::A));
        let b = self.values(count * N * K);
        let [scale_a, scale_b] = [Operand::ScaleA, Operand::ScaleB]
            .map(|scales| self.values(gemm.elements(scales).max(1)));
        let [bias, weight, addend] = [count * N, m, m * N].map(|len| self.values(len));

        let halves = [&a, &b].map(|values| self.upload(values, f16::from_f32));
        let bytes = [&a, &b].map(|values| self.upload(values, F8E4M3::from_f32));
        let floats = [&scale_a, &scale_b, &bias, &weight, &addend]
            .map(|values| self.upload(values, f32::from));
        let blocks: Vec<u8> = b
            .chunks(32)
            .flat_map(|block| {
                f16::ONE
                    .to_le_bytes()
                    .into_iter()
                    .chain(block.iter().map(|&value| value as i8 as u8))
            })
            .collect();
        let experts: Vec<_> = blocks
            .chunks(blocks.len() / count)
            .map(|bytes| Quantised::gguf(Weights::Q8_0, [N, K], bytes).unwrap())
            .collect();
        let packed = Packed::of_groups(&stream, &experts).unwrap();
        let scaled = [0, 1].map(|factor| Scaled(&bytes[factor], &floats[factor]));
        let mut inputs = match (gemm.dtype(), gemm.weights()) {
            (DType::E4m3, _) => Inputs::new(&scaled[0], &scaled[1]),
            (_, Some(_)) => Inputs::new(&halves[0], &packed),
            (_, None) => Inputs::new(&halves[0], &halves[1]),
        };
        let is_fused = !gemm.epilogue().is_none();
        if is_fused {
            inputs = inputs
                .with("bias", &floats[2])
                .with("weight", &floats[3])
                .with("addend", &floats[4]);
        }
        let mut d = stream.clone_htod(&vec![UNTOUCHED; m * N]).unwrap();
        let plan = self.gpu.plan_with(kernel, gemm).unwrap();
        plan.run_with(
            &stream,
            &mut plan.workspace(&stream).unwrap(),
            inputs.with_groups(&groups),
            &mut d,
        )
        .unwrap();

        let mut expected = vec![UNTOUCHED; m * N];
        for ([group, from, slot, to], column) in rows
            .places(count)
            .into_iter()
            .flat_map(|place| (0..N).map(move |column| (place, column)))
        {
            let term = |depth: usize| {
                let place = if gemm.layout() == tilebake::Layout::NT {
                    column * K + depth
                } else {
                    depth * N + column
                };
                let blocks = K.div_ceil(128);
                let scale = match gemm.scaling() {
                    Scaling::Block => {
                        scale_a[from * blocks + depth / 128] * scale_b[group * blocks + depth / 128]
                    }
                    _ => 1.0,
                };
                a[from * pitch + depth] * b[group * N * K + place] * scale
            };
            let sum: f32 = (0..K).map(term).sum();
            expected[to * N + column] = if is_fused {
                (sum + bias[group * N + column]) * weight[slot] + addend[slot * N + column]
            } else {
                sum
            };
        }
        let found =
            stream.clone_dtoh(&d).unwrap_or_else(|error| panic!("{kernel:?}, {rows:?}: {error}"));
        let wrong = found.iter().zip(&expected).position(|(found, expected)| found != expected);
        assert_eq!(
            wrong.map(|place| (place / N, place % N, found[place], expected[place])),
            None,
            "{kernel:?}, {rows:?}"
        );
        groups.check(&stream)
    }
}

fn every_kernel_of(model: Model, arch: Arch) {
    let (_device, context) = emulate(model);
    let gpu = kernels::SET.load(&context).unwrap();
    let mut bench =
        Bench { stream: context.default_stream(), gpu, random: fastrand::Rng::with_seed(1) };
    let own: Vec<_> =
        kernels::SET.kernels().iter().filter(|kernel| kernel.arch() == arch).collect();
    assert!(!own.is_empty());
    for &kernel in own {
        let groups = kernel.product([0; 3]).groups().unwrap() as u32;
        let tall = kernel.tile().m + 3;
        // Empty groups at both ends and in the middle, and rows that no group has.
        let mut offsets = vec![2; groups as usize - 4];
        offsets.extend([2 + tall, 2 + tall, 3 + tall, 7 + tall, 7 + tall]);
        assert_eq!(
            bench.check(kernel, &Rows::Offsets(offsets.clone(), tall as usize + 9), K),
            Ok(())
        );
        // An offset that falls, and one past m.
        for bad in [1, u32::MAX] {
            offsets[groups as usize - 2] = bad;
            assert_eq!(
                bench.check(kernel, &Rows::Offsets(offsets.clone(), tall as usize + 9), K),
                Err(Error::BadGroups)
            );
        }

        let ids: Vec<_> = (0..18).map(|_| groups - 1 - bench.random.u32(..5)).collect();
        for (ids, gathers, scatters, pitch) in [
            (ids.clone(), true, false, K),
            (ids.clone(), false, true, K),
            (ids, true, true, K + 1),
            (vec![1; 3 * tall.div_ceil(3) as usize], true, true, K),
            // One token, which is not sorted.
            (vec![groups - 1, 0, 2], true, false, K),
        ] {
            assert_eq!(
                bench.check(kernel, &Rows::Routed { ids, top_k: 3, gathers, scatters }, pitch),
                Ok(())
            );
        }
    }
}

#[test]
fn turing_multiplies_each_group_by_its_own_weights() {
    every_kernel_of(Model::T4, Arch::Sm75);
}

#[test]
fn ampere_multiplies_each_group_by_its_own_weights() {
    every_kernel_of(Model::A100, Arch::Sm80);
}

#[test]
fn hopper_multiplies_each_group_by_its_own_weights() {
    every_kernel_of(Model::H100, Arch::Sm90a);
}
