//! Bakes the stock set.

fn main() {
    tilebake_build::bake("kernels.toml");
}
