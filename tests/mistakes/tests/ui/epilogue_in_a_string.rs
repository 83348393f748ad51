#[tilebake::gemm_kernels(arch = "sm80", epilogue = "|acc| acc.max(0.0, 1.0)")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
