#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc| { let twice = acc * 2.0; twice > 1.0 })]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
