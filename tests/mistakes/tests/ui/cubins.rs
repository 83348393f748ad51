#[tilebake::gemm_kernels(arch = "sm87", tiles = [64x64x32], cubins = true)]
mod kernels {}

fn main() {
    let _ = kernels::SET;
}
