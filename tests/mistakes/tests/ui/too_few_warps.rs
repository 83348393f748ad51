#[tilebake::gemm_kernels(arch = "sm80", tiles = [128x256x32], warps = 2x2)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
