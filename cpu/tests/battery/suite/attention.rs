//! Attention against its definition in f64, with NaN wherever nothing may be read.

use std::ops::Range;

use fastrand::Rng;
use tilebake::cpu::{AttentionInputs, Cpu, Error};
use tilebake::{Attention, CacheStrides, DType, InvalidAttention, InvalidBatch};

use super::buffer::{Buffer, with_element};
use super::cpus;
use crate::kernels::{self, ENCODER, GROUPED, LOCAL};

/// A batch in buffers that have gaps, spare tokens and pages in no order.
struct Trial {
    attention: Attention,
    /// The queries and keys of each sequence.
    lengths: Vec<[usize; 2]>,
    starts: Vec<i32>,
    table: Vec<i32>,
    sinks: Vec<f32>,
    qkv: [Buffer; 3],
}

impl Trial {
    /// `value` gives an element of Q, K or V from their number and a random one below 1 in size.
    fn new(entry: Attention, lengths: &[[usize; 2]], value: impl Fn(usize, f64) -> f64) -> Self {
        let (heads, depth) = (entry.heads(), entry.head_dim());
        let mut starts = vec![0];
        lengths
            .iter()
            .for_each(|&[queries, _]| starts.push(starts[starts.len() - 1] + queries as i32));
        let most_keys = lengths.iter().map(|own| own[1]).max().unwrap();
        let attention = entry
            .with_batch(lengths.len(), starts[lengths.len()] as usize + 1)
            .with_max_keys(most_keys);
        let mut rng = Rng::with_seed(most_keys as u64);
        let mut table = Vec::from_iter(0..(lengths.len() * attention.pages_per_sequence()) as i32);
        rng.shuffle(&mut table);
        let head = attention.page_size() * (depth + 1);
        let strides = CacheStrides { page: entry.kv_heads() * head + 3, key: depth + 1, head };
        let attention =
            if attention.is_paged() { attention.with_pages(table.len()) } else { attention }
                .with_cache_strides(strides)
                .with_q_pitch(heads * depth + 5)
                .with_out_pitch(heads * depth + 2);

        let cache = attention.pages() * strides.page - 4;
        let lens = [attention.tokens() * attention.q_pitch() - 5, cache, cache];
        let qkv = lens.map(|len| Buffer::new(entry.dtype(), len));
        let sinks = (0..heads).map(|head| head as f32 - 2.0).collect();
        let mut trial = Self { attention, lengths: lengths.to_vec(), starts, table, sinks, qkv };
        for (sequence, &[queries, keys]) in lengths.iter().enumerate().filter(|(_, own)| own[0] > 0)
        {
            let mut places = Vec::new();
            for query in 0..queries {
                places.extend((0..heads).map(|head| (0, trial.query(sequence, query, head))));
            }
            let first = (0..keys).find(|&key| trial.sees(sequence, 0, key)).unwrap_or(0);
            for key in first..keys {
                for head in 0..entry.kv_heads() {
                    places.extend([1, 2].map(|buffer| (buffer, trial.key(sequence, key, head))));
                }
            }
            for (buffer, elements) in places {
                elements
                    .for_each(|at| trial.qkv[buffer].set(at, value(buffer, 2.0 * rng.f64() - 1.0)));
            }
        }
        trial
    }

    fn random(entry: Attention, lengths: &[[usize; 2]]) -> Self {
        Self::new(entry, lengths, |buffer, random| if buffer == 0 { 8.0 * random } else { random })
    }

    fn sees(&self, sequence: usize, query: usize, key: usize) -> bool {
        let [queries, keys] = self.lengths[sequence];
        let behind = (query + keys) as i64 - (queries + key) as i64;
        let variant = self.attention.variant();
        (behind >= 0 || !variant.causal)
            && variant.window.is_none_or(|own| behind.abs() < own.into())
    }

    fn query(&self, sequence: usize, query: usize, head: usize) -> Range<usize> {
        let token = self.starts[sequence] as usize + query;
        let start = token * self.attention.q_pitch() + head * self.attention.head_dim();
        start..start + self.attention.head_dim()
    }

    fn key(&self, sequence: usize, key: usize, head: usize) -> Range<usize> {
        let (size, strides) = (self.attention.page_size(), self.attention.cache_strides());
        let entry = sequence * self.attention.table_pitch() + key / size;
        let page = if self.attention.is_paged() { self.table[entry] as usize } else { sequence };
        let start = page * strides.page + key % size * strides.key + head * strides.head;
        start..start + self.attention.head_dim()
    }

