//! One product: our kernels against cuBLASLt's algorithms, on the same data.

use anyhow::{Context, Result, anyhow};
use cudarc::driver::CudaGraph;
use tilebake::{Gemm, Plan, Workspace};

use super::{Bench, Rotation};
use crate::harness::timing::Timing;
use crate::ops::gemm::fixture::{Operands, Side};
use crate::ops::gemm::peer::Peer;
use crate::peers::cublaslt::Algorithm;

/// The algorithms that go on from a short heat to the final, besides the heuristic's first.
const FINALISTS: usize = 3;
pub const HEAT_ROUNDS: usize = 2;

/// Times for one launch.
pub struct Outcome {
    pub plain: Timing,
    /// The same launches, each of which may start while the one before is ending.
    pub dependent: Option<Timing>,
    pub peer: PeerTimes,
    pub notes: Vec<String>,
}

impl Outcome {
    /// The faster way to launch. The peer too starts early where it can.
    pub fn best(&self) -> Timing {
        self.dependent
            .filter(|own| own.microseconds < self.plain.microseconds)
            .unwrap_or(self.plain)
    }
}

#[derive(Default)]
pub struct PeerTimes {
    /// With what the library says of that algorithm.
    pub best: Option<(Timing, String)>,
    pub first: Option<Timing>,
}

pub struct Contest<'a> {
    bench: &'a Bench,
    rotation: Rotation,
    operands: Operands,
    /// The peer's graphs need it to live.
    peer: Option<Peer<'a>>,
    pub notes: Vec<String>,
}

/// One of the peer's algorithms, by its place in the heuristic's order.
pub struct Entrant {
    place: usize,
    pub algorithm: Algorithm,
    graph: CudaGraph,
}

/// The graphs of one of our plans: with plain launches, and then with dependent ones if it has them.
pub struct Ours {
    pub graphs: Vec<CudaGraph>,
    name: &'static str,
    _scratch: Workspace,
}

pub fn run(bench: &Bench, plan: &Plan, rotation: Rotation) -> Result<Outcome> {
    let mut contest = Contest::new(bench, plan.gemm(), rotation)?;
    let ours = contest.ours(plan)?;
    contest.check_ours(&ours)?;
    let finalists = contest.finalists(plan.gemm())?;
    let (own, peer) = contest.decide(&Vec::from_iter(&ours.graphs), &finalists)?;
    Ok(Outcome { plain: own[0], dependent: own.get(1).copied(), peer, notes: contest.notes })
}

/// The peer's best time, with none of our kernels involved.
pub fn peer_alone(bench: &Bench, gemm: Gemm) -> Result<Option<Timing>> {
    let mut contest = Contest::new(bench, gemm, Rotation::PAIR)?;
    let finalists = contest.finalists(gemm)?;
    Ok(contest.decide(&[], &finalists)?.1.best.map(|(timing, _)| timing))
}

impl<'a> Contest<'a> {
    pub fn new(bench: &'a Bench, gemm: Gemm, rotation: Rotation) -> Result<Self> {
        let operands = Operands::new(&bench.stream, gemm, rotation.copies)?;
        Ok(Self { bench, rotation, operands, peer: None, notes: Vec::new() })
    }

    /// Not yet checked.
    pub fn ours(&self, plan: &Plan) -> Result<Ours> {
        let (Bench { gpu, stream, .. }, kernel) = (self.bench, plan.kernel());
        let can_start_early =
            kernel.arch().can_start_early() && gpu.device().has_dependent_launch();
        let ways = [false].into_iter().chain(can_start_early.then_some(true));
        let launched = |dependent| match plan.gemm().with_dependent_launch(dependent) {
            gemm if gemm == plan.gemm() => Ok(plan.clone()),
            gemm => gpu.plan_with(kernel, gemm),
        };
        let plans = ways.map(launched).collect::<Result<Vec<_>, _>>()?;
        let mut scratch = Workspace::for_plans(stream, &plans)?;
        let graph = |plan| self.capture(|turn| self.launch_ours(plan, &mut scratch, turn));
        let graphs = plans.iter().map(graph).collect::<Result<_>>();
        let graphs = graphs.with_context(|| format!("{} fails", kernel.name()))?;
        Ok(Ours { graphs, name: kernel.name(), _scratch: scratch })
    }

    fn launch_ours(&self, plan: &Plan, scratch: &mut Workspace, turn: usize) -> Result<()> {
        let pointers = self.operands.pointers(turn);
        // SAFETY: the operands are sized for this product. They and the workspace outlive the launch,
        // and any graph of it.
        Ok(unsafe { plan.run_raw(&self.bench.stream, scratch, pointers) }?)
    }

