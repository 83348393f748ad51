#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc, bias: PerColumn| acc + bais)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
