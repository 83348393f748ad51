//! From a closure's body to a typed [`Program`]. Each mistake is an error on its tokens.

use proc_macro2::Ident;
use quote::ToTokens;
use syn::{
    BinOp, Block, Expr, ExprBinary, ExprIf, ExprIndex, Lit, Local, LocalInit, Path, Stmt, Type,
    UnOp,
};
use tilebake_dispatch::DType;

use super::closure::binding;
use super::function::{FUNCTIONS, Function};
use super::inference::{Inference, Types};
use super::names::NUMBERS;
use super::{Mistake, Operation, Operator, Program, Reduction, Result, Step, names};
use crate::ptx::Comparison;
use crate::spelling;

const CASTS: [DType; 6] = [DType::F32, DType::F64, DType::I32, DType::I64, DType::F16, DType::Bf16];

pub(super) fn program<'a>(
    parameters: impl Iterator<Item = (&'a Ident, DType)>,
    tables: &[usize],
    body: &'a Expr,
    result_types: &[DType],
) -> Result<Program> {
    let mut lowering = Lowering { tables: tables.to_vec(), ..Lowering::default() };
    for (position, (name, dtype)) in parameters.enumerate() {
        let value = lowering.push(Operation::Parameter(position), &[], Types::of(dtype));
        lowering.scope.push((name.clone(), value));
    }
    let results = lowering.results(body, result_types)?;

    let Lowering { mut steps, inference, literals, .. } = lowering;
    for (value, step) in steps.iter_mut().enumerate() {
        step.dtype = inference.decide(value);
    }
    for (literal, value) in literals {
        let out_of_range = || Mistake::at(literal, "this number is out of range for its type");
        let Step { operation: operation @ Operation::Constant(_), dtype, .. } = &mut steps[value]
        else {
            continue;
        };
        let fits = match (*operation, *dtype, literal) {
            (Operation::Constant(number), Some(DType::I64), Lit::Int(digits)) => {
                let whole = digits
                    .base10_parse::<i128>()
                    .ok()
                    .map(|whole| whole.abs() * number.signum() as i128);
                *operation = Operation::Whole(
                    whole.and_then(|whole| whole.try_into().ok()).ok_or_else(out_of_range)?,
                );
                true
            }
            (Operation::Constant(number), Some(DType::I32), _) => {
                f64::from(number as i32) == number
            }
            (Operation::Constant(number), Some(DType::F32), _) => {
                // From its digits, since by way of an f64 it would be rounded twice.
                let single: f32 = match literal {
                    Lit::Float(digits) => digits.base10_parse()?,
                    Lit::Int(digits) => digits.base10_parse()?,
                    _ => unreachable!("no other literal is a number"),
                };
                *operation = Operation::Constant(f64::from(single).copysign(number));
                single.is_finite()
            }
            (Operation::Constant(number), ..) => number.is_finite(),
            _ => true,
        };
        if !fits {
            return Err(out_of_range());
        }
    }
    Ok(Program { steps, results })
}

/// The expression that gives a block its value.
pub(super) fn last_of(expression: &Expr) -> &Expr {
    if let Expr::Block(inner) = expression
        && let Some(Stmt::Expr(last, None)) = inner.block.stmts.last()
    {
        return last_of(last);
    }
    expression
}

/// The literal that a cast's type reaches, as it does in Rust: `-0.1 as f32` was never an f64, and
/// `3000000000 as i64` never an i32. It reaches into no `if`, binary operator or name.
fn cast_literal(operand: &Expr) -> Option<&Lit> {
    match last_of(operand) {
        Expr::Lit(literal) => Some(&literal.lit),
        Expr::Paren(inner) => cast_literal(&inner.expr),
        Expr::Group(inner) => cast_literal(&inner.expr),
        Expr::Unary(unary) => cast_literal(&unary.expr),
        _ => None,
    }
}

fn unsupported(expression: &Expr) -> Mistake {
    Mistake::at(
        expression,
        "a kernel's expression can have arithmetic, comparisons, `if`, `let`, `as` and calls, but not this",
    )
}

/// What a macro has substituted.
fn ungrouped(expression: &Expr) -> &Expr {
    if let Expr::Group(inner) = expression { ungrouped(&inner.expr) } else { expression }
}

/// A value is the index of its step.
#[derive(Default)]
pub(super) struct Lowering<'a> {
    steps: Vec<Step>,
    inference: Inference,
    /// The innermost name last.
    scope: Vec<(Ident, usize)>,
    /// The parameters that are indexed. A parameter's value is its position.
    tables: Vec<usize>,
    /// Their ranges are checked once their types are known.
    literals: Vec<(&'a Lit, usize)>,
}

