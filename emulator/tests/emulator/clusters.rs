//! Clusters: their launch, their barrier, and the shared memory of a peer.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult::*};
use tilebake_emulator::FaultKind::*;
use tilebake_emulator::{Device, Model};

use crate::harness::{Config, Gpu, wait};
use crate::twins::{Shape, assert_says};

const PAIR: Shape = Shape { blocks: 2, threads: 64, directives: ".reqnctapercluster 2" };
const SYNC: &str = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;";

/// Makes `%r8` the peer's `%slot`, `%r9` its `%bar`, `%r10` the thread's index in the grid, and
/// `%mine` that word of the buffer.
const MAP: &str = "xor.b32 %r7, %b, 1; mapa.shared::cluster.u32 %r8, %slot, %r7;
    mapa.shared::cluster.u32 %r9, bars, %r7; mad.lo.u32 %r10, %b, 64, %t; mad.wide.u32 %mine, %r10, 4, %out;";
const KEEP: &str = "ld.shared.u32 %r0, [%slot]; st.global.u32 [%mine], %r0;";

fn of_peer() -> Vec<u32> {
    (0..128).map(|index| index ^ 64).collect()
}

#[test]
fn special_registers_place_a_block_in_its_cluster_and_the_filter_runs_whole_clusters() {
    let names = "%clusterid.x %clusterid.y %nclusterid.y %cluster_ctaid.x %cluster_ctaid.y \
                 %cluster_nctaid.y %cluster_ctarank %cluster_nctarank";
    let digits =
        names.split(' ').map(|name| format!("mov.u32 %r1, {name}; mad.lo.u32 %r0, %r0, 16, %r1;"));
    let body = format!(
        "mov.u32 %r0, 0; {} mov.pred %p0, %is_explicit_cluster; @!%p0 not.b32 %r0, %r0;
        mov.u32 %r1, %ctaid.y; mad.lo.u32 %r1, %r1, 4, %b; mad.wide.u32 %d0, %r1, 4, %out; st.global.u32 [%d0], %r0;",
        digits.collect::<String>()
    );
    let gpu = Gpu::new(Model::H100);
    let function = gpu.function(&Shape::block(1).module(&body));
    let run = |cluster| {
        let buffer = gpu.stream.alloc_zeros::<u32>(36).unwrap();
        let config = Config { grid: [4, 9, 1], cluster, ..Config::new(1, 1) };
        assert_eq!(gpu.launch_with(function, &config, &[gpu.address(&buffer)]), CUDA_SUCCESS);
        gpu.stream.clone_dtoh(&buffer).unwrap()
    };
    assert_eq!(run(Some([2, 3, 1]))[4 * 7 + 3], 0x1231_1336);
    assert_eq!(run(None)[4 * 7 + 3], !0x3790_0101);
    gpu.device.set_block_filter(Some(vec![4 * 4 + 3, 4 * 3 + 2, 99]));
    let ran =
        (0..).zip(run(Some([2, 3, 1]))).filter(|&(_, word)| word != 0).map(|(block, _)| block);
    assert_eq!(ran.collect::<Vec<_>>(), [14, 15, 18, 19, 22, 23]);
}

