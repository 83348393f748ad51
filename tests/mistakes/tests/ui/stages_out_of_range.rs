#[tilebake::gemm_kernels(arch = "sm80", stages = 1)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
