#[tilebake::gemm_kernels(arch = "sm80", epilogue = |acc, row: Row| acc * row)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
