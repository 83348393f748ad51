#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc| if acc > 0.0 { acc })]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
