//! The benchmarks of attention, on batches of equal sequences.

use anyhow::Result;
use tilebake::{Attention, Device};
use tilebake_build::internal::{AttentionWorkload, KernelSet as Manifest};

use super::{AttentionFixture, Case};
use crate::harness::bench::{Bench, Benchmark, Column, ResultsFile, Setup, Work};
use crate::harness::timing::copies_past_l2;
use crate::harness::verify::AnyKernel;
use crate::measurements::Row;
use crate::peers::Peers;
use crate::stock;
use crate::target::Scale;

pub static RESULTS: ResultsFile = ResultsFile {
    name: "attention",
    // The queries, the keys, the head's size and the sequences.
    keys: "suite name dtype m n k batch",
    others: "time_us spread peer_us peer_spread speedup peer_variant tflops gflops gb_per_s copy_gb_per_s \
             copy_share note kernel ptx_hash gpu driver peer",
    shown: &[
        Column::TIME,
        Column::SPREAD,
        Column::PEER,
        Column::SPEEDUP,
        Column("TFLOP/s", 1, |row| row.tflops),
        Column("GB/s", 0, |row| row.gb_per_s),
    ],
};

/// The sequences and the keys of each.
const DECODES: [[usize; 2]; 6] =
    [[1, 1024], [1, 4096], [1, 8192], [1, 65536], [8, 4096], [32, 8192]];
const PROMPTS: [usize; 4] = [512, 4096, 8192, 16384];

struct Timed {
    name: String,
    workload: AttentionWorkload,
}

/// Llama 3 8B's heads, over a contiguous cache and a paged one.
pub fn stock() -> Vec<Box<dyn Benchmark>> {
    let mut all: Vec<Box<dyn Benchmark>> = Vec::new();
    for (suffix, entry) in [("", stock::ATTENTION), ("-paged", stock::PAGED_ATTENTION)] {
        let mut add = |name: String, sequences, queries, keys| {
            let workload = AttentionWorkload { variant: entry.variant(), sequences, queries, keys };
            all.push(Box::new(Timed { name: name + suffix, workload }));
        };
        for [sequences, keys] in DECODES {
            add(format!("decode-{sequences}x{keys}"), sequences, 1, keys);
        }
        for tokens in PROMPTS {
            add(format!("prefill-{tokens}"), 1, tokens, tokens);
        }
    }
    all
}

/// Those of a manifest's `shapes`.
pub fn declared(manifest: &Manifest) -> Vec<Box<dyn Benchmark>> {
    let timed = |workload: AttentionWorkload| {
        Box::new(Timed { name: workload.attention().to_string(), workload }) as _
    };
    manifest.declared::<Attention>().workloads().into_iter().map(timed).collect()
}

impl Benchmark for Timed {
    fn results_file(&self) -> &'static ResultsFile {
        &RESULTS
    }

    fn peer(&self, peers: &Peers) -> Result<String> {
        Ok(peers.torch()?.name())
    }

    fn row(&self) -> Row {
        let AttentionWorkload { variant, sequences, queries, keys } = self.workload;
        Row {
            suite: RESULTS.name.to_owned(),
            name: self.name.clone(),
            dtype: variant.dtype.name().to_owned(),
            m: queries,
            n: keys,
            k: variant.head_dim as usize,
            batch: sequences,
            ..Row::default()
        }
    }

    fn stock_kernel(&self, device: Device, _: &Row) -> Option<&'static dyn AnyKernel> {
        Some(stock::SET.select_attention(device, self.workload.attention()).ok()?.kernel())
    }

    fn measure(&self, bench: &Bench, row: &mut Row) -> Result<()> {
        let device = bench.gpu.device();
        let attention = self.workload.attention();
        let choice = bench
            .kernels
            .set()
            .select_attention(device, attention)
            .map_err(tilebake::Error::from)?;
        let kernel = choice.kernel();
        row.set_kernel(kernel.name(), kernel.ptx());

        let work = Work { flops: Some(attention.flops()), bytes: attention.traffic_bytes() };
        let rotation = bench.rotation(
            copies_past_l2(work.bytes, device),
            choice.estimate().roofline_microseconds(),
        );
        let AttentionWorkload { sequences, queries, keys, .. } = self.workload;
        let case = bench.scale.pick(
            Case::timed(sequences, queries, keys),
            Case::timed(1, queries.min(2), keys.min(9)),
        );
        let fixture =
            AttentionFixture::new(&bench.stream, kernel.attention(), &case, rotation.copies)?;
        bench.time(Setup::new(fixture, rotation, kernel, work), row)?;

        // Our operands have been freed by now, so it has the GPU's memory to itself.
        if bench.scale == Scale::Full {
            match bench
                .peers
                .torch()
                .and_then(|torch| torch.time(self.workload, rotation, bench.rounds()))
            {
                Ok(peer) => row.set_peer(peer.microseconds, peer.spread, peer.variant),
                Err(reason) => row.add_note(&format!("{reason:#}")),
            }
        }
        Ok(())
    }
}
