#[tilebake::spmv_kernels(arch = "sm80", algorithm = vector, lanes = [4, 12])]
mod kernels {}

fn main() {
    let _ = kernels::SPMV.storage();
}
