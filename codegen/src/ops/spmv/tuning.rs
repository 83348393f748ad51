//! An `[[spmv]]` of a tuning file, and the kernels that the tuner tries.

use std::fmt::{self, Display, Formatter};

use tilebake_dispatch::internal::Subject;
use tilebake_dispatch::{Pattern, Spmv};

use super::{SpmvConfig, declare};
use crate::manifest::{Fields, Node, Result, values};
use crate::operation::Operation;

/// An SpMV on a kind of matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct SpmvWorkload {
    pub spmv: Spmv,
    pub pattern: Pattern,
}

impl Subject for SpmvWorkload {
    fn table(&self) -> &'static str {
        Spmv::NAME
    }
}

/// As an inline table.
impl Display for SpmvWorkload {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { spmv, pattern } = self;
        write!(f, "{{ storage = \"{}\", compute = \"{}\"", spmv.storage(), spmv.compute())?;
        write!(f, ", rows = {}, columns = {}", pattern.rows(), pattern.columns())?;
        write!(f, ", entries = {}, longest_row = {}", pattern.entries(), pattern.longest_row())?;
        write!(f, ", empty_rows = {}", pattern.empty_rows())?;
        write!(f, ", deviation = {:?}", pattern.deviation())?;
        write!(f, ", local = {} }}", pattern.is_local())
    }
}

pub(super) fn parse_workload(node: &Node) -> Result<SpmvWorkload> {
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
    let problem = Fields::of(node, &keys)?;
    let storage = values::dtype(problem.require("storage")?, Spmv::STORAGE_TYPES)?;
    let compute = values::dtype(problem.require("compute")?, Spmv::COMPUTE_TYPES)?;
    let count = |key| {
        Ok(values::count(problem.require(key)?, key, 0..=Pattern::MAX_EXTENT as u32)? as usize)
    };
    let deviation = |node| values::amount(node, "`deviation` to be a number of entries");
    let pattern = Pattern::new(count("rows")?, count("columns")?, count("entries")?)
        .with_longest_row(count("longest_row")?)
        .with_empty_rows(count("empty_rows")?)
        .with_deviation(deviation(problem.require("deviation")?)?)
        .with_locality(problem.flag("local")?);
    Ok(SpmvWorkload { spmv: Spmv::new(storage, compute), pattern })
}

pub(super) fn parse_config(node: &Node, spmv: Spmv) -> Result<SpmvConfig> {
    let kernel = Fields::of(node, &["arch", "algorithm", "lanes"])?;
    let arch = values::arch(kernel.require("arch")?)?;
    kernel.require("algorithm")?;
    match declare::methods(kernel)?[..] {
        [method] => Ok(SpmvConfig { arch, spmv, method }),
        _ => Err(node.error("`algorithm` and `lanes` must name one kernel")),
    }
}

/// As an inline table of all that it takes to generate the kernel again, given its workload.
impl Display for SpmvConfig {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{{ arch = \"{}\", algorithm = \"{}\"", self.arch, self.method.algorithm)?;
        self.method.lanes.map_or(Ok(()), |lanes| write!(f, ", lanes = {lanes}"))?;
        f.write_str(" }")
    }
}
