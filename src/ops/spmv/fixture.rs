//! The vectors of an SpMV on the device. Each plan has its own copy of the matrix.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use tilebake::{DType, Gpu, Spmv, SpmvKernel, SpmvPlan};
use tilebake_emulator::Schedule;
use tilebake_host::Buffer;
use tilebake_host::reference::number::{bytes_of, values_of};

use super::{Case, Values};
use crate::harness::timing::{Enqueue, run_once};
use crate::harness::{Fixture, PeerVariant, Side};
use crate::peers::Peers;
use crate::peers::cusparse::{self, Addresses};
use crate::target::Target;

/// Before and after y. It is odd, so that y is aligned to nothing but its elements.
const GUARD: [f64; 33] = [1234.0; _];
/// Of a random case, in all.
const RUNS: u64 = 3;

pub struct SpmvFixture {
    case: Case,
    spmv: Spmv,
    x: Vector,
    y: Vector,
}

struct Vector {
    /// As they are before a launch.
    values: Vec<f64>,
    buffer: Buffer,
    /// The bytes before the first value.
    start: usize,
}

impl Vector {
    fn new(
        stream: &Arc<CudaStream>,
        dtype: DType,
        values: Vec<f64>,
        [before, after]: [&[f64]; 2],
        copies: usize,
    ) -> Result<Self> {
        let bytes = bytes_of(dtype, &[before, &values, after].concat());
        let buffer = Buffer::new(stream, &bytes, copies)?;
        Ok(Self { values, buffer, start: before.len() * dtype.bytes() })
    }

    fn address(&self, turn: usize) -> u64 {
        self.buffer.address(turn) + self.start as u64
    }
}

impl SpmvFixture {
    pub fn new(stream: &Arc<CudaStream>, spmv: Spmv, case: Case, copies: usize) -> Result<Self> {
        let vectors = case.vectors(spmv.compute());
        Self::with_vectors(stream, spmv, case, vectors, copies)
    }

    pub fn with_vectors(
        stream: &Arc<CudaStream>,
        spmv: Spmv,
        case: Case,
        [x, y]: [Vec<f64>; 2],
        copies: usize,
    ) -> Result<Self> {
        ensure!(
            [y.len(), x.len()] == [case.matrix.rows, case.matrix.columns],
            "a vector's length is wrong"
        );
        let guard = guard(&case);
        // One element of poison, so that x is aligned to nothing more.
        let poison = if guard.is_empty() { guard } else { &[f64::NAN] };
        Ok(Self {
            x: Vector::new(stream, spmv.compute(), x, [poison, &[]], copies)?,
            y: Vector::new(stream, spmv.compute(), y, [guard; 2], copies)?,
            case,
            spmv,
        })
    }

    pub fn plan(&self, gpu: &Gpu, kernel: &'static SpmvKernel) -> Result<SpmvPlan> {
        let plan = self.case.matrix.plan_with(gpu, kernel, &self.x.buffer.stream())?;
        Ok(plan.scaled(self.case.alpha, self.case.beta))
    }

    /// All launches share one workspace, so each must leave its counters as it found them.
    ///
    /// # Safety
    ///
    /// As for [`Fixture::ours`]. There is a plan for each copy, of this matrix and these types.
    pub unsafe fn enqueue(&self, plans: Vec<SpmvPlan>) -> Result<Enqueue<'static>> {
        let stream = self.x.buffer.stream();
        let mut workspace = plans[0].workspace(&stream)?;
        let vectors = Vec::from_iter(
            (0..plans.len()).map(|turn| (self.x.address(turn), self.y.address(turn))),
        );
        Ok(Box::new(move |turn| {
            let copy = turn % plans.len();
            let (x, y) = vectors[copy];
            // SAFETY: the vectors are sized for this matrix, and the caller keeps them.
            Ok(unsafe { plans[copy].run_raw(&stream, &mut workspace, x, y) }?)
        }))
    }

    /// Resets y, and gives what it holds after `run`.
    fn y_after(&mut self, run: impl FnOnce() -> Result<()>) -> Result<Vec<f64>> {
        let dtype = self.spmv.compute();
        let Vector { values, buffer, start } = &mut self.y;
        buffer.write(*start, &bytes_of(dtype, values))?;
        run()?;
        let bytes = buffer.read(0..2 * *start + values.len() * dtype.bytes())?;
        let all = values_of(dtype, &bytes);
        let guard = guard(&self.case);
        ensure!(all.starts_with(guard) && all.ends_with(guard), "it wrote outside y");
        Ok(all[guard.len()..][..values.len()].to_vec())
    }

    fn vectors(&self) -> [&[f64]; 2] {
        [&self.x.values, &self.y.values]
    }
}

