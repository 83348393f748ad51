//! Random closures, compiled into kernels and compared with the checker's own evaluation of them.

use fastrand::Rng;
use tilebake_cli::ops::gemm::{self, Case, Fill};
use tilebake_cli::stock;
use tilebake_emulator::Model;

use crate::{emulate, fused};

const PARAMETERS: &str = "acc, r: PerRow<f32>, c: PerColumn<bf16>, x: Matrix<f16>, y: Matrix<f64>, \
    n: Matrix<i32>, q: PerColumn<i8>, s: Scalar<f32>, t: Scalar<i32>, i: Row, j: Column";

#[derive(Clone, Copy, PartialEq)]
enum Type {
    F32,
    F64,
    I32,
    Bool,
}

const NUMBERS: [Type; 3] = [Type::F32, Type::F64, Type::I32];

impl Type {
    fn name(self) -> &'static str {
        ["f32", "f64", "i32", "bool"][self as usize]
    }
}

/// Writes expressions whose type is plain from their own text.
struct Writer {
    rng: Rng,
    /// The names in scope, innermost last.
    names: Vec<(&'static str, Type)>,
}

impl Writer {
    fn new(seed: u64, working: Type) -> Self {
        let singles = ["r", "c", "x", "s"].map(|name| (name, Type::F32));
        let integers = ["n", "q", "t", "i", "j"].map(|name| (name, Type::I32));
        let names = [&[("acc", working), ("y", Type::F64)][..], &singles, &integers].concat();
        Self { rng: Rng::with_seed(seed).fork(), names }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split(' ').collect::<Vec<_>>())
    }

    fn expression(&mut self, ty: Type, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(ty) };
        match (self.rng.u32(..14), ty) {
            (0, _) => {
                let [yes, no] = [self.expression(ty, depth), self.operand(ty, depth)];
                format!("(if {} {{ {yes} }} else {{ {no} }})", self.expression(Type::Bool, depth))
            }
            (1, _) => self.block(ty, depth),
            (_, Type::Bool) => self.condition(depth),
            (2, _) => self.cast(ty, depth),
            (3, _) => format!("(-{})", self.expression(ty, depth)),
            // The literal's type is known only from a later use.
            (4, _) => {
                let literal =
                    self.word(if ty == Type::I32 { "7/2 1<<33" } else { "0.1 7/2 1e-3*3 E" });
                format!("({{ let w = {literal}; w * w + {} }})", self.expression(ty, depth))
            }
            (5..=8, _) => self.arithmetic(ty, depth),
            _ => self.call(ty, depth),
        }
    }

    fn leaf(&mut self, ty: Type) -> String {
        let is_visible =
            |at: usize| self.names[at + 1..].iter().all(|own| own.0 != self.names[at].0);
        let visible = (0..self.names.len()).filter(|&at| self.names[at].1 == ty && is_visible(at));
        match visible.map(|at| self.names[at].0).collect::<Vec<_>>()[..] {
            [] => self.condition(0),
            ref names => self.pick(names).to_owned(),
        }
    }

    /// What stands beside a typed expression, and so may be a literal.
    fn operand(&mut self, ty: Type, depth: u32) -> String {
        match (self.rng.u32(..3), ty) {
            (0, Type::I32) => self.word("0 1 (-1) 2 3 7 32 33 255 2147483647").to_owned(),
            (0, Type::Bool) => self.word("true false").to_owned(),
            (0, _) => self.word("0.0 1.0 (-1.0) 0.5 2 0.1 1e-3 (1.5+0.25) PI").to_owned(),
            _ => self.expression(ty, depth),
        }
    }

    fn block(&mut self, ty: Type, depth: u32) -> String {
        let (name, own) =
            (self.word("u v x n"), self.pick(&[ty, Type::F32, Type::I32, Type::Bool]));
        let binding = match self.rng.bool() {
            true => format!("{name}: {} = {}", own.name(), self.operand(own, depth)),
            false => format!("{name} = {}", self.expression(own, depth)),
        };
        self.names.push((name, own));
        let value = self.expression(ty, depth);
        self.names.pop();
        format!("({{ let {binding}; {value} }})")
    }

    fn condition(&mut self, depth: u32) -> String {
        let (ty, operator) = match self.rng.u32(..if depth == 0 { 4 } else { 8 }) {
            0..4 => (self.pick(&NUMBERS), self.word("< <= > >= == !=")),
            4 | 5 => (Type::Bool, self.word("&& ||")),
            6 => return format!("(!{})", self.expression(Type::Bool, depth)),
            _ => return format!("{}.is_nan()", self.expression(Type::F32, depth)),
        };
        format!("({} {operator} {})", self.expression(ty, depth), self.operand(ty, depth))
    }

    fn cast(&mut self, to: Type, depth: u32) -> String {
        let (from, name) = match (to, self.rng.u32(..3)) {
            (Type::F32, 0) => (Type::F32, self.word("f16 bf16")),
            (Type::I32, 0) => (Type::Bool, "i32"),
            _ => (self.pick(&NUMBERS), to.name()),
        };
        format!("({} as {name})", self.expression(from, depth))
    }

    fn arithmetic(&mut self, ty: Type, depth: u32) -> String {
        let operator = self.word(if ty == Type::I32 { "+ - * / % & | ^ << >>" } else { "+ - * /" });
        let mut sides = [self.expression(ty, depth), self.operand(ty, depth)];
        self.rng.shuffle(&mut sides);
        format!("({} {operator} {})", sides[0], sides[1])
    }

    fn call(&mut self, ty: Type, depth: u32) -> String {
        let name = self.word(match ty {
            Type::I32 => "abs min max clamp relu",
            _ => {
                "abs min max clamp relu sqrt rsqrt recip floor ceil trunc round round_ties_even \
                  mul_add powi powf exp exp2 ln log2 sin cos tanh erf sigmoid silu gelu gelu_tanh"
            }
        });
        let first = self.expression(ty, depth);
        let rest = match name {
            "min" | "max" | "powf" => self.operand(ty, depth),
            "mul_add" => format!("{}, {}", self.operand(ty, depth), self.operand(ty, depth)),
            "clamp" => format!("{}, {}", self.word("-2 0 1"), self.word("1 3 100")),
            "powi" => self.rng.i32(-3..=5).to_string(),
            _ => String::new(),
        };
        match self.rng.bool() {
            true => format!("{first}.{name}({rest})"),
            false => format!("{name}({first}, {rest})"),
        }
    }
}

