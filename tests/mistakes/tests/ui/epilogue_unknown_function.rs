#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc, bias: PerColumn| gleu(acc + bias), layouts = "nt")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
