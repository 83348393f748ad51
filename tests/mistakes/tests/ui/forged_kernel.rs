#[tilebake::transform_kernels(arch = "sm80", dtype = [f32, f64], expression = |x| x)]
mod kernels {}

fn main() {
    let [narrow, wide] = kernels::SET.transform_kernels() else { return };
    let (code, transform, policy) = (wide.code(), narrow.transform(), wide.policy());
    tilebake::TransformKernel::from_parts(code, transform, policy);
}
