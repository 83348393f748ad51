#[tilebake::spmv_kernels(arch = "sm80")]
#[tilebake::gemm_kernels(manifest = "kernels.toml")]
mod kernels {}

fn main() {
    let _ = kernels::SET;
}
