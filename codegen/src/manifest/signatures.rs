//! The keys that say what is multiplied, and which of their values go together.

use tilebake_dispatch::internal::Signature;
use tilebake_dispatch::{Arch, DType, Layout, Math, Scaling};

use super::node::{Diagnostic, Fields, Node};
use super::spelling::unknown;
use super::values::{layout, named};

const INPUTS: [&str; 6] = ["f16", "bf16", "e4m3", "e5m2", "tf32", "i8"];

/// Every combination of `dtype`, `math`, `scales`, `output` and `layouts`.
pub(super) fn parse(fields: &Fields<'_>, archs: &[Arch]) -> Result<Vec<Signature>, Diagnostic> {
    let mut signatures = Vec::new();
    for dtype in list(fields, "dtype", &[DType::F16], |node| input(node, fields, archs))? {
        let usual_math = if dtype == DType::F32 { Math::Tf32 } else { Math::Full };
        let nt_only = dtype.bytes() != 2 || fields.get("shapes").is_some() || is_skinny(fields);
        let usual_layouts = if nt_only { &[Layout::NT] } else { Layout::ALL };
        let outputs = list(fields, "output", &dtype.outputs()[..1], |node| output(node, dtype))?;
        let layouts = list(fields, "layouts", usual_layouts, |node| layout_for(node, dtype))?;
        for math in list(fields, "math", &[usual_math], |node| math(node, dtype))? {
            for scaling in
                list(fields, "scales", &[Scaling::None], |node| scaling(node, dtype, math))?
            {
                for &output in &outputs {
                    signatures.extend(layouts.iter().map(|&layout| Signature {
                        dtype,
                        output,
                        layout,
                        math,
                        scaling,
                    }));
                }
            }
        }
    }
    Ok(signatures)
}

fn list<T: Copy + PartialEq>(
    fields: &Fields<'_>,
    key: &str,
    default: &[T],
    parse: impl Fn(&Node) -> Result<T, Diagnostic>,
) -> Result<Vec<T>, Diagnostic> {
    fields.get(key).map_or_else(|| Ok(default.to_vec()), |node| node.set_of(key, parse))
}

fn is_skinny(fields: &Fields<'_>) -> bool {
    fields
        .get("form")
        .and_then(|node| node.text("").ok())
        .is_some_and(|form| form.eq_ignore_ascii_case("skinny"))
}

/// `tf32` is short for `f32` with `math = "tf32"`.
fn input(node: &Node, fields: &Fields<'_>, archs: &[Arch]) -> Result<DType, Diagnostic> {
    let text = node.text("a type such as \"bf16\"")?;
    let dtype = match DType::from_name(text) {
        None if text.eq_ignore_ascii_case("tf32") => DType::F32,
        Some(DType::F32) if fields.get("math").is_none() => {
            return Err(node.error(
                "there are no kernels for true f32 inputs; use \"tf32\" on Hopper, or f16 or bf16 \
                 with `output = \"f32\"`",
            ));
        }
        None | Some(DType::I32) => return Err(node.error(unknown("type", text, &INPUTS))),
        Some(dtype) => dtype,
    };
    match archs.iter().find(|arch| arch.capability() != Arch::Sm90.capability()) {
        Some(arch) if dtype.bytes() != 2 => Err(node.error(format!(
            "there are no {text} kernels for {arch}; give them an entry with `arch = \"sm90\"`"
        ))),
        _ => Ok(dtype),
    }
}

/// `same` stands for the input's usual output.
fn output(node: &Node, input: DType) -> Result<DType, Diagnostic> {
    let text = node.text("a type such as \"f32\"")?;
    let others = input.outputs().iter().map(|output| output.name());
    let names: Vec<_> = ["same"].into_iter().chain(others).collect();
    match DType::from_name(text) {
        Some(output) if input.outputs().contains(&output) => Ok(output),
        Some(output) => Err(node.error(format!(
            "{input} inputs cannot give {output} output; use {}",
            names[1..].join(" or ")
        ))),
        None if text.eq_ignore_ascii_case("same") => Ok(input.outputs()[0]),
        None => Err(node.error(unknown("type", text, &names))),
    }
}

fn layout_for(node: &Node, input: DType) -> Result<Layout, Diagnostic> {
    match layout(node)? {
        other if other != Layout::NT && input.bytes() != 2 => Err(node.error(format!(
            "tensor cores take {input} only with K contiguous in A and B, as {other} has not; use \"nt\""
        ))),
        layout => Ok(layout),
    }
}

fn math(node: &Node, input: DType) -> Result<Math, Diagnostic> {
    let problem = match named(node, "math mode", Math::ALL, Math::name)? {
        Math::Tf32 if input != DType::F32 => format!("tf32 math is for f32 inputs, not {input}"),
        Math::FastAccumulation if !input.is_fp8() => {
            format!("fast accumulation is for e4m3 and e5m2 inputs, not {input}")
        }
        Math::Full if input == DType::F32 => "there are no kernels for true f32 inputs".to_owned(),
        math => return Ok(math),
    };
    Err(node.error(problem))
}

fn scaling(node: &Node, input: DType, math: Math) -> Result<Scaling, Diagnostic> {
    match named(node, "kind of scales", Scaling::ALL, Scaling::name)? {
        Scaling::None => Ok(Scaling::None),
        _ if !input.is_fp8() => Err(node.error(format!(
            "only e4m3 and e5m2 inputs take scales; give {input} an entry of its own"
        ))),
        Scaling::Block if math == Math::FastAccumulation => Err(node.error(
            "block scales are applied as the sums move to f32, which fast accumulation leaves out; \
             use `math = \"full\"`",
        )),
        scaling => Ok(scaling),
    }
}
