//! A transform for the CPU, as safe Rust: a loop over groups of items for each pass over a row.
//!
//! The innermost loops are over arrays and have no branches, so that the compiler can vectorise them.
//! `tilebake-cpu` has all that they call, and the threads.

mod access;

use tilebake_dispatch::internal::Extent;
use tilebake_dispatch::{DType, Transform};

use self::access::Access;
use super::closure::{Declaration, outputs};
use super::kinds::Input;
use crate::expression::{Kept, Pass, Pattern, Program, Reduction, Variation, Window};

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
    let reducers = reductions.map(reducer).collect();
    let mut writer = Writer {
        transform,
        declaration,
        reducers,
        kept: Vec::new(),
        has_fixed_groups: false,
        accesses: Vec::new(),
    };
    let items = writer.outputs(&last, true);
    let loops: Vec<_> =
        passes.iter().map(|pass| &pass.program).chain(items.iter().map(|own| &own.1)).collect();
    writer.kept = Kept::among(&loops, |position| writer.variation(position));
    // Passes that reduce always have such groups. The last would rather align its stores.
    writer.has_fixed_groups = items.as_ref().is_none_or(|(_, program)| {
        program.gains_from_fixed_groups(|position| writer.pattern(position, true))
    });
    let stored: Vec<_> = items.iter().flat_map(|own| &own.0).map(|&(_, dtype)| dtype).collect();
    writer.accesses = writer.accesses(&loops, &stored);

    let mut first = 0;
    let pass = |(nth, pass): (usize, &Pass)| {
        first += pass.reductions.len();
        writer.pass(nth, pass, first - pass.reductions.len())
    };
    format!(
        "{{ transform: {source}, has_fixed_groups: {has_fixed_groups}, kept_bytes: {kept_bytes},\n\
         tabulated_input: {tabulated_input:?},\n\
         passes: [{passes}]\nitems: [{items}]\nrow: [{row}] }}\n",
        source = super::source(transform),
        has_fixed_groups = writer.has_fixed_groups,
        kept_bytes = writer.bytes_before(writer.kept.len()),
        tabulated_input = writer.tabulated_input(&last),
        passes = passes.iter().enumerate().map(pass).collect::<String>(),
        items = items.map(|own| writer.items(passes.len(), own)).unwrap_or_default(),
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

/// A loop that assigns a program's results for each lane `j`.
fn for_each_lane(program: &Program, arguments: &[String], places: &[String]) -> String {
    let assignments = program.to_rust_assignments(arguments, places);
    format!("let mut j = 0; while j < GROUP {{ {assignments} j += 1; }}")
}

struct Writer {
    transform: Transform,
    declaration: Declaration,
    /// Those of all passes, whose results are further parameters.
    reducers: Vec<String>,
    /// They are parameters too, after those.
    kept: Vec<Kept>,
    /// Whether every group starts at a multiple of its size.
    has_fixed_groups: bool,
    /// One for each loop.
    accesses: Vec<Access>,
}

/// The numbers and types of some outputs, and the program that gives them.
type Outputs = (Vec<(usize, DType)>, Program);

impl Writer {
    fn first_kept(&self) -> usize {
        self.declaration.inputs.len() + self.reducers.len()
    }

    fn parameters(&self) -> usize {
        self.first_kept() + self.kept.len()
    }

    /// Those that so many kept values take of a column.
    fn bytes_before(&self, kept: usize) -> usize {
        self.kept[..kept].iter().map(|own| own.dtype.bytes()).sum()
    }

    fn variation(&self, position: usize) -> Variation {
        match self.declaration.inputs.get(position) {
            Some(input) => input.variation(),
            None if position < self.first_kept() => Variation::Uniform,
            None => Variation::Any,
        }
    }

    /// A transform that has no rows runs as one, so its index is a column too.
    fn is_column(&self, position: usize) -> bool {
        let input = self.declaration.inputs.get(position);
        input == Some(&Input::Column) || input == Some(&Input::Index) && !self.transform.has_rows()
    }

    fn pattern(&self, position: usize, has_fixed_groups: bool) -> Pattern {
        match self.variation(position) {
            Variation::Uniform => Pattern::Uniform,
            Variation::Counting => Pattern::counting(has_fixed_groups && self.is_column(position)),
            Variation::Any => Pattern::Unknown,
        }
    }

    /// The parameter whose 16 bits decide a 16-bit result, if looking that up is quicker.
    fn tabulated_input(&self, last: &Program) -> Option<usize> {
        let is_narrow = |dtype: DType| dtype.bytes() == 2;
        let mut varying = (0..self.declaration.inputs.len())
            .filter(|&position| self.variation(position) != Variation::Uniform);
        let (Some(position), None) = (varying.next(), varying.next()) else { return None };
        // With no rows, what is uniform is the same for the whole call.
        let suits = !self.transform.has_rows()
            && matches!(self.declaration.inputs[position], Input::Given(..))
            && is_narrow(self.parameter(position).1)
            && outputs(self.transform).map(is_narrow).eq([true])
            && last.is_costly(|position| self.variation(position));
        suits.then(|| self.parameter(position).0)
    }

    /// The number and type of the call's argument for one that is given.
    fn parameter(&self, position: usize) -> (usize, DType) {
        let number = self.declaration.given_before(position);
        (number, self.transform.parameter_dtype(&self.transform.parameters()[number]))
    }

    /// What gives a parameter that is the same for a whole row.
    fn of_row(&self, position: usize) -> String {
        let Some(Input::Given(role, _)) = self.declaration.inputs.get(position) else {
            return match position.checked_sub(self.declaration.inputs.len()) {
                Some(number) => format!("span.reduced::<{}>({number})", self.reducers[number]),
                None => "span.row()".to_owned(),
            };
        };
        let (number, dtype) = self.parameter(position);
        match role.extent() {
            Extent::One => format!("span.scalar::<{dtype}>({number})"),
            Extent::Rows => format!("span.of_row::<{dtype}>({number})"),
            Extent::Indexed => format!("span.table::<{dtype}>({number})"),
            Extent::Columns | Extent::Elements => unreachable!("items vary along a row"),
        }
    }

    /// What gives any other parameter, for one group.
    fn of_group(&self, position: usize, access: &Access) -> String {
        match self.declaration.inputs.get(position) {
            _ if self.has_fixed_groups && self.is_column(position) => {
                "span.fixed_column(group)".to_owned()
            }
            Some(Input::Column) => "group as i64".to_owned(),
            Some(Input::Index) => "span.index(group)".to_owned(),
            Some(Input::Given(..)) => {
                let (number, dtype) = self.parameter(position);
                let arguments = format!("_unit, {number}, group, {:?}", access.shares[position]);
                match access.is_unordered {
                    true => format!("span.load_unordered({arguments})"),
                    false => format!("span.load::<{dtype}>({arguments})"),
                }
            }
            Some(Input::Row) => unreachable!("a row has one number"),
            None => {
                let number = position - self.first_kept();
                let (dtype, before) = (self.kept[number].dtype, self.bytes_before(number));
                format!("_kept.load::<{dtype}>({before}, group)")
            }
        }
    }

    /// A statement for each parameter that a program needs. With an access they are those that vary
    /// along a row, and otherwise the rest.
    fn bind(&self, program: &Program, access: Option<&Access>) -> String {
        let is_bound = |&position: &usize| {
            (program.uses(position) || program.reads(position))
                && (self.variation(position) == Variation::Uniform) == access.is_none()
        };
        let statement = |position| {
            let value =
                access.map_or_else(|| self.of_row(position), |own| self.of_group(position, own));
            format!("let _p{position} = {value}; ")
        };
        (0..self.parameters()).filter(is_bound).map(statement).collect()
    }

    /// Each parameter's value in lane `j`.
    fn arguments(&self) -> Vec<String> {
        let argument = |position| match self.variation(position) {
            Variation::Uniform => format!("_p{position}"),
            Variation::Counting => format!("_p{position} + j as i64"),
            Variation::Any => format!("_p{position}[j]"),
        };
        (0..self.parameters()).map(argument).collect()
    }

    /// The loop of the nth pass, in which `then` finds the results for a group as `t0` and so on.
    ///
    /// If it has to do with kept values, a second loop serves rows that have no room for them.
    fn for_each_group(&self, nth: usize, program: &Program, types: &[DType], then: &str) -> String {
        let (mut all_types, mut stores) = (types.to_vec(), String::new());
        for (number, kept) in self.kept.iter().enumerate().filter(|(_, own)| own.pass == nth) {
            let before = self.bytes_before(number);
            stores += &format!("_kept.store({before}, group, t{}); ", all_types.len());
            all_types.push(kept.dtype);
        }
        let mut text = self.simple_loop(nth, program, types, then);
        let keeping = &self.accesses[nth].keeping;
        if !stores.is_empty() || (self.first_kept()..self.parameters()).any(|own| keeping.uses(own))
        {
            let keeping = self.simple_loop(nth, keeping, &all_types, &(stores + then));
            text = format!(
                "    if let Some(_kept) = span.kept() {{\n{keeping}    }} else {{\n{text}    }}\n"
            );
        }
        format!("    let _fma = _unit.has_fma();\n{text}")
    }

    fn simple_loop(&self, nth: usize, program: &Program, types: &[DType], then: &str) -> String {
        let pattern = |position| self.pattern(position, self.has_fixed_groups);
        let (windows, rest) = program.without_windows(self.parameters(), pattern);
        let mut arguments = self.arguments();
        let mut setup = self.bind(program, Some(&self.accesses[nth]));
        for (number, Window { table, index, start, len, places }) in windows.iter().enumerate() {
            let start =
                format!("{{ let j = 0; Integer::offset({}, {start}) }}", index.to_rust(&arguments));
            setup += &format!(
                "let g{number} = _p{table}.gather::<{len}>(_unit, {start}, &{places:?}); "
            );
            arguments.push(format!("g{number}[j]"));
        }
        let (calls, rest) = rest.without_group_calls(arguments.len(), |at| self.variation(at));
        for (number, (function, argument)) in calls.iter().enumerate() {
            let fill = for_each_lane(argument, &arguments, &[format!("c{number}[j]")]);
            setup += &format!(
                "let mut c{number} = [0f32; GROUP]; {fill} \
                 c{number} = _unit.apply::<math::{function}>(c{number}); "
            );
            arguments.push(format!("c{number}[j]"));
        }
        for (number, dtype) in types.iter().enumerate() {
            setup += &format!("let mut t{number} = [0{dtype}; GROUP]; ");
        }
        let places: Vec<_> = (0..types.len()).map(|number| format!("t{number}[j]")).collect();
        format!(
            "    {uniform}\n    for group in span.groups() {{\n        {setup}\n        \
             {lanes}\n        {then}\n    }}\n",
            uniform = self.bind(program, None),
            lanes = for_each_lane(&rest, &arguments, &places),
        )
    }

    /// Its reductions are numbered from `first`.
    fn pass(&self, nth: usize, pass: &Pass, first: usize) -> String {
        let reducers = &self.reducers[first..][..pass.reductions.len()];
        let each = |statement: &dyn Fn(usize) -> String| {
            (0..reducers.len()).map(statement).collect::<String>()
        };
        let types: Vec<_> = pass.reductions.iter().map(|&(_, dtype)| dtype).collect();
        let add = each(&|own| format!("r{own}.add(_unit, span, group, t{own}); "));
        format!(
            "[{names}] (|_unit, span| {{\n    {begin}\n{body}    {end}\n}})\n",
            names = reducers.join(", "),
            begin = each(&|own| format!("let mut r{own} = <{}>::new(); ", reducers[own])),
            body = self.for_each_group(nth, &pass.program, &types, &add),
            end = each(&|own| format!("span.give({}, r{own}); ", first + own)),
        )
    }

    /// Those that have items, or the others.
    fn outputs(&self, last: &Program, has_items: bool) -> Option<Outputs> {
        let is_kept = |output| self.transform.placement(output).has_items() == has_items;
        let kept: Vec<_> =
            outputs(self.transform).enumerate().filter(|&(own, _)| is_kept(own)).collect();
        (!kept.is_empty()).then(|| (kept, last.keeping(is_kept)))
    }

    fn items(&self, nth: usize, (outputs, program): Outputs) -> String {
        let types: Vec<_> = outputs.iter().map(|(_, dtype)| dtype.working_type()).collect();
        let store = |(own, (output, dtype))| match self.accesses[nth].is_unordered {
            true => format!("span.store_unordered(_unit, {output}, group, t{own}); "),
            false => format!("span.store::<{dtype}>(_unit, {output}, group, t{own}); "),
        };
        let stores: String = outputs.into_iter().enumerate().map(store).collect();
        format!("(|_unit, span| {{\n{}}})", self.for_each_group(nth, &program, &types, &stores))
    }

    fn row(&self, last: &Program) -> String {
        let Some((outputs, program)) = self.outputs(last, false) else { return String::new() };
        let places: Vec<_> = (0..outputs.len()).map(|own| format!("let t{own}")).collect();
        let set = |(own, (output, dtype))| format!("span.set::<{dtype}>({output}, t{own}); ");
        format!(
            "(|span| {{\n    let _fma = false; {}\n    {}\n    {}\n}})",
            self.bind(&program, None),
            program.to_rust_assignments(&self.arguments(), &places),
            outputs.into_iter().enumerate().map(set).collect::<String>(),
        )
    }
}
