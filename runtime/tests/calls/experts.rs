//! Whole mixture-of-experts layers, captured once and replayed as their routing changes.

use std::collections::HashSet;
use std::sync::Arc;

use tilebake::cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{Gemm, Packed, Pointers, Quantised, Routing, bf16};
use tilebake_emulator::Model;

use crate::emulate;
use crate::order::capture;
use crate::routing::top;

// Qwen3-30B-A3B at a sixteenth of its widths, and gpt-oss-20b at a thirtieth.
#[tilebake::routing_kernels(name = "qwen", arch = ["sm80", "sm90"], dtype = "bf16", logits = "f32", experts = 128, top_k = 8)]
#[tilebake::routing_kernels(name = "spread", arch = ["sm80", "sm90"], dtype = "bf16", logits = "f32", experts = 256, top_k = 8)]
#[tilebake::gemm_kernels(name = "qwen_up", arch = ["sm80", "sm90a"], dtype = "bf16", groups = 128, epilogue = "swiglu", shapes = [{ m = 8..=128, n = 48, k = 128 }])]
#[tilebake::gemm_kernels(name = "qwen_down", arch = ["sm80", "sm90a"], dtype = "bf16", groups = 128, shapes = [{ m = 8..=128, n = 128, k = 48 }])]
#[tilebake::routing_kernels(name = "oss", arch = ["sm80", "sm90"], dtype = "bf16", logits = "f32", experts = 32, top_k = 4)]
#[tilebake::gemm_kernels(
    name = "oss_up", arch = ["sm80", "sm90a"], dtype = "bf16", weights = "mxfp4", groups = 32,
    shapes = [{ m = 4..=512, n = 96, k = 96 }],
    epilogue = |gate, up, gate_bias: PerColumn, up_bias: PerColumn| {
        let gate = min(gate + gate_bias, 7.0);
        gate * sigmoid(1.702 * gate) * (clamp(up + up_bias, -7.0, 7.0) + 1.0)
    },
)]
#[tilebake::gemm_kernels(
    name = "oss_down", arch = ["sm80", "sm90a"], dtype = "bf16", weights = "mxfp4", groups = 32,
    shapes = [{ m = 4..=512, n = 96, k = 96 }], epilogue = "bias",
)]
mod kernels {}

fn address<T>(buffer: &CudaSlice<T>) -> u64 {
    buffer.device_ptr(buffer.stream()).0
}

fn upload(stream: &Arc<CudaStream>, values: &[f32]) -> CudaSlice<bf16> {
    stream.clone_htod(&values.iter().copied().map(bf16::from_f32).collect::<Vec<_>>()).unwrap()
}

/// Sixteenths, which every type holds.
fn values(random: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| f32::from(random.i8(-16..=16)) / 16.0).collect()
}

/// One matrix and one bias for each expert.
struct Linear {
    sides: [usize; 2],
    weights: Vec<f32>,
    bias: Vec<f32>,
    plain: CudaSlice<bf16>,
    packed: Option<Packed>,
    device_bias: CudaSlice<bf16>,
}

