//! What is rounded, truncated, wrapped or scaled, and when.

use libm::ldexp;
use tilebake::{DType, Kernel, Math, Operand, Scaling};
use tilebake_host::reference::number;

use super::{Sizes, scalars};
use crate::ops::gemm::Fill::{self, Integers, Ones, Random, Signs};
use crate::ops::gemm::{Case, Elements};

/// Has 13 significant bits, which leaves 11 of an f32's for the sum that it scales.
const NEAR_ONE: f64 = 1.0 + 25.0 / 4096.0;
const BLOCK: usize = Scaling::BLOCK as usize;

pub(super) fn cases(sizes: &Sizes<'_>) -> Vec<Case> {
    let Sizes { kernel, m, n, k, .. } = *sizes;
    let case = |name, size, fill| sizes.case(name, size, fill);
    let mut cases = vec![
        scalars(kernel, case("random, aligned", [m, n, sizes.deep()], Random), [0.7, -1.3]),
        scalars(kernel, case("random, dense", sizes.small(), Random), [-1.1, 0.3]).separate_c(),
    ];
    if kernel.output() != DType::I32 {
        // These results are exact in f32 and not in 16 bits, so they show how and how often D is
        // rounded.
        let short = if kernel.weights().is_some() { Signs } else { Integers };
        cases.extend([
            case("rounded once", [m, n, 32], short).scaled(NEAR_ONE, 1.0),
            case("rounded once, with no C", [m, n, 32], short).scaled(NEAR_ONE, 0.0),
            case("rounded once, unaligned", [m, n - 1, 32], short).scaled(NEAR_ONE, 1.0),
        ]);
    }
    if kernel.weights().is_some() {
        // The rest choose each element of B.
        return cases;
    }
    if kernel.output().is_fp8() {
        let least = number::decode(kernel.output(), 1);
        cases.extend([
            case("fp8 saturates", [m, n, 32], Integers).scaled(4096.0, 0.0),
            case("fp8 has subnormal numbers", [m, n, 32], Integers).scaled(least / 4.0, 0.0),
        ]);
    }
    if kernel.output() == DType::F64 {
        // As f32s, they would be 1 and 0.
        let (near_one, tiny) = (1.0 + 0.5f64.powi(40), 0.5f64.powi(200));
        cases.extend([
            case("alpha and beta are f64", [8, 8, 32], Integers).scaled(near_one, -near_one),
            case("alpha and beta are tiny", [8, 8, 32], Integers).scaled(tiny, tiny),
        ]);
    }
    cases.extend(of_type(kernel, |name, fill| case(name, [8, 8, 4 * BLOCK], fill)));
    let shallow = |name, fill| case(name, [8, 8, 32], fill);
    cases.extend(match kernel.dtype() {
        DType::E4m3 => subnormals::<-6, 3, 13>(shallow),
        DType::E5m2 => subnormals::<-14, 2, 13>(shallow),
        DType::F16 => subnormals::<-14, 10, 25>(shallow),
        DType::Bf16 => subnormals::<-126, 7, 25>(shallow),
        DType::F32 if kernel.math() == Math::Tf32 => subnormals::<-126, 10, 25>(shallow),
        DType::F32 => subnormals::<-126, 23, 25>(shallow),
        DType::F64 => subnormals::<-1022, 52, 54>(shallow),
        DType::I8 | DType::I32 | DType::I64 | DType::U8 | DType::U32 => Vec::new(),
        other => unreachable!("{other} is missing from the battery"),
    });
    if kernel.dtype().is_fp8() {
        // Ada aligns the small ones to the sum of the large ones, and Hopper to just one of them.
        fn factor(p: usize) -> f64 {
            if p < 16 { 14.0 } else { 0.4375 }
        }
        let halves = shallow("sixteen large products, then sixteen small", Random);
        cases.push(with_factors(halves, |_, p| factor(p), |p, _| factor(p)).scaled(0.125, 0.0));
    }
    if promotes(kernel) {
        // The small products that share the large one's 128 are lost, and no others.
        let large_first = |i: usize, j: usize| if i == 0 && j == 0 { 256.0 } else { 1.0 };
        let long = case("one large product in a long sum", [1, 1, 16384], Ones).scaled(0.25, 0.0);
        let long = long.holding(Operand::A, large_first).holding(Operand::B, large_first);
        cases.push(long.within(0.002));
    }
    if kernel.scaling() != Scaling::None {
        let size = [m + 3, n + BLOCK + 8, k + BLOCK + 16];
        let columns = kernel.product(size).pitch(Operand::ScaleA);
        let pitched = case("scales with a pitch", size, Integers).without_margins();
        let repeated = case("scales that repeat a row", [m, n, 2 * BLOCK], Integers);
        cases.extend([
            pitched.pitch(Operand::ScaleA, columns + 2).pitch(Operand::ScaleB, columns + 1),
            repeated.pitch(Operand::ScaleA, 0).pitch(Operand::ScaleB, 0),
        ]);
    }
    cases
}

fn with_factors(case: Case, a: Elements, b: Elements) -> Case {
    case.holding(Operand::A, a).holding(Operand::B, b).holding(Operand::SecondB, b)
}

