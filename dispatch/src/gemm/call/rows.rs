//! What makes a table of output rows safe.

use super::CallError;

/// Checks that `indices` are distinct and below `rows`.
///
/// `scratch` is an empty vector. The usual table counts upwards, and leaves it so.
pub fn check_row_indices(
    indices: &[u32],
    rows: usize,
    scratch: &mut (impl Extend<(u32, usize)> + AsMut<[(u32, usize)]>),
) -> Result<(), CallError> {
    if let Some(position) = indices.iter().position(|&index| index as usize >= rows) {
        return Err(CallError::RowOutOfRange { position, index: indices[position], rows });
    } else if indices.is_sorted_by(|a, b| a < b) {
        return Ok(());
    }
    scratch.extend(indices.iter().copied().zip(0..));
    let sorted = scratch.as_mut();
    sorted.sort_unstable();
    match sorted.array_windows().find(|[(a, _), (b, _)]| a == b) {
        Some(&[(index, first), (_, second)]) => {
            Err(CallError::RepeatedRow { index, positions: [first, second] })
        }
        None => Ok(()),
    }
}
