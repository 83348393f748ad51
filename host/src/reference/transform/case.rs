//! One launch of a transform to check.

use tilebake::{Role, Transform, TransformKernel};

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
    /// The elements between two rows, in each buffer that can have a pitch. Outputs have twice as
    /// many, unless they are in place.
    pub gap: usize,
    /// Whether each integer that a row has is the number of a row, with no two the same. Otherwise a
    /// table of rows skips some and has some outside its output, and other integers are random.
    pub permutes_rows: bool,
    /// Whether the launch has the workspace that lets it split rows.
    pub has_workspace: bool,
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
            gap: 0,
            permutes_rows: false,
            has_workspace: true,
        }
    }

    /// The period is prime, so that no power of two in a wrong address leads to the same value.
    pub fn periodic(len: usize) -> Self {
        let period = if len > 1 << 20 { 65521 } else { len.clamp(1, 251) };
        Self { period: Some(period), permutes_rows: true, ..Self::new("periodic", len) }
    }

    #[must_use]
    pub fn at(self, offsets: &[usize]) -> Self {
        Self { offsets: offsets.to_vec(), ..self }
    }

    #[must_use]
    pub fn in_rows(self, rows: usize, columns: usize) -> Self {
        Self { len: rows * columns, columns, ..self }
    }

    /// A transform that has its shape, with this case's pitches and any indexed rows.
    pub fn spaced(&self, transform: Transform) -> Transform {
        let columns = transform.columns();
        let matrices = transform.parameters().iter().filter(|own| own.role() == Role::Matrix);
        let inputs =
            matrices.fold(transform, |all, own| all.with_pitch(own.name(), columns + self.gap));
        let pitch = columns + if self.in_place { self.gap } else { 2 * self.gap };
        let outputs = (0..transform.outputs()).filter(|&nth| transform.placement(nth).has_pitch());
        let spaced = outputs.fold(inputs, |all, nth| all.with_output_pitch(nth, pitch));
        match transform.expression().row_indices {
            Some(_) => spaced.with_indexed_rows(transform.rows().next_multiple_of(2)),
            None => spaced,
        }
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
