#[tilebake::gemm_kernels(arch = "sm80", epilogue = |gate, up, bias| gate * up + bias)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