#[test]
fn a_launch_must_fit_the_kernel_the_grid_and_the_device() {
    let status = |model, directives, blocks, size: Option<u32>| {
        let gpu = Gpu::new(model);
        let ptx = Shape { directives, ..PAIR }.module("");
        let function =
            gpu.function(&if model == Model::A100 { ptx.replace("sm_90a", "sm_80") } else { ptx });
        gpu.launch_with(
            function,
            &Config { cluster: size.map(|x| [x, 1, 1]), ..Config::new(blocks, 32) },
            &[0],
        )
    };
    for (directives, blocks, good, bad) in [
        ("", 48, Some(8), Some(16)),
        ("", 6, Some(3), Some(4)),
        ("", 6, Some(1), Some(0)),
        (".reqnctapercluster 2", 4, None, Some(4)),
        (".explicitcluster", 4, Some(2), None),
        (".maxclusterrank 2", 4, Some(2), Some(4)),
    ] {
        let statuses = [good, bad].map(|size| status(Model::H100, directives, blocks, size));
        assert_eq!(statuses, [CUDA_SUCCESS, CUDA_ERROR_INVALID_CLUSTER_SIZE], "{directives}");
    }
    assert_eq!(
        status(Model::H100, ".reqnctapercluster 2", 3, None),
        CUDA_ERROR_INVALID_CLUSTER_SIZE
    );
    assert_eq!(status(Model::A100, "", 2, Some(2)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

#[test]
fn occupancy_follows_the_gpcs_and_the_multiprocessors() {
    let reach = |multiprocessors, sizes: &[u32]| -> Vec<u32> {
        let gpu = Gpu::build(Device::builder(Model::H100).multiprocessors(multiprocessors));
        let count = gpu
            .context
            .attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        assert_eq!(count, Ok(multiprocessors.min(132) as i32));
        let function = gpu.function(&Shape::block(32).module(""));
        let config = Config { shared: 200 << 10, ..Config::new(16, 32) };
        let (mut clusters, mut largest) = (0, 0);
        // SAFETY: the function is loaded, and the results go to locals.
        unsafe {
            use sys::CUfunction_attribute::*;
            sys::cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                200 << 10,
            );
            sys::cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                1,
            );
            config.with_raw(null_mut(), |raw| {
                sys::cuOccupancyMaxPotentialClusterSize(&mut largest, function, raw)
            });
            assert_eq!(largest as u32, multiprocessors.min(16));
            let blocks = |&size: &u32| {
                let config = Config { cluster: Some([size, 1, 1]), ..config };
                let status = config.with_raw(null_mut(), |raw| {
                    sys::cuOccupancyMaxActiveClusters(&mut clusters, function, raw)
                });
                assert_eq!(status, CUDA_SUCCESS);
                clusters as u32 * size
            };
            sizes.iter().map(blocks).collect()
        }
    };
    assert_eq!(reach(1000, &[1, 2, 8]), [132, 132, 120]);
    assert_eq!(reach(5, &[1, 2, 8]), [5, 4, 0]);
}

#[test]
fn a_peers_memory_takes_loads_stores_and_atomics() {
    assert_eq!(
        PAIR.run(&format!("{MAP} {SYNC} st.shared::cluster.u32 [%r8], %r10; {SYNC} {KEEP}")),
        of_peer()
    );
    let generic = format!(
        "{MAP} st.shared.u32 [%slot], %r10; {SYNC}
        cvt.u64.u32 %d0, %slot; cvta.shared.u64 %d0, %d0; mapa.u64 %d1, %d0, %r7; ld.u32 %r0, [%d1];
        getctarank.u64 %r1, %d1; setp.eq.u32 %p0, %r1, %r7;
        isspacep.shared %p1, %d0; isspacep.shared %p2, %d1; isspacep.shared::cluster %p3, %d1;
        and.pred %p0, %p0, %p1; and.pred %p0, %p0, !%p2; and.pred %p0, %p0, %p3;
        @%p0 st.global.u32 [%mine], %r0; {SYNC}"
    );
    assert_eq!(PAIR.run(&generic), of_peer());
    let sums = format!(
        "{MAP} st.shared.u32 [%slot], 0; {SYNC}
        red.shared::cluster.add.u32 [%r8], %r10; atom.relaxed.cluster.shared::cluster.add.u32 %r0, [%r8], 5;
        red.relaxed.cluster.shared.add.u32 [%slot], -5; {SYNC} {KEEP}"
    );
    assert_eq!(PAIR.run(&sums), of_peer());
}

#[test]
fn asynchronous_stores_and_copies_signal_the_peer() {
    let completion = "mbarrier::complete_tx::bytes";
    let bulk = |operation: &str| {
        format!(
            "@%first cp{operation}.async.bulk.shared::cluster.shared::cta.{completion}{} [%r8], [%tile+256], 256, [%r9];",
            if operation.is_empty() { "" } else { ".add.u32" }
        )
    };
    let sends = [
        (format!("st.async.weak.shared::cluster.{completion}.u32 [%r8], %r10, [%r9];"), 0),
        (
            format!(
                "red.async.relaxed.cluster.shared::cluster.{completion}.add.u32 [%r8], %r10, [%r9];"
            ),
            1000,
        ),
        (bulk(""), 0),
        (bulk(".reduce"), 1000),
    ];
    for (send, old) in sends {
        let body = format!(
            "{MAP} st.shared.u32 [%slot], 1000; st.shared.u32 [%slot+256], %r10; fence.proxy.async;
            @%first mbarrier.init.shared.b64 [%bar], 1; @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
            {SYNC}\n{send} // here\n$$\n{KEEP} // here\n{SYNC}"
        );
        let expected: Vec<_> = of_peer().iter().map(|index| index + old).collect();
        assert_eq!(PAIR.run(&body.replace("$$", &wait("%bar", "0"))), expected);
        PAIR.twins(&[AsyncCopyNotAwaited], &body, &wait("%bar", "0"), SYNC);
    }
}

#[test]
fn a_multicast_reaches_the_blocks_of_its_mask() {
    let shape = Shape { blocks: 4, threads: 32, directives: ".reqnctapercluster 4" };
    let body = format!(
        "st.shared.u32 [%slot], 0; fence.proxy.async; @%first mbarrier.init.shared.b64 [%bar], 1; {SYNC}
        setp.eq.and.u32 %p0, %b, 0, %first; mov.b16 %h0, $$;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%tile], [%out], 128, [%bar], %h0; // here
        and.b32 %r0, %b, 1; shl.b32 %r0, %r0, 7; @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], %r0;
        {} {SYNC} mad.wide.u32 %mine, %b, 128, %mine; {KEEP}",
        wait("%bar", "0")
    );
    let expected: Vec<_> = (0..128).map(|index| index / 32 % 2 * (1 + index % 32)).collect();
    assert_eq!(shape.run(&body.replace("$$", "10")), expected);
    shape.twins(&[InvalidOperand], &body, "10", "26");
}

