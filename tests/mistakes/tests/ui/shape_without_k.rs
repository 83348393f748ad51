#[tilebake::gemm_kernels(arch = "sm80", shapes = [{ m = 1..=64, n = 4096 }])]
mod kernels {}

fn main() {
    let _ = kernels::GEMM.with_m(8);
}
