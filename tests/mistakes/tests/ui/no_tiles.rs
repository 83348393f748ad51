#[tilebake::gemm_kernels(arch = "sm80", tiles = [])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
