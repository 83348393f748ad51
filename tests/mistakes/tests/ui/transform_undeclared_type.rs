use tilebake::{DType, Device, Transform, TransformChoice};

#[tilebake::transform_kernels(arch = "sm80", dtype = "f32", expression = |x| x + 1.0)]
mod kernels {}

const DOUBLE: Transform = kernels::TRANSFORM.with_dtype(DType::F64);
const PICK: TransformChoice = kernels::select_transform(Device::A100, DOUBLE);

fn main() {
    let _ = PICK.kernel();
}
