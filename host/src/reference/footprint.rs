//! The host's memory that a check takes. Each figure allows for a device that shares that memory, as
//! the emulator and an integrated GPU do.

use anyhow::Result;
use tilebake::{Role, Transform};

use crate::memory::ensure_room;

/// The copies of a buffer: the host's, the device's, and the emulator's bit for each byte.
pub(super) const COPIES: f64 = 2.125;
/// What the evaluator of a closure holds for one column of a row, with a few steps alive.
const COLUMN_BYTES: f64 = 256.0;

/// `items` are those that are given values, around the ones that are compared.
pub fn ensure_room_for_transform(transform: Transform, items: usize) -> Result<()> {
    let buffer = |parameter: &tilebake::Parameter| {
        let role = parameter.role();
        let is_whole = matches!(role, Role::PerRow | Role::PerColumn);
        let len = if is_whole {
            transform.parameter_len(parameter)
        } else {
            usize::from(matches!(role, Role::PerItem | Role::Matrix)) * items
        };
        len as f64 * transform.parameter_dtype(parameter).bytes() as f64
    };
    let inputs: f64 = transform.parameters().iter().map(buffer).sum();
    let outputs = 8.0 * transform.outputs() as f64 * items as f64;
    let rows = transform.rows().min(rayon::current_num_threads());
    let evaluated = COLUMN_BYTES * rows as f64 * transform.columns() as f64;
    ensure_room(COPIES * (inputs + outputs) + evaluated, "checking it")
}
