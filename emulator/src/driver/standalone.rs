//! The settings of the `libcuda.so` build, which come from the environment.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Once;

use crate::{Device, Model, Schedule, set_driver_version};

/// Adds the device that the environment describes, once. After a mistake there is no device, so
/// `cuInit` fails.
pub fn configure_from_environment() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| configure().unwrap_or_else(|why| eprintln!("tilebake-emulator: {why}")));
}

fn configure() -> Result<(), String> {
    let model = setting("TILEBAKE_DEVICE")?.unwrap_or(Model::H100);
    let schedule = setting("TILEBAKE_SCHEDULE")?.map(Schedule::seeded).unwrap_or_default();
    match setting("TILEBAKE_DRIVER_VERSION")? {
        Some(..1000) => return Err("TILEBAKE_DRIVER_VERSION: write 12040 for CUDA 12.4".into()),
        Some(version) => set_driver_version(version),
        None => {}
    }
    Device::builder(model).schedule(schedule).forgive_unfenced_copies().add();
    Ok(())
}

fn setting<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>, String> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let text = text.to_string_lossy();
    text.trim().parse().map(Some).map_err(|why| format!("{name}={text}: {why}"))
}