impl Linear {
    fn new(stream: &Arc<CudaStream>, random: &mut fastrand::Rng, gemm: Gemm) -> Self {
        let (experts, sides @ [n, k]) = (gemm.groups().unwrap(), [gemm.n(), gemm.k()]);
        let mut bias = vec![0.0; experts * n];
        let mut weights = values(random, experts * n * k);
        let mut packed = None;
        if gemm.weights().is_some() {
            let codes: Vec<u8> = (0..experts * n * k / 2).map(|_| random.u8(..)).collect();
            let scales: Vec<u8> = (0..experts * n * k / 32).map(|_| random.u8(124..127)).collect();
            let value = |place: usize| {
                let code = codes[place / 2] >> (place % 2 * 4);
                let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)];
                (if code & 8 == 0 { magnitude } else { -magnitude })
                    * 2f32.powi(i32::from(scales[place / 32]) - 127)
            };
            weights = (0..experts * n * k).map(value).collect();
            bias = values(random, experts * n);
            let all = Quantised::mxfp4([experts * n, k], &codes, &scales).unwrap();
            let each: Vec<_> = (0..experts)
                .map(|expert| all.select(expert * n..(expert + 1) * n).unwrap())
                .collect();
            packed = Some(Packed::of_groups(stream, &each).unwrap());
        }
        Self {
            sides,
            plain: upload(stream, &weights),
            device_bias: upload(stream, &bias),
            weights,
            bias,
            packed,
        }
    }

    fn address(&self) -> u64 {
        self.packed
            .as_ref()
            .map_or(address(&self.plain), |packed| packed.address(self.plain.stream()))
    }

    fn bytes(&self) -> usize {
        self.packed.as_ref().map_or(self.plain.num_bytes(), Packed::bytes)
    }

    /// Each output, with the sum of its terms' magnitudes.
    fn apply(&self, expert: usize, x: &[f64]) -> Vec<[f64; 2]> {
        let [n, k] = self.sides;
        let output = |row: usize| {
            let terms = self.weights[row * k..][..k]
                .iter()
                .zip(x)
                .map(|(&weight, x)| f64::from(weight) * x);
            terms
                .chain([f64::from(self.bias[row])])
                .fold([0.0; 2], |[sum, size], term| [sum + term, size + term.abs()])
        };
        (expert * n..(expert + 1) * n).map(output).collect()
    }
}

fn check_layer(
    model: Model,
    (routing, up, down): (Routing, Gemm, Gemm),
    tokens: usize,
    gated: fn(f64, f64) -> f64,
) {
    let (device, context) = emulate(model);
    let stream = context.new_stream().unwrap();
    let gpu = kernels::SET.load(&context).unwrap();
    let random = &mut fastrand::Rng::with_seed(1);
    let routing = routing.with_shape(tokens, down.n());
    let (experts, top_k, slots, width) =
        (routing.experts(), routing.top_k(), routing.slots(), routing.width());
    let [gate_weights, up_weights, down_weights] =
        [up, up, down].map(|gemm| Linear::new(&stream, random, gemm));
    let x = values(random, tokens * width);
    let device_x = upload(&stream, &x);
    let [hidden, results, y] = [slots * up.n(), slots * width, tokens * width]
        .map(|len| upload(&stream, &vec![f32::NAN; len]));
    let mut device_logits = stream.alloc_zeros::<f32>(tokens * experts).unwrap();

    let router = gpu.plan_routing(routing).unwrap();
    let mut groups = router.groups(&stream).unwrap();
    let raw = groups.raw(&stream);
    let mut first = Pointers::new(address(&device_x), gate_weights.address(), address(&hidden))
        .with_second(up_weights.address())
        .with_groups(raw);
    let mut second =
        Pointers::new(address(&hidden), down_weights.address(), address(&results)).with_groups(raw);
    if up.weights().is_some() {
        first = first
            .with("gate_bias", address(&gate_weights.device_bias))
            .with("up_bias", address(&up_weights.device_bias));
        second = second.with("bias", address(&down_weights.device_bias));
    }
    let plans = [up.with_gather(top_k), down.with_scatter(true)]
        .map(|gemm| gpu.plan(gemm.with_m(slots)).unwrap());
    let [logits_at, results_at, y_at] = [address(&device_logits), address(&results), address(&y)];
    let mut scratch = gpu.workspace(&stream).unwrap();
    // SAFETY: every buffer has the plans' sizes, and outlives the graph.
    let graph = capture(&stream, || unsafe {
        router.route_raw(&stream, logits_at, raw).unwrap();
        plans[0].run_raw(&stream, &mut scratch, first).unwrap();
        plans[1].run_raw(&stream, &mut scratch, second).unwrap();
        router.combine_raw(&stream, raw, results_at, y_at, false).unwrap();
    });

    // Spread over all experts, and then with every token on the same few.
    for bonus in [0.0, 9.0] {
        let logit = |place: usize| {
            random.f32() + if place % experts >= experts - top_k { bonus } else { 0.0 }
        };
        let logits: Vec<_> = (0..tokens * experts).map(logit).collect();
        stream.memcpy_htod(&logits, &mut device_logits).unwrap();
        device.take_counters();
        graph.launch().unwrap();
        let found = stream.clone_dtoh(&y).unwrap_or_else(|_| panic!("{:?}", device.fault()));
        let counters = device.take_counters();
        assert_eq!(counters.launches(), if tokens == 1 { 4 } else { 5 });
        let group_of = |id: usize| {
            id.checked_sub(routing.first_expert()).filter(|&own| own < routing.groups())
        };
        let ids = logits.chunks(experts).flat_map(|logits| top(logits, top_k));
        let hit = ids.filter_map(group_of).collect::<HashSet<_>>().len();
        // In a decode no expert has more rows than a tile. The results need every byte of the experts that
        // are hit, so that leaves none of any other.
        let is_decode = tokens == 1 || (tokens <= 16 && bonus == 0.0);
        for linear in [&gate_weights, &up_weights, &down_weights].into_iter().filter(|_| is_decode)
        {
            let read = counters.bytes_read_from(linear.address()) as usize;
            assert_eq!(read, linear.bytes() / routing.groups() * hit, "{model}, {tokens} tokens");
        }

        for (token, logits) in logits.chunks(experts).enumerate() {
            let x: Vec<_> = x[token * width..][..width].iter().copied().map(f64::from).collect();
            let chosen = top(logits, top_k);
            let total: f64 = chosen.iter().map(|&id| f64::from(logits[id]).exp()).sum();
            let mut expected = vec![[0.0; 2]; width];
            for (id, group) in chosen.into_iter().filter_map(|id| Some((id, group_of(id)?))) {
                let pairs =
                    gate_weights.apply(group, &x).into_iter().zip(up_weights.apply(group, &x));
                let hidden: Vec<_> = pairs.map(|([gate, _], [up, _])| gated(gate, up)).collect();
                for (sum, term) in expected.iter_mut().zip(down_weights.apply(group, &hidden)) {
                    *sum = [0, 1]
                        .map(|part| sum[part] + term[part] * f64::from(logits[id]).exp() / total);
                }
            }
            // The hidden values, the results and their sum are each rounded to 8 bits.
            for (column, [sum, size]) in expected.into_iter().enumerate() {
                let found = found[token * width + column].to_f64();
                assert!(
                    (found - sum).abs() <= 3.01 / 256.0 * size,
                    "{model}: {found} for {sum} at {token}, {column}"
                );
            }
        }
    }
    assert_eq!(groups.check(&stream), Ok(()));
}