    /// The output and the log-sum-exp.
    fn run(&self, cpu: &Cpu) -> Result<[Buffer; 2], Error> {
        let attention = self.attention;
        let mut out =
            Buffer::new(attention.dtype(), attention.tokens() * attention.out_pitch() - 2);
        let mut lse = Buffer::new(DType::F32, attention.tokens() * attention.heads());
        let key_lengths = Vec::from_iter(self.lengths.iter().map(|own| own[1] as i32));
        with_element!(attention.dtype(), T => {
            let [q, k, v] = self.qkv.each_ref().map(Buffer::slice::<T>);
            let inputs =
                AttentionInputs::new(q, k, v).with_query_starts(&self.starts).with_key_lengths(&key_lengths);
            let inputs = if attention.is_paged() { inputs.with_page_table(&self.table) } else { inputs };
            let inputs = if attention.variant().sinks { inputs.with_sinks(&self.sinks) } else { inputs };
            let plan = cpu.plan_attention(attention)?;
            plan.run_with_lse(&mut cpu.workspace(), inputs, out.slice_mut::<T>(), lse.slice_mut())?;
        });
        Ok([out, lse])
    }

    /// Both of those by the definition, with NaN where nothing is written.
    fn expected(&self) -> [Vec<f64>; 2] {
        let attention = self.attention;
        let (heads, variant) = (attention.heads(), attention.variant());
        let [q, k, v] =
            self.qkv.each_ref().map(|own| Vec::from_iter((0..own.len).map(|at| own.get(at))));
        let mut out = vec![f64::NAN; attention.tokens() * attention.out_pitch() - 2];
        let mut lse = vec![f64::NAN; attention.tokens() * heads];
        for (sequence, &[queries, keys]) in self.lengths.iter().enumerate() {
            for (query, head) in (0..queries * heads).map(|row| (row / heads, row % heads)) {
                let mut total = if variant.sinks { f64::from(self.sinks[head]).exp() } else { 0.0 };
                let mut sums = vec![0.0; attention.head_dim()];
                for key in (0..keys).filter(|&key| self.sees(sequence, query, key)) {
                    let at = self.key(sequence, key, head / variant.group() as usize);
                    let products = q[self.query(sequence, query, head)].iter().zip(&k[at.clone()]);
                    let score =
                        f64::from(attention.scale()) * products.map(|(q, k)| q * k).sum::<f64>();
                    let cap = variant.soft_cap.map(f64::from);
                    let weight = cap.map_or(score, |cap| cap * (score / cap).tanh()).exp();
                    total += weight;
                    sums.iter_mut().zip(&v[at]).for_each(|(sum, v)| *sum += weight * v);
                }
                let token = self.starts[sequence] as usize + query;
                let row = &mut out[token * attention.out_pitch() + head * sums.len()..];
                for (element, sum) in row.iter_mut().zip(sums) {
                    *element = if total > 0.0 { sum / total } else { 0.0 };
                }
                lse[token * heads + head] = total.ln();
            }
        }
        [out, lse]
    }

    fn check(&self) {
        let expected = self.expected();
        let dtype = self.attention.dtype();
        let unit = [(DType::Bf16, 8), (DType::F16, 11), (DType::F32, 24)]
            .iter()
            .find(|own| own.0 == dtype);
        let roundings = [0.5f64.powi(unit.unwrap().1), 0.0];
        for cpu in cpus() {
            let found = self.run(&cpu).unwrap();
            for ((found, expected), rounding) in found.iter().zip(&expected).zip(roundings) {
                for (at, &right) in expected.iter().enumerate() {
                    let found = found.get(at);
                    let error = rounding * right.abs() + 2e-5 * right.abs().max(1.0);
                    let agrees = found == right
                        || right.is_finite() && (found - right).abs() <= error
                        || found.is_nan() && right.is_nan();
                    assert!(
                        agrees,
                        "{}, {}: [{at}] is {found}, not {right}",
                        self.attention,
                        cpu.isa()
                    );
                }
            }
        }
    }
}

#[test]
fn prompts_decodes_and_empty_sequences_share_a_batch() {
    for dtype in [DType::F32, DType::Bf16, DType::F16] {
        // Panels of each width, one across two blocks, two quads, and queries that see no key.
        let lengths = [[6, 6], [0, 4], [1, 37], [9, 133], [2, 0], [17, 12], [2, 33], [15, 15]];
        Trial::random(GROUPED.with_dtype(dtype), &lengths).check();
    }
}

