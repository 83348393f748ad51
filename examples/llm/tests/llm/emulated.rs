//! The first layer, between the embedding and the logits, on emulated GPUs.

use std::sync::LazyLock;

use llm::network::config::{self, CHUNK};
use llm::network::{Model, kernels};
use tilebake_emulator::{Device, Model as Chip};

use crate::CHECKPOINT;
use crate::plain::Plain;
use crate::steps::Steps;
use crate::transformers::CASES;

static STEPS: LazyLock<Steps> =
    LazyLock::new(|| Steps::new(Plain::in_bf16(&CHECKPOINT), 1, &CASES[3].prompt[..145]));

#[test]
fn a_layer_is_right_on_an_h100() {
    assert!(STEPS.check_emulated(Chip::H100) > 0);
}

#[test]
fn a_layer_is_right_on_an_orin() {
    assert_eq!(STEPS.check_emulated(Chip::Orin), 0);
}

/// No block runs, so this tests selection and the checks of each launch.
#[test]
fn the_declared_shapes_cover_every_step_of_a_full_context() {
    for chip in [Chip::A100, Chip::Orin, Chip::L4, Chip::H100, Chip::B200, Chip::Rtx5090] {
        let device = Device::builder(chip).install().unwrap();
        device.set_block_filter(Some(Vec::new()));
        let gpu = kernels::SET.load(&tilebake::context(device.ordinal()).unwrap()).unwrap();
        let mut model = Model::with_layers(gpu, &CHECKPOINT, config::context(), 1).unwrap();
        for tokens in [1, CHUNK, config::context() - CHUNK - 2, 1] {
            model.feed(&vec![0; tokens]).unwrap_or_else(|error| panic!("{chip:?}: {error}"));
        }
        assert_eq!((model.room(), device.fault()), (0, None));
    }
}
