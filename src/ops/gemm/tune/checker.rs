//! Checks the contenders of one product. The host compares the first result with the reference, and
//! the device compares each later one with that, to the byte and with the guards.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream};
use tilebake::Plan;

use super::comparer::Comparer;
use crate::harness::tune::rig::Rig;
use crate::ops::gemm::Case;
use crate::reference::gemm::Reference;
use crate::reference::gemm::host::HostMatrix;
use crate::reference::gemm::operands::HostOperands;
use crate::reference::pages;

/// The multiplies that one check spends on the host.
const CHECK_BUDGET: usize = 1 << 24;

pub struct Referee {
    case: Case,
    host: HostOperands,
    budget: usize,
    rig: Rig,
    comparer: Comparer,
    /// D's buffer as a launch finds it.
    blank: CudaSlice<u8>,
    /// The same with a result in which the host has found no fault.
    standard: Option<(HostMatrix, CudaSlice<u8>)>,
}

impl Referee {
    pub fn new(stream: &Arc<CudaStream>, case: Case, host: HostOperands) -> Result<Self> {
        let rig = Rig::new(stream, &case.gemm, &host, 1)?;
        let (blank, comparer) = (stream.clone_dtod(&rig.d.device)?, Comparer::new(stream)?);
        Ok(Self { case, host, budget: CHECK_BUDGET, rig, comparer, blank, standard: None })
    }

    pub fn check(&mut self, plan: &Plan) -> Result<()> {
        let stream = Arc::clone(self.blank.stream());
        stream.memcpy_dtod(&self.blank, &mut self.rig.d.device)?;
        self.rig.launch(plan)?;
        let d = &self.rig.d.device;
        if let Some((_, standard)) = &self.standard
            && !self.comparer.differ(d, standard)?
        {
            return Ok(());
        }

        let mut buffer = pages::touched(self.host.d.buffer.len());
        stream.memcpy_dtoh(&d.slice(..buffer.len()), &mut buffer)?;
        stream.synchronize()?;
        let after = self.host.d.with_buffer(buffer);
        self.host.check_untouched(self.case.gemm.m(), &after)?;
        let reference = Reference { case: &self.case, operands: &self.host, budget: self.budget };
        reference.compare(&after)?;
        if let Some((standard, _)) = &self.standard {
            // Both can be right, as with 0 and -0. Or the standard is wrong where it was not sampled,
            // and this result takes its place.
            reference.compare_differences(&after, standard)?;
            if reference.compare_differences(standard, &after).is_ok() {
                return Ok(());
            }
        }
        // A comparer that saw nothing would pass everyone.
        ensure!(
            self.comparer.differ(d, &self.blank)? || after.buffer == self.host.d.buffer,
            "the device cannot tell a result from a blank D"
        );
        self.standard = Some((after, stream.clone_dtod(d)?));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tilebake::{DType, Gemm, Layout, Operand};
    use tilebake_emulator::Model;

    use super::*;
    use crate::ops::gemm::Fill;
    use crate::stock;
    use crate::target::Target;

    #[test]
    fn a_fault_shows_where_the_host_does_not_sample() {
        let target = Target::emulate(tilebake_emulator::install(Model::A100).unwrap()).unwrap();
        let gpu = stock::SET.load(&target.context).unwrap();
        // The last term of the sums is 0 in all but D[5, 9].
        let case =
            Case::new("tuning", Gemm::new(20, 24, 16, DType::F16, Layout::NT), Fill::Integers)
                .holding(Operand::A, |i, p| f64::from(p < 15 || i == 5))
                .holding(Operand::B, |p, j| f64::from(p < 15 || j == 9))
                .padded(8, 8);
        let [right, short, wide] = [case.gemm, case.gemm.with_k(15), case.gemm.with_n(25)]
            .map(|gemm| gpu.plan(gemm).unwrap());
        let referee = || {
            // With the padding, there is room for the one column more.
            let host = HostOperands::new(&case).unwrap();
            let referee = Referee::new(&target.context.default_stream(), case.clone(), host);
            // That leaves the host only the corners.
            Referee { budget: 0, ..referee.unwrap() }
        };
        let fault = |referee: &mut Referee, plan| referee.check(plan).unwrap_err().to_string();

        let mut first = referee();
        first.check(&right).and_then(|()| first.check(&right)).unwrap();
        assert_eq!(fault(&mut first, &short), "D[5, 9] is 15.0, but should be 16.0");
        assert!(fault(&mut first, &wide).starts_with("element 24 from the start of D was written"));

        let mut misled = referee();
        misled.check(&short).and_then(|()| misled.check(&right)).unwrap();
        assert!(fault(&mut misled, &short).starts_with("D[5, 9]"));
    }
}
