#[tilebake::gemm_kernels(arch = "sm80", tiles = 16x8x16)]
#[tilebake::gemm_kernels(arch = "sm80", tiles = 16x16x16)]
mod kernels {}

fn main() {
    let _ = kernels::SET;
}
