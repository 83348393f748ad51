#[tilebake::gemm_kernels(manifest = "duplicate_names.toml", stages = 3)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
