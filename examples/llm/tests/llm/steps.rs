//! Whole steps of a model, against the plain network. tests/tiny-llm runs them on random weights too.

use std::iter::zip;
use std::ops::Range;

use llm::network::config::HIDDEN;
use llm::network::{Model, kernels};
use tilebake::target::Backend;
use tilebake_emulator::{Device, Model as Chip, Schedule};

use crate::plain::Plain;

/// How much further from the exact result a target may be than the plain network is when it rounds
/// where that target does.
///
/// Those roundings are all but a 65,536th of a GPU's error. Where its f32 sums tip one the other way,
/// its error is another draw from the same distribution, and over hundreds of elements the norms of
/// two draws are close.
const ALLOWANCE: f64 = 2.0;

/// A result, and the distance from it that rounding explains.
struct Expected {
    exact: Vec<f64>,
    rounding: f64,
}

impl Expected {
    fn new((exact, rounded): (Vec<f64>, Vec<f64>)) -> Self {
        let rounding = distance(&rounded, &exact);
        // Otherwise the check could pass a wrong result.
        assert!(ALLOWANCE * rounding < 0.02 * distance(&vec![0.0; exact.len()], &exact));
        Self { exact, rounding }
    }

    fn ratio(&self, found: &[f32]) -> f64 {
        let ratio = distance(found, &self.exact) / self.rounding;
        assert!(ratio <= ALLOWANCE, "the error is {ratio} times that of rounding");
        ratio
    }
}

pub fn distance<T: Copy + Into<f64>>(a: &[T], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    zip(a, b).map(|(&a, b)| (a.into() - b).powi(2)).sum::<f64>().sqrt()
}

/// Some tokens in steps, and what so many layers make of them.
pub struct Steps<'a> {
    rounded: Plain<'a>,
    layers: usize,
    tokens: &'a [u32],
    steps: [Range<usize>; 4],
    states: Vec<Expected>,
    logits: Vec<Expected>,
}

impl<'a> Steps<'a> {
    /// One token, beside which an empty row of the cache would weigh most, and which records the graph;
    /// then a ragged prompt, five more tokens, and one replay.
    pub fn new(rounded: Plain<'a>, layers: usize, tokens: &'a [u32]) -> Self {
        let last = tokens.len() - 1;
        let steps = [0..1, 1..last - 5, last - 5..last, last..last + 1];
        let [exact, near] = [&Plain::exact(rounded.file), &rounded].map(|plain| {
            let states = plain.states(tokens, layers);
            (plain.logits(&steps.each_ref().map(|step| &states[step.end - 1])), states)
        });
        let logits = zip(exact.0, near.0).map(Expected::new).collect();
        let states = zip(exact.1, near.1).map(Expected::new).collect();
        Self { rounded, layers, tokens, steps, states, logits }
    }

    /// Judges each state by the root mean square of all their relative rounding errors. That is for a
    /// layer in which a few channels carry the error, so that one token's draw can be half the usual.
    #[allow(dead_code, reason = "random weights have no such channels")]
    pub fn pooled(mut self) -> Self {
        let norm = |own: &Expected| distance(&[0.0; HIDDEN], &own.exact);
        let squares: f64 = self.states.iter().map(|own| (own.rounding / norm(own)).powi(2)).sum();
        let usual = (squares / self.states.len() as f64).sqrt();
        self.states.iter_mut().for_each(|own| own.rounding = usual * norm(own));
        self
    }

    pub fn model<B: Backend>(&self, kernels: B) -> Model<B> {
        Model::with_layers(kernels, self.rounded.file, self.tokens.len() + 15, self.layers).unwrap()
    }

    /// `fed` is called after each step, before its results are read.
    pub fn check<B: Backend>(&self, mut model: Model<B>, mut fed: impl FnMut(usize)) {
        let mut worst = 0.0f64;
        for (nth, (step, expected)) in zip(self.steps.clone(), &self.logits).enumerate() {
            let next = model.feed(&self.tokens[step.clone()]).unwrap();
            fed(nth);
            let logits = model.logits().unwrap();
            worst = worst.max(expected.ratio(&logits));
            assert!(logits.iter().all(|&logit| logit <= logits[next as usize]));
            let states = model.hidden_states().unwrap();
            assert_eq!(states.len(), step.len() * HIDDEN);
            for (found, expected) in zip(states.chunks(HIDDEN), &self.states[step]) {
                worst = worst.max(expected.ratio(found));
            }
        }
        println!("{}: errors are at most {worst:.2} times those of rounding", model.device());
    }

    /// Returns the bytes read by TMA, which only Hopper's own kernels use.
    pub fn check_emulated(&self, chip: Chip) -> u64 {
        let device = Device::builder(chip).schedule(Schedule::seeded(1)).install().unwrap();
        let model =
            self.model(kernels::SET.load(&tilebake::context(device.ordinal()).unwrap()).unwrap());
        device.take_counters();

        let mut bulk_bytes = 0;
        self.check(model, |step| {
            let counters = device.take_counters();
            // Two for the embedding, and then the last norm, the logits and their argmax.
            assert_eq!(counters.launches(), 2 + 8 * self.layers as u64 + 3);
            assert_eq!(
                (counters.allocations(), counters.graph_launches()),
                (0, (step == 3).into())
            );
            bulk_bytes += counters.bulk_bytes_read();
            if step == 3 {
                // Each read also takes the word in which attention reports a bad length.
                let before = (self.logits[2].exact.len() + self.steps[2].len() * HIDDEN + 2) * 4;
                assert_eq!(counters.bytes_to_host() - before as u64, 4 + 4);
                assert_eq!(counters.modules_loaded(), 0);
            }
        });
        assert_eq!(device.fault(), None);
        bulk_bytes
    }
}
