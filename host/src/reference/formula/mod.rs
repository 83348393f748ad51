//! The closure of an epilogue or a transform, evaluated on the host.
//!
//! It is read from the closure's text and shares no code with the generator. Every value is an
//! [`Interval`] that holds whatever a right kernel could have there, so the result is its own bound.

mod functions;
mod operations;
mod parse;
mod types;

use anyhow::{Context, Result, bail};
use tilebake::{DType, Gemm, Operand, Transform};

use self::types::Type;
use super::interval::Interval;
use super::number;

/// What one of the closure's parameters stands for.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// The product of A with this operand.
    Product(Operand),
    PerRow(Operand),
    PerColumn(Operand),
    Matrix(Operand),
    Scalar(Operand),
    C,
    Row,
    Column,
    /// A transform's input or scalar, by its place among them.
    Argument(usize),
    /// The number of a transform's item.
    Index,
    /// An element of the table at this place among the arguments.
    Element(usize, i64),
}

/// One value of the closure. Numbers are those of earlier steps.
enum Step {
    Input(Input),
    /// As an f64, and as an f32: rounding its digits twice could give another.
    Literal(f64, f32),
    /// An operator or a function, by its name in Rust.
    Apply(String, Vec<usize>),
    Cast(DType, usize),
    /// The condition, and the value of each branch.
    If([usize; 3]),
    /// A table by its place among the arguments, and the index.
    Read(usize, usize),
    /// By its name, over a row.
    Reduce(String, usize),
}

pub struct Formula {
    steps: Vec<(Step, Type)>,
    results: Vec<usize>,
}

impl Formula {
    /// That of a product's epilogue.
    pub fn new(gemm: &Gemm) -> Result<Self> {
        parse::epilogue(gemm).with_context(|| format!("cannot read `{}`", gemm.epilogue().source()))
    }

    pub fn of_transform(transform: Transform) -> Result<Self> {
        parse::transform(transform).with_context(|| format!("cannot read `{}`", transform.source()))
    }

    /// Its value for one element of D, before that is rounded.
    pub fn evaluate(&self, input: impl Fn(Input) -> Interval) -> Result<Interval> {
        Ok(self.values(1, |_, own| input(own))?[self.results[0]])
    }

    /// The same for each output of a transform, and each item of a row.
    pub fn evaluate_row(
        &self,
        items: usize,
        input: impl Fn(usize, Input) -> Interval,
    ) -> Result<Vec<Vec<Interval>>> {
        let values = self.values(items, input)?;
        Ok(self.results.iter().map(|&result| values[result * items..][..items].to_vec()).collect())
    }

    /// Those of all items for the first step, then for the second, and so on.
    fn values(
        &self,
        items: usize,
        input: impl Fn(usize, Input) -> Interval,
    ) -> Result<Vec<Interval>> {
        let mut values: Vec<Interval> = Vec::with_capacity(self.steps.len() * items);
        for (step, ty) in &self.steps {
            for item in 0..items {
                let value = match step {
                    Step::Reduce(..) if item > 0 => values[values.len() - 1],
                    Step::Reduce(name, terms) => {
                        operations::reduce(name, *ty, &values[terms * items..][..items])
                            .with_context(|| format!("the reference has no `{name}` for {ty:?}"))?
                    }
                    Step::Input(_)
                    | Step::Literal(..)
                    | Step::Apply(..)
                    | Step::Cast(..)
                    | Step::If(_)
                    | Step::Read(..) => self.step(
                        step,
                        *ty,
                        |step| values[step * items + item],
                        |own| input(item, own),
                    )?,
                };
                values.push(value.rounded(|x| ty.round(x)));
            }
        }
        Ok(values)
    }

    /// One item's, from the `value` of its earlier steps.
    fn step(
        &self,
        step: &Step,
        ty: Type,
        value: impl Fn(usize) -> Interval,
        input: impl Fn(Input) -> Interval,
    ) -> Result<Interval> {
        Ok(match *step {
            Step::Input(own) => input(own),
            Step::Literal(_, single) if ty == Type::F32 => Interval::point(single.into()),
            Step::Literal(value, _) => Interval::point(value),
            Step::Apply(ref name, ref arguments) => {
                let ty = self.steps[arguments[0]].1;
                let arguments: Vec<_> = arguments.iter().map(|&step| value(step)).collect();
                operations::apply(name, ty, &arguments)
                    .with_context(|| format!("the reference has no `{name}` for {ty:?}"))?
            }
            Step::Cast(DType::I32, from) if self.steps[from].1 == Type::I64 => {
                operations::integer("wrap", Type::I32, &[value(from)])
                    .context("an i64 cannot wrap")?
            }
            Step::Cast(DType::I64, from) => value(from).rounded(|x| x as i64 as f64),
            Step::Cast(DType::I32, from) => value(from).rounded(|x| (x as i32).into()),
            Step::Cast(to, from) => value(from).rounded(|x| number::round(to, x)),
            Step::If([condition, yes, no]) => [(1.0, yes), (0.0, no)]
                .into_iter()
                .filter(|&(truth, _)| value(condition).contains(truth))
                .fold(Interval::EMPTY, |hull, (_, branch)| hull.hull(value(branch))),
            Step::Read(table, index) => value(index)
                .only()
                .map_or(Interval::ANY, |index| input(Input::Element(table, index as i64))),
            Step::Reduce(..) => bail!("one item has no reduction"),
        })
    }
}
