#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc| acc + loop {})]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
