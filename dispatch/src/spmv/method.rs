//! How a kernel divides a matrix among its threads.

use core::fmt;

named_enum! {
    /// How a sparse matrix is divided among threads.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum SpmvAlgorithm {
        /// A thread to a row.
        Scalar = "scalar",
        /// From 2 to 32 lanes to a row.
        Vector = "vector",
        /// From 1 to 32 lanes to a row, each of which loads four entries at a time.
        Packed = "packed",
        /// The same number of entries to each warp, whatever rows they are in.
        Balanced = "balanced",
    }
}

impl SpmvAlgorithm {
    /// The numbers of lanes that it can give a row. `Balanced` has none.
    #[doc(hidden)]
    pub const fn lanes(self) -> &'static [u32] {
        match self {
            Self::Scalar => &[1],
            Self::Vector => &[2, 4, 8, 16, 32],
            Self::Packed => &[1, 2, 4, 8, 16, 32],
            Self::Balanced => &[],
        }
    }
}

/// An algorithm with its lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Method {
    pub algorithm: SpmvAlgorithm,
    pub lanes: Option<u32>,
}

impl Method {
    /// Of every kernel. Small blocks let a slow row hold up few others.
    pub const THREADS: u32 = 128;
    /// The entries in one packed load, whose columns are 16 bytes. CSR arrays are padded to this.
    pub const PACK: u32 = 4;

    /// Every one of an algorithm.
    pub fn all(algorithm: SpmvAlgorithm) -> impl Iterator<Item = Self> {
        let lanes = algorithm.lanes().iter().copied().map(Some);
        let lanes = lanes.chain(algorithm.lanes().is_empty().then_some(None));
        lanes.map(move |lanes| Self { algorithm, lanes })
    }

    /// The adjacent entries in one of a lane's loads, and how many loads it makes before it uses the
    /// first. Both of a row's other loads depend on an earlier one, so these must cover the waits.
    pub const fn loads(&self) -> [u32; 2] {
        if matches!(self.algorithm, SpmvAlgorithm::Packed) { [Self::PACK, 2] } else { [1, 4] }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.algorithm, self.lanes) {
            (SpmvAlgorithm::Scalar, _) | (_, None) => self.algorithm.fmt(f),
            (algorithm, Some(lanes)) => write!(f, "{algorithm}{lanes}"),
        }
    }
}
