//! The keys that say what is multiplied, and which of their values go together.

use tilebake_dispatch::internal::{Arch, DType, Form, Layout, Math, Scaling, Signature};

use super::settings::{form, layout};
use crate::manifest::values::named;
use crate::manifest::{Fields, Node, Result, lacking};
use crate::spelling::unknown;

const INPUTS: [&str; 8] = ["f16", "bf16", "f32", "tf32", "f64", "e4m3", "e5m2", "i8"];

/// Every combination of `dtype`, `math`, `scales`, `output` and `layouts`, as kernels see them.
pub(super) fn parse(
    fields: &Fields<'_>,
    archs: &[Arch],
    column_major: bool,
) -> Result<Vec<Signature>> {
    let mut signatures = Vec::new();
    let own_layout = |node: &Node| {
        layout(node).map(|layout| if column_major { layout.mirrored() } else { layout })
    };
    for (dtype, usual_math) in
        fields.list("dtype", &[(DType::F16, Math::Full)], |node| input(node, archs))?
    {
        let nt_only = dtype.is_fp8()
            || fields.get("shapes").is_some()
            || fields.get("weights").is_some()
            || fields.get("groups").is_some()
            || form_needs_nt(fields, dtype)?;
        let layouts = fields.list(
            "layouts",
            if nt_only { &[Layout::NT] } else { Layout::ALL },
            own_layout,
        )?;
        for math in
            fields.list("math", &[usual_math], |node| math(node, (dtype, usual_math), archs))?
        {
            for output in
                fields.list("output", &dtype.outputs()[..1], |node| output(node, dtype, archs))?
            {
                for scaling in fields
                    .list("scales", &[Scaling::None], |node| scaling(node, [dtype, output], math))?
                {
                    let signature = |&layout| Signature {
                        output,
                        math,
                        scaling,
                        ..Signature::plain(dtype, layout)
                    };
                    signatures.extend(layouts.iter().map(signature));
                }
            }
        }
    }
    Ok(signatures)
}

/// A cluster implies one of the forms that use `wgmma`.
fn form_needs_nt(fields: &Fields<'_>, dtype: DType) -> Result<bool> {
    let form = fields.parse("form", form)?;
    let is_wgmma = form.map_or(fields.get("cluster").is_some(), |form| form.facts().uses_wgmma());
    Ok(form == Some(Form::Skinny) || (is_wgmma && ![DType::F16, DType::Bf16].contains(&dtype)))
}

fn check_archs(node: &Node, dtype: DType, math: Math, archs: &[Arch]) -> Result<()> {
    lacking(dtype, math, archs).map_or(Ok(()), |problem| Err(node.error(problem)))
}

/// A type and its usual math: `tf32` is short for `f32` with `math = "tf32"`.
fn input(node: &Node, archs: &[Arch]) -> Result<(DType, Math)> {
    let text = node.text("a type such as \"bf16\"")?;
    let (dtype, math) = match DType::from_name(text).filter(|dtype| dtype.is_factor()) {
        None if text.eq_ignore_ascii_case("tf32") => (DType::F32, Math::Tf32),
        None => {
            return Err(node.error(unknown("type", text, &INPUTS)));
        }
        Some(dtype) => (dtype, Math::Full),
    };
    check_archs(node, dtype, math, archs).map(|()| (dtype, math))
}

/// `same` stands for the input's usual output.
fn output(node: &Node, input: DType, archs: &[Arch]) -> Result<DType> {
    let text = node.text("a type such as \"f32\"")?;
    let others = input.outputs().iter().map(|output| output.name());
    let names: Vec<_> = ["same"].into_iter().chain(others).collect();
    match DType::from_name(text) {
        Some(output) if input.outputs().contains(&output) => {
            check_archs(node, output, Math::Full, archs).map(|()| output)
        }
        // On the CPU, which is the only target if there is no other, activations have a type of their own.
        Some(DType::Bf16) if input == DType::F16 && archs.is_empty() => Ok(DType::Bf16),
        Some(output) => Err(node.error(format!(
            "{input} inputs cannot give {output} output; use {}",
            names[1..].join(" or ")
        ))),
        None if text.eq_ignore_ascii_case("same") => Ok(input.outputs()[0]),
        None => Err(node.error(unknown("type", text, &names))),
    }
}

fn math(node: &Node, (input, usual): (DType, Math), archs: &[Arch]) -> Result<Math> {
    let math = named(node, "math mode", Math::ALL, Math::name)?;
    let problem = if math == Math::Tf32 && input != DType::F32 {
        format!("tf32 math is for f32 inputs, not {input}")
    } else if math == Math::FastAccumulation && !input.is_fp8() {
        format!("fast accumulation is for e4m3 and e5m2 inputs, not {input}")
    } else if math == Math::Int8 && !archs.is_empty() {
        "int8 math is for the CPU; give it an entry with `arch = \"cpu\"`, or write `cpu = { math = \"int8\" }`"
            .to_owned()
    } else if math == Math::Full && usual == Math::Tf32 {
        "tf32 is f32 with tf32 math; for full math, use `dtype = \"f32\"`".to_owned()
    } else {
        return check_archs(node, input, math, archs).map(|()| math);
    };
    Err(node.error(problem))
}

fn scaling(node: &Node, [input, output]: [DType; 2], math: Math) -> Result<Scaling> {
    let scaling = named(node, "kind of scales", Scaling::ALL, Scaling::name)?;
    if !scaling.suits(input, output) {
        let rule = Scaling::RULE;
        Err(node.error(format!("{input} with {output} output takes no {scaling} scales; {rule}")))
    } else if scaling == Scaling::Block && math == Math::FastAccumulation {
        Err(node.error(
            "block scales are applied as the sums move to f32, which fast accumulation leaves out; \
             use `math = \"full\"`",
        ))
    } else {
        Ok(scaling)
    }
}
