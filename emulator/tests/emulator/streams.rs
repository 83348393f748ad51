//! Launches that can overlap: programmatic ones on one stream, and any on two.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult::CUDA_SUCCESS};
use cudarc::driver::{CudaSlice, CudaStream};
use tilebake_emulator::FaultKind::{self, *};
use tilebake_emulator::Model;

use crate::harness::{Config, Gpu, module, wait};
use crate::tensor::Tensor;
use crate::twins::{Shape, assert_says};

/// A device with no event tracking, a created stream, and a buffer in thirds of 64 words.
struct Rig {
    words: CudaSlice<u32>,
    gpu: Gpu,
}

/// Reads the first third and writes the second.
const PRODUCE: &str = "ld.global.u32 %r0, [%mine]; st.global.u32 [%mine+256], %r0;";
const READ_INPUT: &str = "ld.global.u32 %r0, [%mine];";
const READ_OUTPUT: &str = "ld.global.u32 %r0, [%mine+256];";
const WRITE_INPUT: &str = "st.global.u32 [%mine], 0;";
const WRITE_OUTPUT: &str = "st.global.u32 [%mine+256], 0;";
const WRITE_REST: &str = "st.global.u32 [%mine+512], 0;";
const WAIT: &str = "griddepcontrol.wait;";

impl Rig {
    fn new() -> Self {
        let mut gpu = Gpu::new(Model::H100);
        // SAFETY: the emulator runs work in the order in which it is submitted.
        unsafe { gpu.context.disable_event_tracking() };
        gpu.stream = gpu.context.new_stream().unwrap();
        let words = gpu.stream.alloc_zeros(192).unwrap();
        gpu.finish().unwrap();
        Self { words, gpu }
    }

    fn launch(&self, body: &str, is_programmatic: bool) {
        let (function, config) =
            (self.gpu.function(&module(body)), Config { is_programmatic, ..Config::new(1, 64) });
        assert_eq!(
            self.gpu.launch_with(function, &config, &[self.gpu.address(&self.words)]),
            CUDA_SUCCESS
        );
    }

    /// Moves to a new stream, and returns the old one.
    fn switch(&mut self) -> Arc<CudaStream> {
        let fresh = self.gpu.context.new_stream().unwrap();
        std::mem::replace(&mut self.gpu.stream, fresh)
    }

    fn capture(&self, work: impl FnOnce()) -> cudarc::driver::CudaGraph {
        self.gpu
            .stream
            .begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)
            .unwrap();
        work();
        self.gpu.stream.end_capture(sys::CUgraphInstantiate_flags(0)).unwrap().unwrap()
    }

    fn outcome(&self) -> Option<FaultKind> {
        self.gpu.finish().err().map(|fault| fault.kind())
    }
}

/// The outcome of [`PRODUCE`] and then programmatic launches, which must be the same in a graph.
#[track_caller]
fn dependents(bodies: &[&str]) -> Option<FaultKind> {
    let submit = |rig: &Rig| {
        rig.launch(PRODUCE, false);
        bodies.iter().for_each(|body| rig.launch(body, true));
    };
    let (direct, captured) = (Rig::new(), Rig::new());
    submit(&direct);
    captured.capture(|| submit(&captured)).launch().unwrap();
    assert_eq!(direct.outcome(), captured.outcome());
    direct.outcome()
}

#[test]
fn a_programmatic_launch_must_wait_before_it_conflicts() {
    for access in [
        READ_OUTPUT,
        WRITE_OUTPUT,
        WRITE_INPUT,
        "cp.async.ca.shared.global [%slot], [%mine+256], 4;",
    ] {
        assert_eq!(dependents(&[&format!("{WAIT} {access}")]), None);
        assert_eq!(dependents(&[&format!("{access} {WAIT}")]), Some(MissingGridWait));
    }
    assert_eq!(dependents(&[&format!("{READ_INPUT} {WRITE_REST}")]), None);
    let bulk = "st.shared.u32 [%slot], 0; fence.proxy.async; bar.sync 0; setp.ne.u32 %p0, %t, 0; @%p0 exit; $$
        cp.async.bulk.global.shared::cta.bulk_group [%out+496], [%tile], 32;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    assert_eq!(
        [WAIT, ""].map(|wait| dependents(&[&bulk.replace("$$", wait)])),
        [None, Some(MissingGridWait)]
    );
}

#[test]
fn one_threads_wait_covers_those_that_synchronise_with_it() {
    let waiters = |condition: &str, sync: &str| {
        dependents(&[&format!("and.b32 %r1, %t, 31; {condition} @%p0 {WAIT} {sync} {READ_OUTPUT}")])
    };
    let (thread, lane) = ("setp.eq.u32 %p0, %t, 0;", "setp.eq.u32 %p0, %r1, 0;");
    assert_eq!(waiters(thread, "bar.sync 0;"), None);
    assert_eq!(waiters(thread, "bar.warp.sync -1;"), Some(MissingGridWait));
    assert_eq!(waiters(lane, "bar.warp.sync -1;"), None);
    assert_eq!(waiters(lane, ""), Some(MissingGridWait));
}

#[test]
fn a_launch_that_lets_the_next_start_before_its_own_wait_passes_the_overlap_on() {
    let go = "griddepcontrol.launch_dependents;";
    assert_eq!(dependents(&[&format!("{WAIT} {go}"), READ_OUTPUT]), None);
    assert_eq!(dependents(&[&format!("{go} {WAIT}"), READ_OUTPUT]), Some(MissingGridWait));
}

