#[tilebake::gemm_kernels(arch = "sm80", shapes = [{ m = 64..=1, n = 4096, k = 4096 }])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
