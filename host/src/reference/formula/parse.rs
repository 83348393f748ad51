//! From a closure's text to typed steps.

#![expect(clippy::wildcard_enum_match_arm, reason = "a closure has little of Rust's syntax")]

use std::f64::consts;

use anyhow::{Context, Result, bail};
use quote::ToTokens;
use syn::{Block, Expr, ExprClosure, Lit, Pat, Path, Stmt, UnOp};
use tilebake::{DType, Gemm, Operand, Transform};

use super::types::{Inference, Known, Type};
use super::{Formula, Input, Step, operations};
use crate::reference::number;

#[derive(Default)]
struct Parser {
    steps: Vec<Step>,
    types: Inference,
    /// The names in scope and their steps, innermost last.
    names: Vec<(String, usize)>,
}

pub fn epilogue(gemm: &Gemm) -> Result<Formula> {
    let closure: ExprClosure = syn::parse_str(gemm.epilogue().source())?;
    let (mut parser, working) = (Parser::default(), number::working_type(gemm.output()));
    for (place, pattern) in closure.inputs.iter().enumerate() {
        let (name, role) = binding(pattern)?;
        let buffer = |input: fn(Operand) -> Input| {
            let operand = gemm.epilogue().operand(&name).context("it lacks a parameter")?;
            anyhow::Ok((input(operand), gemm.format(operand).dtype()))
        };
        let (input, dtype) = match role.as_deref() {
            None if place == 0 => (Input::Product(Operand::B), working),
            None => (Input::Product(Operand::SecondB), working),
            Some("PerRow") => buffer(Input::PerRow)?,
            Some("PerColumn") => buffer(Input::PerColumn)?,
            Some("Matrix") => buffer(Input::Matrix)?,
            Some("Scalar") => buffer(Input::Scalar)?,
            Some("C") => (Input::C, gemm.output()),
            Some("Row") => (Input::Row, DType::I32),
            Some("Column") => (Input::Column, DType::I32),
            Some(other) => bail!("`{other}` is no role"),
        };
        let step = parser.push(Step::Input(input), Known::Exactly(Type::of(dtype)));
        parser.names.push((name, step));
    }
    parser.finish(&closure.body, [working])
}

pub fn transform(transform: Transform) -> Result<Formula> {
    let closure: ExprClosure = syn::parse_str(transform.source())?;
    let (mut parser, mut given) = (Parser::default(), transform.parameters().iter().enumerate());
    for pattern in &closure.inputs {
        let (name, kind) = binding(pattern)?;
        let (input, dtype) = match kind.as_deref() {
            Some("Index") => (Input::Index, DType::I64),
            Some("Row") => (Input::Row, DType::I64),
            Some("Column") => (Input::Column, DType::I64),
            _ => {
                let (place, parameter) = given.next().context("it lacks a parameter")?;
                (Input::Argument(place), transform.parameter_dtype(parameter))
            }
        };
        let step = parser.push(Step::Input(input), Known::Exactly(Type::of(dtype)));
        parser.names.push((name, step));
    }
    parser.finish(
        &closure.body,
        (0..).map_while(|output| transform.output_dtype(output)).map(number::working_type),
    )
}

impl Parser {
    fn finish(mut self, body: &Expr, types: impl IntoIterator<Item = DType>) -> Result<Formula> {
        let results = self.tuple(body)?;
        for (&result, dtype) in results.iter().zip(types) {
            self.types.learn(result, Known::Exactly(Type::of(dtype)));
        }
        Ok(Formula { steps: self.steps.into_iter().zip(self.types.finish()).collect(), results })
    }

    /// What may be a tuple. Anything else counts as a tuple of one.
    fn tuple(&mut self, expression: &Expr) -> Result<Vec<usize>> {
        match expression {
            Expr::Tuple(tuple) => tuple.elems.iter().map(|own| self.expression(own)).collect(),
            Expr::Paren(inner) => self.tuple(&inner.expr),
            Expr::Block(inner) => self.block(&inner.block),
            Expr::If(choice) if let Some((_, otherwise)) = &choice.else_branch => {
                let condition = self.expression(&choice.cond)?;
                let branches =
                    self.block(&choice.then_branch)?.into_iter().zip(self.tuple(otherwise)?);
                let choose = |(yes, no)| {
                    let step = self.push(Step::If([condition, yes, no]), Known::Number);
                    [yes, no].into_iter().for_each(|branch| self.types.unite(step, branch));
                    step
                };
                Ok(branches.map(choose).collect())
            }
            single => Ok(vec![self.expression(single)?]),
        }
    }

