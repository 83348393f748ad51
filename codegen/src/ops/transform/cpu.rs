//! A transform for the CPU, as safe Rust: a loop over groups of items for each pass over a row.
//!
//! The innermost loops are over arrays and have no branches, so that the compiler can vectorise them.
//! `tilebake-cpu` has all that they call, and the threads.

use tilebake_dispatch::internal::Extent;
use tilebake_dispatch::{DType, Transform};

use super::closure::{Declaration, outputs};
use super::kinds::Input;
use crate::expression::{Pass, Program, Reduction, Variation};

/// Its field of the runtime's `__cpu_module!`.
pub(super) fn table(transforms: &[Transform]) -> String {
    format!("transforms: __transforms {{\n{}}}\n", transforms.iter().map(entry).collect::<String>())
}

fn entry(&transform: &Transform) -> String {
    let checked =
        Declaration::reread(transform).and_then(|text| Ok((text.compile(transform)?, text)));
    let Ok((program, declaration)) = checked else { unreachable!("the manifest has checked it") };
    let (passes, last) = program.into_passes(declaration.inputs.len());
    let reductions = passes.iter().flat_map(|pass| &pass.reductions);
    let writer = Writer { transform, declaration, reducers: reductions.map(reducer).collect() };

    let mut first = 0;
    let mut pass = |pass: &Pass| {
        first += pass.reductions.len();
        writer.pass(pass, first - pass.reductions.len())
    };
    format!(
        "{{ transform: {source},\npasses: [{passes}]\nitems: [{items}]\nrow: [{row}] }}\n",
        source = super::source(transform),
        passes = passes.iter().map(&mut pass).collect::<String>(),
        items = writer.items(&last),
        row = writer.row(&last),
    )
}

/// The runtime's type for a reduction of terms of this type.
fn reducer(&(reduction, dtype): &(Reduction, DType)) -> String {
    let (name, flag) = match reduction {
        Reduction::Sum => ("Sum", false),
        Reduction::Mean => ("Sum", true),
        Reduction::Min => ("Extreme", false),
        Reduction::Max => ("Extreme", true),
        Reduction::ArgMin => ("Position", false),
        Reduction::ArgMax => ("Position", true),
    };
    format!("{name}<{dtype}, {flag}>")
}

struct Writer {
    transform: Transform,
    declaration: Declaration,
    /// Those of all passes, whose results are further parameters.
    reducers: Vec<String>,
}

/// How a loop comes by one parameter.
struct Binding {
    /// What gives it, once for each span if it is uniform, and otherwise for each group.
    value: String,
    /// What follows its name to give that of lane `j`.
    of_lane: &'static str,
}

impl Writer {
    fn parameters(&self) -> usize {
        self.declaration.inputs.len() + self.reducers.len()
    }

    fn variation(&self, position: usize) -> Variation {
        self.declaration.inputs.get(position).map_or(Variation::Uniform, |input| input.variation())
    }

    fn binding(&self, position: usize) -> Binding {
        let (value, of_lane) = match self.declaration.inputs.get(position) {
            None => {
                let number = position - self.declaration.inputs.len();
                (format!("span.reduced::<{}>({number})", self.reducers[number]), "")
            }
            Some(Input::Row) => ("span.row()".to_owned(), ""),
            Some(Input::Column) => ("group as i64".to_owned(), " + j as i64"),
            Some(Input::Index) => ("span.index(group)".to_owned(), " + j as i64"),
            Some(Input::Given(role, _)) => {
                let number = self.declaration.given_before(position);
                let dtype = self.transform.parameter_dtype(&self.transform.parameters()[number]);
                match role.extent() {
                    Extent::One => (format!("span.scalar::<{dtype}>({number})"), ""),
                    Extent::Rows => (format!("span.of_row::<{dtype}>({number})"), ""),
                    Extent::Indexed => (format!("span.table::<{dtype}>({number})"), ""),
                    Extent::Columns | Extent::Elements => {
                        (format!("span.load::<{dtype}, WRITES>(_unit, {number}, group)"), "[j]")
                    }
                }
            }
        };
        Binding { value, of_lane }
    }

