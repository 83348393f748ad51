//! The inputs that several passes read, kept in shared memory for a row that fits.
//!
//! Each thread copies the very vectors that it will read, so no barrier is needed. With `cp.async` the
//! whole row is in flight at once.

use tilebake_dispatch::internal::Policy;
use tilebake_dispatch::{Arch, Transform};

use super::row_argument;
use crate::ops::transform::closure::Declaration;
use crate::ops::transform::kernel::EDGE_UNROLL;
use crate::ops::transform::kernel::arguments::{Argument, Buffer};
use crate::ops::transform::kernel::tile::Tile;
use crate::ptx::{Builder, Cache, Pred, Shared, U32};

/// The narrowest `cp.async`.
const LEAST_COPY_BYTES: u32 = 4;

pub(in crate::ops::transform::kernel) struct Held<'k> {
    /// Whether this launch has made room for them.
    is_held: Pred<'k>,
    /// The position of each among the closure's parameters, and its first item.
    copies: Vec<(usize, Shared<'k>)>,
}

impl<'k> Held<'k> {
    /// The place of an input that may be held, and whether it is.
    pub(in crate::ops::transform::kernel) fn copy_of(
        &self,
        position: usize,
    ) -> Option<(Shared<'k>, Pred<'k>)> {
        self.copies.iter().find(|(own, _)| *own == position).map(|&(_, copy)| (copy, self.is_held))
    }
}

/// Copies them in vectors of `width` items, if there is room, and waits for them.
pub(super) fn hold<'k>(
    k: &'k Builder,
    (transform, declaration): (Transform, &Declaration),
    policy: Policy,
    tile: &Tile<'k>,
    width: u32,
) -> Held<'k> {
    let rereads = transform.expression().rereads;
    if rereads == 0 {
        return Held { is_held: k.constant(false), copies: Vec::new() };
    }
    let room: U32 = row_argument!(k, held_columns);
    let mut free = k.shared_memory().plus(policy.exchange_bytes(&transform));
    if tile.threads < policy.threads {
        free = free.plus(k.warp_id() * room * transform.reread_bytes());
    }
    let mut inputs = Vec::new();
    let mut copies = Vec::new();
    for (position, argument) in tile.arguments.iter().enumerate().take(declaration.inputs.len()) {
        if let Argument::Input(input) = *argument
            && rereads & 1 << declaration.given_before(position) != 0
        {
            inputs.push((input, free));
            copies.push((position, free));
            free = free.plus(room * input.dtype.bytes() as u32);
        }
    }

    let is_held = room.ne(0);
    k.when(is_held, || {
        let is_wide =
            |(input, _): &(Buffer, _)| width * input.dtype.bytes() as u32 >= LEAST_COPY_BYTES;
        if k.arch().is_at_least(Arch::Sm80) && inputs.iter().all(is_wide) {
            copy_asynchronously(k, tile, &inputs, width);
        } else {
            copy_through_registers(k, tile, &inputs, width);
        }
    });
    Held { is_held, copies }
}

fn copy_asynchronously<'k>(
    k: &'k Builder,
    tile: &Tile<'k>,
    inputs: &[(Buffer<'k>, Shared<'k>)],
    width: u32,
) {
    k.for_range(tile.thread * width..tile.len, tile.threads * width, |item| {
        for &(Buffer { start, dtype }, copy) in inputs {
            let bytes = width * dtype.bytes() as u32;
            copy.plus(item * dtype.bytes() as u32).copy_async_if(
                k.constant(true),
                start.item(item, dtype.bytes()),
                (bytes, k.constant(bytes)),
            );
        }
    });
    k.commit_copies();
    k.wait_copies(0);
}

fn copy_through_registers<'k>(
    k: &'k Builder,
    tile: &Tile<'k>,
    inputs: &[(Buffer<'k>, Shared<'k>)],
    width: u32,
) {
    let stride = tile.threads * width;
    for &(Buffer { start, dtype }, copy) in inputs {
        k.for_range(tile.thread * width..tile.len, EDGE_UNROLL * stride, |first| {
            let load = |turn: u32| {
                let item = first + turn * stride;
                let exists = item.lt(tile.len);
                let source = start.item(item, dtype.bytes());
                (item, exists, source.load_run(dtype, width as usize, Cache::Default, exists))
            };
            for (item, exists, loaded) in (0..EDGE_UNROLL).map(load).collect::<Vec<_>>() {
                copy.plus(item * dtype.bytes() as u32).store_loaded(exists, &loaded);
            }
        });
    }
}
