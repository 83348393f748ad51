#[tilebake::gemm_kernels(arch = "sm80", stages = 3, stages = 4)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
