//! One transform or SpMV in the child process: its contenders' kernels, and their buffers.
//!
//! A solver or a model uses the same buffers over and over, so these stay in L2 if they fit.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use cudarc::driver::{CudaGraph, CudaSlice, CudaStream, DevicePtr};
use tilebake::__private::Tables;
use tilebake::{
    Csr, DType, Gpu, Parameter, RawArgument, Role, Spmv, SpmvKernel, SpmvPlan, Transform,
    TransformKernel, Workspace,
};
use tilebake_build::internal::{SpmvWorkload, TransformWorkload, leak_kernel, parse_config};

use super::problem::{MatrixSource, Task};
use super::protocol::Entrant;
use super::worker::Stage;
use crate::harness::timing::{Stopwatch, replay};
use crate::memory;
use crate::ops::gemm::tune::REPLAY_MICROSECONDS;
use crate::ops::{spmv, transform};
use crate::sparse::Matrix;
use crate::target::Target;

/// Of a transform with more items, the emulator replays nothing.
const MOST_EMULATED: usize = 1 << 16;

pub struct Course<'a> {
    target: &'a Target,
    stream: Arc<CudaStream>,
    gpu: Gpu,
    stopwatch: Stopwatch,
    subject: Subject,
    kernels: Vec<Leaked>,
    /// For each kernel. They are dropped before the buffers, whose memory they use.
    replays: Vec<Option<Replay>>,
    /// The outputs, and then one for each parameter; or y and x.
    buffers: Vec<CudaSlice<u8>>,
    launches: usize,
}

