//! The whole model on the CPU, against what `reference.py` recorded of Hugging Face transformers.

use std::iter::zip;
use std::sync::LazyLock;

use llm::Chat;
use llm::network::config::VOCABULARY;
use llm::network::kernels::CPU_SET;
use llm::network::{Checkpoint, Model};
use serde::Deserialize;

use crate::CHECKPOINT;

/// How much further from the f64 logits ours may be than transformers' own f32 logits are.
///
/// Both round to f32 at each step, and differ in the order of their sums. Rounding errors grow as the
/// root of a sum's length, so one chain of terms is 8 times worse than 64 chains, which is what eight
/// vectors of eight make. Rounding activations to bf16 would be 65,536 times worse.
const ALLOWANCE: f64 = 8.0;

#[derive(Deserialize)]
pub struct Case {
    system: Option<String>,
    message: String,
    pub prompt: Vec<u32>,
    reply: Vec<u32>,
    text: String,
    /// The greatest difference between a logit in f32 and in f64.
    f32_error: f64,
    /// These three are from the f64 run, for each token of the reply.
    top_tokens: Vec<Vec<usize>>,
    top_logits: Vec<Vec<f64>>,
    rms_logit: Vec<f64>,
}

pub static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let fixture: serde_json::Value = serde_json::from_str(include_str!("reference.json")).unwrap();
    Vec::deserialize(&fixture["cases"]).unwrap()
});

#[test]
fn prompts_and_replies_are_tokenized_alike() {
    check_tokenizer(&CHECKPOINT);
}

pub fn check_tokenizer(file: &Checkpoint) {
    let chat = Chat::load(file).unwrap();
    for case in CASES.iter() {
        let system = case.system.as_deref().unwrap_or(Chat::SYSTEM);
        assert_eq!(chat.prompt(system, &case.message).unwrap(), case.prompt);
        let mut decode = chat.decoder();
        let text: String = case.reply.iter().map(|&token| decode(token).unwrap()).collect();
        assert_eq!(text, case.text);
    }

    // This one has characters that take several tokens each.
    let (case, mut decode) = (&CASES[2], chat.decoder());
    let text: String = case.prompt.iter().map(|&token| decode(token).unwrap()).collect();
    assert!(!case.message.is_ascii() && text.contains(&case.message), "{text}");
}

#[test]
fn tokens_and_logits_agree() {
    check_logits(&CHECKPOINT);
}

pub fn check_logits(file: &Checkpoint) {
    for case in CASES.iter() {
        let capacity = case.prompt.len() + case.reply.len() - 1;
        let mut model = Model::new(CPU_SET.load(), file, capacity).unwrap();
        let steps = [&case.prompt[..]].into_iter().chain(case.reply.chunks(1));
        let mut worst = 0.0f64;
        for (step, (tokens, &next)) in zip(steps, &case.reply).enumerate() {
            assert_eq!(model.feed(tokens).unwrap(), next);
            let logits = Vec::from_iter(model.logits().unwrap().into_iter().map(f64::from));
            for (&token, expected) in zip(&case.top_tokens[step], &case.top_logits[step]) {
                worst = worst.max((logits[token] - expected).abs());
            }
            let mean_square = logits.iter().map(|x| x * x).sum::<f64>() / VOCABULARY as f64;
            worst = worst.max((mean_square.sqrt() - case.rms_logit[step]).abs());
        }
        let tolerance = ALLOWANCE * case.f32_error;
        println!(
            "{} tokens: logits within {worst:.1e}, of {tolerance:.1e} allowed",
            case.reply.len()
        );
        assert!(worst <= tolerance, "{}", case.message);
    }
}

#[test]
fn a_refused_call_leaves_the_model_as_it_was() {
    let model = || Model::with_layers(CPU_SET.load(), &CHECKPOINT, 3, 1).unwrap();
    let mut refusing = model();
    for (tokens, expected) in [
        (&[][..], "there are no tokens to feed"),
        (&[1, 2, 3, 4], "there is room for 3 more tokens, and not for 4"),
        (&[1, 49152], "token 49152 is not among the model's 49152"),
    ] {
        assert_eq!(refusing.feed(tokens).unwrap_err().to_string(), expected);
    }
    let [after, fresh] = [refusing, model()].map(|mut model| {
        model.feed(&[1, 2, 3]).unwrap();
        model.logits().unwrap()
    });
    assert!(after == fresh);
}
