#[tilebake::gemm_kernels(manifest = "duplicate_names.toml")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
