#[tilebake::gemm_kernels(arch = "sm80", tiles = [64x64x32], warps = 3x1)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
