#[tilebake::gemm_kernels(manifest = "manifest_syntax.toml")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
