#[tilebake::transform_kernels(arch = "sm80", expression = |x: f64| -> (f64, f32) { (x, x * 2.0) })]
mod kernels {}

fn main() {
    let _ = kernels::TRANSFORM;
}
