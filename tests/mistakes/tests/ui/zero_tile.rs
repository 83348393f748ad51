#[tilebake::gemm_kernels(arch = "sm80", tiles = [64x64x32, 128x0x32])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
