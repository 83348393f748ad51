use tilebake::{Choice, Device};

#[tilebake::gemm_kernels(name = "router", arch = "sm80", shapes = [{ m = 1..=8, n = 32, k = 256 }])]
mod kernels {}

const PICK: Choice = kernels::select(Device::A100, kernels::ROUTER.with_m(9));

fn main() {
    let _ = PICK;
}
