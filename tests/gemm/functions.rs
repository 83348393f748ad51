//! Each maths function, in f32 and f64, over all magnitudes and at the special values.
//!
//! With `--nocapture` it prints the worst errors. The emulator's approximate instructions are more
//! exact than a GPU's, so those are the errors of the formulas alone.

use tilebake::{DType, Operand};
use tilebake_cli::ops::gemm::{self, Case, Elements, Fill};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::{emulate, fused};

const SIDE: usize = 64;

const SPECIAL: [f64; 24] = [
    0.0,
    0.5,
    1.0,
    1.5,
    2.0,
    2.5,
    3.0,
    11.0,
    14.0,
    87.0,
    88.5,
    100.0,
    104.0,
    128.0,
    709.5,
    745.0,
    0.499_999_97,
    0.499_999_999_999_999_94,
    8_388_609.0,
    4_503_599_627_370_497.0,
    f32::MAX as f64,
    f64::MAX,
    f64::INFINITY,
    f64::NAN,
];

/// The special values with each sign. Along a row for x, and down a column for y.
fn special(place: usize) -> f64 {
    SPECIAL[place / 2 % SPECIAL.len()] * [1.0, -1.0][place % 2]
}

/// From -1 to 1, and different at each place.
fn noise(i: usize, j: usize) -> f64 {
    2.0 * fastrand::Rng::with_seed((i * 4096 + j) as u64).fork().f64() - 1.0
}

/// Either sign, and an exponent of up to `BINADES` either way.
fn spread<const BINADES: u16>(i: usize, j: usize) -> f64 {
    (f64::from(BINADES) * noise(i, j)).exp2().copysign(noise(j, i + SIDE))
}

/// The values of x, and of y for a function of two.
fn sweeps(dtype: DType) -> [(&'static str, Elements, Elements); 6] {
    let modest: Elements = |i, j| 4.0 * noise(i + SIDE, j);
    // These reach down into the subnormal numbers.
    let all: Elements = if dtype == DType::F64 { spread::<1070> } else { spread::<145> };
    let to_overflow: Elements = match dtype {
        DType::F64 => |i, j| 750.0 * noise(i, j),
        _ => |i, j| 110.0 * noise(i, j),
    };
    [
        ("up to 6", |i, j| 6.0 * noise(i, j), modest),
        ("near 1", |i, j| 1.0 + spread::<12>(i, j) / 8192.0, |i, j| spread::<12>(j, i)),
        ("13 binades each way", spread::<13>, modest),
        ("as far as exp goes", to_overflow, modest),
        ("all magnitudes", all, |i, j| spread::<127>(j, i)),
        ("special values", |_, j| special(j), |i, _| special(i)),
    ]
}

/// The host's value, for those functions that are not exact.
fn reference(call: &str) -> Option<fn(f64, f64) -> f64> {
    fn sigmoid(x: f64) -> f64 {
        x.min(0.0).exp() / (1.0 + (-x.abs()).exp())
    }
    Some(match call {
        "x / y" => |x, y| x / y,
        "sqrt(x)" => |x, _| x.sqrt(),
        "rsqrt(x)" => |x, _| x.sqrt().recip(),
        "recip(x)" => |x, _| x.recip(),
        "powf(x, y)" => f64::powf,
        "exp(x)" => |x, _| x.exp(),
        "exp2(x)" => |x, _| x.exp2(),
        "ln(x)" => |x, _| x.ln(),
        "log2(x)" => |x, _| x.log2(),
        "sin(x)" => |x, _| x.sin(),
        "cos(x)" => |x, _| x.cos(),
        "tanh(x)" => |x, _| x.tanh(),
        "erf(x)" => |x, _| libm::erf(x),
        "sigmoid(x)" => |x, _| sigmoid(x),
        "silu(x)" => |x, _| x * sigmoid(x),
        "gelu(x)" => |x, _| x * libm::erfc(-x / 2f64.sqrt()) / 2.0,
        "gelu_tanh(x)" => {
            |x, _| x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3)))
        }
        _ => return None,
    })
}

/// The greatest relative error of a normal result.
fn worst_error(call: &str, dtype: DType, [x, y]: [Elements; 2], bits: &[u64]) -> Option<f64> {
    let (reference, is_double) = (reference(call)?, dtype == DType::F64);
    let held = |value: f64| if is_double { value } else { (value as f32).into() };
    let errors = bits.iter().enumerate().filter_map(|(at, &bits)| {
        let [x, y] = [x, y].map(|elements| held(elements(at / SIDE, at % SIDE)));
        let got = if is_double { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() };
        let want = reference(x, y);
        let is_normal = if is_double { got.is_normal() } else { (got as f32).is_normal() };
        is_normal.then(|| (got - want).abs() / want.abs())
    });
    errors.reduce(f64::max)
}

fn check_every_function(dtype: DType) {
    let (_, gpu) = emulate(&stock::SET, Model::A100);
    let of_one = "abs relu sqrt rsqrt recip floor ceil trunc round round_ties_even exp exp2 ln log2 \
                  sin cos tanh erf sigmoid silu gelu gelu_tanh";
    let others = [
        "x / y",
        "min(x, y)",
        "max(x, y)",
        "clamp(x, -2, 3)",
        "mul_add(x, y, -x * y)",
        "powf(x, y)",
        "powi(x, 0)",
        "powi(x, 3)",
        "powi(x, -2)",
        "is_nan(x) as i32 as _",
        "x as i32 as _",
        "x as f32 as _",
        "x as f32 as f16 as _",
        "x as f32 as bf16 as _",
    ];
    let calls = of_one.split(' ').map(|name| format!("{name}(x)"));
    let mut failures = Vec::new();
    for call in calls.chain(others.map(|call| call.replace("as _", &format!("as {dtype}")))) {
        let kernel =
            fused(&format!("dtype = '{dtype}'"), &format!("|acc, x: Matrix, y: Matrix| {call}"));
        let operand = |name| -> Operand { kernel.epilogue().operand(name).unwrap() };
        let mut errors = Vec::new();
        for (name, x, y) in sweeps(dtype) {
            let case = Case::sized(kernel, name, [SIDE, SIDE, 0], Fill::Ones);
            match gemm::output_bits(
                &gpu,
                kernel,
                &case.holding(operand("x"), x).holding(operand("y"), y),
            ) {
                Ok(bits) => errors.extend(worst_error(&call, dtype, [x, y], &bits)),
                Err(error) => failures.push(format!("{call}, {name}: {error:#}")),
            }
        }
        if let [up_to_6, near_1, binades, ..] = errors[..] {
            println!(
                "{dtype} {call:12} {up_to_6:.1e} up to 6, {:.1e} up to 8192",
                near_1.max(binades)
            );
        }
    }
    assert!(failures.is_empty(), "in {dtype}:\n{}", failures.join("\n"));
}

#[test]
fn in_f32() {
    check_every_function(DType::F32);
}

#[test]
fn in_f64() {
    check_every_function(DType::F64);
}
