#[tilebake::gemm_kernels(arch = "sm80", tiles = [256x256x32])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
