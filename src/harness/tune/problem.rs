//! What one contest is about.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tilebake::{Csr, Gemm, Pattern, Spmv, Transform};
use tilebake_build::internal::{SpmvWorkload, TransformWorkload, parse_workload};
use tilebake_dispatch::internal::Workload;

use crate::sparse::generate::Structure;
use crate::sparse::{self, Matrix};

#[derive(Clone, Copy, Debug)]
pub enum Task {
    Transform(Transform),
    Spmv(Spmv, Pattern),
}

#[derive(Clone, Debug)]
pub enum Problem {
    Product(Workload),
    /// That of an SpMV comes with a matrix of its pattern.
    Task(Task, Option<MatrixSource>),
}

impl Problem {
    /// From its text in `tuning.toml`.
    pub fn parse(text: &str, matrix: Option<MatrixSource>) -> Result<Self> {
        let spmv = |SpmvWorkload { spmv, pattern }| Task::Spmv(spmv, pattern);
        let transform = |TransformWorkload(transform)| Task::Transform(transform);
        Ok(parse_workload::<Spmv>(text)
            .map(spmv)
            .or_else(|_| parse_workload::<Transform>(text).map(transform))
            .map(|task| Self::Task(task, matrix))
            .or_else(|_| parse_workload::<Gemm>(text).map(Self::Product))?)
    }

    pub fn matrix(&self) -> Option<&MatrixSource> {
        if let Self::Task(_, source) = self { source.as_ref() } else { None }
    }
}

/// For a person to read.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Product(workload) => workload.largest().fmt(f),
            Self::Task(Task::Transform(transform), _) => transform.fmt(f),
            Self::Task(Task::Spmv(spmv, pattern), _) => {
                write!(f, "{spmv}, on {} rows with {} entries", pattern.rows(), pattern.entries())
            }
        }
    }
}

/// A matrix that the tuner and its child can each come by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MatrixSource {
    File(PathBuf),
    /// A structure by its place in [`Structure::ALL`], and about how many entries it has.
    Generated(usize, usize),
}

impl MatrixSource {
    pub fn load(&self) -> Result<Matrix> {
        match *self {
            Self::File(ref path) => {
                ensure!(
                    !sparse::is_stdin(path)
                        && path.metadata().map_or(true, |found| found.is_file()),
                    "`tune` reads a matrix more than once, so `{}` must be a file",
                    path.display()
                );
                sparse::read(path)
            }
            Self::Generated(structure, entries) => {
                let structure = Structure::ALL[structure];
                sparse::ensure_room(structure.side(entries), structure.side(entries), entries)?;
                Ok(structure.generate(entries, 0))
            }
        }
    }

    pub fn pattern(&self) -> Result<Pattern> {
        let Matrix { rows, columns, offsets, indices, values } = self.load()?;
        Ok(Csr::new(rows, columns, &offsets, &indices, &values)?.pattern())
    }
}
