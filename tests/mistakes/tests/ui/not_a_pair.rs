#[tilebake::gemm_kernels("sm80")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
