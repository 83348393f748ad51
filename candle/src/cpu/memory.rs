//! The slices of a call: candle's inputs, a new output, and scratch.

use std::cell::Cell;

use candle_core::{CpuStorage, Error, Layout, Result, Storage, Tensor, WithDType, bail};
use tilebake::cpu::Workspace;
use zerocopy::FromZeros;

thread_local! {
    static SCRATCH: Cell<Workspace> = Cell::default();
}

/// All from a view's first element on. tilebake checks that it holds the view.
pub(super) fn elements<'a, T: WithDType>(
    storage: &'a CpuStorage,
    view: &Layout,
) -> Result<&'a [T]> {
    Ok(storage.as_slice()?.get(view.start_offset()..).unwrap_or_default())
}

/// Lends a tensor's elements in row-major order.
pub(super) fn read<T: WithDType, R>(tensor: &Tensor, lend: impl FnOnce(&[T]) -> R) -> Result<R> {
    let tensor = tensor.contiguous()?;
    let (storage, view) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { bail!("the tensor is not on the CPU") };
    let all = elements(storage, view)?;
    Ok(lend(all.get(..tensor.elem_count()).unwrap_or(all)))
}

/// New storage of `len` elements, which `run` fills with the help of this thread's scratch.
pub(super) fn fill<T: WithDType + FromZeros>(
    len: usize,
    run: impl FnOnce(&mut Workspace, &mut [T]) -> std::result::Result<(), tilebake::cpu::Error>,
) -> Result<CpuStorage> {
    let Ok(mut output) = T::new_vec_zeroed(len) else {
        bail!("cannot allocate an output of {len} elements");
    };
    // Taken and not borrowed, since a pool that steals work can start another call on this thread.
    let mut scratch = SCRATCH.take();
    let outcome = run(&mut scratch, &mut output);
    SCRATCH.set(scratch);
    outcome.map_err(Error::wrap)?;
    Ok(T::to_cpu_storage_owned(output))
}
