//! Bulk copies and reductions of plain ranges.

use tilebake_emulator::FaultKind::*;
use tilebake_emulator::{Model, Schedule};

use crate::harness::{Gpu, wait};
use crate::twins::{Shape, assert_says};

const TWO_WARPS: Shape = Shape::block(64);
const INIT: &str = "@%first mbarrier.init.shared.b64 [%bar], 1; bar.sync 0;";
const LOAD: &str = "@%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
const STORE: &str = "@%first cp.async.bulk.global.shared::cta.bulk_group";
const STAGE: &str = "st.shared.u32 [%slot], %t; fence.proxy.async; bar.sync 0;";
const DRAIN: &str = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;";

fn expect(bytes: &str) -> String {
    format!("{INIT} @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {bytes};")
}

#[test]
fn data_goes_in_and_out_and_is_counted() {
    let body = format!(
        "cp.async.bulk.prefetch.L2.global [%out], 256;
        {} {LOAD} [%tile], [%out+128], 128, [%bar]; {}
        {STORE} [%out+16], [%tile+32], 48; {DRAIN}",
        expect("128"),
        wait("%bar", "0")
    );
    let mut expected = TWO_WARPS.words();
    expected.copy_within(40..52, 4);
    assert_eq!(TWO_WARPS.run(&body), expected);
    let gpu = Gpu::new(Model::H100);
    gpu.run(gpu.function(&TWO_WARPS.module(&body)), 1, 64, &expected).unwrap();
    let counters = gpu.device.take_counters();
    assert_eq!((counters.bulk_bytes_read(), counters.bulk_bytes_written()), (128, 48));
}

#[test]
fn reductions_from_many_blocks_add_up() {
    let shape = Shape { blocks: 5, ..TWO_WARPS };
    let body = format!(
        "{STAGE} @%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [%tile], 256; {DRAIN}"
    );
    assert_eq!(shape.run(&body)[..64], (0..64).map(|t| 1 + 6 * t).collect::<Vec<_>>());
}

#[test]
fn a_store_lands_as_early_or_as_late_as_the_schedule_says() {
    let outcome = |seed, wait: &str| {
        let body = format!(
            "{STAGE} @!%first exit; {STORE} [%out], [%tile+16], 16; cp.async.bulk.commit_group;
            cp.async.bulk.{wait} 0; ld.global.u32 %r0, [%out]; st.global.u32 [%out+16], %r0;"
        );
        let gpu = Gpu::scheduled(Model::H100, Schedule::seeded(seed));
        gpu.run(gpu.function(&TWO_WARPS.module(&body)), 1, 64, &[9; 5]).unwrap()
    };
    assert_eq!(outcome(0, "wait_group.read"), [4, 5, 6, 7, 4]);
    assert_eq!(outcome(1, "wait_group.read"), [4, 5, 6, 7, 9]);
    assert_eq!(outcome(1, "wait_group"), [4, 5, 6, 7, 4]);
}

#[test]
fn a_destination_is_held_until_its_phase_is_seen_to_end() {
    let copy =
        format!("{}\n{LOAD} [%tile], [%out], 256, [%bar]; // here\nbar.sync 0; $$", expect("256"));
    for access in ["ld.shared.u32 %r0, [%slot];", "st.shared.u32 [%slot], 0;"] {
        let body = format!("{copy}\n{access} // here");
        TWO_WARPS.twins(&[AsyncCopyNotAwaited], &body, &wait("%bar", "0"), "");
    }
    TWO_WARPS.twins(&[EarlyExit], &format!("{copy}\nexit; // here"), &wait("%bar", "0"), "");
    let overwrite = format!(
        "st.shared.u32 [%slot], 0; // here
        $$ {}\n{LOAD} [%tile], [%out], 256, [%bar]; // here\n{}",
        expect("256"),
        wait("%bar", "0")
    );
    TWO_WARPS.twins(&[MissingProxyFence], &overwrite, "fence.proxy.async;", "");
}

#[test]
fn the_expected_bytes_must_be_those_that_come() {
    let body = format!(
        "{}
        {LOAD} [%tile], [%out], 128, [%bar]; // or here
        {LOAD} [%tile+128], [%out], 128, [%bar]; // or here
        {} // or here",
        expect("$$"),
        wait("%bar", "0")
    );
    assert_says(
        &TWO_WARPS.twins(&[WrongByteCount], &body, "256", "240"),
        "16 bytes more than it expects",
    );
    assert_says(
        &TWO_WARPS.twins(&[Deadlock], &body, "256", "272"),
        "0 of its 1 arrivals and 16 expected bytes",
    );
    // Under a late schedule the block ends before the second copy lands.
    let ended = format!("{body}\nexit; // or here");
    assert_says(
        &TWO_WARPS.twins(&[WrongByteCount, EarlyExit], &ended, "256", "128"),
        "expected too few",
    );
}

#[test]
fn a_source_is_held_until_its_group_has_been_read() {
    let body = format!(
        "{STAGE}
        {STORE} [%out], [%tile], 128; // here
        cp.async.bulk.commit_group; {STORE} [%out+128], [%tile+128], 128; cp.async.bulk.commit_group;
        $$ setp.eq.u32 %p0, %t, 33;
        @%p0 st.shared.u32 [%tile], 0; // here
        {DRAIN}"
    );
    let good = "cp.async.bulk.wait_group.read 1; bar.sync 0;";
    TWO_WARPS.twins(&[AsyncCopyNotAwaited], &body, good, &good.replace('1', "2"));
    TWO_WARPS.twins(
        &[AsyncCopyNotAwaited],
        &body,
        good,
        "bar.sync 0; cp.async.bulk.wait_group.read 1;",
    );
    let body = format!("{STAGE}\n{STORE} [%out], [%tile], 256; // here\n$$\nexit; // here");
    TWO_WARPS.twins(&[EarlyExit], &body, DRAIN, "cp.async.bulk.wait_group.read 0;");
}

#[test]
fn addresses_and_sizes_are_checked() {
    let store =
        |operands: &str| format!("{STAGE} mov.u32 %r0, $$;\n{STORE} {operands}; // here\n{DRAIN}");
    TWO_WARPS.twins(&[Misaligned], &store("[%out+$$], [%tile], 32"), "16", "8");
    TWO_WARPS.twins(&[Misaligned], &store("[%out], [%tile+$$], 32"), "16", "8");
    TWO_WARPS.twins(&[Misaligned], &store("[%out], [%tile], %r0"), "0", "24");
    TWO_WARPS.twins(&[OutOfBounds], &store("[%out], [%tile], %r0"), "256", "272");
    TWO_WARPS.twins(&[OutOfBounds], &store("[%out], [%tile], %r0"), "256", "-16");
    TWO_WARPS.twins(&[Uninitialized], &store("[%out], [%tile+$$], 32"), "224", "240");
}
