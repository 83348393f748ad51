//! Safe launches across handles, threads and captures. The emulator faults on work that is unordered.

use std::sync::Arc;
use std::thread;

use tilebake::cudarc::driver::sys::{
    CUgraphInstantiate_flags_enum, CUstreamCaptureMode, CUstreamCaptureStatus,
};
use tilebake::cudarc::driver::{CudaContext, CudaGraph, CudaSlice, CudaStream};
use tilebake::{Csr, Error, Inputs, RowIndices, Split};
use tilebake_emulator::Model;

use crate::{CUBE, emulate, kernels};

type Call<'a> = Box<dyn FnMut(&CudaSlice<f32>, &mut CudaSlice<f32>) -> Result<(), Error> + 'a>;

/// Each operation on `stream`, with what it makes of 64 ones.
fn calls(stream: &Arc<CudaStream>) -> [(Call<'_>, f32); 3] {
    let gpu = kernels::SET.load(stream.context()).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| gpu.workspace(stream).unwrap());
    let offsets: Vec<i32> = (0..=64).collect();
    let matrix = Csr::new(64, 64, &offsets, &offsets[..64], &[3.0; 64]).unwrap();
    let product = gpu.plan(CUBE).unwrap();
    let double = gpu.plan_transform(kernels::DOUBLE.with_len(64)).unwrap();
    let sparse = gpu.plan_spmv(kernels::SPMV, stream, &matrix).unwrap();
    [
        (Box::new(move |x, y| product.run(stream, &mut first, x, x, y)), 8.0),
        (Box::new(move |x, y| double.run(stream, x, y)), 2.0),
        (Box::new(move |x, y| sparse.run(stream, &mut second, x, y)), 3.0),
    ]
}

fn stream_of(context: &Arc<CudaContext>, is_new: bool) -> Arc<CudaStream> {
    if is_new { context.new_stream().unwrap() } else { context.default_stream() }
}

pub fn capture(stream: &Arc<CudaStream>, work: impl FnOnce()) -> CudaGraph {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    work();
    let graph = stream.end_capture(CUgraphInstantiate_flags_enum(0)).unwrap().unwrap();
    assert_eq!(stream.capture_status(), Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE));
    graph
}

#[test]
fn buffers_and_the_stream_can_come_from_two_handles_of_one_gpu() {
    // The stream that has the buffers, the one that runs the kernel, and the one that uses them next.
    for are_new in (0..8).map(|bits| [0, 1, 2].map(|bit| bits >> bit & 1 == 1)) {
        let (device, theirs) = emulate(Model::A100);
        let ours = tilebake::context(device.ordinal()).unwrap();
        let (home, stream) = (stream_of(&theirs, are_new[0]), stream_of(&ours, are_new[1]));
        let next = if are_new[2] { theirs.new_stream().unwrap() } else { Arc::clone(&home) };
        for (mut call, expected) in calls(&stream) {
            let ones = home.clone_htod(&[1.0f32; 64]).unwrap();
            let (mut x, mut y) = (home.clone_dtod(&ones).unwrap(), home.alloc_zeros(64).unwrap());
            device.take_counters();
            call(&x, &mut y).unwrap();
            assert_eq!(device.take_counters().synchronizations(), 0);
            // On the buffer's own stream, this stands where a free would.
            next.memset_zeros(&mut x).unwrap();
            assert_eq!(next.clone_dtoh(&y), Ok(vec![expected; 64]), "{are_new:?}");
        }
        assert!(device.fault().is_none(), "{are_new:?}");
    }
}

#[test]
fn so_can_a_table_of_rows() {
    let (device, theirs) = emulate(Model::A100);
    let stream = tilebake::context(device.ordinal()).unwrap().new_stream().unwrap();
    let gemm = kernels::PLACED.with_m(1).with_n(1).with_k(1).with_indexed_rows(3);
    let plan = kernels::SET.load(&theirs).unwrap().plan(gemm).unwrap();
    let mut scratch = plan.workspace(&stream).unwrap();
    let (x, mut d) = (stream.clone_htod(&[2.0f32]).unwrap(), stream.alloc_zeros::<f32>(3).unwrap());
    let home = theirs.default_stream();
    let mut table = RowIndices::with_capacity(&home, 1, 3).unwrap();
    for (row, uploader) in [(2, &stream), (0, &home)] {
        table.update(uploader, &[row]).unwrap();
        plan.run_with(&stream, &mut scratch, Inputs::new(&x, &x).with_rows(&table), &mut d)
            .unwrap();
    }
    assert_eq!(stream.clone_dtoh(&d).unwrap(), [4.0, 0.0, 4.0]);
}

#[test]
fn a_safe_call_is_refused_during_a_capture_and_leaves_it_whole() {
    let (device, context) = emulate(Model::A100);
    let other = tilebake::context(device.ordinal()).unwrap();
    let stream = context.new_stream().unwrap();
    for home in [Arc::clone(&stream), other.default_stream()] {
        for (mut call, expected) in calls(&stream) {
            let [x, mut y] = [(); 2].map(|()| home.clone_htod(&[1.0f32; 64]).unwrap());
            capture(&stream, || {
                let error = call(&x, &mut y).unwrap_err();
                assert!(error == Error::RunInCapture && error.to_string().contains("`run_raw`"));
            });
            call(&x, &mut y).unwrap();
            assert_eq!(home.clone_dtoh(&y).unwrap(), [expected; 64]);
        }
    }
    let mut table = RowIndices::new(&stream, &[0], 2).unwrap();
    capture(&stream, || {
        assert_eq!(table.update(&stream, &[1]), Err(Error::Capturing));
        assert_eq!(RowIndices::new(&stream, &[0], 2).unwrap_err(), Error::Capturing);
    });
    assert_eq!(table.len(), 1);
}

#[test]
fn without_events_a_safe_call_can_be_captured() {
    let (_, context) = emulate(Model::A100);
    // SAFETY: all work is on one stream.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream().unwrap();
    for (mut call, expected) in calls(&stream) {
        let [x, mut y] = [(); 2].map(|()| stream.clone_htod(&[1.0f32; 64]).unwrap());
        capture(&stream, || call(&x, &mut y).unwrap()).launch().unwrap();
        assert_eq!(stream.clone_dtoh(&y).unwrap(), [expected; 64]);
    }
}

#[test]
fn a_workspace_for_the_per_thread_stream_goes_from_thread_to_thread() {
    let (device, context) = emulate(Model::A100);
    let gemm = CUBE.with_k(512).with_split(Split::Parts(4));
    let plan = kernels::SET.load(&context).unwrap().plan(gemm).unwrap();
    let (stream, default) = (context.per_thread_stream(), context.default_stream());
    let ones = default.clone_htod(&[1.0f32; 8 * 512]).unwrap();
    let mut outputs = [(); 3].map(|()| default.alloc_zeros::<f32>(64).unwrap());
    let mut scratch = plan.workspace(&stream).unwrap();
    assert!(scratch.bytes() > 0);

    device.take_counters();
    for d in &mut outputs {
        let run = || plan.run(&stream, &mut scratch, &ones, &ones, d);
        thread::scope(|scope| scope.spawn(run).join().unwrap()).unwrap();
    }
    assert_eq!(device.take_counters().synchronizations(), 0);
    for d in &outputs {
        assert_eq!(default.clone_dtoh(d).unwrap(), [512.0; 64]);
    }
}
