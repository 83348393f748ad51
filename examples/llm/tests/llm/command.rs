//! The program, as a user runs it.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::TempDir;

use crate::FOLDER;

/// Whether it succeeded, its stdout and its stderr.
pub fn llm(arguments: &[&str]) -> (bool, String, String) {
    LazyLock::force(&FOLDER);
    let output = Command::new(env!("CARGO_BIN_EXE_llm")).args(arguments).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.success(), out, err)
}

#[track_caller]
fn refuses(arguments: &[&str], expected: &str) {
    let (has_succeeded, out, err) = llm(arguments);
    assert!(!has_succeeded && out.is_empty(), "{out}");
    assert!(err.starts_with("error: ") && err.contains(expected), "{err}");
}

#[test]
fn it_answers_stops_and_says_how_fast() {
    let (has_succeeded, out, err) = llm(&["What is the capital of France?"]);
    assert!(has_succeeded && !err.contains("cut off"), "{err}");
    assert_eq!(out, "The capital of France is Paris.\n");
    for phase in ["prefill: 37 tokens", "decode: 7 tokens"] {
        let is_report = |line: &str| line.starts_with(phase) && line.ends_with(" tokens/s");
        assert!(err.lines().any(is_report), "{err}");
    }
}

#[test]
fn it_takes_a_folder_threads_and_a_limit() {
    let folder = FOLDER.to_str().unwrap();
    let options = ["--model", folder, "--cpu", "--threads", "1", "--max-tokens", "1"];
    let (has_succeeded, out, err) =
        llm(&[&options[..], &["What is the capital of France?"]].concat());
    assert!(has_succeeded && err.contains("threads: 1") && err.contains("cut off"), "{err}");
    assert_eq!(out, "The\n");
}

#[test]
fn a_bad_prompt_is_refused() {
    refuses(&[" \n"], "the prompt is empty");
    refuses(&[&"7".repeat(8162)], "the prompt has 8192 tokens");
    refuses(&["Hi", "--max-tokens", "0"], "--max-tokens");
}

#[test]
fn each_flaw_of_a_folder_is_named() {
    let folder = TempDir::new().unwrap();
    let refused = |expected| refuses(&["Hi", "--model", folder.path().to_str().unwrap()], expected);
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let [config, tokenizer] = ["config.json", "tokenizer.json"]
        .map(|name| fs::read_to_string(FOLDER.join(name)).unwrap());

    refuses(
        &["Hi", "--model", "Cargo.toml"],
        "Cargo.toml: it is neither a folder nor a whole GGUF file",
    );
    refused("has no config.json");
    for (text, expected) in [
        ("{", "config.json: EOF while parsing"),
        ("[]", "has model_type = null"),
        (&config.replace("576", "960"), "has hidden_size = 960, but the kernels are baked for"),
        (&config.replace("100000", "10000"), "has rope_theta = 10000,"),
    ] {
        write("config.json", text.as_bytes());
        refused(expected);
    }
    write("config.json", config.as_bytes());

    refused("has no model.safetensors");
    let file = |name| {
        let tensor = TensorView::new(Dtype::F32, vec![2], &[0; 8]).unwrap();
        safetensors::serialize([(name, tensor)], None).unwrap()
    };
    write("model.safetensors", &file("other")[..20]);
    refused("is not a whole safetensors file");
    write("model.safetensors", &file("other"));

    refused("tokenizer.json: No such file");
    write("tokenizer.json", b"{}");
    refused("tokenizer.json: ");
    write("tokenizer.json", tokenizer.replace("<|im_end|>", "<|end|>").as_bytes());
    refused("has no token <|im_end|>");
    write("tokenizer.json", tokenizer.as_bytes());

    for (bytes, expected) in [
        (&file("other"), "has no model.embed_tokens.weight"),
        (&file("model.embed_tokens.weight"), "is [2], but should be [49152, 576]"),
    ] {
        write("model.safetensors", bytes);
        refused(expected);
    }
}
