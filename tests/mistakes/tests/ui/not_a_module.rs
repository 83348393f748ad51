#[tilebake::gemm_kernels(arch = "sm80")]
fn main() {}
