#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc| acc * / 2.0)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
