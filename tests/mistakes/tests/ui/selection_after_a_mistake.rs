use tilebake::{Choice, DType, Device, Gemm, Layout};

#[tilebake::gemm_kernels(arch = "sm80", layouts = "nt", tiles = [32x32x33])]
mod kernels {}

const PICK: Choice = kernels::select(Device::A100, Gemm::new(4096, 11008, 4095, DType::Bf16, Layout::NT));

fn main() {
    println!("{}", PICK.kernel().name());
}
