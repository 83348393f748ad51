//! One sparse product: our kernel against cuSPARSE's algorithms, on the same matrix.

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaGraph;
use fastrand::Rng;
use tilebake::{DType, Spmv, SpmvPlan, Workspace};

use super::expected;
use crate::harness::bench::figures::Entrants;
use crate::harness::bench::{Bench, Rotation};
use crate::harness::buffer::from_bytes;
use crate::harness::timing::Timing;
use crate::measurements::StreamingRow;
use crate::ops::gemm::fixture::Arena;
use crate::peers::cusparse::{self, Addresses, Product};
use crate::reference::number::{rounding_error, to_bytes};
use crate::sparse::generate::Structure;
use crate::sparse::{Matrix, traffic_bytes};

const SEED: u64 = 1;
/// What y holds before a check. It is finite, since cuSPARSE may multiply it by a beta of 0.
const UNWRITTEN: f64 = 1e30;

pub fn run(
    bench: &Bench,
    structure: Structure,
    spmv: Spmv,
    entries: usize,
    row: &mut StreamingRow,
) -> Result<()> {
    let matrix = structure.generate(entries, SEED);
    let plan = bench.gpu.plan_spmv(spmv, &bench.stream, &matrix.csr()?)?;
    row.set_kernel(plan.kernel().name(), plan.kernel().ptx());
    row.set_pattern(plan.pattern());
    let (bytes, rotation) = (traffic_bytes(&plan), bench.rotation(traffic_bytes(&plan)));
    let mut problem = Problem::new(bench, matrix, spmv, rotation)?;
    let ours = problem.ours(plan)?;

    let even = (structure == Structure::FullRow).then(|| -> Result<_> {
        let matrix = Structure::Even.generate(entries, SEED);
        let plan = bench.gpu.plan_spmv(spmv, &bench.stream, &matrix.csr()?)?;
        let mut problem = Problem::new(bench, matrix, spmv, rotation)?;
        Ok((problem.ours(plan)?, problem))
    });
    let even = even.transpose().context("on the even matrix")?;

    let peer = problem.peer(row)?;
    let entrants = Entrants {
        ours: &ours.graph,
        even: even.as_ref().map(|(ours, _)| &ours.graph),
        peers: &peer.graphs,
    };
    bench.settle(entrants, bytes, rotation, row)
}

impl Bench {
    /// The time of one product in a run of them on the same buffers, so that L2 keeps what it can.
    pub fn time_spmv(&self, plan: &SpmvPlan, x: &[f64]) -> Result<Timing> {
        let launches = self.rotation(traffic_bytes(plan)).launches;
        let (rows, compute) = (plan.pattern().rows(), plan.kernel().compute());
        let vectors = Vectors::new(self, compute, x, rows, 1)?;
        let ours = Ours::new(self, vec![plan.clone()], &vectors, launches)?;
        Ok(self.race(&[&ours.graph], launches, self.rounds)?[0])
    }
}

struct Vectors {
    x: Arena,
    y: Arena,
    unwritten: Vec<u8>,
}

impl Vectors {
    fn new(bench: &Bench, dtype: DType, x: &[f64], rows: usize, copies: usize) -> Result<Self> {
        let unwritten = to_bytes(dtype, std::iter::repeat_n(UNWRITTEN, rows));
        let x = Arena::new(&bench.stream, &to_bytes(dtype, x.iter().copied()), copies)?;
        Ok(Self { x, y: Arena::new(&bench.stream, &unwritten, copies)?, unwritten })
    }
}

/// Our graph, with what it needs to live besides the vectors.
struct Ours {
    graph: CudaGraph,
    _plans: Vec<SpmvPlan>,
    _scratch: Workspace,
}

impl Ours {
    /// Each plan has its own copy of one matrix, and `vectors` as many copies.
    fn new(
        bench: &Bench,
        plans: Vec<SpmvPlan>,
        vectors: &Vectors,
        launches: usize,
    ) -> Result<Self> {
        let mut scratch = plans[0].workspace(&bench.stream)?;
        let graph = bench.capture(launches, |turn| {
            let copy = turn % plans.len();
            let (x, y) = (vectors.x.address(copy), vectors.y.address(copy));
            // SAFETY: the vectors are sized for this matrix. Callers keep them, as this value keeps
            // the plans and the workspace, until the last replay has finished.
            Ok(unsafe { plans[copy].run_raw(&bench.stream, &mut scratch, x, y) }?)
        })?;
        Ok(Self { graph, _plans: plans, _scratch: scratch })
    }
}

/// cuSPARSE's graphs, with what they need to live besides the vectors.
#[derive(Default)]
struct Peer<'a> {
    graphs: Vec<(String, CudaGraph)>,
    products: Vec<Product<'a>>,
    arrays: Vec<Arena>,
}