    fn push(&mut self, step: Step, known: Known) -> usize {
        self.steps.push(step);
        self.types.push(known);
        self.steps.len() - 1
    }

    fn expression(&mut self, expression: &Expr) -> Result<usize> {
        match expression {
            Expr::Paren(_) | Expr::Block(_) => Ok(self.tuple(expression)?[0]),
            Expr::If(choice) if choice.else_branch.is_some() => Ok(self.tuple(expression)?[0]),
            Expr::Lit(literal) => self.literal(&literal.lit),
            Expr::Path(path) => self.name(&path.path),
            Expr::Unary(unary) => {
                let name = if matches!(unary.op, UnOp::Not(_)) { "not" } else { "neg" };
                self.apply(name.to_owned(), [&*unary.expr])
            }
            Expr::Binary(binary) => self.apply(text(&binary.op), [&*binary.left, &*binary.right]),
            Expr::Call(call) if let Expr::Path(function) = &*call.func => {
                let step = self.apply(last_name(&function.path), &call.args)?;
                let first = match &self.steps[step] {
                    Step::Apply(_, arguments) => arguments[0],
                    _ => step,
                };
                if let Some(owner) = owner(&function.path) {
                    self.types.learn(first, Known::Exactly(Type::of(owner)));
                }
                Ok(step)
            }
            Expr::MethodCall(call) => {
                self.apply(call.method.to_string(), [&*call.receiver].into_iter().chain(&call.args))
            }
            Expr::Index(read) => {
                let (table, index) = (self.expression(&read.expr)?, self.expression(&read.index)?);
                let Step::Input(Input::Argument(place)) = self.steps[table] else {
                    bail!("`{}` is no table", text(&read.expr))
                };
                let step = self.push(Step::Read(place, index), Known::Number);
                self.types.unite(table, step);
                Ok(step)
            }
            Expr::Cast(cast) => {
                let (from, to) = (self.expression(&cast.expr)?, dtype(&type_name(&cast.ty)?)?);
                if takes_its_type_from_a_cast(&cast.expr, to) {
                    self.types.learn(from, Known::Exactly(Type::of(to)));
                }
                Ok(self.push(Step::Cast(to, from), Known::Exactly(Type::of(to))))
            }

            other => bail!("`{}` is no expression of an epilogue", text(other)),
        }
    }

    fn block(&mut self, block: &Block) -> Result<Vec<usize>> {
        let outer = self.names.len();
        let [bindings @ .., Stmt::Expr(value, None)] = &block.stmts[..] else {
            bail!("a block has no value");
        };
        for statement in bindings {
            let Stmt::Local(syn::Local { pat, init: Some(init), .. }) = statement else {
                bail!("`{}` is no `let` with a value", text(statement));
            };
            let ((name, declared), step) = (binding(pat)?, self.expression(&init.expr)?);
            if let Some(declared) = declared.filter(|declared| declared != "bool") {
                self.types.learn(step, Known::Exactly(Type::of(dtype(&declared)?)));
            }
            self.names.push((name, step));
        }
        let value = self.tuple(value);
        self.names.truncate(outer);
        value
    }

    fn literal(&mut self, literal: &Lit) -> Result<usize> {
        let (digits, known) = match literal {
            Lit::Int(integer) => (integer.base10_digits(), Known::Number),
            Lit::Float(float) => (float.base10_digits(), Known::Float),
            Lit::Bool(truth) => (if truth.value { "1" } else { "0" }, Known::Exactly(Type::Bool)),
            other => bail!("`{}` is no number", text(other)),
        };
        let suffixed = DType::from_name(literal.suffix()).map(Type::of);
        Ok(self.push(
            Step::Literal(digits.parse()?, digits.parse()?),
            suffixed.map_or(known, Known::Exactly),
        ))
    }

    /// A parameter, a `let` or a constant.
    fn name(&mut self, path: &Path) -> Result<usize> {
        let name = last_name(path);
        let bound = self.names.iter().rfind(|(own, _)| path.is_ident(own));
        if let Some(&(_, step)) = bound {
            return Ok(step);
        }
        let owner = owner(path);
        let value = constant(&name, owner).with_context(|| format!("`{name}` is unknown"))?;
        let known = owner.map(Type::of).map_or(Known::Float, Known::Exactly);
        Ok(self.push(Step::Literal(value, value as f32), known))
    }

