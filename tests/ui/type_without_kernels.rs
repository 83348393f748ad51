#[tilebake::gemm_kernels(arch = "sm80", dtype = "f32")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
