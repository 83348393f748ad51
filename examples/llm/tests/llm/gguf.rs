//! The model as GGUF files, which `./check` tests if `LLM_GGUF` names a folder with the four of them.

use std::env;
use std::path::PathBuf;

use llm::network::Checkpoint;
use tilebake_emulator::Model as Chip;

use crate::command::llm;
use crate::plain::Plain;
use crate::steps::Steps;
use crate::transformers::{CASES, check_logits, check_tokenizer};

fn path(kind: &str) -> PathBuf {
    PathBuf::from(env::var_os("LLM_GGUF").expect("LLM_GGUF is set")).join(format!("{kind}.gguf"))
}

#[test]
#[ignore = "it needs LLM_GGUF"]
fn a_bf16_file_agrees_with_transformers() {
    let file = Checkpoint::read(&path("bf16")).unwrap();
    check_tokenizer(&file);
    check_logits(&file);
}

#[test]
#[ignore = "it needs LLM_GGUF"]
fn each_quantised_file_answers_by_itself() {
    for path in ["Q8_0", "Q4_0", "Q4_K_M"].map(path) {
        for options in [&["--cpu"][..], &["--cpu", "--exact"]] {
            let model = ["--model", path.to_str().unwrap(), "What is the capital of France?"];
            let (has_succeeded, out, err) = llm(&[&model, options].concat());
            assert!(
                has_succeeded && out.starts_with("The capital of France is Paris"),
                "{out}{err}"
            );
        }
    }
}

/// Its first layer has q5_0, q8_0 and q6_k.
#[test]
#[ignore = "it needs LLM_GGUF"]
fn a_quantised_layer_is_right_on_an_h100() {
    let file = Checkpoint::read(&path("Q4_K_M")).unwrap();
    let steps = Steps::new(Plain::in_bf16(&file), 1, &CASES[3].prompt[..45]).pooled();
    assert!(steps.check_emulated(Chip::H100) > 0);
}
