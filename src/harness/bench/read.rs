//! One kernel that reads some bytes and does nothing else: the floor under a decode of that many weights.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::CudaStream;
use tilebake_host::Buffer;

use crate::handwritten::{Handwritten, THREADS};
use crate::harness::timing::{Replay, Rotation};

/// The loads of 16 bytes that a thread has in flight.
const LOADS: u32 = 4;
const BLOCK_BYTES: u32 = THREADS * LOADS * 16;

/// The buffer holds zeros, so nothing is ever stored. But no compiler can know that.
fn ptx() -> String {
    let load = |nth: u32| {
        let (offset, words) =
            (nth * THREADS * 16, [0, 1, 2, 3].map(|own| format!("%w{}", 4 * nth + own)));
        format!("ld.global.nc.v4.b32 {{{}}}, [%at+{offset}];\n", words.join(", "))
    };
    let loads: String = (0..LOADS).map(load).collect();
    let joins: String =
        (1..4 * LOADS).map(|word| format!("or.b32 %w0, %w0, %w{word};\n")).collect();
    format!(
        ".version 6.5
        .target sm_75
        .address_size 64
        .visible .entry read(.param .u64 bytes)
        {{
            .reg .pred %is_zero;
            .reg .b32 %t, %w<{words}>;
            .reg .b64 %at;
            ld.param.u64 %at, [bytes];
            mov.u32 %t, %ctaid.x;
            mad.wide.u32 %at, %t, {BLOCK_BYTES}, %at;
            mov.u32 %t, %tid.x;
            mad.wide.u32 %at, %t, 16, %at;
            {loads}{joins}
            setp.eq.u32 %is_zero, %w0, 0;
            @%is_zero ret;
            st.global.b32 [%at], %w0;
            ret;
        }}",
        words = 4 * LOADS,
    )
}

/// A graph of all the launches of a rotation, each of which reads this many bytes of its own copy.
pub fn bare_read(
    stream: &Arc<CudaStream>,
    bytes: usize,
    rotation: Rotation,
) -> Result<Replay<'static>> {
    let blocks = bytes.div_ceil(BLOCK_BYTES as usize);
    let mut buffer = Buffer::unfilled(stream, blocks * BLOCK_BYTES as usize, rotation.copies)?;
    stream.memset_zeros(&mut buffer.device)?;
    let (kernel, threads) =
        (Handwritten::load(stream, &ptx(), c"read")?, u32::try_from(blocks)? * THREADS);
    // SAFETY: each copy has the bytes of so many blocks, and the closure keeps the buffer.
    let enqueue = move |turn| unsafe { kernel.launch(threads, &[buffer.address(turn)]) };
    Replay::warmed_up(stream, rotation.launches, Box::new(enqueue))
}

#[cfg(test)]
mod tests {
    use tilebake_emulator::Model;

    use super::*;

    #[test]
    fn each_launch_reads_its_bytes_once_and_writes_none() {
        let device = tilebake_emulator::Device::builder(Model::A100).install().unwrap();
        let stream = tilebake::context(device.ordinal()).unwrap().new_stream().unwrap();
        let read = bare_read(&stream, 3 << 14, Rotation::PAIR).unwrap();
        device.take_counters();
        read.launch().unwrap();
        stream.synchronize().unwrap();
        let counters = device.take_counters();
        assert_eq!(
            [32 * counters.global_sectors_read(), counters.global_sectors_written()],
            [6 << 14, 0]
        );
    }
}