fn check_random_closures(types: &str, working: Type, seeds: std::ops::Range<u64>) {
    let (_, gpu) = emulate(&stock::SET, Model::A100);
    let (mut compared, mut vague) = (0, 0);
    for seed in seeds {
        let body = Writer::new(seed, working).expression(working, 2 + seed as u32 % 3);
        let kernel = fused(types, &format!("|{PARAMETERS}| {body}"));
        // Whole numbers meet each other, zero and the ties. Random ones go everywhere else.
        for fill in [Fill::Integers, Fill::Random] {
            let verdict =
                gemm::run(&gpu, kernel, &Case::sized(kernel, "random", [13, 24, 3], fill));
            let verdict =
                verdict.unwrap_or_else(|error| panic!("seed {seed}, {fill:?}: {body}\n{error:#}"));
            (compared, vague) = (compared + verdict.compared, vague + verdict.vague);
        }
    }
    // An interval that held everything would pass any kernel.
    assert!(vague * 20 < compared, "{vague} of {compared} were hardly checked");
}

#[test]
fn in_f32() {
    check_random_closures("output = 'f32'", Type::F32, 0..150);
}

#[test]
fn in_f64() {
    check_random_closures("dtype = 'f64'", Type::F64, 1000..1060);
}

#[test]
fn in_i32() {
    check_random_closures("dtype = 'i8'", Type::I32, 2000..2090);
}

#[test]
#[ignore = "takes minutes"]
fn many_more() {
    check_random_closures("output = 'f32'", Type::F32, 10_000..13_000);
    check_random_closures("dtype = 'f64'", Type::F64, 20_000..21_500);
    check_random_closures("dtype = 'i8'", Type::I32, 30_000..31_500);
}
