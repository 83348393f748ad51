#[tilebake::gemm_kernels(arch = "sm80", epilogue = bias + rleu)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
