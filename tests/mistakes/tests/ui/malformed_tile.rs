#[tilebake::gemm_kernels(arch = "sm80", tiles = [128x128])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
