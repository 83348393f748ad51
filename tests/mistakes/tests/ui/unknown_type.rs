#[tilebake::gemm_kernels(arch = "sm80", dtype = "bf61")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
