//! The selection of a product's kernel, and the ranking behind it.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use tilebake_dispatch::const_try;
use tilebake_dispatch::internal::{Ranking, Selection};

use super::{Kernels, Plan};
use crate::cuda::{LoadedKernel, driver};
use crate::{Device, Error, Gemm, Gpu, Kernel, KernelSet, Mismatch, SelectError};

/// A kernel that was selected for a product.
///
/// In a constant, it is all that the program needs: the linker drops the rest of the set.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub(crate) selection: Selection<Kernel>,
    pub(crate) gemm: Gemm,
}

impl Choice {
    /// Forces a kernel, such as one from [`KernelSet::by_name`](crate::KernelSet::by_name).
    ///
    /// # Errors
    ///
    /// If it cannot run `gemm` on `device`.
    pub const fn new(
        kernel: &'static Kernel,
        device: Device,
        gemm: Gemm,
    ) -> Result<Self, SelectError> {
        let selection = const_try!(Selection::forced(kernel, &device, &gemm));
        Ok(Self { selection, gemm })
    }

    choice_accessors!(Kernel);

    /// The product.
    pub const fn gemm(&self) -> Gemm {
        self.gemm
    }

    /// Compiles the kernel on a context, unless it already is, and plans the product.
    ///
    /// # Errors
    ///
    /// If the context's GPU or driver cannot run the kernel.
    pub fn load(&self, context: &Arc<CudaContext>) -> Result<Plan, Error> {
        let device = driver::describe(context)?;
        // A tuned split may not suit another GPU than the one that it was selected for.
        let selection = (self.selection.moved_to(&device, &self.gemm))
            .or_else(|_| Selection::forced(self.kernel(), &device, &self.gemm))?;
        Ok(Plan::new(context, self.gemm, Kernels::One(LoadedKernel::new(context, selection)?)))
    }
}

impl KernelSet {
    /// Every GEMM kernel: in the order of declaration, and then those that `tuning` adds.
    pub const fn kernels(&self) -> &'static [&'static Kernel] {
        self.0.gemms.kernels
    }

    /// The kernel with this [`Kernel::name`].
    pub const fn by_name(&self, name: &str) -> Option<&'static Kernel> {
        let mut rest = self.kernels();
        while let [kernel, others @ ..] = rest {
            if kernel.is_named(name) {
                return Some(kernel);
            }
            rest = others;
        }
        None
    }

    /// The kernel with this [`Kernel::id`].
    pub const fn by_id(&self, id: u64) -> Option<&'static Kernel> {
        let mut rest = self.kernels();
        while let [kernel, others @ ..] = rest {
            if kernel.id() == id {
                return Some(kernel);
            }
            rest = others;
        }
        None
    }

    /// The kernel that was tuned for `gemm` on `device`, if there is one and it can run this call.
    /// Otherwise, of those that can, the one that the cost model ranks first.
    ///
    /// # Errors
    ///
    /// If none can. The message says what to declare.
    pub const fn select(&self, device: Device, gemm: Gemm) -> Result<Choice, SelectError> {
        let selection = const_try!(self.0.gemms.select(&device, &gemm));
        Ok(Choice { selection, gemm })
    }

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

impl Gpu {
    /// Selects a kernel for `gemm`, and compiles it if this is its first use on the context.
    ///
    /// # Errors
    ///
    /// If a size is unset, no kernel of the set can run it here, or the driver refuses the kernel.
    pub fn plan(&self, gemm: Gemm) -> Result<Plan, Error> {
        let selection = self.tables.gemms.select(&self.device(), &gemm)?;
        Ok(Plan::new(self.context(), gemm, Kernels::One(self.load_gemm(selection)?)))
    }

    /// Plans `gemm` on a kernel of the caller's choosing.
    ///
    /// # Errors
    ///
    /// If that kernel cannot run it here, or the driver refuses the kernel.
    pub fn plan_with(&self, kernel: &'static Kernel, gemm: Gemm) -> Result<Plan, Error> {
        let selection = Selection::forced(kernel, &self.device(), &gemm)?;
        Ok(Plan::new(self.context(), gemm, Kernels::One(self.load_gemm(selection)?)))
    }
}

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
