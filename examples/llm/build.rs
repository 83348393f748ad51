//! Bakes the kernels of the model that `config.json` describes, for each file that it may come in.

fn main() {
    tilebake_models::Declaration::new("config.json")
        .with_arch(["sm80", "sm90", "cpu"])
        .with_weights(["q8_0", "q4_0", "q5_0", "q4_k", "q6_k"])
        .with_max_tokens(512)
        .bake();
}
