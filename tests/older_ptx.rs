//! The driver's version belongs to the process, so this test has one to itself.

use tilebake_cli::ops::transform::{self, Case};
use tilebake_cli::target::Target;
use tilebake_emulator::{Device, Model, set_driver_version};

#[tilebake::transform_kernels(
    name = "sum",
    arch = "sm90",
    expression = |x: f32, y: f32| -> f32 { x + y },
    algorithm = "bulk",
)]
mod bulk {}

#[test]
fn hopper_s_bulk_copies_run_on_every_driver_from_12_0() {
    let kernel = bulk::SET.transform_kernels()[0];
    let open = |model, version| {
        set_driver_version(version);
        Target::emulate(Device::builder(model).install().unwrap()).unwrap()
    };
    for (model, version) in
        [(Model::H100, 12000), (Model::H100, 12060), (Model::H100, 12070), (Model::Rtx5090, 12080)]
    {
        let case = Case::new("whole tiles", 3 * kernel.policy().tile() as usize);
        assert_eq!(transform::run(&open(model, version), kernel, &case).unwrap(), case.len);
    }

    let gpu = bulk::SET.load(&open(Model::H100, 11080).context).unwrap();
    let message = gpu.plan_transform(bulk::SUM).unwrap_err().to_string();
    assert!(message.contains("is PTX 8.0, which needs a driver for CUDA 12.0"), "{message}");
}
