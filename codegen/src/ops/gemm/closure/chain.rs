//! The named epilogues: words such as `bias+gelu`, which stand for a closure.

use crate::spelling;

/// A word, the parameter that it brings, and what it makes of `{}`, the value so far.
///
/// Tuning files and kernel ids know a chain by its closure, so these forms must never change.
const WORDS: &[(&str, &str, &str)] = &[
    ("bias", "bias: PerColumn", "({} + bias)"),
    ("row_bias", "row_bias: PerRow", "({} + row_bias)"),
    ("column_scale", "column_scale: PerColumn", "({} * column_scale)"),
    ("row_scale", "row_scale: PerRow", "({} * row_scale)"),
    ("residual", "residual: Matrix", "({} + residual)"),
    ("relu", "", "relu({})"),
    ("gelu", "", "gelu({})"),
    ("gelu_tanh", "", "gelu_tanh({})"),
    ("silu", "", "silu({})"),
    ("swiglu", SECOND, "(silu({}) * second)"),
    ("geglu", SECOND, "(gelu({}) * second)"),
    ("geglu_tanh", SECOND, "(gelu_tanh({}) * second)"),
];
const SECOND: &str = "second";

/// The chain's name as it is usually spelt, and its closure.
pub(crate) fn expand(chain: &str) -> Result<(String, String), String> {
    let mut words = Vec::new();
    let mut parameters = vec!["acc"];
    let mut body = "acc".to_owned();
    for written in chain.split('+').map(str::trim) {
        let matches = |word: &str| word.eq_ignore_ascii_case(&written.replace('-', "_"));
        let Some(&(word, parameter, form)) = WORDS.iter().find(|(word, ..)| matches(word)) else {
            let known: Vec<_> = WORDS.iter().map(|&(word, ..)| word).collect();
            let unknown = spelling::unknown("epilogue", written, &known);
            return Err(format!(
                "{unknown}. Join them with `+`, or write a closure such as `|acc| acc * 2.0`"
            ));
        };
        if words.contains(&word) {
            return Err(format!("`{word}` can stand once in a chain; for more, write a closure"));
        } else if parameter == SECOND && !words.is_empty() {
            return Err(format!(
                "`{word}` combines two products, so it comes first; for a bias before it, write a closure"
            ));
        }
        words.push(word);
        parameters.extend((!parameter.is_empty()).then_some(parameter));
        body = form.replace("{}", &body);
    }
    Ok((words.join("+"), format!("|{}| {body}", parameters.join(", "))))
}
