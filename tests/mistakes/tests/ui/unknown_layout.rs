#[tilebake::gemm_kernels(arch = "sm80", layouts = [nt, tm])]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