#[test]
fn a_window_moves_over_pages_with_a_cap_and_sinks() {
    Trial::random(LOCAL, &[[1, 70], [8, 141], [2, 23], [1, 0], [3, 2]]).check();
}

#[test]
fn a_window_that_is_not_causal_has_two_ends() {
    Trial::random(ENCODER, &[[70, 70], [9, 140], [40, 3]]).check();
}

#[test]
fn any_lengths_agree_with_the_definition() {
    let mut rng = Rng::with_seed(20);
    for entry in [GROUPED, ENCODER, GROUPED, ENCODER] {
        let lengths = [(); 3].map(|()| [rng.usize(..12), rng.usize(1..150)]);
        Trial::random(entry, &lengths).check();
    }
}

#[test]
fn each_key_is_counted_once_and_sums_do_not_overflow_f16() {
    // With Q at 0, the log-sum-exp is that of the number of keys.
    let flat = |buffer, random| [0.0, random, 50_000.0 + 9000.0 * random][buffer];
    Trial::new(GROUPED.with_dtype(DType::F16), &[[1, 1030], [7, 9]], flat).check();
    Trial::new(ENCODER, &[[1, 64], [20, 64]], flat).check();
}

#[test]
fn steep_scores_are_merged_across_splits() {
    Trial::random(GROUPED.with_dtype(DType::F32).with_scale(1.5), &[[2, 1100]]).check();
}

#[test]
fn bits_depend_neither_on_the_threads_nor_on_the_batch() {
    let mut trial = Trial::random(GROUPED.with_dtype(DType::F32), &[[1, 1600], [100, 300]]);
    let bits = |trial: &Trial, threads| {
        let cpu = kernels::CPU_SET.load().with_threads(threads);
        trial.run(&cpu).unwrap()[0].slice::<u32>().to_vec()
    };
    let one = bits(&trial, 1);
    assert!([2, 7].into_iter().all(|threads| bits(&trial, threads) == one));
    trial.starts[2] = 1;
    let first = ..trial.attention.out_pitch();
    assert_eq!(bits(&trial, 3)[first], one[first]);
}

#[test]
fn a_nan_reaches_only_the_rows_that_see_it() {
    let mut trial = Trial::random(LOCAL, &[[1, 9], [6, 6]]);
    trial.sinks[1] = f32::from_bits(u32::MAX >> 1);
    for sequence in 0..2 {
        let at = trial.query(sequence, 0, 3).start;
        trial.qkv[0].set(at, f64::NAN);
    }
    for cpu in cpus() {
        let [out, _] = trial.run(&cpu).unwrap();
        for (token, head) in (0..7 * 7).map(|row| (row / 7, row % 7)) {
            let is_nan = out.get(token * trial.attention.out_pitch() + head * 112 + 50).is_nan();
            assert_eq!(
                is_nan,
                head == 1 || head == 3 && token < 2,
                "{token}, {head}, {}",
                cpu.isa()
            );
        }
    }
}

#[test]
fn what_would_lead_outside_a_slice_is_refused() {
    let cpu = kernels::CPU_SET.load();
    let refusal = |spoil: fn(&mut Trial)| {
        let mut trial = Trial::random(LOCAL, &[[1, 3], [1, 8]]);
        spoil(&mut trial);
        trial.run(&cpu).err().unwrap()
    };
    let batch = |spoil| if let Error::Batch(invalid) = refusal(spoil) { invalid } else { panic!() };
    assert!(matches!(
        batch(|own| own.starts[2] = 4),
        InvalidBatch::QueryStarts { sequence: 1, .. }
    ));
    assert!(matches!(
        batch(|own| own.lengths[0][1] = 9),
        InvalidBatch::KeyLength { sequence: 0, .. }
    ));
    assert!(matches!(batch(|own| own.table[3] = 4), InvalidBatch::Page { sequence: 1, .. }));
    assert!(matches!(
        refusal(|own| own.qkv[2] = Buffer::new(DType::Bf16, 99)),
        Error::ShortBuffer { .. }
    ));
    assert!(matches!(refusal(|own| _ = own.sinks.pop()), Error::ShortBuffer { .. }));

    assert_eq!(
        cpu.plan_attention(LOCAL).unwrap_err(),
        Error::InvalidAttention(InvalidAttention::NoBatch)
    );
    let undeclared = cpu.plan_attention(LOCAL.with_dtype(DType::F32)).unwrap_err();
    assert!(undeclared.to_string().contains("add such an `[[attention]]` entry"), "{undeclared}");
}
