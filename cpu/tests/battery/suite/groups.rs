//! Grouped products, with every way to divide their rows. The values are small whole numbers, so results
//! are exact.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use tilebake::cpu::__private::ScheduleExt;
use tilebake::cpu::{Cpu, Error, Groups, Inputs, Packed, Plan, Pool};
use tilebake::{DType, Gemm, Group, Layout, Operand, Quantised, Weights, f16};

use super::buffer::Buffer;
use super::quantised::checkpoint::{Checkpoint, Range};
use super::{FORMS, cpus};
use crate::kernels::{GROUPED_FUSED, GROUPED_PLAIN, GROUPED_QUANTISED};

const GROUPS: usize = 6;
const UNTOUCHED: f32 = 12345.0;

#[derive(Clone, Debug)]
enum Rows {
    /// With m.
    Offsets([u32; GROUPS + 1], usize),
    /// Three to a token.
    Routed { ids: Vec<u32>, gathers: bool, scatters: bool },
}

impl Rows {
    fn routed(tokens: usize, gathers: bool, scatters: bool) -> Self {
        let mut rng = Rng::with_seed(1);
        // Groups of every size, and one with no rows.
        let ids = (0..3 * tokens).map(|_| 5 - rng.u32(1..32).ilog2()).collect();
        Self::Routed { ids, gathers, scatters }
    }

    fn apply(&self, gemm: Gemm) -> (Gemm, Groups) {
        match *self {
            Self::Offsets(offsets, m) => (gemm.with_m(m), Groups::from_offsets(&offsets).unwrap()),
            Self::Routed { ref ids, gathers, scatters } => {
                let gemm = if gathers { gemm.with_gather(3) } else { gemm };
                (
                    gemm.with_m(ids.len()).with_scatter(scatters),
                    Groups::from_ids(6, 3, ids).unwrap(),
                )
            }
        }
    }

    /// The group, the row of A, the slot and the row of D, for each row that is computed.
    fn places(&self) -> Vec<[usize; 4]> {
        match *self {
            Self::Offsets(offsets, _) => {
                let rows = |group: usize| offsets[group] as usize..offsets[group + 1] as usize;
                (0..GROUPS).flat_map(|g| rows(g).map(move |row| [g, row, row, row])).collect()
            }
            Self::Routed { ref ids, gathers, scatters } => {
                let mut slots: Vec<_> = (0..ids.len()).collect();
                if ids.len() > 3 {
                    slots.sort_by_key(|&slot| ids[slot]);
                }
                let place = |(row, slot): (usize, usize)| {
                    let from = if gathers { slot / 3 } else { row };
                    [ids[slot] as usize, from, slot, if scatters { slot } else { row }]
                };
                let placed = slots.into_iter().enumerate().map(place);
                placed.filter(|&[group, ..]| group < GROUPS).collect()
            }
        }
    }
}

fn values(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| f32::from(rng.i8(-3..=3))).collect()
}

/// As q8_0 with a scale of 1.
fn quantise(cpu: &Cpu, b: &[f32], sides: [usize; 2]) -> Packed {
    let block = |block: &[f32]| {
        Vec::from_iter(
            f16::ONE.to_le_bytes().into_iter().chain(block.iter().map(|&x| x as i8 as u8)),
        )
    };
    let bytes: Vec<u8> = b.chunks(32).flat_map(block).collect();
    let matrix = |bytes| Quantised::gguf(Weights::Q8_0, sides, bytes).unwrap();
    Packed::of_groups(cpu, &Vec::from_iter(bytes.chunks(bytes.len() / GROUPS).map(matrix))).unwrap()
}

/// Compares all of D, from each plan, with B as it is stored and packed.
fn check(gemm: Gemm, rows: &Rows, plans: impl Fn(Gemm) -> Vec<Plan>) {
    let (gemm, groups) = rows.apply(gemm);
    let (rng, [m, n, k]) = (&mut Rng::with_seed(2), [gemm.m(), gemm.n(), gemm.k()]);
    let [a, b, bias, weight, addend] =
        [gemm.elements(Operand::A), GROUPS * n * k, GROUPS * n, m, m * n]
            .map(|len| values(rng, len));
    let (pitch, is_fused) = (gemm.pitch(Operand::A), !gemm.epilogue().is_none());
    let [across, along] = if gemm.layout() == Layout::NT { [k, 1] } else { [1, n] };
    let mut expected = vec![UNTOUCHED; m * n];
    for [group, from, slot, to] in rows.places() {
        for column in 0..n {
            let term = |at| a[from * pitch + at] * b[group * n * k + column * across + at * along];
            let mut sum = (0..k).map(term).sum::<f32>() + gemm.beta() as f32 * UNTOUCHED;
            if is_fused {
                sum = (sum + bias[group * n + column]) * weight[slot] + addend[slot * n + column];
                sum += slot as f32;
            }
            expected[to * n + column] = sum;
        }
    }

    let guarded = |dtype, values: &[f32]| {
        let mut buffer = Buffer::new(dtype, values.len());
        values.iter().enumerate().for_each(|(at, &value)| buffer.set(at, value.into()));
        buffer
    };
    let [stored_a, stored_b] = [&a, &b].map(|values| guarded(gemm.dtype(), values));
    let quantised = gemm.weights().map(|_| quantise(&cpus()[0], &b, [n, k]));
    for plan in plans(gemm) {
        let dense;
        let each = if let Some(packed) = &quantised {
            vec![Inputs::new(stored_a.slice::<f32>(), packed)]
        } else if gemm.dtype() == DType::F16 {
            vec![Inputs::new(stored_a.slice::<f16>(), stored_b.slice::<f16>())]
        } else {
            let (a, b) = (stored_a.slice::<f32>(), stored_b.slice::<f32>());
            dense = plan.pack(b).unwrap();
            vec![Inputs::new(a, b), Inputs::new(a, &dense)]
        };
        for mut inputs in each {
            if is_fused {
                inputs = inputs.with("bias", &bias).with("weight", &weight).with("addend", &addend);
            }
            let mut d = Buffer::new(DType::F32, m * n);
            let d = d.slice_mut::<f32>();
            d.fill(UNTOUCHED);
            plan.run_with(&mut Default::default(), inputs.with_groups(&groups), d).unwrap();
            assert!(d == expected, "{gemm}, {}: {rows:?}", plan.schedule());
        }
    }
}

