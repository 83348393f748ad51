//! The cases that every attention kernel runs, at sizes that follow from its tile.

use tilebake::{AttentionKernel, Split};
use tilebake_host::reference::attention::{Batch, Fill, Spacing};

#[derive(Clone, Debug)]
pub struct Case {
    pub name: &'static str,
    pub batch: Batch,
    pub split: Split,
    pub scale: Option<f32>,
    pub writes_lse: bool,
    pub graph: bool,
    /// Whether the pages lie so far apart that the last one's offset passes 2^31 elements.
    pub is_far: bool,
}

impl Case {
    pub fn new(name: &'static str, batch: Batch) -> Self {
        Self {
            name,
            batch,
            split: Split::Auto,
            scale: None,
            writes_lse: true,
            graph: false,
            is_far: false,
        }
    }

    /// As a model calls it.
    pub fn timed(sequences: usize, queries: usize, keys: usize) -> Self {
        Self {
            writes_lse: false,
            ..Self::new("timed", Batch::new(vec![[queries, keys]; sequences]))
        }
    }

    pub fn in_parts(self, parts: u32) -> Self {
        Self { split: Split::Parts(parts), ..self }
    }
}

pub fn battery(kernel: &AttentionKernel) -> Vec<Case> {
    let (variant, blocking) = (kernel.variant(), kernel.blocking());
    let step = blocking.keys as usize;
    // One query more than a tile holds.
    let tall = (blocking.rows / variant.group()) as usize + 1;

    let mixed = [[tall, tall], [0, 5], [1, 3 * step + 1], [2, 0], [3, 1], [0, 0]];
    let mostly_empty = Vec::from_iter((0..35).map(|nth| [usize::from(nth % 16 == 1), nth % 7]));
    let mut cases = vec![
        Case {
            writes_lse: false,
            ..Case::new("equal sequences with no lengths", Batch::new([[1, 3]; 2]))
        },
        Case {
            graph: true,
            ..Case::new(
                "prompts, decodes and empty sequences",
                Batch::new(mixed).spaced(Spacing::Padded),
            )
        },
        Case::new("more sequences than a warp has lanes", Batch::new(mostly_empty)),
        Case::new(
            "sums that overflow f16, on whole steps with heads first",
            Batch::new([[2, 2 * step]]).spaced(Spacing::HeadsFirst).filled(Fill::Flat),
        ),
        Case {
            scale: Some(0.75),
            ..Case::new("steep logits and a scale", Batch::new([[2, step + 9]]).filled(Fill::Steep))
        },
    ];
    if let Some(window) = variant.window {
        // The first query's window starts at the end of a step, so the second's starts on the next.
        let lengths = [[2, window as usize + 2 * step], [1, window as usize + 21]];
        cases.push(Case::new(
            "the width of the window, after stale pages",
            Batch::new(lengths).filled(Fill::Flat),
        ));
        cases.push(Case::new(
            "a window that moves through a prompt",
            Batch::new([[tall, window as usize + step + tall]]),
        ));
    }
    if blocking.splits() {
        let uneven = Batch::new([[1, 5 * step + 1], [1, 7], [1, 0], [2, 3 * step]]);
        cases.push(Case::new("parts of which some are empty", uneven).in_parts(3));
        let long = Batch::new([[1, 34 * step - 5]]).filled(Fill::Steep);
        cases.push(Case::new("more parts than are merged at once", long).in_parts(17));
    }
    cases
}
