#[tilebake::gemm_kernels(arch = "sm89", form = "pingpong", tiles = [128x128x64])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