#[test]
fn nothing_overlaps_without_the_attribute_or_across_a_wait_or_a_memset() {
    let outcome = |between: fn(&mut Rig), is_programmatic| {
        let mut rig = Rig::new();
        rig.launch(PRODUCE, false);
        between(&mut rig);
        rig.launch(READ_OUTPUT, is_programmatic);
        rig.gpu.finish()
    };
    assert_says(&outcome(|_| {}, true).unwrap_err(), "which kernel `k` wrote");
    assert_eq!(outcome(|_| {}, false), Ok(()));
    assert_eq!(outcome(|rig| rig.gpu.stream.synchronize().unwrap(), true), Ok(()));
    assert_eq!(
        outcome(|rig| rig.gpu.stream.memset_zeros(&mut rig.words.slice_mut(191..)).unwrap(), true),
        Ok(())
    );
}

type Order = fn(&Arc<CudaStream>, &Arc<CudaStream>);

/// The outcome of [`PRODUCE`] on one stream and `body` on another, after `order`.
fn on_two_streams(body: &str, order: Order) -> Option<FaultKind> {
    let mut rig = Rig::new();
    rig.launch(PRODUCE, false);
    let first = rig.switch();
    order(&first, &rig.gpu.stream);
    rig.launch(body, false);
    rig.outcome()
}

#[test]
fn streams_must_be_ordered_to_share_what_one_of_them_writes() {
    for body in [READ_OUTPUT, WRITE_OUTPUT, WRITE_INPUT] {
        assert_eq!(on_two_streams(body, |_, _| {}), Some(StreamRace));
        assert_eq!(on_two_streams(body, |first, second| second.join(first).unwrap()), None);
    }
    assert_eq!(on_two_streams(&format!("{READ_INPUT} {WRITE_REST}"), |_, _| {}), None);
    let orders: [Order; _] = [
        |first, _| first.synchronize().unwrap(),
        |first, _| first.context().synchronize().unwrap(),
        |first, _| first.record_event(None).unwrap().synchronize().unwrap(),
        |first, second| second.join(&first.fork().unwrap()).unwrap(),
    ];
    assert_eq!(orders.map(|order| on_two_streams(WRITE_OUTPUT, order)), [None; 4]);
    assert_eq!(
        on_two_streams(WRITE_OUTPUT, |first, second| first.join(second).unwrap()),
        Some(StreamRace)
    );
    assert_eq!(
        on_two_streams(WRITE_OUTPUT, |_, second| second.synchronize().unwrap()),
        Some(StreamRace)
    );
}

#[test]
fn copies_and_replays_race_like_launches() {
    let mut rig = Rig::new();
    let graph = rig.capture(|| rig.launch(PRODUCE, false));
    graph.launch().unwrap();
    rig.switch();
    rig.gpu.stream.clone_dtoh(&rig.words.slice(..64)).unwrap();
    assert_eq!(rig.gpu.device.fault(), None);
    _ = rig.gpu.stream.clone_dtoh(&rig.words.slice(..65));
    assert_says(
        &rig.gpu.finish().unwrap_err(),
        "a copy reads offset 256 of the 768-byte allocation",
    );
}

#[test]
fn the_legacy_stream_is_ordered_only_with_blocking_streams() {
    for (flags, expected) in [(0, None), (1, Some(StreamRace))] {
        let (rig, mut stream) = (Rig::new(), std::ptr::null_mut());
        let address = rig.gpu.address(&rig.words);
        // SAFETY: the stream is live until it is destroyed, and the emulator checks the range.
        unsafe {
            assert_eq!(sys::cuStreamCreate(&mut stream, flags), CUDA_SUCCESS);
            sys::cuMemsetD32_v2(address, 1, 4);
            sys::cuMemsetD32Async(address, 2, 4, stream);
            sys::cuStreamDestroy_v2(stream);
            sys::cuMemsetD32_v2(address, 3, 4);
        }
        assert_eq!(rig.outcome(), expected);
    }
}

#[test]
fn the_event_tracking_of_cudarc_is_enough() {
    let gpu = Gpu::new(Model::H100);
    let mut source = gpu.stream.clone_htod(&[1u32; 64]).unwrap();
    let streams = [(); 3].map(|()| gpu.context.new_stream().unwrap());
    let mut copy = streams[0].alloc_zeros::<u32>(64).unwrap();
    for round in 0..100 {
        streams[round % 3].memcpy_htod(&[round as u32; 64], &mut source).unwrap();
        streams[(round + 1) % 3].memcpy_dtod(&source, &mut copy).unwrap();
    }
    assert_eq!(gpu.stream.clone_dtoh(&copy).unwrap(), [99; 64]);
}

#[test]
fn a_replay_through_a_tensor_map_of_freed_memory_is_a_fault() {
    let rig = Rig::new();
    let data = rig.gpu.stream.alloc_zeros::<u32>(64).unwrap();
    let map = Tensor::packed(4, &[64], &[64]).encode(rig.gpu.address(&data)).unwrap();
    let map = rig.gpu.stream.clone_htod(&map.0).unwrap();
    let body = format!(
        "mbarrier.init.shared.b64 [%bar], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
        cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%tile], [%out, {{0}}], [%bar]; {}",
        wait("%bar", "0")
    );
    let function = rig.gpu.function(&Shape::block(1).module(&body));
    let graph =
        rig.capture(|| _ = rig.gpu.launch(function, [1; 3], [1; 3], 0, &[rig.gpu.address(&map)]));
    graph.launch().unwrap();
    assert_eq!(rig.outcome(), None);
    drop(data);
    graph.launch().unwrap();
    assert_eq!(rig.outcome(), Some(OutOfBounds));
}
