//! One `[[transform]]` or `[[spmv]]` of a tuning file.

use tilebake_dispatch::internal::TransformOverrides;
use tilebake_dispatch::{DType, Pattern, Spmv};

use super::Table;
use crate::manifest::node::{Diagnostic, Node};
use crate::manifest::{spmv, transform, values};
use crate::streaming::{Blueprint, Kind, Task};

pub(super) fn transform_task(node: &Node) -> Result<Task, Diagnostic> {
    let problem = Table::new(node, &["expression", "dtype", "len"])?;
    let dtype = values::dtype(problem.get("dtype")?, DType::ALL)?;
    let declared = transform::declare(problem.get("expression")?, "tuned", &[dtype])?;
    let [rows, columns] = transform::len(problem.get("len")?)?;
    Ok(Task::Transform(declared[0].with_shape(rows, columns)))
}

pub(super) fn spmv_task(node: &Node) -> Result<Task, Diagnostic> {
    let keys = [
        "storage",
        "compute",
        "rows",
        "columns",
        "entries",
        "longest_row",
        "empty_rows",
        "deviation",
        "local",
    ];
    let problem = Table::new(node, &keys)?;
    let storage = values::dtype(problem.get("storage")?, Spmv::STORAGE_TYPES)?;
    let compute = values::dtype(problem.get("compute")?, Spmv::COMPUTE_TYPES)?;
    let count =
        |key| Ok(values::count(problem.get(key)?, key, 0..=Pattern::MAX_EXTENT as u32)? as usize);
    let pattern = Pattern::new(count("rows")?, count("columns")?, count("entries")?)
        .with_longest_row(count("longest_row")?)
        .with_empty_rows(count("empty_rows")?)
        .with_deviation(values::amount(
            problem.get("deviation")?,
            "`deviation` to be a number of entries",
        )?)
        .with_locality(problem.flag("local")?);
    Ok(Task::Spmv(Spmv::new(storage, compute), pattern))
}

pub(super) fn blueprint(node: &Node, task: Task) -> Result<Blueprint, Diagnostic> {
    let keys: &[_] = match task {
        Task::Transform(_) => {
            &["arch", "algorithm", "threads", "vector", "unroll", "items", "prefetch_stride"]
        }
        Task::Spmv(..) => &["arch", "algorithm", "lanes"],
    };
    let kernel = Table::new(node, keys)?;
    let (arch, algorithm) = (values::arch(kernel.get("arch")?)?, kernel.get("algorithm")?);
    let kind = match task {
        Task::Transform(own) => {
            transform::check_types(own, &[arch]).map_err(|problem| node.error(problem))?;
            let wishes = TransformOverrides {
                algorithm: transform::algorithm(algorithm)?,
                ..transform::wishes(kernel.fields)?
            };
            Kind::Transform(
                own.without_len(),
                transform::fit(kernel.fields, node, arch, own, &wishes)?,
            )
        }
        Task::Spmv(own, _) => match spmv::methods(kernel.fields)?[..] {
            [method] => Kind::Spmv(own, method),
            _ => return Err(node.error("`algorithm` and `lanes` must name one kernel")),
        },
    };
    Ok(Blueprint { arch, kind })
}