fn everywhere(gemm: Gemm) -> Vec<Plan> {
    cpus().iter().map(|cpu| cpu.plan(gemm).unwrap()).collect()
}

fn plain() -> Gemm {
    GROUPED_PLAIN.with_n(19).with_k(160)
}

fn kinds() -> [Gemm; 5] {
    let of = |dtype, layout| Gemm::new(0, 0, 0, dtype, layout).with_groups(GROUPS);
    let halves = of(DType::F16, Layout::NT).with_output(DType::F32);
    [
        GROUPED_PLAIN,
        halves,
        of(DType::F32, Layout::NN),
        GROUPED_QUANTISED,
        GROUPED_FUSED.with_beta(2.0),
    ]
    .map(|gemm| gemm.with_n(19).with_k(160))
}

#[test]
fn each_group_is_multiplied_by_its_own_weights() {
    for gemm in kinds() {
        for rows in [
            // Empty groups at both ends and in the middle, and rows that no group has.
            Rows::Offsets([2, 2, 18, 18, 19, 23, 23], 25),
            Rows::Offsets([0; 7], 0),
            Rows::routed(10, true, false),
            Rows::routed(4, false, true),
            Rows::Routed { ids: vec![3, Groups::NONE, 0, 0, 3, 3], gathers: true, scatters: true },
            // One token, which is not sorted.
            Rows::Routed { ids: vec![5, 0, 2], gathers: true, scatters: false },
            Rows::Routed { ids: vec![5, 0, 5], gathers: false, scatters: false },
        ] {
            check(gemm, &rows, everywhere);
        }
    }
}

#[test]
fn all_rows_can_be_in_one_group_and_a_sum_can_be_empty() {
    let rows = Rows::Routed { ids: vec![1; 531], gathers: true, scatters: true };
    for gemm in [GROUPED_PLAIN, GROUPED_QUANTISED] {
        check(gemm.with_n(3).with_k(32), &rows, everywhere);
    }
    check(GROUPED_FUSED.with_n(3).with_k(0), &Rows::routed(4, true, true), everywhere);
}

#[test]
fn every_form_takes_gathered_rows_in_small_blocks() {
    let plans = |gemm| {
        let cpu = &cpus()[0];
        let usual = cpu.plan(gemm).unwrap().schedule().with_threads(3, false);
        let blocked = |form| usual.with_blocking(form, [2, 16, 5, 16, 64, 1], form == "pack");
        FORMS.map(|form| cpu.plan_with(blocked(form), gemm).unwrap()).to_vec()
    };
    for gemm in kinds() {
        check(gemm.with_n(70).with_pitch(Operand::A, 161), &Rows::routed(9, true, true), plans);
    }
}

#[test]
fn each_group_has_its_own_order_of_columns() {
    let (cpu, format, sides @ [n, k]) = (&cpus()[0], Weights::Int4(Group::Of32), [8, 64]);
    let shuffled = Checkpoint::new(format, sides, Range::Narrow);
    let in_order = Checkpoint::new(format, sides, Range::Narrow).in_order();
    let each = [&in_order, &shuffled, &in_order, &in_order, &shuffled, &shuffled];
    let b = Packed::of_groups(cpu, &each.map(Checkpoint::read)).unwrap();
    // Each row of A picks one column of the weights.
    let a: Vec<_> = (0..GROUPS * k).map(|at| f32::from(at % k == at / k * 9 + 3)).collect();
    let groups = Groups::from_offsets(&[0, 1, 2, 3, 4, 5, 6]).unwrap();
    let gemm = GROUPED_QUANTISED.with_weights(format).with_m(GROUPS).with_n(n).with_k(k);
    let (mut d, mut row) = (vec![0.0f32; GROUPS * n], vec![0.0; k]);
    let inputs = Inputs::new(&a, &b).with_groups(&groups);
    cpu.plan(gemm).unwrap().run_with(&mut cpu.workspace(), inputs, &mut d).unwrap();
    for (at, weights) in each.into_iter().flat_map(Checkpoint::rows).enumerate() {
        assert_eq!(d[at], weights[at / n * 9 + 3]);
        b.read_row(at, &mut row).unwrap();
        assert_eq!(row, weights);
    }
}