struct Problem<'a> {
    bench: &'a Bench,
    matrix: Matrix,
    spmv: Spmv,
    rotation: Rotation,
    vectors: Vectors,
    /// Each element of y, and the 2-norm of its terms.
    expected: Vec<(f64, f64)>,
}

impl<'a> Problem<'a> {
    fn new(bench: &'a Bench, matrix: Matrix, spmv: Spmv, rotation: Rotation) -> Result<Self> {
        let mut rng = Rng::with_seed(SEED);
        let x: Vec<_> = (0..matrix.columns).map(|_| f64::from(2.0 * rng.f32() - 1.0)).collect();
        let vectors = Vectors::new(bench, spmv.compute(), &x, matrix.rows, rotation.copies)?;
        let norm = |row| {
            matrix.row(row).map(|(column, value)| (value * x[column]).powi(2)).sum::<f64>().sqrt()
        };
        let y = expected(&matrix, 1.0, &x, 0.0, &[]);
        let expected = y.into_iter().zip((0..matrix.rows).map(norm)).collect();
        Ok(Self { bench, matrix, spmv, rotation, vectors, expected })
    }

    /// Our graph, once it has given the right result.
    fn ours(&mut self, first: SpmvPlan) -> Result<Ours> {
        let (bench, kernel, mut plans) = (self.bench, first.kernel(), vec![first]);
        while plans.len() < self.rotation.copies {
            plans.push(bench.gpu.plan_spmv_with(kernel, &bench.stream, &self.matrix.csr()?)?);
        }
        Ours::new(bench, plans, &self.vectors, self.rotation.launches)
            .and_then(|ours| self.check(&ours.graph, self.spmv.storage()).map(|()| ours))
            .with_context(|| format!("{} fails", kernel.name()))
    }

    /// Each algorithm that gives the right result. A note says why any other is left out.
    fn peer(&mut self, row: &mut StreamingRow) -> Result<Peer<'a>> {
        let (bench, mut peer) = (self.bench, Peer::default());
        let library = match bench.cusparse() {
            Ok(library) => library,
            Err(reason) => {
                row.add_note(reason);
                return Ok(peer);
            }
        };
        let (storage, Rotation { copies, launches }) =
            (cusparse::nearest_storage(self.spmv.storage()), self.rotation);
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let values = to_bytes(storage, self.matrix.values.iter().copied());
        for bytes in [words(&self.matrix.offsets), words(&self.matrix.indices), values] {
            peer.arrays.push(Arena::new(&bench.stream, &bytes, copies)?);
        }

        for (name, algorithm) in cusparse::ALGORITHMS {
            let prepare = |copy| {
                let [offsets, indices, values] =
                    [0, 1, 2].map(|nth| peer.arrays[nth].address(copy));
                let (x, y) = (self.vectors.x.address(copy), self.vectors.y.address(copy));
                let addresses = Addresses { offsets, indices, values, x, y };
                // SAFETY: these hold the matrix and its vectors in those types, and are kept until
                // the last replay has finished.
                unsafe {
                    library.prepare(
                        &self.matrix,
                        [storage, self.spmv.compute()],
                        addresses,
                        algorithm,
                    )
                }
            };
            let entered =
                (0..copies).map(prepare).collect::<Result<Vec<_>>>().and_then(|products| {
                    let graph = bench.capture(launches, |turn| products[turn % copies].launch())?;
                    peer.products.extend(products);
                    self.check(&graph, storage).map(|()| graph)
                });
            match entered {
                Ok(graph) => peer.graphs.push((format!("{name} on {storage} values"), graph)),
                Err(error) => {
                    row.add_note(&bench.leave_out(&format!("cuSPARSE's {name}"), &error)?)
                }
            }
        }
        Ok(peer)
    }

    /// Checks the last copy of y, from the very graph that is timed.
    ///
    /// The worst-case bound of a long row would pass anything. With signs at random, errors add up
    /// as the root of their count, and so do the partial sums that are rounded.
    fn check(&mut self, graph: &CudaGraph, storage: DType) -> Result<()> {
        let (compute, Vectors { y, unwritten, .. }) = (self.spmv.compute(), &mut self.vectors);
        let bytes = y.last_after(unwritten, || Ok(graph.launch()?))?;
        for (row, (found, &(expected, norm))) in
            from_bytes(compute, &bytes).zip(&self.expected).enumerate()
        {
            let roundings = (self.matrix.row(row).len() as f64).sqrt();
            let allowed = 8.0 * rounding_error(storage, norm)
                + 16.0 * roundings * rounding_error(compute, norm);
            ensure!((found - expected).abs() <= allowed, "y[{row}] is {found:e}, not {expected:e}");
        }
        Ok(())
    }
}
