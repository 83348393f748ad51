//! The pass that follows a product with stacked weights: silu(gate) * up, in bf16.
//!
//! A row of its input is a row of the gate and then one of the other product. Each thread reads 16
//! bytes of each and writes 16, so that the pass runs at the speed of memory.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use tilebake::{DType, Gemm};
use tilebake_host::reference::gemm::products;

use crate::handwritten::{Handwritten, THREADS};

/// The elements in the 16 bytes that a thread writes.
const CHUNK: usize = 8;

fn ptx() -> String {
    // g / (1 + 2^(-g log2 e)) * u
    let element = |result: &str| {
        format!(
            "mul.rn.f32 %t, %g, 0fBFB8AA3B; ex2.approx.ftz.f32 %t, %t;
            add.rn.f32 %t, %t, 1.0; rcp.approx.ftz.f32 %t, %t;
            mul.rn.f32 %t, %t, %g; mul.rn.f32 {result}, %t, %u;"
        )
    };
    let (low, high) = (element("%low"), element("%high"));
    let pair = |word: usize| {
        format!(
            "shl.b32 %g, %gate{word}, 16; shl.b32 %u, %up{word}, 16; {low}
            and.b32 %g, %gate{word}, 0xffff0000; and.b32 %u, %up{word}, 0xffff0000; {high}
            cvt.rn.bf16x2.f32 %gate{word}, %high, %low;"
        )
    };
    let pairs: String = (0..CHUNK / 2).map(pair).collect();
    format!(
        ".version 7.0
        .target sm_80
        .address_size 64
        .visible .entry swiglu(
            .param .u64 both, .param .u64 out, .param .u32 row_chunks, .param .u32 chunks)
        {{
            .reg .pred %is_past_the_end;
            .reg .b32 %chunk, %row_chunks, %gate<4>, %up<4>, %g, %u, %t, %low, %high;
            .reg .b64 %at;
            mov.u32 %chunk, %tid.x;
            mov.u32 %t, %ctaid.x;
            mad.lo.u32 %chunk, %t, {THREADS}, %chunk;
            ld.param.u32 %t, [chunks];
            setp.ge.u32 %is_past_the_end, %chunk, %t;
            @%is_past_the_end ret;

            // Each earlier row of the input is twice as long as one of the output.
            ld.param.u32 %row_chunks, [row_chunks];
            div.u32 %t, %chunk, %row_chunks;
            mad.lo.u32 %t, %t, %row_chunks, %chunk;
            ld.param.u64 %at, [both];
            mad.wide.u32 %at, %t, 16, %at;
            ld.global.nc.v4.b32 {{%gate0, %gate1, %gate2, %gate3}}, [%at];
            mad.wide.u32 %at, %row_chunks, 16, %at;
            ld.global.nc.v4.b32 {{%up0, %up1, %up2, %up3}}, [%at];
            {pairs}
            ld.param.u64 %at, [out];
            mad.wide.u32 %at, %chunk, 16, %at;
            st.global.v4.b32 [%at], {{%gate0, %gate1, %gate2, %gate3}};
            ret;
        }}"
    )
}

pub struct SwigluPass {
    kernel: Handwritten,
    /// Both products. Every launch has the same buffer, as a caching allocator would arrange, so
    /// that the pass finds it in L2 if it fits.
    _both: CudaSlice<u8>,
    pub both_address: u64,
    row_chunks: u32,
    chunks: u32,
}

impl SwigluPass {
    pub fn new(stream: &Arc<CudaStream>, gemm: &Gemm) -> Result<Self> {
        let is_swiglu = gemm.epilogue().name() == "swiglu" && gemm.output() == DType::Bf16;
        let can_stack = gemm.layout().transposes_b() && products(gemm) == 1;
        ensure!(
            is_swiglu && can_stack && gemm.n().is_multiple_of(CHUNK),
            "the peer's only epilogue is one bf16 `swiglu`, with B transposed and n a multiple of {CHUNK}"
        );
        let row_chunks = gemm.n() / CHUNK;
        ensure!(gemm.m() * row_chunks < 1 << 31, "D is too large for the peer's pass");
        let both = stream.alloc_zeros(2 * gemm.m() * gemm.n() * gemm.output().bytes())?;
        let both_address = both.device_ptr(stream).0;
        let kernel = Handwritten::load(stream, &ptx(), c"swiglu")?;
        let chunks = (gemm.m() * row_chunks) as u32;
        Ok(Self { kernel, _both: both, both_address, row_chunks: row_chunks as u32, chunks })
    }

    /// # Safety
    ///
    /// `out` is a dense D of the product, which stays allocated until the work has run.
    pub unsafe fn launch(&self, out: u64) -> Result<()> {
        let parameters = [self.both_address, out, self.row_chunks.into(), self.chunks.into()];
        // SAFETY: it touches only our buffer and the D that the caller vouches for.
        unsafe { self.kernel.launch(self.chunks, &parameters) }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    /// The emulator runs it in `tests/bench.rs`, but only ptxas can say that a driver would take it.
    #[test]
    #[ignore = "needs ptxas"]
    fn it_assembles_with_no_spill() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("pass.ptx"), super::ptx()).unwrap();
        let mut ptxas = Command::new("ptxas");
        let output = ptxas.args(["-v", "-arch", "sm_80", "pass.ptx"]).current_dir(&folder).output();
        let log = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(log.contains(" 0 bytes stack frame, 0 bytes spill stores"), "{log}");
    }
}