    /// Checks the very graphs that are timed.
    pub fn check_ours(&mut self, ours: &Ours) -> Result<()> {
        for (graph, way) in ours.graphs.iter().zip(["", " with dependent launch"]) {
            self.check(graph, Side::Ours).with_context(|| format!("{} fails{way}", ours.name))?;
        }
        Ok(())
    }

    /// Launches each plan and the peer's algorithm once, outside any graph.
    pub fn launch_once(&self, plans: &[&Plan], peer: Option<&Algorithm>) -> Result<()> {
        let (stream, addresses) = (&self.bench.stream, self.operands.addresses(0));
        for plan in plans {
            self.launch_ours(plan, &mut plan.workspace(stream)?, 0)?;
        }
        if let Some((peer, algorithm)) = self.peer.as_ref().zip(peer) {
            // SAFETY: the operands are sized and aligned for it, and the wait below is before their end.
            unsafe { peer.launch(algorithm, addresses) }?;
        }
        Ok(stream.synchronize()?)
    }

    /// A graph of launches that go through the copies in turn.
    fn capture(&self, launch: impl FnMut(usize) -> Result<()>) -> Result<CudaGraph> {
        self.bench.capture(self.rotation.launches, launch)
    }

    fn check(&mut self, graph: &CudaGraph, side: Side) -> Result<()> {
        self.operands.check(side, || Ok(graph.launch()?))
    }

    pub fn race(&self, graphs: &[&CudaGraph], rounds: usize) -> Result<Vec<Timing>> {
        self.bench.race(graphs, self.rotation.launches, rounds)
    }

    /// Times our graphs and the peer's in the same rounds.
    pub fn decide(
        &self,
        ours: &[&CudaGraph],
        finalists: &[Entrant],
    ) -> Result<(Vec<Timing>, PeerTimes)> {
        let peers = finalists.iter().map(|entrant| &entrant.graph);
        let mut own =
            self.race(&Vec::from_iter(ours.iter().copied().chain(peers)), self.bench.rounds)?;
        let peers: Vec<_> = own.split_off(ours.len()).into_iter().zip(finalists).collect();
        let best = peers.iter().min_by(|(a, _), (b, _)| a.microseconds.total_cmp(&b.microseconds));
        let best = match best.zip(self.bench.cublaslt().ok()) {
            Some(((time, entrant), library)) => {
                Some((*time, library.describe(&entrant.algorithm)?))
            }
            None => None,
        };
        let first = peers.iter().find(|(_, entrant)| entrant.place == 0).map(|&(time, _)| time);
        Ok((own, PeerTimes { best, first }))
    }

    /// The peer's fastest few, in that order, and its first choice. Each gives the right result. If
    /// there are none, a note says why.
    pub fn finalists(&mut self, gemm: Gemm) -> Result<Vec<Entrant>> {
        let bench = self.bench;
        let library = bench.cublaslt().map_err(|reason| anyhow!("{reason}"));
        let peer = library.and_then(|library| Peer::new(library, &bench.stream, gemm));
        match peer.and_then(|peer| Ok((peer.algorithms()?, peer))) {
            Ok((algorithms, peer)) => {
                let finalists = self.heat(&peer, &algorithms);
                self.peer = Some(peer);
                finalists
            }
            Err(reason) => {
                self.notes.push(format!("{reason:#}"));
                Ok(Vec::new())
            }
        }
    }

    fn heat(&mut self, peer: &Peer<'_>, algorithms: &[Algorithm]) -> Result<Vec<Entrant>> {
        let mut entrants = Vec::new();
        for (place, &algorithm) in algorithms.iter().enumerate() {
            // SAFETY: the operands are sized and aligned for it, and outlive the graph and its replays.
            let launch = |turn| unsafe { peer.launch(&algorithm, self.operands.addresses(turn)) };
            match self.capture(launch) {
                Ok(graph) => entrants.push(Entrant { place, algorithm, graph }),
                Err(error) => self.drop_algorithm(place, &error)?,
            }
        }

        let graphs: Vec<_> = entrants.iter().map(|entrant| &entrant.graph).collect();
        let mut ranked: Vec<_> =
            self.race(&graphs, HEAT_ROUNDS)?.into_iter().zip(entrants).collect();
        ranked.sort_by(|(a, _), (b, _)| a.microseconds.total_cmp(&b.microseconds));
        let mut finalists = Vec::new();
        for (_, entrant) in ranked {
            if finalists.len() < FINALISTS || entrant.place == 0 {
                match self.check(&entrant.graph, Side::Peer) {
                    Ok(()) => finalists.push(entrant),
                    Err(error) => self.drop_algorithm(entrant.place, &error)?,
                }
            }
        }
        Ok(finalists)
    }

    fn drop_algorithm(&mut self, place: usize, error: &anyhow::Error) -> Result<()> {
        let name = format!("cuBLASLt's algorithm {}", place + 1);
        self.notes.push(self.bench.leave_out(&name, error)?);
        Ok(())
    }
}
