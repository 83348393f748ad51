//! What compiles as Rust has Rust's value, on a GPU and on the CPU.

use fastrand::Rng;
use tilebake::__private::Tables;
use tilebake::cpu::Inputs;
use tilebake::{Gemm, Spmv, Transform};
use tilebake_emulator::{Device, Model};

struct Closure {
    body: &'static str,
    rust: fn(f32, f64, i32, i64) -> f64,
    /// For a body that has no i64.
    epilogue: Option<Gemm>,
}

#[allow(unused, unused_comparisons, arithmetic_overflow, private_interfaces, clippy::all)]
mod written {
    use super::Closure;
    include!(concat!(env!("OUT_DIR"), "/closures.rs"));
}

const LEN: usize = 64;

struct Arguments {
    x: Vec<f32>,
    y: Vec<f64>,
    n: Vec<i32>,
    w: Vec<i64>,
}

impl Arguments {
    /// Special values, and then random ones.
    fn new() -> Self {
        let mut rng = Rng::with_seed(25);
        let special = [0.1, 0.0, -0.0, 0.5, -2.5, 41.0, 1e-40, 3e9, 1e300, f64::INFINITY, f64::NAN];
        let mut floats = || {
            let random = (0..).map(|_| (rng.f64() - 0.5) * f64::from(rng.i32(-8..24)).exp2());
            special.into_iter().chain(random).take(LEN).collect::<Vec<_>>()
        };
        let (x, y) = (floats().into_iter().map(|x| x as f32).collect(), floats());
        let mut integers = |special: [i64; 2]| {
            let random = (0..).map(|_| rng.i64(..) >> rng.u32(..64));
            special.into_iter().chain([0, -1, 31, 32]).chain(random).take(LEN).collect::<Vec<_>>()
        };
        let n =
            integers([i32::MIN.into(), i32::MAX.into()]).into_iter().map(|n| n as i32).collect();
        Self { x, y, n, w: integers([i64::MAX, i64::MIN]) }
    }

    /// The first of these results that is not Rust's.
    fn difference(&self, closure: &Closure, results: &[f64]) -> Option<String> {
        (0..LEN).find_map(|at| {
            let arguments @ (x, y, n, w) = (self.x[at], self.y[at], self.n[at], self.w[at]);
            let (got, want) = (results[at], (closure.rust)(x, y, n, w));
            let is_same = got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan());
            (!is_same)
                .then(|| format!("{} at {arguments:?} is {got:?}, not {want:?}", closure.body))
        })
    }
}

#[test]
fn on_a_gpu() {
    let device = Device::builder(Model::A100).install().unwrap();
    let (context, given) = (tilebake::context(device.ordinal()).unwrap(), Arguments::new());
    let stream = context.default_stream();
    let (x, y) = (stream.clone_htod(&given.x).unwrap(), stream.clone_htod(&given.y).unwrap());
    let (n, w) = (stream.clone_htod(&given.n).unwrap(), stream.clone_htod(&given.w).unwrap());
    let difference = |closure: &Closure| {
        let text = format!("|x: f32, y: f64, n: i32, w: i64| -> f64 {{ {} }}", closure.body);
        let manifest = format!("[[transform]]\narch = 'sm80'\nexpression = '{text}'");
        let baked = match tilebake_build::internal::KernelSet::from_toml(&manifest, "") {
            Ok(baked) => baked,
            Err(error) => return Some(format!("{text}: {error}")),
        };
        let set = Tables {
            transforms: baked.leak::<Transform>(),
            spmvs: baked.leak::<Spmv>(),
            ..Tables::EMPTY
        }
        .into_set();
        let transform = set.transform_kernels()[0].transform().with_len(LEN);
        let mut results = stream.alloc_zeros::<f64>(LEN).unwrap();
        let plan = set.load(&context).unwrap().plan_transform(transform).unwrap();
        plan.run(&stream, (&x, &y, &n, &w), &mut results).unwrap();
        given.difference(closure, &stream.clone_dtoh(&results).unwrap())
    };
    let differences: Vec<_> = written::CLOSURES.iter().filter_map(difference).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn on_the_cpu() {
    let (cpu, given) = (written::CPU_SET.load().with_threads(1), Arguments::new());
    let (mut differences, mut compared) = (Vec::new(), 0);
    for closure in written::CLOSURES {
        let Some(gemm) = closure.epilogue else { continue };
        let inputs = Inputs::new::<f64>(&[], &[0f64; 0]);
        let inputs = inputs.with("x", &given.x).with("y", &given.y).with("n", &given.n);
        let (plan, mut results) = (cpu.plan(gemm.with_m(1).with_n(LEN).with_k(0)), [0.0; LEN]);
        plan.unwrap().run_with(&mut cpu.workspace(), inputs, &mut results).unwrap();
        differences.extend(given.difference(closure, &results));
        compared += 1;
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(2 * compared > written::CLOSURES.len(), "{compared}");
}
