//! The whole network of examples/llm, on the CPU and on emulated GPUs, with no download.

mod files;
#[path = "../../../../examples/llm/tests/llm/plain.rs"]
mod plain;
#[path = "../../../../examples/llm/tests/llm/steps.rs"]
mod steps;

use std::sync::LazyLock;

use llm::network::config::{self, CHUNK, VOCABULARY};
use llm::network::kernels::CPU_SET;
use llm::network::{Checkpoint, Model};
use tilebake::Math;
use tilebake_emulator::Model as Chip;

use crate::plain::Plain;
use crate::steps::{Steps, distance};

static FLOATS: LazyLock<Checkpoint> = LazyLock::new(|| files::folder(|_, _| {}));
static QUANTISED: LazyLock<Checkpoint> =
    LazyLock::new(|| files::read_gguf(&files::gguf(config::rope_theta())).unwrap());

fn tokens(count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..count).map(|_| random.u32(..VOCABULARY as u32)).collect()
}

fn check_emulated(file: &Checkpoint) {
    let tokens = tokens(29);
    let steps = Steps::new(Plain::in_bf16(file), config::layers(), &tokens);
    steps.check_emulated(Chip::H100);
    assert_eq!(steps.check_emulated(Chip::Orin), 0);
}

#[test]
fn a_folder_of_bf16_is_right_on_an_h100_and_an_orin() {
    check_emulated(&FLOATS);
}

#[test]
fn a_quantised_gguf_file_is_right_on_an_h100_and_an_orin() {
    check_emulated(&QUANTISED);
}

#[test]
fn both_are_right_on_the_cpu_to_the_precision_of_f32() {
    let tokens = tokens(12);
    for file in [&*FLOATS, &*QUANTISED] {
        let plain = Plain::exact(file);
        let expected = plain.logits(&Vec::from_iter(&plain.states(&tokens, config::layers())));
        let mut model = Model::new(CPU_SET.load(), file, 12).unwrap().with_math(Math::Full);
        for step in [0..1, 1..10, 10..11, 11..12] {
            let expected = &expected[step.end - 1];
            model.feed(&tokens[step]).unwrap();
            // A token meets under 64 sums, and each adds about one rounding to its error.
            let allowed = 64.0 * f64::from(f32::EPSILON) * distance(&[0.0; VOCABULARY], expected);
            assert!(distance(&model.logits().unwrap(), expected) < allowed);
        }
    }
}

#[test]
fn int8_math_adds_only_the_error_of_rounding_activations() {
    let quantise = |block: &[f64]| {
        let step = block.iter().fold(0.0, |most, x| x.abs().max(most)) / 127.0;
        block.iter().map(|x| (x / step).round() * step).collect()
    };
    let tokens = tokens(16);
    let steps =
        Steps::new(Plain { quantise, ..Plain::exact(&QUANTISED) }, config::layers(), &tokens);
    steps.check(steps.model(CPU_SET.load()), |_| {});
}

#[test]
fn a_prompt_longer_than_a_step_gives_the_logits_of_its_parts() {
    let tokens = tokens(CHUNK + 9);
    let mut model = Model::with_layers(CPU_SET.load(), &QUANTISED, tokens.len(), 1).unwrap();
    let [whole, parts] = [tokens.len(), 300].map(|step| {
        model.clear();
        tokens.chunks(step).for_each(|part| _ = model.feed(part).unwrap());
        Vec::from_iter(model.logits().unwrap().into_iter().map(f64::from))
    });
    assert_eq!(model.room(), 0);
    assert!(distance(&whole, &parts) < 0.002 * distance(&[0.0; VOCABULARY], &whole));
}

#[test]
fn a_wrong_file_is_an_error_that_names_the_cause() {
    let error = |bytes: &[u8]| format!("{:#}", files::read_gguf(bytes).err().unwrap());
    let other = error(&files::gguf(500.0));
    assert!(
        other.ends_with("it has rope_theta = 500.0, but the kernels are baked for 1000"),
        "{other}"
    );
    let whole = files::gguf(config::rope_theta());
    for len in [0, 3, 100, 1000] {
        assert!(error(&whole[..len]).contains("neither a folder nor a whole GGUF file"));
    }
    assert!(error(&whole[..whole.len() - 40]).contains("it is cut off before the end of blk.1."));

    let damaged =
        files::folder(|name, bytes| bytes[..2 * usize::from(name == "lm_head")].fill(0xff));
    let error = Model::new(CPU_SET.load(), &damaged, 1).unwrap().feed(&[0]).unwrap_err();
    assert!(error.to_string().contains("the weights may be damaged"), "{error}");
}
