//! One shape with quantised weights, checked and then timed in turns with ggml.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tilebake::cpu::{Element, Packed};
use tilebake::{DType, Operand, bf16, f16};

use super::dense::{Timer, compare};
use super::elements;
use crate::cpu::turns::burst;
use crate::memory::ensure_room;
use crate::peers::ggml::{BufferType, Ggml, Graph, Work};
use crate::reference::Fill;
use crate::reference::gemm::{Case, HostOperands, operand_bytes, span_bytes};
use crate::timing::{Timing, race};

/// A turn goes through every copy of the weights, and lasts at least this long.
const TURN: Duration = Duration::from_millis(5);
/// There are at least the first so many rounds, and up to the second while `BUDGET` lasts.
const ROUNDS: [usize; 2] = [5, 41];
const BUDGET: Duration = Duration::from_millis(500);
/// How long ggml's threads spin after a graph, which would slow the next turn.
const SETTLING: Duration = Duration::from_millis(10);
/// ggml rounds activations to 8 bits in blocks of up to 256, which moves a row by under half of this.
const PEER_TOLERANCE: f64 = 0.02;

/// In a rehearsal, the products are only checked.
pub struct Contest {
    /// Those from which ggml can multiply these weights.
    pub buffers: Vec<BufferType>,
    /// Ours, and then ggml's from each of those.
    pub timings: Vec<Timing>,
}

impl Timer<'_> {
    pub fn against_ggml(&self) -> Result<Contest> {
        let gemm = self.plan.gemm();
        let types = [gemm.dtype(), gemm.output()];
        match types {
            [DType::F32, DType::F32] => self.quantised::<f32, f32>(),
            [DType::Bf16, DType::Bf16] => self.quantised::<bf16, bf16>(),
            [DType::Bf16, DType::F32] => self.quantised::<bf16, f32>(),
            [DType::F16, DType::F16] => self.quantised::<f16, f16>(),
            [DType::F16, DType::F32] => self.quantised::<f16, f32>(),
            [dtype, output] => bail!("{dtype} with {output} output is missing from the benchmark"),
        }
    }

    fn quantised<A: Element, D: Element + Into<f64>>(&self) -> Result<Contest> {
        let (gemm, copies) = (self.plan.gemm(), self.copies());
        // Each side has its own copies, and ggml has them in two types of buffer.
        let weight_bytes = 3.0 * span_bytes(&gemm, Operand::B) as f64 * copies as f64;
        ensure_room(4.0 * operand_bytes(&gemm) as f64 + weight_bytes, "timing it")?;
        let case = Case::new("timed", gemm, Fill::Random).without_margins();
        let host = HostOperands::new(&case)?;
        let checkpoint = host.checkpoint(Operand::B).context("the weights are not quantised")?;
        let weights = vec![Packed::new(self.cpu, &checkpoint.quantised()?)?; copies];
        let a = elements::<A>(host.matrix(Operand::A))?;
        let (mut d, mut scratch) = (elements::<D>(&host.d)?.to_vec(), self.cpu.workspace());
        self.plan.run(&mut scratch, a, &weights[0], &mut d)?;
        compare(&case, &host, &d).context("tilebake")?;

        let (mut buffers, mut graphs) = (Vec::new(), Vec::new());
        if let (Ok(ggml), Some(b), Some(weights)) =
            (Ggml::get(), checkpoint.gguf_blocks(), gemm.weights())
        {
            // One matrix serves the whole batch, so its rows are those of one product.
            let [m, n, k] = [gemm.m() * gemm.batches()[1], gemm.n(), gemm.k()];
            let rows = (0..m).flat_map(|i| host.matrix(Operand::A).row(i / gemm.m(), i % gemm.m()));
            let a = &Vec::from_iter(rows.map(|value| value as f32));
            let work = Work { size: [m, n, k], a, weights, b, copies, threads: self.cpu.threads() };
            for buffer in ggml.buffer_types() {
                let Some(mut graph) = ggml.graph(work, buffer)? else { continue };
                agree(graph.run()?, &d).with_context(|| format!("ggml's {}", buffer.name))?;
                buffers.push(buffer);
                graphs.push(graph);
            }
        }
        let ours =
            || Ok(weights.iter().try_for_each(|b| self.plan.run(&mut scratch, a, b, &mut d))?);
        let timings = match self.is_rehearsal {
            false => self.race_graphs(ours, &mut graphs)?,
            true => Vec::new(),
        };
        Ok(Contest { buffers, timings })
    }

    fn race_graphs(
        &self,
        mut ours: impl FnMut() -> Result<()>,
        graphs: &mut [Graph],
    ) -> Result<Vec<Timing>> {
        let (start, copies) = (Instant::now(), self.copies() as f64);
        let rounds =
            (0..ROUNDS[1]).take_while(|&round| round < ROUNDS[0] || start.elapsed() < BUDGET);
        let mut spins = !graphs.is_empty() && self.cpu.threads() > 1;
        race(1 + graphs.len(), rounds, |contender| {
            let microseconds = match contender.checked_sub(1) {
                Some(nth) => burst(TURN, || graphs[nth].run().map(drop)),
                None => {
                    if spins {
                        std::thread::sleep(SETTLING);
                    }
                    burst(TURN, &mut ours)
                }
            };
            spins = contender > 0 && self.cpu.threads() > 1;
            Ok(microseconds? / copies)
        })
    }
}

/// Ours has been checked against the reference, so this shows that ggml was given the same product.
fn agree<D: Copy + Into<f64>>(theirs: &[f32], ours: &[D]) -> Result<()> {
    let pairs = || theirs.iter().zip(ours).map(|(&theirs, &ours)| (f64::from(theirs), ours.into()));
    let distance = pairs().map(|(theirs, ours)| (theirs - ours).powi(2)).sum::<f64>().sqrt();
    let length = pairs().map(|(_, ours)| ours * ours).sum::<f64>().sqrt();
    ensure!(
        distance <= PEER_TOLERANCE * length,
        "its D is {distance} from ours, of length {length}"
    );
    Ok(())
}
