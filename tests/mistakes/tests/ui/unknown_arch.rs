#[tilebake::gemm_kernels(arch = "sm88")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
