//! A [`Program`] as Rust, for the CPU. Its functions are those of `tilebake-cpu`'s `math`.
//!
//! A `bool` named `_fma` must be in scope, which says whether they may use that instruction.

use tilebake_dispatch::DType;

use super::function::FUNCTIONS;
use super::{Function, Operation, Operator, Program, Step, Variation};
use crate::ptx::Comparison;

impl Program {
    /// A block that computes its first result from these expressions.
    pub(crate) fn to_rust(&self, parameters: &[String]) -> String {
        format!("{{ {}v{} }}", self.statements(parameters), self.results[0])
    }

    /// Statements that assign each result to one of these places.
    pub(crate) fn to_rust_assignments(&self, parameters: &[String], places: &[String]) -> String {
        let assign = |(place, result)| format!("{place} = v{result}; ");
        self.statements(parameters)
            + &places.iter().zip(&self.results).map(assign).collect::<String>()
    }

    /// Whether it reads the table that is the parameter at this position.
    pub(crate) fn reads(&self, position: usize) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.operation, Operation::Read(own) if own == position))
    }

    /// The calls that the runtime can apply to a whole group, in order, and itself with a further
    /// parameter for each. They are numbered from `parameters`. Each has the runtime's name for its
    /// function, and the program that gives its argument.
    pub(crate) fn without_group_calls(
        &self,
        parameters: usize,
        parameter: impl Fn(usize) -> Variation,
    ) -> (Vec<(&'static str, Self)>, Self) {
        let mut rest = self.clone();
        let mut calls = Vec::new();
        for (value, (step, variation)) in
            self.steps.iter().zip(self.variations(parameter)).enumerate()
        {
            let name = match step.operation {
                _ if step.dtype != Some(DType::F32) || variation == Variation::Uniform => continue,
                Operation::Call(Function::Exp) => "Exp",
                Operation::Call(Function::Sigmoid) => "Sigmoid",
                Operation::Call(Function::Silu) => "Silu",
                Operation::Call(Function::GeluTanh) => "GeluTanh",
                _ => continue,
            };
            rest.steps[value].become_parameter(parameters + calls.len());
            calls.push((name, rest.giving(&step.operands)));
        }
        (calls, rest.giving(&rest.results))
    }

    fn statements(&self, parameters: &[String]) -> String {
        let line = |(index, step): (usize, &Step)| {
            let dtype = step.dtype.map_or("bool", DType::name);
            format!("let v{index}: {dtype} = {}; _ = v{index}; ", self.value(step, parameters))
        };
        self.steps.iter().enumerate().map(line).collect()
    }

    fn value(&self, step: &Step, parameters: &[String]) -> String {
        let names: Vec<_> = step.operands.iter().map(|index| format!("v{index}")).collect();
        let from = step.operands.first().and_then(|&index| self.steps[index].dtype);
        let is_integer = matches!(from, Some(DType::I32 | DType::I64));
        match (step.operation, &names[..]) {
            (Operation::Parameter(position), _) => parameters[position].clone(),
            (Operation::Constant(value), _) => constant(value, step.dtype),
            (Operation::Whole(value), _) => value.to_string(),
            (Operation::Negate, [x]) if is_integer => format!("{x}.wrapping_neg()"),
            (Operation::Negate, [x]) => format!("-{x}"),
            (Operation::Not, [x]) => format!("!{x}"),
            (Operation::Binary(operator), [a, b]) => binary(operator, a, b, is_integer),
            (Operation::Compare(comparison), [a, b]) => format!("{a} {} {b}", symbol(comparison)),
            (Operation::Select, [holds, a, b]) => format!("if {holds} {{ {a} }} else {{ {b} }}"),
            (Operation::Cast(to), [x]) => {
                let x = if from.is_none() { format!("{x} as i32") } else { x.clone() };
                match to.bytes() {
                    2 => format!("<{to} as Number>::narrow({x} as f32).widen()"),
                    _ => format!("{x} as {to}"),
                }
            }
            (Operation::Call(function), _) => call(function, from, &names.join(", ")),
            (Operation::Read(table), [index]) => format!("{}.read({index})", parameters[table]),
            (Operation::Power(exponent), [x]) => format!("Real::power({x}, {exponent})"),
            _ => unreachable!("each operation has its operands"),
        }
    }
}

fn constant(value: f64, dtype: Option<DType>) -> String {
    match dtype {
        None => (value != 0.0).to_string(),
        Some(DType::I32) => (value as i32).to_string(),
        Some(DType::I64) => (value as i64).to_string(),
        Some(float) => format!("{float}::from_bits({:#x})", float.bits_of(value)),
    }
}

fn binary(operator: Operator, a: &str, b: &str, is_integer: bool) -> String {
    let wrapping = |method| format!("{a}.wrapping_{method}({b})");
    match operator {
        Operator::Add if is_integer => wrapping("add"),
        Operator::Subtract if is_integer => wrapping("sub"),
        Operator::Multiply if is_integer => wrapping("mul"),
        Operator::Divide if is_integer => format!("Integer::quotient({a}, {b})"),
        Operator::Remainder => format!("Integer::remainder({a}, {b})"),
        Operator::ShiftLeft => format!("{a}.wrapping_shl({b} as u32)"),
        Operator::ShiftRight => format!("{a}.wrapping_shr({b} as u32)"),
        Operator::Add => format!("{a} + {b}"),
        Operator::Subtract => format!("{a} - {b}"),
        Operator::Multiply => format!("{a} * {b}"),
        Operator::Divide => format!("{a} / {b}"),
        Operator::And => format!("{a} & {b}"),
        Operator::Or => format!("{a} | {b}"),
        Operator::Xor => format!("{a} ^ {b}"),
    }
}

fn symbol(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "==",
        Comparison::NotEqual => "!=",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
    }
}

/// The standard library's method where it means the same and is quick, and otherwise ours.
fn call(function: Function, dtype: Option<DType>, arguments: &str) -> String {
    use Function::{Abs, Clamp, Erf, Exp, Gelu, GeluTanh, Relu, Rsqrt, Sigmoid, Silu, Tanh};
    let name = FUNCTIONS.iter().find(|known| known.0 == function).map_or("", |known| known.1);
    let owner = match (function, dtype) {
        (Abs, Some(DType::I32 | DType::I64)) => return format!("{arguments}.wrapping_abs()"),
        (Clamp | Relu, _) => "math",
        (Rsqrt, _) => "Real",
        (Exp | Tanh | Erf | Sigmoid | Silu | Gelu | GeluTanh, _) => {
            return format!("Real::{name}({arguments}, _fma)");
        }
        _ => dtype.map_or("bool", DType::name),
    };
    format!("{owner}::{name}({arguments})")
}