    /// A statement for each parameter that a program needs, of those that are uniform or of the others.
    fn bind(&self, program: &Program, uniform: bool) -> String {
        let is_bound = |&position: &usize| {
            (program.uses(position) || program.reads(position))
                && (self.variation(position) == Variation::Uniform) == uniform
        };
        let statement = |position| format!("let _p{position} = {}; ", self.binding(position).value);
        (0..self.parameters()).filter(is_bound).map(statement).collect()
    }

    fn arguments(&self) -> Vec<String> {
        let argument = |position| format!("_p{position}{}", self.binding(position).of_lane);
        (0..self.parameters()).map(argument).collect()
    }

    /// A loop over the span, in which `then` finds the results for a group as `t0` and so on.
    fn for_each_group(&self, program: &Program, types: &[DType], then: &str) -> String {
        let (gathers, rest) = program.without_gathers(self.parameters(), |at| self.variation(at));
        let mut arguments = self.arguments();
        let mut setup = self.bind(program, false);
        for (number, gather) in gathers.iter().enumerate() {
            let index = gather.index.to_rust(&arguments);
            setup += &format!("let g{number} = _p{}.gather(_unit, |j| {index}); ", gather.table);
            arguments.push(format!("g{number}[j]"));
        }
        for (number, dtype) in types.iter().enumerate() {
            setup += &format!("let mut t{number} = [0{dtype}; GROUP]; ");
        }
        let places: Vec<_> = (0..types.len()).map(|number| format!("t{number}[j]")).collect();
        format!(
            "    let _fma = _unit.has_fma(); {uniform}\n    for group in span.groups() {{\n        {setup}\n        let mut j = 0;\n        \
             while j < GROUP {{ {assignments} j += 1; }}\n        {then}\n    }}\n",
            uniform = self.bind(program, true),
            assignments = rest.to_rust_assignments(&arguments, &places),
        )
    }

    /// Its reductions are numbered from `first`.
    fn pass(&self, pass: &Pass, first: usize) -> String {
        let reducers = &self.reducers[first..][..pass.reductions.len()];
        let each = |statement: &dyn Fn(usize) -> String| {
            (0..reducers.len()).map(statement).collect::<String>()
        };
        let types: Vec<_> = pass.reductions.iter().map(|&(_, dtype)| dtype).collect();
        let add = each(&|own| format!("r{own}.add(span, group, t{own}); "));
        format!(
            "[{names}] (|_unit, span| {{\n    {begin}\n{body}    {end}\n}})\n",
            names = reducers.join(", "),
            begin = each(&|own| format!("let mut r{own} = <{}>::new(); ", reducers[own])),
            body = self.for_each_group(&pass.program, &types, &add),
            end = each(&|own| format!("span.give({}, r{own}); ", first + own)),
        )
    }

    /// The numbers and types of the outputs that have items, or of the others, and their program.
    fn outputs(&self, last: &Program, has_items: bool) -> Option<(Vec<(usize, DType)>, Program)> {
        let is_kept = |output| self.transform.placement(output).has_items() == has_items;
        let kept: Vec<_> =
            outputs(self.transform).enumerate().filter(|&(own, _)| is_kept(own)).collect();
        (!kept.is_empty()).then(|| (kept, last.keeping(is_kept)))
    }

    fn items(&self, last: &Program) -> String {
        let Some((outputs, program)) = self.outputs(last, true) else { return String::new() };
        let types: Vec<_> = outputs.iter().map(|(_, dtype)| dtype.working_type()).collect();
        let store = |(own, (output, dtype))| {
            format!("span.store::<{dtype}>(_unit, {output}, group, t{own}); ")
        };
        let stores: String = outputs.into_iter().enumerate().map(store).collect();
        format!("(|_unit, span| {{\n{}}})", self.for_each_group(&program, &types, &stores))
    }

    fn row(&self, last: &Program) -> String {
        let Some((outputs, program)) = self.outputs(last, false) else { return String::new() };
        let places: Vec<_> = (0..outputs.len()).map(|own| format!("let t{own}")).collect();
        let set = |(own, (output, dtype))| format!("span.set::<{dtype}>({output}, t{own}); ");
        format!(
            "(|span| {{\n    let _fma = false; {}\n    {}\n    {}\n}})",
            self.bind(&program, true),
            program.to_rust_assignments(&self.arguments(), &places),
            outputs.into_iter().enumerate().map(set).collect::<String>(),
        )
    }
}
