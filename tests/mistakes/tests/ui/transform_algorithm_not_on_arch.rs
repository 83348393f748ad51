#[tilebake::transform_kernels(name = "copy", arch = "sm80", algorithm = bulk, expression = |x| x)]
mod kernels {}

const PICK: tilebake::TransformChoice =
    kernels::select_transform(tilebake::Device::A100, kernels::COPY.with_len(8));

fn main() {
    let _ = PICK.kernel();
}