    fn apply<'a>(
        &mut self,
        name: String,
        arguments: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<usize> {
        let arguments = arguments.into_iter().map(|argument| self.expression(argument));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let &first = arguments.first().with_context(|| format!("`{name}` has no argument"))?;
        // Only an exponent and the count of a shift can differ in type from the first argument.
        if !matches!(&*name, "powi" | "<<" | ">>") {
            arguments.iter().for_each(|&other| self.types.unite(first, other));
        }
        if operations::is_for_floats(&name) {
            self.types.learn(first, Known::Float);
        }
        if operations::is_test(&name) {
            return Ok(self.push(Step::Apply(name, arguments), Known::Exactly(Type::Bool)));
        }
        if name.starts_with("row_arg") {
            return Ok(self.push(Step::Reduce(name, first), Known::Number));
        }
        let step = if name.starts_with("row_") {
            Step::Reduce(name, first)
        } else {
            Step::Apply(name, arguments)
        };
        let step = self.push(step, Known::Number);
        self.types.unite(first, step);
        Ok(step)
    }
}

/// In Rust a literal does, through signs and brackets, if both are integers or both are floats.
fn takes_its_type_from_a_cast(operand: &Expr, to: DType) -> bool {
    match operand {
        Expr::Lit(literal) => matches!(
            (&literal.lit, to),
            (Lit::Int(_), DType::I32 | DType::I64) | (Lit::Float(_), DType::F32 | DType::F64)
        ),
        Expr::Paren(inner) => takes_its_type_from_a_cast(&inner.expr, to),
        Expr::Unary(unary) => takes_its_type_from_a_cast(&unary.expr, to),
        Expr::Block(inner) if let Some(Stmt::Expr(last, None)) = inner.block.stmts.last() => {
            takes_its_type_from_a_cast(last, to)
        }
        _ => false,
    }
}

/// The type in a path such as `f32::max`.
fn owner(path: &Path) -> Option<DType> {
    path.segments.iter().find_map(|part| DType::from_name(&part.ident.to_string()))
}

fn constant(name: &str, owner: Option<DType>) -> Option<f64> {
    Some(match (name, owner) {
        ("INFINITY", _) => f64::INFINITY,
        ("NEG_INFINITY", _) => f64::NEG_INFINITY,
        ("NAN", _) => f64::NAN,
        ("MAX", Some(DType::I32)) => i32::MAX.into(),
        ("MIN", Some(DType::I32)) => i32::MIN.into(),
        ("MAX", Some(DType::I64)) => i64::MAX as f64,
        ("MIN", Some(DType::I64)) => i64::MIN as f64,
        ("MAX", Some(DType::F32)) => f32::MAX.into(),
        ("MIN", Some(DType::F32)) => f32::MIN.into(),
        ("MIN_POSITIVE", Some(DType::F32)) => f32::MIN_POSITIVE.into(),
        ("EPSILON", Some(DType::F32)) => f32::EPSILON.into(),
        ("MAX", _) => f64::MAX,
        ("MIN", _) => f64::MIN,
        ("MIN_POSITIVE", _) => f64::MIN_POSITIVE,
        ("EPSILON", _) => f64::EPSILON,
        ("PI", _) => consts::PI,
        ("TAU", _) => consts::TAU,
        ("E", _) => consts::E,
        ("LN_2", _) => consts::LN_2,
        ("LN_10", _) => consts::LN_10,
        ("LOG2_E", _) => consts::LOG2_E,
        ("LOG10_E", _) => consts::LOG10_E,
        ("SQRT_2", _) => consts::SQRT_2,
        ("FRAC_1_SQRT_2", _) => consts::FRAC_1_SQRT_2,
        ("FRAC_1_PI", _) => consts::FRAC_1_PI,
        ("FRAC_2_PI", _) => consts::FRAC_2_PI,
        ("FRAC_2_SQRT_PI", _) => consts::FRAC_2_SQRT_PI,
        ("FRAC_PI_2", _) => consts::FRAC_PI_2,
        ("FRAC_PI_4", _) => consts::FRAC_PI_4,
        _ => return None,
    })
}

/// The name that a pattern binds, and that of its type if it has one.
fn binding(pattern: &Pat) -> Result<(String, Option<String>)> {
    match pattern {
        Pat::Type(typed) => Ok((text(&typed.pat), Some(type_name(&typed.ty)?))),
        plain => Ok((text(plain), None)),
    }
}

/// Without its path and arguments.
fn type_name(ty: &syn::Type) -> Result<String> {
    let syn::Type::Path(named) = ty else { bail!("`{}` is no type of an epilogue", text(ty)) };
    Ok(last_name(&named.path))
}

fn dtype(name: &str) -> Result<DType> {
    DType::from_name(name).with_context(|| format!("`{name}` is no type of number"))
}

fn last_name(path: &Path) -> String {
    path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}
