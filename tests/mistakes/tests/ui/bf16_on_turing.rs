#[tilebake::gemm_kernels(arch = ["sm80", "sm75"], dtype = "bf16")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
