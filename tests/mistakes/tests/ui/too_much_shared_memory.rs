#[tilebake::gemm_kernels(arch = "sm80", tiles = [128x256x64], stages = 4)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
