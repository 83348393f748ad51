//! A routing's table on the device, and the comparison of each part of it with the reference.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use cudarc::driver::{CudaStream, CudaView, DeviceRepr};
use tilebake::{Error, Groups, RawGroups, Routing, RoutingPlan};
use tilebake_host::reference::gemm::is_sorted;
use tilebake_host::reference::routing::{self, Choice, Terms};

pub struct Table {
    routing: Routing,
    stream: Arc<CudaStream>,
    groups: Groups,
    /// Taken once: asking again would break a capture.
    pub raw: RawGroups,
}

impl Table {
    pub fn new(stream: &Arc<CudaStream>, plan: &RoutingPlan) -> Result<Self> {
        let mut groups = plan.groups(stream)?;
        let raw = groups.raw(stream);
        Ok(Self { routing: plan.routing(), stream: Arc::clone(stream), groups, raw })
    }

    /// Gives the last slots these choices, as a router of the caller's own would.
    pub fn write(&mut self, ids: &[u32], weights: &[f32]) -> Result<()> {
        let first = self.routing.slots() - ids.len();
        if !ids.is_empty() {
            self.stream.memcpy_htod(ids, &mut self.groups.ids_mut().slice_mut(first..))?;
            self.stream.memcpy_htod(weights, &mut self.groups.weights_mut().slice_mut(first..))?;
        }
        Ok(())
    }

    pub fn check_choices(&self, logits: &[f64]) -> Result<()> {
        let found = self.ids()?.into_iter().zip(self.weights()?);
        let right = routing::choose(self.routing, logits);
        for (slot, ((got, share), Choice { id, weight })) in found.zip(right).enumerate() {
            ensure!(got == id, "slot {slot} has expert {got}, but should have {id}");
            let is_right = weight.contains(share.into());
            ensure!(is_right, "the weight of slot {slot} is {share}, but should be {weight}");
        }
        Ok(())
    }

    /// Against the ids that it holds.
    pub fn check_order(&mut self) -> Result<()> {
        let routing = self.routing;
        if !is_sorted(routing.tokens(), routing.top_k(), routing.groups()) {
            return Ok(());
        }
        let offsets = self.stream.clone_dtoh(&self.groups.offsets_mut())?;
        let (order, mut start) = (self.download(&self.groups.order())?, 0);
        for (group, slots) in routing::sort(routing, &self.ids()?).into_iter().enumerate() {
            let [got, rows] =
                [offsets[group] as usize..offsets[group + 1] as usize, start..start + slots.len()];
            ensure!(got == rows, "group {group} has the rows {got:?}, but should have {rows:?}");
            start = rows.end;
            ensure!(order[rows] == slots, "group {group} does not list its slots in their order");
        }
        Ok(())
    }

    /// Against the ids and weights that it holds.
    pub fn check_sums(&self, results: &[u8], addends: Option<&[u8]>, sums: &[u8]) -> Result<()> {
        let (ids, weights) = (&self.ids()?, &self.weights()?);
        Terms { routing: self.routing, ids, weights, results, addends }.compare(sums)
    }

    pub fn check_report(&mut self, is_bad: bool) -> Result<()> {
        match self.groups.check(&self.stream) {
            Err(Error::BadGroups) if is_bad => Ok(()),
            Ok(()) if is_bad => bail!("the bad id was not reported"),
            outcome => Ok(outcome?),
        }
    }

    fn ids(&self) -> Result<Vec<u32>> {
        self.download(&self.groups.ids())
    }

    fn weights(&self) -> Result<Vec<f32>> {
        self.download(&self.groups.weights())
    }

    fn download<T: DeviceRepr>(&self, part: &CudaView<'_, T>) -> Result<Vec<T>> {
        Ok(if part.is_empty() { Vec::new() } else { self.stream.clone_dtoh(part)? })
    }
}
