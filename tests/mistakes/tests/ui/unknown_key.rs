#[tilebake::gemm_kernels(arch = "sm80", tile = [128x128x32])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