impl<'a> Lowering<'a> {
    fn push(&mut self, operation: Operation, operands: &[usize], types: Types) -> usize {
        self.steps.push(Step { operation, operands: operands.to_vec(), dtype: None });
        self.inference.push(types);
        self.steps.len() - 1
    }

    /// A step that has the type of its last operand.
    pub(super) fn push_alike(&mut self, operation: Operation, operands: &[usize]) -> usize {
        self.push_like(operands[operands.len() - 1], operation, operands)
    }

    fn push_like(&mut self, model: usize, operation: Operation, operands: &[usize]) -> usize {
        let value = self.push(operation, operands, self.inference.types(model));
        self.inference.unify(value, model).expect("their types are equal");
        value
    }

    pub(super) fn restrict(&mut self, value: usize, types: Types, at: impl ToTokens) -> Result<()> {
        self.inference.restrict(value, types).map_err(|message| Mistake::at(at, message))
    }

    /// Expressions that must all have one type, from among `types`.
    fn alike(&mut self, expressions: &[&'a Expr], types: Types) -> Result<Vec<usize>> {
        let mut values = Vec::new();
        for &expression in expressions {
            values.push(self.expression(expression)?);
            let (value, at) = (values[values.len() - 1], last_of(expression));
            self.restrict(value, types, at)?;
            self.inference.unify(value, values[0]).map_err(|message| Mistake::at(at, message))?;
        }
        Ok(values)
    }

    pub(super) fn expression(&mut self, expression: &'a Expr) -> Result<usize> {
        match expression {
            Expr::Paren(inner) => self.expression(&inner.expr),
            Expr::Group(inner) => self.expression(&inner.expr),
            Expr::Block(inner) => self.block(&inner.block),
            Expr::Lit(literal) => self.literal(&literal.lit, 1.0),
            Expr::Path(path) => match self.name(&path.path)? {
                table if self.tables.contains(&table) => {
                    Err(Mistake::at(path, "this is a table; take one element of it with `[index]`"))
                }
                value => Ok(value),
            },
            Expr::Binary(binary) => self.binary(binary),
            Expr::If(choice) => self.choice(choice),
            Expr::Unary(unary) => match (&unary.op, &*unary.expr) {
                (UnOp::Neg(_), Expr::Lit(literal)) if !matches!(literal.lit, Lit::Bool(_)) => {
                    self.literal(&literal.lit, -1.0)
                }
                (UnOp::Neg(_), operand) => {
                    self.operation(Operation::Negate, &[operand], Types::NUMBER)
                }
                (UnOp::Not(_), operand) => self.operation(Operation::Not, &[operand], Types::BITS),
                (other, _) => {
                    Err(Mistake::at(other, "each name already stands for one element; remove this"))
                }
            },
            Expr::Cast(cast) => {
                let (value, dtype) =
                    (self.expression(&cast.expr)?, names::element_type(&cast.ty, &CASTS)?);
                let is_alike = |literal: &Lit| match literal {
                    Lit::Int(_) => matches!(dtype, DType::I32 | DType::I64),
                    Lit::Float(_) => matches!(dtype, DType::F32 | DType::F64),
                    _ => false,
                };
                if cast_literal(&cast.expr)
                    .is_some_and(|own| own.suffix().is_empty() && is_alike(own))
                {
                    self.restrict(value, Types::of(dtype), &cast.expr)?;
                }
                Ok(self.push(Operation::Cast(dtype), &[value], Types::of(dtype)))
            }
            Expr::MethodCall(call) => {
                let arguments: Vec<_> = [&*call.receiver].into_iter().chain(&call.args).collect();
                self.call(&call.method, &arguments)
            }
            Expr::Call(call) => {
                let Expr::Path(callee) = ungrouped(&call.func) else {
                    return Err(unsupported(expression));
                };
                let last = callee.path.segments.last().ok_or_else(|| unsupported(expression))?;
                let arguments: Vec<_> = call.args.iter().collect();
                let (value, owner) =
                    (self.call(&last.ident, &arguments)?, names::owner(&callee.path)?);
                // The type before the name, as in `f32::max`, is that of the first argument.
                let first = self.steps[value].operands[0];
                self.restrict(first, owner.map_or(Types::ANY, Types::of), arguments[0])?;
                Ok(value)
            }
            Expr::Index(index) => self.read(index),
            other => Err(unsupported(other)),
        }
    }

    fn read(&mut self, read: &'a ExprIndex) -> Result<usize> {
        if let Expr::Path(path) = ungrouped(&read.expr)
            && let table = self.name(&path.path)?
            && self.tables.contains(&table)
        {
            let index = self.alike(&[&read.index], Types::INTEGER)?;
            return Ok(self.push(Operation::Read(table), &index, self.inference.types(table)));
        }
        Err(Mistake::at(
            read,
            "each name already stands for one element; remove the index, or in a transform make it a `Table`",
        ))
    }

    fn operation(
        &mut self,
        operation: Operation,
        operands: &[&'a Expr],
        types: Types,
    ) -> Result<usize> {
        let operands = self.alike(operands, types)?;
        Ok(self.push_alike(operation, &operands))
    }

    fn literal(&mut self, literal: &'a Lit, sign: f64) -> Result<usize> {
        let (number, types): (f64, _) = match literal {
            Lit::Bool(flag) => (f64::from(u8::from(flag.value)), Types::BOOL),
            Lit::Int(whole) => (whole.base10_parse()?, Types::NUMBER),
            Lit::Float(float) => (float.base10_parse()?, Types::FLOAT),
            _ => return Err(Mistake::at(literal, "expected a number")),
        };
        let value = self.push(Operation::Constant(sign * number), &[], types);
        match NUMBERS.into_iter().find(|dtype| dtype.name() == literal.suffix()) {
            Some(dtype) => self.restrict(value, Types::of(dtype), literal)?,
            None if literal.suffix().is_empty() => {}
            None => {
                return Err(Mistake::at(literal, "a number's suffix can be f32, f64, i32 or i64"));
            }
        }
        self.literals.push((literal, value));
        Ok(value)
    }

    fn name(&mut self, path: &Path) -> Result<usize> {
        if let Some(&(_, value)) = self.scope.iter().rfind(|(name, _)| path.is_ident(name)) {
            return Ok(value);
        } else if let Some((number, types)) = names::constant(path, names::owner(path)?) {
            return Ok(self.push(Operation::Constant(number), &[], types));
        }
        let known: Vec<_> = self.scope.iter().map(|(name, _)| name.to_string()).collect();
        let known: Vec<_> = known.iter().map(String::as_str).collect();
        let unknown =
            spelling::unknown("name", &path.to_token_stream().to_string().replace(' ', ""), &known);
        Err(Mistake::at(
            path,
            format!("{unknown}. A kernel captures nothing, so make any other value a parameter"),
        ))
    }

    fn binary(&mut self, ExprBinary { left, op, right, .. }: &'a ExprBinary) -> Result<usize> {
        let (operator, types) = match op {
            BinOp::Add(_) => (Operator::Add, Types::NUMBER),
            BinOp::Sub(_) => (Operator::Subtract, Types::NUMBER),
            BinOp::Mul(_) => (Operator::Multiply, Types::NUMBER),
            BinOp::Div(_) => (Operator::Divide, Types::NUMBER),
            BinOp::Rem(_) => (Operator::Remainder, Types::INTEGER),
            BinOp::And(_) => (Operator::And, Types::BOOL),
            BinOp::Or(_) => (Operator::Or, Types::BOOL),
            BinOp::BitAnd(_) => (Operator::And, Types::BITS),
            BinOp::BitOr(_) => (Operator::Or, Types::BITS),
            BinOp::BitXor(_) => (Operator::Xor, Types::BITS),
            BinOp::Shl(_) => return self.shift(Operator::ShiftLeft, left, right),
            BinOp::Shr(_) => return self.shift(Operator::ShiftRight, left, right),
            BinOp::Eq(_) => return self.comparison(Comparison::Equal, [left, right]),
            BinOp::Ne(_) => return self.comparison(Comparison::NotEqual, [left, right]),
            BinOp::Lt(_) => return self.comparison(Comparison::Less, [left, right]),
            BinOp::Le(_) => return self.comparison(Comparison::LessOrEqual, [left, right]),
            BinOp::Gt(_) => return self.comparison(Comparison::Greater, [left, right]),
            BinOp::Ge(_) => return self.comparison(Comparison::GreaterOrEqual, [left, right]),
            _ => {
                let message = "nothing can change in a kernel's expression; use another `let`";
                return Err(Mistake::at(op, message));
            }
        };
        self.operation(Operation::Binary(operator), &[left, right], types)
    }

    /// The count has a type of its own, which says nothing of the other's.
    fn shift(&mut self, operator: Operator, bits: &'a Expr, count: &'a Expr) -> Result<usize> {
        let bits = self.alike(&[bits], Types::INTEGER)?[0];
        let count = self.alike(&[count], Types::INTEGER)?[0];
        Ok(self.push_like(bits, Operation::Binary(operator), &[bits, count]))
    }

    fn comparison(&mut self, comparison: Comparison, sides: [&'a Expr; 2]) -> Result<usize> {
        let sides = self.alike(&sides, Types::ANY)?;
        Ok(self.push(Operation::Compare(comparison), &sides, Types::BOOL))
    }

    fn choice(&mut self, choice: &'a ExprIf) -> Result<usize> {
        let (condition, otherwise) = self.condition(choice)?;
        let (then, other) = (self.block(&choice.then_branch)?, self.expression(otherwise)?);
        self.inference
            .unify(other, then)
            .map_err(|message| Mistake::at(last_of(otherwise), message))?;
        Ok(self.push_alike(Operation::Select, &[condition, then, other]))
    }

    /// Its condition, and what follows its `else`.
    pub(super) fn condition(&mut self, choice: &'a ExprIf) -> Result<(usize, &'a Expr)> {
        let Some((_, otherwise)) = &choice.else_branch else {
            return Err(Mistake::at(choice.if_token, "this `if` needs an `else`, to have a value"));
        };
        Ok((self.alike(&[&choice.cond], Types::BOOL)?[0], otherwise))
    }

    fn block(&mut self, block: &'a Block) -> Result<usize> {
        self.within(block, Self::expression)
    }

    /// Has `finish` read a block's last expression, with the block's names in scope.
    pub(super) fn within<T>(
        &mut self,
        block: &'a Block,
        finish: impl FnOnce(&mut Self, &'a Expr) -> Result<T>,
    ) -> Result<T> {
        let Some((Stmt::Expr(last, None), statements)) = block.stmts.split_last() else {
            return Err(Mistake::at(block, "a block must end with its value, and no `;`"));
        };
        let outer = self.scope.len();
        for statement in statements {
            let Stmt::Local(Local {
                pat: pattern,
                init: Some(LocalInit { expr: initial, diverge: None, .. }),
                ..
            }) = statement
            else {
                return Err(Mistake::at(statement, "expected `let name = value;`"));
            };
            let (name, written) = binding(pattern)?;
            let types = match written {
                Some(Type::Path(path)) if path.path.is_ident("bool") => Types::BOOL,
                Some(written) => Types::of(names::element_type(written, &NUMBERS)?),
                None => Types::ANY,
            };
            let value = self.alike(&[initial], types)?[0];
            self.scope.push((name, value));
        }
        let value = finish(self, last);
        self.scope.truncate(outer);
        value
    }

    fn call(&mut self, name: &Ident, arguments: &[&'a Expr]) -> Result<usize> {
        if name == "powi" {
            return self.power(name, arguments);
        } else if let Some((reduction, _)) = Reduction::ALL.into_iter().find(|(_, own)| name == own)
        {
            let types = if reduction == Reduction::Mean { Types::FLOAT } else { Types::NUMBER };
            return match arguments {
                [_] => self.operation(Operation::Reduce(reduction), arguments, types),
                _ => Err(Mistake::at(
                    name,
                    format!("`{name}` works on one value, and is given {}", arguments.len()),
                )),
            };
        }
        let Some(&(function, _, arity)) = FUNCTIONS.iter().find(|(_, own, _)| name == own) else {
            let functions = FUNCTIONS.iter().map(|&(_, own, _)| own).chain(["powi"]);
            let known: Vec<_> = functions.chain(Reduction::ALL.map(|(_, own)| own)).collect();
            return Err(Mistake::at(
                name,
                spelling::unknown("function", &name.to_string(), &known),
            ));
        };
        if arguments.len() != arity {
            let message = format!(
                "`{name}` works on {}, and is given {}",
                ["one value", "two values", "three values"][arity - 1],
                arguments.len()
            );
            return Err(Mistake::at(name, message));
        }
        let types = if function.takes_integers() { Types::NUMBER } else { Types::FLOAT };
        let values = self.alike(arguments, types)?;
        Ok(match function {
            Function::IsNan => self.push(Operation::Call(function), &values, Types::BOOL),
            _ => self.push_alike(Operation::Call(function), &values),
        })
    }

    fn power(&mut self, name: &Ident, arguments: &[&'a Expr]) -> Result<usize> {
        if let [base, exponent] = *arguments {
            let exponent = self.alike(&[exponent], Types::I32)?[0];
            if let Operation::Constant(exponent) = self.steps[exponent].operation {
                return self.operation(Operation::Power(exponent as i32), &[base], Types::FLOAT);
            }
        }
        Err(Mistake::at(
            name,
            "`powi` takes a value and a literal exponent; for any other, use `powf`",
        ))
    }
}
