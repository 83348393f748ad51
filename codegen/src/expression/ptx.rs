//! A [`Program`] as PTX.

use tilebake_dispatch::DType;

use super::{Function, Operation, Operator, Program};
use crate::ptx::{Builder, Number, Pred};

#[derive(Clone, Copy)]
enum Value<'k> {
    Number(Number<'k>),
    Bool(Pred<'k>),
}

impl<'k> Value<'k> {
    /// A `bool` counts as 0 or 1.
    fn number(self, k: &'k Builder) -> Number<'k> {
        match self {
            Self::Number(number) => number,
            Self::Bool(holds) => k.number(DType::I32, 0.0).unless(holds, 1.0),
        }
    }
}

impl Program {
    /// Writes the instructions for one element, and gives each result.
    pub(crate) fn emit<'k>(&self, k: &'k Builder, parameters: &[Number<'k>]) -> Vec<Number<'k>> {
        self.emit_with(k, &|position| parameters[position], &|_, _| {
            unreachable!("it has no tables")
        })
    }

    /// The same for one that has tables, which `read` gives an element of. It has no reductions.
    pub(crate) fn emit_with<'k>(
        &self,
        k: &'k Builder,
        parameter: &dyn Fn(usize) -> Number<'k>,
        read: &dyn Fn(usize, Number<'k>) -> Number<'k>,
    ) -> Vec<Number<'k>> {
        use Value::Bool;
        let mut values: Vec<Value<'k>> = Vec::new();
        for step in &self.steps {
            let operands: Vec<_> = step.operands.iter().map(|&index| values[index]).collect();
            let x = |index: usize| operands[index].number(k);
            values.push(match (step.operation, &operands[..]) {
                (Operation::Parameter(position), _) => Value::Number(parameter(position)),
                (Operation::Read(table), _) => Value::Number(read(table, x(0))),
                (Operation::Reduce(_), _) => unreachable!("it has been split into passes"),
                (Operation::Constant(value), _) => match step.dtype {
                    Some(dtype) => Value::Number(k.number(dtype, value)),
                    None => Bool(k.constant(value != 0.0)),
                },
                (Operation::Whole(value), _) => Value::Number(k.whole_number(value)),
                (Operation::Negate, _) => Value::Number(-x(0)),
                (Operation::Not, &[Bool(a)]) => Bool(!a),
                (Operation::Not, _) => Value::Number(x(0).xor(-1.0)),
                (Operation::Binary(Operator::And), &[Bool(a), Bool(b)]) => Bool(a & b),
                (Operation::Binary(Operator::Or), &[Bool(a), Bool(b)]) => Bool(a | b),
                (Operation::Binary(Operator::Xor), &[Bool(a), Bool(b)]) => Bool(a ^ b),
                (Operation::Binary(operator), _) => Value::Number(binary(operator, x(0), x(1))),
                (Operation::Compare(comparison), _) => Bool(x(0).compare(comparison, x(1))),
                (Operation::Select, &[Bool(holds), Bool(a), Bool(b)]) => {
                    Bool(holds & a | !holds & b)
                }
                (Operation::Select, &[Bool(holds), ..]) => Value::Number(x(2).unless(holds, x(1))),
                (Operation::Select, _) => unreachable!("a condition is a bool"),
                (Operation::Cast(dtype), _) if dtype.bytes() == 2 => {
                    Value::Number(x(0).round_to(dtype))
                }
                (Operation::Cast(dtype), _) => Value::Number(x(0).cast(dtype)),
                (Operation::Call(function), _) => call(function, x),
                (Operation::Power(exponent), _) => Value::Number(x(0).powi(exponent)),
            });
        }
        self.results.iter().map(|&result| values[result].number(k)).collect()
    }
}

fn binary<'k>(operator: Operator, a: Number<'k>, b: Number<'k>) -> Number<'k> {
    let last_bit = (8 * a.dtype.bytes() - 1) as f64;
    match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a.wrapping_mul(b),
        Operator::Divide => a / b,
        Operator::Remainder => a - a / b * b,
        Operator::And => a.and(b),
        Operator::Or => a.or(b),
        Operator::Xor => a.xor(b),
        Operator::ShiftLeft => a.shift_left(b.and(last_bit)),
        Operator::ShiftRight => a.shift_right(b.and(last_bit)),
    }
}

fn call<'k>(function: Function, argument: impl Fn(usize) -> Number<'k>) -> Value<'k> {
    let x = argument(0);
    Value::Number(match function {
        Function::IsNan => return Value::Bool(x.is_nan()),
        Function::Abs => x.abs(),
        Function::Min => x.min(argument(1)),
        Function::Max => x.max(argument(1)),
        Function::Clamp => x.clamp(argument(1), argument(2)),
        Function::Relu => x.relu(),
        Function::Floor => x.floor(),
        Function::Ceil => x.ceil(),
        Function::Trunc => x.trunc(),
        Function::Round => x.round(),
        Function::RoundTiesEven => x.round_ties_even(),
        Function::MulAdd => x.mul_add(argument(1), argument(2)),
        Function::Recip => x.recip(),
        Function::Sqrt => x.sqrt(),
        Function::Rsqrt => x.rsqrt(),
        Function::Powf => x.powf(argument(1)),
        Function::Exp => x.exp(),
        Function::Exp2 => x.exp2(),
        Function::Ln => x.ln(),
        Function::Log2 => x.log2(),
        Function::Sin => x.sin(),
        Function::Cos => x.cos(),
        Function::Tanh => x.tanh(),
        Function::Erf => x.erf(),
        Function::Sigmoid => x.sigmoid(),
        Function::Silu => x.silu(),
        Function::Gelu => x.gelu(),
        Function::GeluTanh => x.gelu_tanh(),
    })
}