#[derive(Clone, Copy)]
enum Leaked {
    Transform(&'static TransformKernel),
    Spmv(&'static SpmvKernel),
}

enum Subject {
    Transform(Transform),
    /// The matrix's pattern with small integers for values, on which one misplaced entry shows.
    Spmv(spmv::Case),
}

struct Replay {
    graph: CudaGraph,
    sparse: Option<(SpmvPlan, Workspace)>,
}

impl<'a> Course<'a> {
    /// `modelled_us` is about what one launch takes.
    pub fn new(
        target: &'a Target,
        stream: &Arc<CudaStream>,
        (task, matrix): (Task, Option<MatrixSource>),
        entrants: &[Entrant],
        modelled_us: f64,
    ) -> Result<Self> {
        let (subject, sizes): (_, Vec<(usize, DType)>) = match task {
            Task::Transform(own) => {
                let held = if is_too_long(target, own) { own.with_shape(0, 0) } else { own };
                let outputs =
                    (0..).map_while(|nth| own.output_dtype(nth)).map(|dtype| (held.len(), dtype));
                // Nothing says how long a table is, so it is taken to have an element for each item.
                let len = |input: &Parameter| {
                    if input.role() == Role::Table { held.len() } else { held.parameter_len(input) }
                };
                let inputs =
                    own.parameters().iter().map(|input| (len(input), own.parameter_dtype(input)));
                (Subject::Transform(own), outputs.chain(inputs).collect())
            }
            Task::Spmv(own, pattern) => {
                let case =
                    spmv::Case::on_pattern(matrix.context("an SpMV needs a matrix")?.load()?);
                (
                    Subject::Spmv(case),
                    vec![(pattern.rows(), own.compute()), (pattern.columns(), own.compute())],
                )
            }
        };
        let allocate =
            |(len, dtype): (usize, DType)| stream.alloc_zeros((len * dtype.bytes()).max(1));
        let kernel = |entrant: &Entrant| {
            Ok(match task {
                Task::Transform(own) => Leaked::Transform(leak_kernel::<Transform>(
                    parse_config::<Transform>(&entrant.kernel, &TransformWorkload(own))?,
                )),
                Task::Spmv(spmv, pattern) => Leaked::Spmv(leak_kernel::<Spmv>(
                    parse_config::<Spmv>(&entrant.kernel, &SpmvWorkload { spmv, pattern })?,
                )),
            })
        };
        Ok(Self {
            target,
            stream: Arc::clone(stream),
            gpu: Tables::EMPTY.into_set().load(&target.context)?,
            stopwatch: Stopwatch::new(stream, !target.is_emulated())?,
            subject,
            kernels: entrants.iter().map(kernel).collect::<Result<_>>()?,
            replays: entrants.iter().map(|_| None).collect(),
            buffers: sizes
                .into_iter()
                .map(allocate)
                .collect::<Result<_, _>>()
                .context("its buffers do not fit the GPU")?,
            launches: if target.is_emulated() {
                1
            } else {
                (REPLAY_MICROSECONDS / modelled_us.max(1.0)).ceil() as usize
            },
        })
    }

    fn addresses(&self) -> Vec<u64> {
        self.buffers.iter().map(|buffer| buffer.device_ptr(&self.stream).0).collect()
    }

    fn capture_transform(
        &self,
        kernel: &'static TransformKernel,
        own: Transform,
    ) -> Result<Replay> {
        let (plan, addresses) = (self.gpu.plan_transform_with(kernel, own)?, self.addresses());
        let (outputs, inputs) = addresses.split_at(own.outputs());
        let argument = |(role, &address)| match role {
            Role::Scalar => RawArgument::Integer(1),
            Role::Table => RawArgument::Table(address, own.len()),
            _ => RawArgument::Address(address),
        };
        let arguments: Vec<_> =
            own.parameters().iter().map(|input| input.role()).zip(inputs).map(argument).collect();
        // SAFETY: the buffers are sized for this transform, and outlive the graph.
        let launch = |_| Ok(unsafe { plan.run_raw(&self.stream, &arguments, outputs) }?);
        Ok(Replay {
            graph: replay::capture(&self.stream, || (0..self.launches).try_for_each(launch))?,
            sparse: None,
        })
    }

    fn capture_spmv(&self, kernel: &'static SpmvKernel, matrix: &Matrix) -> Result<Replay> {
        let csr = Csr::new(
            matrix.rows,
            matrix.columns,
            &matrix.offsets,
            &matrix.indices,
            &matrix.values,
        )?;
        let (plan, addresses) =
            (self.gpu.plan_spmv_with(kernel, &self.stream, &csr)?, self.addresses());
        let mut scratch = plan.workspace(&self.stream)?;
        let launch = |_| {
            // SAFETY: the buffers are sized for this matrix and outlive the graph, which keeps the rest.
            Ok(unsafe { plan.run_raw(&self.stream, &mut scratch, addresses[1], addresses[0]) }?)
        };
        let graph = replay::capture(&self.stream, || (0..self.launches).try_for_each(launch))?;
        Ok(Replay { graph, sparse: Some((plan, scratch)) })
    }

    /// Each SpMV contender has its own copy of the matrix. Those that no longer fit are made again.
    fn make_room(&mut self) -> Result<()> {
        let copies = self.replays.iter().flatten().filter_map(|replay| replay.sparse.as_ref());
        let largest = copies.map(|(plan, _)| plan.footprint_bytes()).max().unwrap_or(0);
        let is_host_short = self.target.is_emulated() && memory::room_bytes() < 4 * largest;
        if is_host_short || (self.target.context.mem_get_info()?.0 as u64) < 2 * largest {
            self.replays.fill_with(|| None);
        }
        Ok(())
    }
}

impl Stage for Course<'_> {
    fn check(&mut self, lane: usize) -> Result<()> {
        match (self.kernels[lane], &self.subject) {
            (Leaked::Transform(kernel), Subject::Transform(own)) => {
                // The host evaluates each item that it compares, so only the winner gets the full length.
                let len = own.len().min(3 * kernel.policy().tile() as usize + 1);
                transform::run(self.target, kernel, &transform::Case::new("tuning", len)).map(drop)
            }
            (Leaked::Spmv(kernel), Subject::Spmv(case)) => {
                spmv::run(self.target, &self.gpu, kernel, case)
            }
            _ => bail!("the kernel is of another kind than its problem"),
        }
    }

    /// The whole battery.
    fn confirm(&mut self, lane: usize) -> Result<()> {
        match (self.kernels[lane], &self.subject) {
            (Leaked::Transform(kernel), Subject::Transform(own)) => {
                let mut cases = transform::battery(kernel)
                    .into_iter()
                    .chain([transform::Case::new("tuning", 0).in_rows(own.rows(), own.columns())]);
                cases.try_for_each(|case| transform::run(self.target, kernel, &case).map(drop))
            }
            (Leaked::Spmv(kernel), _) => spmv::battery(kernel)
                .iter()
                .try_for_each(|case| spmv::run(self.target, &self.gpu, kernel, case)),
            _ => bail!("the kernel is of another kind than its problem"),
        }
    }

    fn time(&mut self, lane: usize) -> Result<Option<f64>> {
        if self.replays[lane].is_none() {
            self.make_room()?;
            self.replays[lane] = match (self.kernels[lane], &self.subject) {
                (Leaked::Transform(kernel), &Subject::Transform(own))
                    if !is_too_long(self.target, own) =>
                {
                    Some(self.capture_transform(kernel, own)?)
                }
                (Leaked::Spmv(kernel), Subject::Spmv(case)) => {
                    Some(self.capture_spmv(kernel, &case.matrix)?)
                }
                _ => None,
            };
        }
        let time = self.replays[lane]
            .as_ref()
            .map(|replay| self.stopwatch.time(&replay.graph))
            .transpose()?;
        Ok(time.filter(|_| !self.target.is_emulated()).map(|time| time / self.launches as f64))
    }
}

fn is_too_long(target: &Target, transform: Transform) -> bool {
    target.is_emulated() && transform.len() > MOST_EMULATED
}
