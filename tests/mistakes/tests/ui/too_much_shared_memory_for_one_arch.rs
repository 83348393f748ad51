#[tilebake::gemm_kernels(arch = ["sm90", "sm89"], tiles = [256x128x64], stages = 4)]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