#[test]
fn the_pool_is_called_once_and_tiles_name_their_group() {
    struct Counting(AtomicUsize);

    impl Pool for Counting {
        fn threads(&self) -> usize {
            4
        }

        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            self.0.fetch_add(1, Relaxed);
            work();
        }
    }

    let pool = Arc::new(Counting(AtomicUsize::new(0)));
    let cpu = cpus().remove(0).with_pool(pool.clone());
    let (gemm, groups) = Rows::Offsets([0, 1, 1, 41, 43, 43, 44], 44).apply(plain().with_n(256));
    let (ones, elements) = (vec![1.0f32; GROUPS * 256 * 160], Mutex::new([0; GROUPS]));
    let inputs = Inputs::new(&ones, &ones).with_groups(&groups);
    let plan = cpu.plan(gemm).unwrap();
    plan.run_then(&mut cpu.workspace(), inputs, &mut [0.0f32; 44 * 256], |tile| {
        elements.lock().unwrap()[tile.product()] += tile.rows().len() * tile.columns().len();
    })
    .unwrap();
    assert_eq!(elements.into_inner().unwrap(), [1, 0, 40, 2, 0, 1].map(|rows| rows * 256));
    assert_eq!(pool.0.load(Relaxed), 1);
}

/// Pages that are never written take no memory.
#[test]
#[cfg(target_pointer_width = "64")]
fn a_row_and_a_group_can_lie_past_two_to_the_31() {
    const FAR: usize = (1 << 31) / 5 + 1;
    let mut bits = vec![0u16; 5 * FAR + 32];
    bits[5 * FAR..].fill(f16::from_f32(3.0).to_bits());
    // SAFETY: an f16 is its bits.
    let both: &[f16] = unsafe { std::slice::from_raw_parts(bits.as_ptr().cast(), bits.len()) };
    let gemm = kinds()[1].with_m(6).with_n(1).with_k(32).with_gather(1).with_scatter(true);
    let gemm = gemm.with_pitch(Operand::A, FAR).with_stride(Operand::B, FAR);
    let (groups, mut d) = (Groups::from_ids(6, 1, &[5; 6]).unwrap(), [1.0f32; 6]);
    let inputs = Inputs::new(both, both).with_groups(&groups);
    cpus()[0].plan(gemm).unwrap().run_with(&mut Default::default(), inputs, &mut d).unwrap();
    assert_eq!(d, [0.0, 0.0, 0.0, 0.0, 0.0, 288.0]);
}

#[test]
fn bad_tables_are_named_and_nothing_is_written() {
    let (cpu, ones) = (&cpus()[0], vec![1.0f32; GROUPS * 19 * 160]);
    let run = |gemm: Gemm, groups: Result<Groups, Error>| {
        let (groups, mut d) = (groups?, [UNTOUCHED; 6 * 19]);
        let inputs = Inputs::new(&ones, &ones).with_groups(&groups);
        let result = cpu.plan(gemm.with_m(6))?.run_with(&mut cpu.workspace(), inputs, &mut d);
        assert_eq!(d, [UNTOUCHED; 6 * 19]);
        result
    };
    let ids = |top_k| Groups::from_ids(6, top_k, &[0, 1, 2, 3, 4, 5]);
    let [mut fallen, mut stale] = [(); 2].map(|()| ids(2).unwrap());
    fallen.offsets_mut()[3] = 1;
    stale.ids_mut()[0] = 4;
    let ungrouped = Gemm::new(6, 19, 160, DType::F32, Layout::NT);
    let short = &ones[1..];
    for (result, words) in [
        (run(plain(), Ok(fallen)), "offset 3 of the groups falls from 2 to 1"),
        (run(plain(), Ok(stale)), "call `sort`"),
        (run(plain(), Groups::from_offsets(&[0, 1, 2, 3, 4, 5, 7])), "is 7, but there are 6 rows"),
        (run(plain(), Groups::from_offsets(&[])), "the plan is for 6 groups"),
        (run(plain(), Groups::from_ids(6, 2, &[0, 6])), "slot 1 has the id 6"),
        (run(plain(), ids(4)), "top_k"),
        (run(plain().with_gather(3), ids(2)), "3 tokens of 2 slots"),
        (run(plain().with_gather(3), Groups::from_offsets(&[0; 7])), "has no routing"),
        (run(ungrouped, ids(2)), "the plan takes none"),
        (run(plain().with_output(DType::F16), ids(2)), "`groups = 6`"),
        (cpu.plan(plain().with_m(1)).unwrap().pack(short).map(drop), "18239 elements"),
        (Packed::of_groups(cpu, &[]).map(drop), "group"),
    ] {
        let said = result.unwrap_err().to_string();
        assert!(said.contains(words), "{said}");
    }
}
