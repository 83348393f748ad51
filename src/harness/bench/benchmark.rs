//! What is timed.

use tilebake::{DType, Device, Pattern, Spmv, Transform};

use crate::harness::verify::AnyKernel;
use crate::sparse::generate::Structure;
use crate::stock;

/// At the 4 bytes that an entry takes at the least, that is four times an H100's L2.
const ENTRIES: usize = 3 << 24;
/// A million rows.
const FULL_ROW_ENTRIES: usize = 4_000_000;
const ITEMS: usize = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    Spmv,
    Transform,
}

impl Suite {
    pub const ALL: [Self; 2] = [Self::Spmv, Self::Transform];

    /// Also that of its file of results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Spmv => "spmv",
            Self::Transform => "transform",
        }
    }
}

/// An output from the closure's arguments, in their order.
pub type Formula = fn(&[f64]) -> f64;

#[derive(Clone, Copy)]
pub enum Task {
    Spmv(Structure, Spmv),
    Transform(Transform, Formula),
}

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    /// The items, or about how many entries.
    pub size: usize,
    pub task: Task,
}

impl Workload {
    pub fn all() -> Vec<Self> {
        use DType::{Bf16, F16, F32, F64};

        let mut tasks = Vec::new();
        for structure in [Structure::Stencil, Structure::Banded, Structure::PowerLaw] {
            let types = [
                Spmv::new(F32, F32),
                Spmv::new(F64, F64),
                Spmv::new(F16, F32),
                Spmv::new(Bf16, F32),
            ];
            tasks.extend(types.map(|spmv| (ENTRIES, Task::Spmv(structure, spmv))));
        }
        tasks.push((FULL_ROW_ENTRIES, Task::Spmv(Structure::FullRow, Spmv::new(F32, F32))));

        let transforms: [(_, Formula); _] = [
            (stock::FILL.with_dtype(F32), |of| of[0]),
            (stock::COPY, |of| of[0]),
            (stock::CAST, |of| of[0]),
            (stock::TRIAD.with_dtype(F32), |of| of[0] + of[2] * of[1]),
            (stock::TRIAD.with_dtype(Bf16), |of| of[0] + of[2] * of[1]),
            (stock::AXPY.with_dtype(F64), |of| of[0] * of[1] + of[2]),
            (stock::GELU.with_dtype(Bf16), |of| gelu(of[0])),
            (stock::SILU_MUL, |of| of[0] / (1.0 + (-of[0]).exp()) * of[1]),
        ];
        tasks.extend(transforms.map(|(transform, of)| (ITEMS, Task::Transform(transform, of))));
        let named = |(size, task): (_, Task)| {
            let kind = match task {
                Task::Spmv(structure, _) => structure.name(),
                Task::Transform(transform, _) => transform.name(),
            };
            Self { name: format!("{kind}-{}", task.dtype()), size, task }
        };
        tasks.into_iter().map(named).collect()
    }

    /// The stock set's kernel for it. That for a matrix depends on a pattern, which is known only
    /// once it has been generated.
    pub fn pick(&self, device: Device, pattern: Option<Pattern>) -> Option<AnyKernel> {
        Some(match self.task {
            Task::Spmv(_, spmv) => {
                AnyKernel::Spmv(stock::SET.select_spmv(device, spmv, pattern?).ok()?.kernel())
            }
            Task::Transform(transform, _) => {
                let choice = stock::SET.select_transform(device, transform.with_len(self.size));
                AnyKernel::Transform(choice.ok()?.kernel())
            }
        })
    }

    pub fn suite(&self) -> Suite {
        match self.task {
            Task::Spmv(..) => Suite::Spmv,
            Task::Transform(..) => Suite::Transform,
        }
    }
}

impl Task {
    /// That of a matrix's values, or of a transform's output.
    pub fn dtype(self) -> DType {
        match self {
            Self::Spmv(_, spmv) => spmv.storage(),
            Self::Transform(transform, _) => transform.output_dtype(0).unwrap_or(transform.dtype()),
        }
    }
}

fn gelu(x: f64) -> f64 {
    let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
    0.5 * x * (1.0 + inner.tanh())
}
