//! The functions that a kernel approximates, with the errors that docs/numerics.md allows them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::types::Type;
use crate::reference::interval::Interval;

/// Where each activation has its minimum.
const SILU_TURN: f64 = -1.278_464_542_761_074;
const GELU_TURN: f64 = -0.751_791_524_693_564;
const GELU_TANH_TURN: f64 = -0.752_461_422_071_016;

#[derive(Clone, Copy)]
struct Accuracy {
    epsilon: f64,
    /// What a function may be off by, as a share of its result.
    share: f64,
    /// In f64 its root and its reciprocal are each rounded correctly.
    rsqrt_ulps: f64,
    /// The least normal number.
    least: f64,
}

pub fn apply(name: &str, ty: Type, arguments: &[Interval]) -> Option<Interval> {
    let own = match ty {
        Type::F64 => Accuracy {
            epsilon: f64::EPSILON,
            share: 1e-14,
            rsqrt_ulps: 0.0,
            least: f64::MIN_POSITIVE,
        },
        Type::F32 | Type::I32 | Type::I64 | Type::Bool => Accuracy {
            epsilon: f32::EPSILON.into(),
            share: 1e-6,
            rsqrt_ulps: 2.0,
            least: f32::MIN_POSITIVE.into(),
        },
    };
    let of_one = |turn, function: &dyn Fn(f64) -> Interval| {
        Some(Interval::image(arguments.try_into().ok()?, turn, |[x]| function(x)))
    };
    let plain = |function: fn(f64) -> f64| of_one(None, &|x| own.near(function(x), 0.0));
    match (name, arguments) {
        ("rsqrt", _) => of_one(None, &|x| own.ulps(x.sqrt().recip(), own.rsqrt_ulps)),
        ("ln", _) => plain(f64::ln),
        ("log2", _) => plain(f64::log2),
        ("tanh", _) => plain(f64::tanh),
        ("erf", _) => plain(libm::erf),
        ("exp", _) => of_one(None, &|x| own.near(x.exp(), x)),
        ("exp2", _) => plain(f64::exp2),
        ("sigmoid", _) => of_one(None, &|x| own.sigmoid(x, 1.0)),
        ("silu", _) => of_one(Some(SILU_TURN), &|x| gated(x, own.sigmoid(x, 1.0))),
        ("gelu", _) => of_one(Some(GELU_TURN), &|x| gated(x, own.normal_cdf(x))),
        ("gelu_tanh", _) => of_one(Some(GELU_TANH_TURN), &|x| gated(x, own.tanh_cdf(x))),
        ("sin", &[x]) => Some(own.wave(x, f64::sin)),
        ("cos", &[x]) => Some(own.wave(x, f64::cos)),
        ("powi", &[x, power]) => Some(own.powi(x, power.only()?)),
        ("powf", &[x, y]) => Some(own.powf(x, y)),
        _ => None,
    }
}

impl Accuracy {
    fn within(self, value: f64, share: f64) -> Interval {
        // Subnormal numbers are few, so rounding to one of them costs more than any share.
        let is_coarse = value != 0.0 && value.abs() < self.least;
        let step = if is_coarse { self.least * self.epsilon } else { 0.0 };
        Interval::around(value, value.abs() * share + step)
    }

    fn ulps(self, value: f64, ulps: f64) -> Interval {
        self.within(value, ulps * self.epsilon)
    }

    /// A result that is built on e to some power. Rounding that power, as its base is changed to 2,
    /// moves the result by a share that grows with it.
    fn near(self, value: f64, power: f64) -> Interval {
        self.within(value, self.share + power.abs().min(1e3) * self.epsilon)
    }

    /// For an `x` that may be off by this many times epsilon. Far to the right that has no effect.
    fn sigmoid(self, x: f64, roundings: f64) -> Interval {
        let value = if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) };
        self.near(value, roundings * x.min(0.0))
    }

    /// Its tail is e to the power of -x^2 / 2.
    fn normal_cdf(self, x: f64) -> Interval {
        self.near(libm::erfc(-x * FRAC_1_SQRT_2) / 2.0, x.min(0.0).powi(2))
    }

    /// (1 + tanh u) / 2, which is the sigmoid of 2 u.
    fn tanh_cdf(self, x: f64) -> Interval {
        let u = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * x * (1.0 + 0.044715 * x * x);
        self.sigmoid(2.0 * u, 2.0)
    }

    /// A sine or cosine, whose slope is at most 1.
    fn wave(self, x: Interval, function: fn(f64) -> f64) -> Interval {
        let nan = if x.contains(f64::NAN) { Interval::point(f64::NAN) } else { Interval::EMPTY };
        match x.ball() {
            Some(_) if let Some(only) = x.only() => self.near(function(only), 0.0),
            Some((middle, radius)) => {
                // In f64 the middle has been rounded, by up to the radius.
                let doubt = radius + radius.min(middle.abs() * f64::EPSILON);
                Interval::around(function(middle), doubt.min(2.0) + self.share).hull(nan)
            }
            None if x.ends().is_none_or(|[low, high]| low == high) => Interval::point(f64::NAN),
            _ => Interval::ANY,
        }
    }

    /// By multiplying, and for a negative power then dividing.
    fn powi(self, x: Interval, power: f64) -> Interval {
        Interval::image([x], None, |[x]| {
            let value = x.powf(power);
            // The divisor of a huge result is subnormal, and so has lost bits.
            let lost = if power < 0.0 && value.abs() > self.least.recip() { 4.0 } else { 0.0 };
            let result = self.ulps(value, power.abs() + 2.0 + lost);
            // That of a subnormal result may overflow, as it does in Rust.
            let may_vanish = power < 0.0 && value != 0.0 && value.abs() < self.least;
            if may_vanish { result.hull(Interval::ZEROS) } else { result }
        })
    }

    fn powf(self, x: Interval, y: Interval) -> Interval {
        // A negative base has a power only where the exponent is whole.
        let is_negative = x.ends().is_some_and(|[low, _]| low.is_sign_negative());
        if is_negative && y.only().is_none() && y.ends().is_some() {
            return Interval::ANY;
        }
        let power = |[x, y]: [f64; 2]| self.near(x.powf(y), 2.0 * y * x.abs().ln());
        Interval::image([x, y], Some(1.0), power)
    }
}

/// `x` times a gate from 0 to 1. The limit at minus infinity is 0, and the plain product NaN.
fn gated(x: f64, gate: Interval) -> Interval {
    let product = Interval::image([gate], None, |[gate]| Interval::point(x * gate));
    if x == f64::NEG_INFINITY { product.hull(Interval::ZEROS) } else { product }
}
