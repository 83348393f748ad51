#[tilebake::gemm_kernels(manifest = "nowhere.toml")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