/// For inputs with this least normal exponent and these bits of fraction, whose products keep
/// `ALIGNED` bits below the greatest exponent among them.
fn subnormals<const LEAST: i32, const FRACTION: i32, const ALIGNED: i32>(
    case: impl Fn(&'static str, Fill) -> Case,
) -> Vec<Case> {
    fn whole(line: usize, p: usize, exponent: i32) -> f64 {
        ldexp(((line + 2).pow(2) * (p + 1) % 13 % 7) as f64 - 3.0, exponent)
    }
    let exact =
        |name, a, b| with_factors(case(name, Integers), a, b).scaled(ldexp(1.0, FRACTION), 0.0);
    // The least subnormal number times a large one has an exponent of 1, and is far smaller. The
    // products beside it lie just below the last bit that this leaves them.
    let swamped = with_factors(
        case("a subnormal factor sets the alignment", Random),
        |_, p| if p == 0 { ldexp(1.0, LEAST - FRACTION) } else { ldexp(1.5, -ALIGNED / 2) },
        |p, _| if p == 0 { ldexp(1.0, 1 - LEAST) } else { ldexp(1.25, ALIGNED / 2 - ALIGNED) },
    );
    let mut cases = vec![
        exact(
            "A is subnormal",
            |i, p| whole(i, p, LEAST - FRACTION),
            |p, j| whole(j + 3, p, -LEAST),
        ),
        exact(
            "B is subnormal, unaligned",
            |i, p| whole(i, p, -LEAST),
            |p, j| whole(j + 3, p, LEAST - FRACTION),
        )
        .rows_on(1),
        swamped.scaled(ldexp(1.0, FRACTION), 0.0),
    ];
    if LEAST < f32::MIN_EXP {
        let underflowing = with_factors(
            case("the sums are subnormal", Random),
            |i, p| whole(i, p, LEAST / 2 - 7) / 1.7,
            |p, j| whole(j + 3, p, LEAST / 2 - 7) / 1.3,
        );
        cases.push(underflowing.scaled(ldexp(1.0, 1 - LEAST), 0.0));
    }
    cases
}

fn promotes(kernel: &Kernel) -> bool {
    kernel.config().signature.promotes()
}

/// The cases that belong to one input type, which suit any sizes.
pub fn of_type(kernel: &Kernel, case: impl Fn(&'static str, Fill) -> Case) -> Vec<Case> {
    if kernel.output() == DType::I32 {
        vec![case("alpha and beta wrap", Random).scaled(1_000_000_007.0, -2_000_000_011.0)]
    } else if kernel.math() == Math::Tf32 {
        let truncated = |name| {
            // A keeps the last of its ten bits. Rounding would change every element.
            let a = |i, p| if p < 512 { with_low_bits(i + p, 0x3fff) } else { 0.0 };
            let b = |p, j| with_low_bits(p + 2 * j, 0x1fff);
            case(name, Integers).holding(Operand::A, a).holding(Operand::B, b)
        };
        vec![truncated("tf32 truncates"), truncated("tf32 truncates, unaligned").rows_on(4)]
    } else if matches!(kernel.dtype(), DType::F32 | DType::F64) {
        wide_inputs(kernel.dtype(), case)
    } else if kernel.output() == DType::I8 {
        // Most sums of random bytes saturate. Halves of odd sums show where ties go.
        let small = case("random, scaled into range", Random).scaled(1.0 / 4096.0, 0.3);
        vec![small, case("ties go to the even side", Signs).scaled(0.5, 0.0)]
    } else if promotes(kernel) {
        // Blocks of small products lie between two large ones that cancel. A sum that stays in the
        // tensor cores for two blocks loses the small ones.
        let a = |_, p: usize| match (p / BLOCK % 4, p % BLOCK) {
            (1 | 3, _) => 1.0,
            (0, 0) => 256.0,
            (2, 0) => -256.0,
            _ => 0.0,
        };
        let b = |p: usize, _| if p.is_multiple_of(2 * BLOCK) { 256.0 } else { 1.0 };
        let moved = case("sums move to f32 after every 128", Ones).scaled(0.25, 0.0);
        vec![moved.holding(Operand::A, a).holding(Operand::B, b)]
    } else {
        Vec::new()
    }
}

/// Inputs with nearly all the bits of their type, whose sums are still exact.
fn wide_inputs(dtype: DType, case: impl Fn(&'static str, Fill) -> Case) -> Vec<Case> {
    /// Eight terms of `BITS` bits.
    fn wide<const BITS: u32>(line: usize, p: usize) -> f64 {
        let last_bits = ((line + 2 * p) % 5) as f64 / (1u64 << (BITS - 1)) as f64;
        if p < 8 { 1.0 + last_bits } else { 0.0 }
    }
    let sign: Elements = |i, j| [1.0, -1.0, 1.0][(i + 2 * j) % 3];
    let [a, b]: [Elements; 2] = match dtype == DType::F32 {
        true => [wide::<20>, |p, j| wide::<20>(j, p)],
        false => [wide::<49>, |p, j| wide::<49>(j, p)],
    };
    let holding = |name, a, b| case(name, Ones).holding(Operand::A, a).holding(Operand::B, b);
    vec![
        holding("1024.5 is no tf32", |_, p| if p == 0 { 1024.5 } else { 0.0 }, |_, _| 1.0),
        holding("A keeps all of its bits", a, sign),
        holding("B keeps all of its bits, unaligned", sign, b).rows_on(1),
    ]
}

fn with_low_bits(place: usize, bits: u32) -> f64 {
    f32::from_bits([1.0f32, -2.0, 3.0, 2.0, -1.0][place % 5].to_bits() | bits).into()
}
