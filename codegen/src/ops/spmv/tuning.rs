//! An `[[spmv]]` of a tuning file, and the kernels that the tuner tries.

use std::fmt::{self, Display, Formatter};

use tilebake_dispatch::internal::{Method, Subject};
use tilebake_dispatch::{Device, Pattern, SelectError, Spmv, SpmvAlgorithm};

use super::{SpmvConfig, declare};
use crate::manifest::{Diagnostic, Node, Table, values};
use crate::operation::{Candidate, Declared, Operation};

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
        write!(
            f,
            ", empty_rows = {}, deviation = {:?}",
            pattern.empty_rows(),
            pattern.deviation()
        )?;
        write!(f, ", local = {} }}", pattern.is_local())
    }
}

pub(super) fn parse_workload(node: &Node) -> Result<SpmvWorkload, Diagnostic> {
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
    let deviation = |node| values::amount(node, "`deviation` to be a number of entries");
    let pattern = Pattern::new(count("rows")?, count("columns")?, count("entries")?)
        .with_longest_row(count("longest_row")?)
        .with_empty_rows(count("empty_rows")?)
        .with_deviation(deviation(problem.get("deviation")?)?)
        .with_locality(problem.fields.flag("local")?);
    Ok(SpmvWorkload { spmv: Spmv::new(storage, compute), pattern })
}

pub(super) fn parse_config(node: &Node, spmv: Spmv) -> Result<SpmvConfig, Diagnostic> {
    let kernel = Table::new(node, &["arch", "algorithm", "lanes"])?;
    let arch = values::arch(kernel.get("arch")?)?;
    kernel.get("algorithm")?;
    match declare::methods(kernel.fields)?[..] {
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

pub(super) fn candidates(
    declared: &Declared<Spmv>,
    device: Device,
    workload: SpmvWorkload,
    count: usize,
) -> Result<Vec<Candidate<Spmv>>, SelectError> {
    let SpmvWorkload { spmv, pattern } = workload;
    let selection = declared.without_code().select(&device, spmv, pattern)?;
    let selected = (selection.kernel.name(), selection.estimate);
    Ok(Candidate::unranked(declared, device, workload, count, selected, |_, arch| {
        let methods = SpmvAlgorithm::ALL.iter().copied().flat_map(Method::all);
        methods.map(|method| SpmvConfig { arch, spmv, method }).collect()
    }))
}
