#[tilebake::gemm_kernels(tiles = [128x128x32])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
