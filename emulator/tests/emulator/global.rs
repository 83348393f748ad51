//! Blocks that pass data through global memory.

use tilebake_emulator::FaultKind::*;
use tilebake_emulator::{Device, Model, Schedule};

use crate::harness::{Gpu, schedules};
use crate::twins::{Shape, assert_says};

const GRID: Shape = Shape { blocks: 4, threads: 64, directives: "" };

/// The buffer's last word, which holds 256, is a flag.
const FLAG: &str = "[%out+1020]";

/// Each block in turn adds one to the first 64 words. `acquire` reads the flag into `%r0`, and
/// `release` makes it `%r1`.
fn turnstile(acquire: &str, release: &str) -> String {
    format!(
        "add.u32 %r1, %b, 256; @!%first bra ENTER;
        SPIN: {acquire} setp.ne.u32 %p0, %r0, %r1; @%p0 nanosleep.u32 20; @%p0 bra SPIN;
        ENTER: bar.sync 0;
        ld.global.cg.u32 %r2, [%mine]; add.u32 %r2, %r2, 1; st.global.cg.u32 [%mine], %r2; // here
        BEFORE add.u32 %r1, %r1, 1; @!%first exit; {release}"
    )
    .replace("FLAG", FLAG)
}

const ACQUIRE: &str = "ld.acquire.gpu.global.u32 %r0, FLAG;";
const RELEASE: &str = "st.release.gpu.global.u32 FLAG, %r1;";

#[test]
fn every_release_and_acquire_pattern_orders_blocks() {
    let patterns = [
        (ACQUIRE, RELEASE),
        (
            "ld.relaxed.gpu.u32 %r0, FLAG; fence.acq_rel.gpu;",
            "fence.acq_rel.gpu; st.relaxed.gpu.u32 FLAG, %r1;",
        ),
        (
            "ld.volatile.global.u32 %r0, FLAG; membar.gl;",
            "membar.gl; atom.global.exch.b32 %r0, FLAG, %r1;",
        ),
        (
            "atom.acq_rel.gpu.global.add.u32 %r0, FLAG, 0;",
            "red.release.gpu.global.add.u32 FLAG, 1;",
        ),
        (
            "ld.acquire.sys.global.v2.u32 {%r3, %r0}, [%out+1016];",
            "atom.acq_rel.gpu.global.inc.u32 %r0, FLAG, 999;",
        ),
    ];
    for (acquire, release) in patterns {
        let words = GRID.run(&turnstile(acquire, release).replace("BEFORE", "bar.sync 0;"));
        assert_eq!((&words[..64], words[255]), (&(5..69).collect::<Vec<_>>()[..], 260));
    }
}

#[test]
fn a_chain_that_lacks_a_link_is_a_race() {
    let whole = |acquire, release| turnstile(acquire, release).replace("BEFORE", "bar.sync 0;");
    let (acquire, release) = ("ld.$$.global.u32 %r0, FLAG;", "st.$$.global.u32 FLAG, %r1;");
    GRID.twins(&[GlobalRace], &whole(acquire, RELEASE), "acquire.gpu", "relaxed.gpu");
    GRID.twins(&[GlobalRace], &whole(ACQUIRE, release), "release.gpu", "relaxed.gpu");
    let fenced = "fence.acq_rel.$$; st.relaxed.gpu.u32 FLAG, %r1;";
    GRID.twins(&[GlobalRace], &whole(ACQUIRE, fenced), "gpu", "cta");
    let fenced = "ld.relaxed.gpu.u32 %r0, FLAG; fence.acq_rel.$$;";
    GRID.twins(&[GlobalRace], &whole(fenced, RELEASE), "gpu", "cta");
    // With no barrier, the release covers only the first warp's part.
    let body = turnstile(ACQUIRE, RELEASE).replace("BEFORE", "$$");
    assert_says(&GRID.twins(&[GlobalRace], &body, "bar.sync 0;", ""), "by another block");
}

#[test]
fn a_chain_may_pass_through_other_blocks_and_flags() {
    // Block `b` waits for word `b` to be 0, and only the last reads what the first wrote.
    let body = "@!%first exit; mad.wide.u32 %d0, %b, 4, %out; setp.eq.u32 %p0, %b, 0; setp.eq.u32 %p1, %b, 3;
        @%p0 st.global.u32 [%out+64], 77; // here
        @%p0 bra PASS;
        SPIN: ld.relaxed.gpu.u32 %r0, [%d0]; setp.ne.u32 %p2, %r0, 0; @%p2 bra SPIN;
        setp.ne.u32 %p3, %b, $$; @%p3 fence.acq_rel.gpu;
        @%p1 ld.global.u32 %r0, [%out+64]; @%p1 st.global.u32 [%out], %r0; // here
        PASS: st.release.gpu.u32 [%d0+4], 0;";
    assert_eq!(GRID.run(&body.replace("$$", "9"))[0], 77);
    GRID.twins(&[GlobalRace], body, "9", "2");
}

#[test]
fn the_last_block_to_arrive_may_sum_the_parts() {
    let shape = Shape { blocks: 200, threads: 2, directives: "" };
    let body = "@!%first exit; mad.wide.u32 %d0, %b, 4, %out;
        st.global.u32 [%d0+4], %b; // here
        atom.$$.gpu.global.inc.u32 %r0, [%out], 999; setp.ne.u32 %p0, %r0, 200; @%p0 exit;
        mov.u32 %r1, 0; mov.u64 %d0, %out; add.u64 %d1, %out, 800;
        SUM: ld.global.u32 %r0, [%d0+4]; // here
        add.u32 %r1, %r1, %r0; add.u64 %d0, %d0, 4; setp.lt.u64 %p0, %d0, %d1; @%p0 bra SUM;
        st.global.u32 [%out], %r1;";
    assert_eq!(shape.run(&body.replace("$$", "acq_rel"))[0], 199 * 200 / 2);
    shape.twins(&[GlobalRace], body, "acq_rel", "release");
}

