//! The cases that every kernel of a transform must pass.

use tilebake::TransformKernel;

use crate::reference::Fill;

/// One launch, compared item by item with the closure as the host evaluates it.
#[derive(Clone, Debug)]
pub struct Case {
    pub name: &'static str,
    pub len: usize,
    /// For a transform that has rows. It then takes as many whole ones as `len` holds.
    pub columns: usize,
    pub fill: Fill,
    /// How many items into its allocation each buffer starts, by turns: the outputs, then the inputs.
    pub offsets: Vec<usize>,
    /// Whether each output is also the first input of its type that no other output is.
    pub in_place: bool,
    /// Whether floats are now and then huge, infinite or NaN.
    pub extremes: bool,
    /// Whether it is captured, and runs as a graph.
    pub graph: bool,
    /// The number of items after which the inputs repeat, so that the host need not make them all.
    pub period: Option<usize>,
    pub table_len: usize,
}

impl Case {
    pub fn new(name: &'static str, len: usize) -> Self {
        Self {
            name,
            len,
            columns: len.clamp(1, 200),
            fill: Fill::Random,
            offsets: vec![0],
            in_place: false,
            extremes: false,
            graph: false,
            period: None,
            // Some indices fall inside it and some outside.
            table_len: 1000,
        }
    }

    /// The period is prime, so that no power of two in a wrong address leads to the same value.
    pub fn periodic(len: usize) -> Self {
        let period = if len > 1 << 20 { 65521 } else { len.clamp(1, 251) };
        Self { period: Some(period), ..Self::new("periodic", len) }
    }

    #[must_use]
    pub fn at(self, offsets: &[usize]) -> Self {
        Self { offsets: offsets.to_vec(), ..self }
    }

    #[must_use]
    pub fn in_rows(self, rows: usize, columns: usize) -> Self {
        Self { len: rows * columns, columns, ..self }
    }

    /// Past 2^32 items. Only those near its ends and near 2^31 and 2^32 are given values and compared.
    pub fn huge() -> Self {
        Self::new("past 2^32", (1 << 32) + (1 << 20) + 5).at(&[3])
    }

    /// The device memory that it takes on a kernel, guards aside.
    pub fn bytes(&self, kernel: &TransformKernel) -> u64 {
        kernel.transform().with_len(self.len).traffic_bytes()
    }
}

/// Sized by the kernel's tile, so that whole tiles meet both kinds of edge.
pub fn battery(kernel: &TransformKernel) -> Vec<Case> {
    let tile = kernel.policy().tile() as usize;
    let (vector, case) = (kernel.policy().vector as usize, |name| Case::new(name, 0));
    let rows = [
        case("rows of one").in_rows(5, 1),
        Case { extremes: true, ..case("short rows, with extremes").in_rows(40, 3) },
        case("unaligned rows").in_rows(6, 77),
        Case { fill: Fill::Integers, ..case("several turns").in_rows(2, tile + 33 * vector) },
        Case { in_place: true, ..case("aligned rows, in place").in_rows(7, 40 * vector) },
    ];
    let any = [
        Case::new("no items", 0),
        Case::new("one item", 1).at(&[5, 2]),
        Case { extremes: true, ..Case::new("extremes", tile + 37) },
        Case { fill: Fill::Integers, ..Case::new("one whole tile", tile) },
        Case::new("all offset alike", 2 * tile + 1).at(&[3]),
        Case::new("each offset its own way", 2 * tile - 1).at(&[1, 0, 7, 2, 15, 4]),
        Case { in_place: true, ..Case::new("in place", 3 * tile).at(&[6, 1, 3]) },
        Case { graph: true, ..Case::new("graph", tile / 2 + 3) },
    ];
    any.into_iter().chain(rows.into_iter().filter(|_| kernel.transform().has_rows())).collect()
}
