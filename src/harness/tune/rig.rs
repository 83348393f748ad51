//! A product's operands on the device, which all its contenders share.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaGraph, CudaStream};
use tilebake::{Gemm, Operand, Plan, Pointers, RowIndices, Workspace};

use crate::harness::timing::replay;
use crate::ops::gemm::fixture::Arena;
use crate::reference::gemm::operands::HostOperands;

pub struct Rig {
    stream: Arc<CudaStream>,
    /// In the order of the host's.
    inputs: Vec<Arena>,
    pub d: Arena,
    table: Option<RowIndices>,
    /// For each copy of the operands.
    pointers: Vec<Pointers>,
}

/// A graph of launches, and the workspace that they use.
pub struct Replay {
    pub graph: CudaGraph,
    _scratch: Workspace,
}

impl Rig {
    pub fn new(
        stream: &Arc<CudaStream>,
        gemm: &Gemm,
        host: &HostOperands,
        copies: usize,
    ) -> Result<Self> {
        let inputs =
            host.inputs.iter().map(|(_, matrix)| Arena::new(stream, &matrix.buffer, copies));
        let table = |rows: &Vec<u32>| RowIndices::new(stream, &rows[..gemm.m()], rows.len());
        let mut rig = Self {
            stream: Arc::clone(stream),
            inputs: inputs.collect::<Result<_>>()?,
            d: Arena::new(stream, &host.d.buffer, copies)?,
            table: host.rows.as_ref().map(table).transpose()?,
            pointers: Vec::new(),
        };
        rig.pointers = (0..copies).map(|copy| rig.pointers_to(host, copy)).collect();
        Ok(rig)
    }

    fn pointers_to(&self, host: &HostOperands, copy: usize) -> Pointers {
        let mut addresses = [0; Operand::COUNT];
        for ((operand, matrix), arena) in host.inputs.iter().zip(&self.inputs) {
            addresses[operand.index()] = arena.address(copy) + matrix.view.start as u64;
        }
        addresses[Operand::D.index()] = self.d.address(copy) + host.d.view.start as u64;
        host.pointers(|operand| match &self.table {
            Some(table) if operand == Operand::RowIndices => table.address(&self.stream),
            _ => addresses[operand.index()],
        })
    }

    /// Runs a plan on the first copy.
    pub fn launch(&self, plan: &Plan) -> Result<()> {
        let mut scratch = plan.workspace(&self.stream)?;
        // SAFETY: the operands are sized for this product, and they and the workspace are freed in
        // the order of this stream.
        Ok(unsafe { plan.run_raw(&self.stream, &mut scratch, self.pointers[0]) }?)
    }

    /// Launches that go through the copies in turn.
    ///
    /// # Safety
    ///
    /// The graph is not launched once the rig has been dropped.
    pub unsafe fn capture(&self, plan: &Plan, launches: usize) -> Result<Replay> {
        let mut scratch = plan.workspace(&self.stream)?;
        let graph = replay::capture(&self.stream, || {
            self.pointers.iter().cycle().take(launches).try_for_each(|&pointers| {
                // SAFETY: the operands are sized for this product and outlive the graph's launches, and
                // the workspace goes with the graph.
                Ok(unsafe { plan.run_raw(&self.stream, &mut scratch, pointers) }?)
            })
        })?;
        Ok(Replay { graph, _scratch: scratch })
    }
}
