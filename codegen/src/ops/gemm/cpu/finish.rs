//! An epilogue as safe Rust, which takes one row of sums to one row of D.

use tilebake_dispatch::internal::{DType, Epilogue, Extent};

use crate::ops::gemm::closure::{Declaration, Input};

/// Its parameter and body. The loop has no branches, so that the compiler can vectorise it.
pub(super) fn function(epilogue: Epilogue, output: DType) -> String {
    let checked = Declaration::reread(epilogue)
        .and_then(|declaration| Ok((declaration.compile(output)?, declaration.inputs)));
    let Ok((program, inputs)) = checked else { unreachable!("the manifest has checked it") };
    // The rows that are finished are those in memory: the columns of a column-major product.
    let mirrored = epilogue.spec().column_major == Some(true);
    let mut parameters = epilogue.parameters().iter().enumerate();

    let mut setup = "    let _fma = false;\n".to_owned();
    let mut arguments = Vec::new();
    for (position, &input) in inputs.iter().enumerate() {
        let (value, element) = match input {
            Input::Product => (format!("row.sums::<{}>({position})", output.sum_type()), "[j]"),
            Input::C => {
                arguments.push("_c.widen()".to_owned());
                continue;
            }
            Input::Row | Input::Column if (input == Input::Row) != mirrored => {
                ("row.index()".to_owned(), "")
            }
            Input::Row | Input::Column => ("row.first_column()".to_owned(), " + j as i32"),
            Input::Given(role, _) => {
                let Some((index, parameter)) = parameters.next() else { unreachable!() };
                let (method, element) = match (role.extent(), mirrored) {
                    (Extent::One, _) => ("scalar", ""),
                    (Extent::Rows, false) | (Extent::Columns, true) => ("value", ".widen()"),
                    (Extent::Rows, true) | (Extent::Columns, false) | (Extent::Elements, _) => {
                        ("values", "[j].widen()")
                    }
                    (Extent::Indexed, _) => unreachable!("an epilogue has no tables"),
                };
                (format!("row.{method}::<{}>({index})", parameter.dtype(output)), element)
            }
        };
        setup += &format!("    let _p{position} = {value};\n");
        arguments.push(format!("_p{position}{element}"));
    }
    let element = format!("<{output} as Number>::narrow({})", program.to_rust(&arguments));
    if epilogue.spec().takes_c {
        return format!(
            "|row| {{\n{setup}    row.update::<{output}>(#[inline(always)] |j, _c| {element});\n}}"
        );
    }
    format!(
        "|row| {{\n{setup}    let d = row.output::<{output}>();\n    for j in 0..d.len() {{\n        \
         d[j] = {element};\n    }}\n}}"
    )
}
