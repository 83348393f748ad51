//! As the example's, with fewer formats.

fn main() {
    tilebake_models::Declaration::new("config.json")
        .with_arch(["sm80", "sm90", "cpu"])
        .with_weights(["q8_0", "q4_0"])
        .with_max_tokens(512)
        .bake();
}
