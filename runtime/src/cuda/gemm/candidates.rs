//! The ranking behind a selection.

use std::fmt;
use std::iter::FusedIterator;

use tilebake_dispatch::const_try;
use tilebake_dispatch::internal::Ranking;

use crate::{Choice, Device, Gemm, Kernel, KernelSet, Mismatch, SelectError};

/// The kernels that can run a product, best first: any that was tuned for it, and then the others by
/// the cost model. It allocates nothing.
///
/// At run time it is an iterator. A constant has [`Self::next_best`] and [`Self::top`].
///
/// ```
/// use tilebake::{Choice, DType, Device, Gemm, Layout};
///
/// #[tilebake::gemm_kernels(arch = "sm80", layouts = "nt", tiles = [128x128x32, 16x64x64])]
/// mod kernels {}
///
/// const GEMM: Gemm = Gemm::new(8, 512, 512, DType::F16, Layout::NT);
/// const TOP: [Option<Choice>; 3] = match kernels::SET.candidates(Device::A100, GEMM) {
///     Ok(candidates) => candidates.top(),
///     Err(_) => panic!("no kernel fits"),
/// };
///
/// fn main() {
///     assert_eq!(TOP.map(|choice| Some(choice?.kernel().tile().m)), [Some(16), Some(128), None]);
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Candidates {
    ranking: Ranking,
    gemm: Gemm,
}

impl KernelSet {
    /// The kernels that can run `gemm` on `device`, from that of [`Self::select`] down.
    ///
    /// # Errors
    ///
    /// As for [`Self::select`].
    pub const fn candidates(&self, device: Device, gemm: Gemm) -> Result<Candidates, SelectError> {
        let ranking = const_try!(self.0.gemms.rank(&device, &gemm));
        Ok(Candidates { ranking, gemm })
    }
}

impl Candidates {
    /// The best of those that are left.
    pub const fn next_best(&mut self) -> Option<Choice> {
        match self.ranking.next_best() {
            Some(selection) => Some(Choice { selection, gemm: self.gemm }),
            None => None,
        }
    }

    /// The best `N` of those that are left, or as many as there are.
    pub const fn top<const N: usize>(mut self) -> [Option<Choice>; N] {
        let (mut top, mut place) = ([None; N], 0);
        while place < N {
            top[place] = self.next_best();
            place += 1;
        }
        top
    }

    /// Each declared kernel of the set that cannot run the product, and why.
    pub fn passed_over(&self) -> impl Iterator<Item = (&'static Kernel, Mismatch)> {
        self.ranking.passed_over()
    }
}

impl Iterator for Candidates {
    type Item = Choice;

    fn next(&mut self) -> Option<Choice> {
        self.next_best()
    }
}

impl FusedIterator for Candidates {}

impl fmt::Debug for Candidates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone().map(|choice| choice.kernel())).finish()
    }
}