#[test]
fn races_through_a_peers_memory_are_races() {
    let body = format!(
        "{MAP} st.shared.u32 [%slot], 7; @%first mbarrier.init.shared.b64 [%bar], 64; {SYNC}
        st.shared::cluster.u32 [%r8], %t; // here
        $$
        {KEEP} // here
        {SYNC}"
    );
    let relaxed = SYNC.replace("arrive", "arrive.relaxed");
    PAIR.twins(&[SharedRace], &body, SYNC, "bar.sync 0;");
    PAIR.twins(&[SharedRace], &body, &format!("fence.acq_rel.cluster; {relaxed}"), &relaxed);
    let signal = |scope| {
        format!(
            "mbarrier.arrive.release.{scope}.shared::cluster.b64 _, [%r9]; {}",
            wait("%bar", "0")
        )
    };
    assert_says(
        &PAIR.twins(&[SharedRace], &body, &signal("cluster"), &signal("cta")),
        "cluster scope",
    );
}

#[test]
fn a_peer_must_have_started_and_must_not_end_too_soon() {
    let store = "st.shared::cluster.u32 [%r8], %t;";
    PAIR.twins(
        &[PeerNotStarted],
        &format!("{MAP} $$\n{store} // here\n{SYNC}"),
        SYNC,
        "bar.sync 0;",
    );
    let init = "@%first mbarrier.init.shared.b64 [%bar], 64;";
    let arrive = "mbarrier.arrive.shared::cluster.b64 _, [%r9];";
    for (visit, good) in [(store, SYNC), (arrive, SYNC), (arrive, &wait("%bar", "0"))] {
        let body = format!("{MAP} {init} {SYNC}\n{visit} // here\n$$\nexit; // here");
        PAIR.twins(&[EarlyExit], &body, good, "barrier.cluster.arrive;");
    }
}

#[test]
fn an_address_must_be_in_a_block_that_the_instruction_can_reach() {
    let body = format!("{MAP} {SYNC}\nst.shared$$.u32 [%r8], %t; // here\n{SYNC}");
    PAIR.twins(&[OutOfBounds], &body, "::cluster", "::cta");
    let body = format!(
        "mad.lo.u32 %r0, %b, 256, %slot; mapa.shared::cluster.u32 %r0, %r0, $$; {SYNC}\nst.shared::cluster.u32 [%r0], %t; // here\n{SYNC}"
    );
    assert_says(&PAIR.twins(&[OutOfBounds], &body, "1", "2"), "rank 2, in a cluster of 2");
}

#[test]
fn each_warp_arrives_once_before_it_waits() {
    let fault =
        PAIR.twins(&[Deadlock], "$$\nbarrier.cluster.wait; // here", "barrier.cluster.arrive;", "");
    assert_says(&fault, "the cluster's barrier lacks 4 warps");
    let twice =
        "barrier.cluster.arrive; $$\nbarrier.cluster.arrive; // here\nbarrier.cluster.wait;";
    PAIR.twins(&[DivergentBarrier], twice, "barrier.cluster.wait;", "");
    let without_one =
        format!("setp.eq.u32 %p0, %b, 0; @%p0 exit; {SYNC} {SYNC} st.global.u32 [%mine], 0;");
    assert_eq!(PAIR.run(&without_one)[63..65], [0, 65]);
}
