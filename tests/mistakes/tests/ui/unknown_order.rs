#[tilebake::gemm_kernels(arch = "sm80", order = "serpentin")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
