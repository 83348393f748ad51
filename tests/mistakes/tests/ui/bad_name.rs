#[tilebake::gemm_kernels(name = "q-proj", arch = "sm80")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
