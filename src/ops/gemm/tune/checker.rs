//! Checks the contenders of one product. The host compares the first result with the reference, and
//! the device compares each later one with that, to the byte and with the guards.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream};
use tilebake::Plan;
use tilebake_host::reference::gemm::{HostMatrix, HostOperands};

use super::comparer::{CHUNK_BYTES, Comparer};
use crate::ops::gemm::Case;
use crate::ops::gemm::fixture::GemmFixture;

/// The multiplies that one check spends on the host.
const CHECK_BUDGET: usize = 1 << 24;

pub struct Checker {
    fixture: GemmFixture,
    budget: usize,
    comparer: Comparer,
    /// D's buffer as a launch finds it.
    blank: CudaSlice<u8>,
    /// The same with a result in which the host has found no fault.
    standard: Option<(HostMatrix, CudaSlice<u8>)>,
}

impl Checker {
    pub fn new(stream: &Arc<CudaStream>, case: &Case, mut host: HostOperands) -> Result<Self> {
        // This lengthens D's margin.
        host.d.buffer.resize(host.d.buffer.len().next_multiple_of(CHUNK_BYTES), 0);
        let fixture = GemmFixture::of_host(stream, case, host, 1)?;
        let blank = stream.clone_dtod(&fixture.d.buffer.device)?;
        let comparer = Comparer::new(stream)?;
        Ok(Self { fixture, budget: CHECK_BUDGET, comparer, blank, standard: None })
    }

    /// # Safety
    ///
    /// The plan reaches no further than the buffers of the case.
    pub unsafe fn check(&mut self, plan: &Plan) -> Result<()> {
        let stream = self.fixture.stream();
        stream.memcpy_dtod(&self.blank, &mut self.fixture.d.buffer.device)?;
        // SAFETY: the caller vouches for the plan, and the closure is dropped at once.
        (unsafe { self.fixture.enqueue(plan.clone()) }?)(0)?;
        let d = &self.fixture.d.buffer.device;
        if let Some((_, standard)) = &self.standard
            && !self.comparer.differ(d, standard)?
        {
            return Ok(());
        }

        let after = self.fixture.output()?;
        let reference = self.fixture.reference(self.budget);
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
            self.comparer.differ(d, &self.blank)? || after.buffer == self.fixture.host.d.buffer,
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

    use tilebake_host::reference::Fill;

    use super::*;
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
        let checker = || {
            // With the padding, there is room for the one column more.
            let host = HostOperands::new(&case).unwrap();
            let checker = Checker::new(&target.context.default_stream(), &case, host);
            // That leaves the host only the corners.
            Checker { budget: 0, ..checker.unwrap() }
        };
        // SAFETY: each of the three stays within the padded buffers.
        let check = |checker: &mut Checker, plan| unsafe { checker.check(plan) };
        let fault = |checker: &mut Checker, plan| check(checker, plan).unwrap_err().to_string();

        let mut first = checker();
        check(&mut first, &right).and_then(|()| check(&mut first, &right)).unwrap();
        assert_eq!(fault(&mut first, &short), "D[5, 9] is 15.0, but should be 16.0");
        assert!(fault(&mut first, &wide).starts_with("element 24 from the start of D was written"));

        let mut misled = checker();
        check(&mut misled, &short).and_then(|()| check(&mut misled, &right)).unwrap();
        assert!(fault(&mut misled, &short).starts_with("D[5, 9]"));
    }
}
