#[tilebake::gemm_kernels(arch = sm80, epilogue = |acc| { #[cfg(test)] let acc = 0.0; acc })]
mod kernels {}

fn main() {
    let _ = kernels::SET.kernels();
}
