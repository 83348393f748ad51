#[tilebake::gemm_kernels(arch = "sm80", dtype = "f16", output = "bf16")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
