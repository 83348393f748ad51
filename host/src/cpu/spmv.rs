//! The operands of an SpMV, in slices.

use anyhow::Result;
use tilebake::cpu::{Cpu, SpmvPlan, Workspace};
use tilebake::{DType, Spmv};

use super::HostBuffer;
use crate::reference::number::{from_bytes, to_bytes};
use crate::reference::spmv::{Case, Values};

/// A case's plan and vectors.
pub struct Fixture<'a> {
    case: &'a Case,
    plan: SpmvPlan,
    compute: DType,
    values: [Vec<f64>; 2],
    x: HostBuffer,
    y: HostBuffer,
}

impl<'a> Fixture<'a> {
    pub fn new(cpu: &Cpu, spmv: Spmv, case: &'a Case) -> Result<Self> {
        let plan = cpu.plan_spmv(spmv, &case.matrix.csr()?)?.scaled(case.alpha, case.beta);
        let compute = spmv.compute();
        let values = case.vectors(compute);
        let [x, y] =
            values.each_ref().map(|own| HostBuffer::new(&to_bytes(compute, own.iter().copied())));
        Ok(Self { case, plan, compute, values, x, y })
    }

    pub fn run(&mut self, scratch: &mut Workspace) -> Result<()> {
        Ok(match self.compute == DType::F64 {
            true => self.plan.run::<f64>(scratch, self.x.elements(), self.y.elements_mut()),
            false => self.plan.run::<f32>(scratch, self.x.elements(), self.y.elements_mut()),
        }?)
    }

    pub fn check(&mut self, cpu: &Cpu) -> Result<()> {
        self.run(&mut cpu.workspace())?;
        let is_exact = matches!(self.case.values, Values::Integers | Values::Poisoned);
        let bound = if is_exact { 0.0 } else { self.plan.error_bound(1.0, 1.0) };
        let found = Vec::from_iter(from_bytes(self.compute, self.y.bytes()));
        self.case.compare([&self.values[0], &self.values[1]], &found, bound)
    }

    pub fn has_the_bits_of(&self, other: &Self) -> bool {
        self.y == other.y
    }

    /// The matrix as the plan has stored it, and x and y, once each.
    pub fn traffic_bytes(&self) -> usize {
        self.plan.footprint_bytes() as usize + self.x.bytes().len() + self.y.bytes().len()
    }
}
