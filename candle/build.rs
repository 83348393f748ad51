//! Bakes the general kernels for the CPU.

fn main() {
    tilebake_build::bake("general.toml");
}