/// A timed case has none, so that its vectors are aligned.
fn guard(case: &Case) -> &'static [f64] {
    if case.values == Values::Timed { &[] } else { &GUARD }
}

impl Fixture for SpmvFixture {
    type Variant = &'static SpmvKernel;

    unsafe fn ours(&self, gpu: &Gpu, &kernel: &Self::Variant) -> Result<Enqueue<'static>> {
        ensure!(kernel.compute() == self.spmv.compute(), "{} has other vectors", kernel.name());
        let plans = (0..self.x.buffer.copies()).map(|_| self.plan(gpu, kernel));
        // SAFETY: these are such plans, and the caller vouches for the rest.
        unsafe { self.enqueue(plans.collect::<Result<_>>()?) }
    }

    unsafe fn peers<'a>(&self, peers: &'a Peers) -> Result<Vec<PeerVariant<'a>>> {
        let library = peers.cusparse()?;
        let matrix = &self.case.matrix;
        let copies = self.x.buffer.copies();
        let storage = cusparse::nearest_storage(self.spmv.storage());
        let upload = |bytes: Vec<u8>| Buffer::new(&self.x.buffer.stream(), &bytes, copies);
        let [offsets, indices] = matrix.pattern_bytes();
        let arrays = Arc::new([
            upload(offsets)?,
            upload(indices)?,
            upload(bytes_of(storage, &matrix.values))?,
        ]);

        let enqueue = |algorithm| -> Result<Enqueue<'a>> {
            let prepare = |turn| {
                let [offsets, indices, values] = arrays.each_ref().map(|own| own.address(turn));
                let addresses = Addresses {
                    offsets,
                    indices,
                    values,
                    x: self.x.address(turn),
                    y: self.y.address(turn),
                };
                // SAFETY: these hold the matrix and its vectors in those types. The closure below keeps
                // the former, and the caller the latter.
                unsafe {
                    library.prepare(matrix, [storage, self.spmv.compute()], addresses, algorithm)
                }
            };
            let products = (0..copies).map(prepare).collect::<Result<Vec<_>>>()?;
            let arrays = Arc::clone(&arrays);
            Ok(Box::new(move |turn| {
                let _kept = &arrays;
                products[turn % copies].launch()
            }))
        };
        let variant = |(name, algorithm)| PeerVariant {
            name: format!("cuSPARSE's {name}"),
            description: format!("{name} on {storage} values"),
            enqueue: enqueue(algorithm),
        };
        Ok(cusparse::ALGORITHMS.map(variant).into())
    }

    fn check(&mut self, side: Side, run: impl FnOnce() -> Result<()>) -> Result<()> {
        let y = self.y_after(run)?;
        let compute = self.spmv.compute();
        let storage = match side {
            Side::Ours => self.spmv.storage(),
            Side::Peer => cusparse::nearest_storage(self.spmv.storage()),
        };
        self.case.compare_timed(self.vectors(), &y, [storage, compute])
    }
}

/// Runs `case` on `kernel`, and compares the result.
pub fn run(target: &Target, gpu: &Gpu, kernel: &'static SpmvKernel, case: &Case) -> Result<()> {
    let stream = &gpu.context().new_stream()?;
    let mut fixture = SpmvFixture::new(stream, kernel.spmv(), case.clone(), 1)?;
    let plan = fixture.plan(gpu, kernel)?;
    let bound = if case.values == Values::Random { plan.error_bound(1.0, 1.0) } else { 0.0 };
    ensure!(bound < 0.5, "the plan's error bound is {bound}");

    // SAFETY: it is the fixture's own plan, and the closure is dropped first.
    let mut enqueue = unsafe { fixture.enqueue(vec![plan]) }?;
    let found = fixture.y_after(|| run_once(stream, case.graph, &mut enqueue))?;
    case.compare(fixture.vectors(), &found, bound)?;
    for seed in (1..RUNS).filter(|_| case.values == Values::Random) {
        target.emulated.iter().for_each(|device| device.set_schedule(Schedule::seeded(seed)));
        ensure!(fixture.y_after(|| enqueue(0))? == found, "another run gave other bits");
    }
    Ok(())
}