fn swiglu(gate: f64, up: f64) -> f64 {
    gate / (1.0 + (-gate).exp()) * up
}

#[test]
fn a_layer_of_qwen3() {
    let layer = (kernels::QWEN, kernels::QWEN_UP, kernels::QWEN_DOWN);
    for (model, tokens) in [(Model::A100, 1), (Model::H100, 1), (Model::H100, 11)] {
        check_layer(model, layer, tokens, swiglu);
    }
}

/// The rows that no product writes hold NaN, which must reach no token's sum. In the second routing
/// every token has chosen only the other GPU's experts.
#[test]
fn a_layer_with_half_of_its_experts_on_another_gpu() {
    let layer =
        (kernels::SPREAD.with_local_experts(100, 128), kernels::QWEN_UP, kernels::QWEN_DOWN);
    for (model, tokens) in [(Model::H100, 1), (Model::A100, 3)] {
        check_layer(model, layer, tokens, swiglu);
    }
}

#[test]
fn a_layer_of_gpt_oss() {
    let layer = (kernels::OSS, kernels::OSS_UP, kernels::OSS_DOWN);
    for (model, tokens) in [(Model::H100, 1), (Model::A100, 37), (Model::H100, 70)] {
        check_layer(model, layer, tokens, |gate, up| {
            let gate = gate.min(7.0);
            gate / (1.0 + (-1.702 * gate).exp()) * (up.clamp(-7.0, 7.0) + 1.0)
        });
    }
}
