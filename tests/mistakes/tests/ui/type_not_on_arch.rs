#[tilebake::gemm_kernels(arch = ["sm80", "sm90"], dtype = "e4m3")]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