#[test]
fn conflicts_are_exact_to_the_byte() {
    let place = "@!%first exit; mad.wide.u32 %d0, %b, $$, %out;\n";
    GRID.twins(&[GlobalRace], &format!("{place}st.global.u8 [%d0], 0; // here"), "1", "0");
    let read_next = "ld.global.u8 %r0, [%d0+1]; // here\nst.global.u8 [%d0], 0; // here";
    GRID.twins(&[GlobalRace], &format!("{place}{read_next}"), "2", "1");
    GRID.twins(&[GlobalRace], "red.relaxed.$$.global.add.u32 [%mine], 1; // here", "gpu", "cta");
}

#[test]
fn the_barrier_of_a_cluster_orders_its_blocks() {
    let shape = Shape { directives: ".reqnctapercluster 4", ..GRID };
    let body =
        "mad.wide.u32 %d0, %b, 256, %mine; xor.b32 %r0, %b, 1; mad.wide.u32 %d1, %r0, 256, %mine;
        st.global.u32 [%d0], 0; // here
        barrier.cluster.arrive.$$; barrier.cluster.wait;
        ld.global.u32 %r0, [%d1]; // here";
    shape.twins(&[GlobalRace], body, "release", "relaxed");
}

#[test]
fn a_bulk_store_must_be_complete_before_it_is_released() {
    let body = format!(
        "st.shared.u32 [%slot], %t; fence.proxy.async; bar.sync 0; @!%first exit;
        setp.ne.u32 %p0, %b, 0; @%p0 bra SPIN;
        cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 256; // here
        cp.async.bulk.commit_group; cp.async.bulk.$$ 0; st.release.gpu.u32 {FLAG}, 0; exit;
        SPIN: ld.acquire.gpu.u32 %r0, {FLAG}; setp.ne.u32 %p0, %r0, 0; @%p0 bra SPIN;
        ld.global.u32 %r0, [%out+8]; // here"
    );
    assert_says(
        &GRID.twins(&[GlobalRace], &body, "wait_group", "wait_group.read"),
        "without `.read`",
    );
}

#[test]
fn blocks_start_in_several_orders() {
    let body = "atom.global.add.u32 %r0, [%out], 1; mad.wide.u32 %d0, %r0, 4, %out; st.global.u32 [%d0+4], %b;";
    let orders = schedules().map(|schedule| {
        let gpu = Gpu::scheduled(Model::H100, schedule);
        gpu.run(gpu.function(&GRID.module(body)), 7, 1, &[0; 8]).unwrap()[1..].to_vec()
    });
    let orders: std::collections::BTreeSet<_> = orders.collect();
    assert!(orders.len() >= 4 && orders.contains(&vec![0, 1, 2, 3, 4, 5, 6]));
    assert!(orders.contains(&vec![6, 5, 4, 3, 2, 1, 0]));
}

#[test]
fn waiting_for_a_block_that_is_not_resident_is_reported() {
    let ptx = GRID.module(&turnstile(ACQUIRE, RELEASE).replace("BEFORE", "bar.sync 0;"));
    let run = |multiprocessors| {
        let builder = Device::builder(Model::H100).schedule(Schedule::seeded(1));
        let gpu = Gpu::build(builder.multiprocessors(multiprocessors));
        // Two such blocks fill a multiprocessor.
        let ptx = ptx.replace("ld.global.cg", "setp.ge.u32 %p0, %t, 64; @%p0 exit; ld.global.cg");
        gpu.run(gpu.function(&ptx), 4, 1024, &GRID.words())
    };
    assert_eq!(run(2).unwrap()[255], 260);
    let fault = run(1).unwrap_err();
    assert_eq!(fault.kind(), Deadlock);
    assert_says(&fault, "2 blocks cannot start, since only 2 are resident at once");
}

#[test]
fn bytes_read_are_counted_for_each_allocation() {
    let body = "ld.global.u64 %d0, [%out]; mad.wide.u32 %d1, %t, 16, %d0; mad.lo.u32 %r0, %t, 16, %tile;
        ld.global.nc.v2.u32 {%r1, %r2}, [%d1]; ld.u8 %r1, [%d0]; st.global.u32 [%d1], 0;
        cp.async.cg.shared.global [%r0], [%d1], 16, 3; cp.async.wait_all; atom.global.add.u32 %r1, [%d1], 1;";
    let gpu = Gpu::new(Model::H100);
    let weights = gpu.stream.alloc_zeros::<u8>(1024).unwrap();
    let pointer = gpu.stream.clone_htod(&[gpu.address(&weights)]).unwrap();
    gpu.launch(gpu.function(&GRID.module(body)), [1; 3], [64, 1, 1], 0, &[gpu.address(&pointer)]);
    let counters = gpu.device.take_counters();
    let from = [gpu.address(&pointer), gpu.address(&weights) + 1023, gpu.address(&weights) + 1024];
    assert_eq!(
        from.map(|address| counters.bytes_read_from(address)),
        [2 * 8, 64 * (8 + 3 + 4) + 2, 0]
    );
}
