#[tilebake::gemm_kernels(arch = "sm80", tiles = [64x64x32, "64X64X32"])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
