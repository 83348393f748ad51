fn main() {
    tilebake_build::bake("kernels.toml");
}
