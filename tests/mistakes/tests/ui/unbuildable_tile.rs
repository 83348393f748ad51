#[tilebake::gemm_kernels(arch = "sm80", tiles = [100x128x32])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
