#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc, bias: PerCol| acc + bias)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
