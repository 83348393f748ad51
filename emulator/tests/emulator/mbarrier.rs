//! mbarriers, and the mistakes that they invite.

use tilebake_emulator::FaultKind::*;

use crate::harness::wait;
use crate::twins::{Shape, assert_says};

const TWO_WARPS: Shape = Shape::block(64);

fn init(count: &str) -> String {
    format!("@%first mbarrier.init.shared.b64 [%bar], {count}; bar.sync 0;")
}

/// Each thread reads the slot of its twin in the other warp.
const READ_TWIN: &str =
    "xor.b32 %r0, %slot, 128; ld.shared.u32 %r1, [%r0]; st.global.u32 [%mine], %r1;";

#[test]
fn every_form_of_wait_orders_memory_over_several_phases() {
    let tests = [
        "mbarrier.test_wait.shared.b64 %p0, [%bar], %d0;",
        "mbarrier.try_wait.acquire.cluster.shared::cta.b64 %p0, [%bar], %d0, 100;",
        "mbarrier.test_wait.parity.b64 %p0, [%d1], PARITY;",
        "mbarrier.try_wait.parity.relaxed.cta.shared.b64 %p0, [%bar], PARITY; fence.acquire.cta;",
    ];
    for test in tests {
        let meet = |parity| {
            let test = test.replace("PARITY", parity);
            format!("mbarrier.arrive.shared.b64 %d0, [%bar]; {{ SPIN: {test} @!%p0 bra SPIN; }}")
        };
        let body = format!(
            "{} cvta.shared.u64 %d1, bars; mov.u32 %r1, %t; mov.u32 %r2, 0;
            ROUND: add.u32 %r1, %r1, 100; st.shared.u32 [%slot], %r1;
            {} {READ_TWIN} {}
            add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 3; @%p1 bra ROUND;",
            init("64"),
            meet("0"),
            meet("1"),
        );
        assert_eq!(TWO_WARPS.run(&body), (0..64).map(|t| 300 + (t ^ 32)).collect::<Vec<_>>());
    }
}

#[test]
fn counts_drops_and_bytes_decide_when_a_phase_ends() {
    let test = |word: u32, parity: u32| {
        format!(
            "mbarrier.test_wait.parity.shared.b64 %p0, [%bar], {parity}; selp.u32 %r0, 1, 0, %p0; st.global.u32 [%out+{}], %r0;",
            4 * word
        )
    };
    let body = [
        "@!%first exit; mbarrier.init.shared.b64 [%bar], 5;",
        &test(0, 1),
        "mbarrier.arrive.noComplete.shared.b64 %d0, [%bar], 2; mbarrier.pending_count.b64 %r0, %d0;
        st.global.u32 [%out+4], %r0; mbarrier.expect_tx.shared.b64 [%bar], 40;
        mbarrier.arrive_drop.shared.b64 _, [%bar], 2; mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2;",
        &test(2, 0),
        "mbarrier.complete_tx.relaxed.cta.shared.b64 [%bar], 42;",
        &test(3, 0),
        "mbarrier.arrive.shared.b64 _, [%bar], 2;",
        &test(4, 1),
        "mbarrier.arrive.shared.b64 _, [%bar];",
        &test(5, 1),
    ];
    assert_eq!(Shape::block(6).run(&body.concat()), [1, 5, 0, 1, 0, 1]);
}

#[test]
fn a_lane_that_waits_lets_the_rest_of_its_warp_arrive() {
    let body = format!(
        "{} @!%first bra ARRIVE; {} st.global.u32 [%out], 7; ret;
        ARRIVE: mbarrier.arrive.shared.b64 _, [%bar];",
        init("31"),
        wait("%bar", "0")
    );
    assert_eq!(Shape::block(32).run(&body)[..2], [7, 2]);
}

#[test]
fn a_relaxed_arrival_publishes_only_what_a_fence_released() {
    let body = format!(
        "{} st.shared.u32 [%slot], %t; // here
        $$ mbarrier.arrive.relaxed.cta.shared.b64 _, [%bar]; {}
        {READ_TWIN} // here",
        init("64"),
        wait("%bar", "0")
    );
    TWO_WARPS.twins(&[SharedRace], &body, "fence.acq_rel.cta;", "");
}

#[test]
fn it_can_track_asynchronous_copies() {
    let forms = [
        "cp.async.mbarrier.arrive.noinc.shared.b64 [%bar];",
        "cp.async.mbarrier.arrive.shared.b64 [%bar]; mbarrier.arrive.shared.b64 _, [%bar];",
    ];
    let body = format!(
        "{}\ncp.async.ca.shared.global [%slot], [%mine], 4; // here\n$$ {}\n{READ_TWIN} // here",
        init("64"),
        wait("%bar", "0")
    );
    for form in forms {
        let expected: Vec<_> = (0..64).map(|t| 1 + (t ^ 32)).collect();
        assert_eq!(TWO_WARPS.run(&body.replace("$$", form)), expected);
        TWO_WARPS.twins(
            &[AsyncCopyNotAwaited],
            &body,
            form,
            "mbarrier.arrive.shared.b64 _, [%bar];",
        );
    }
    let awaited = body.replace(&wait("%bar", "0"), "cp.async.wait_all; bar.sync 0;");
    assert_eq!(TWO_WARPS.run(&awaited.replace("$$", forms[0]))[0], 33);
}

#[test]
fn it_must_be_initialised_and_left_alone() {
    let arrive = "mbarrier.arrive.shared.b64 _, [%bar]; // here";
    TWO_WARPS.twins(&[InvalidMbarrier], &format!("$$\n{arrive}"), &init("64"), "");
    let unordered = format!("@%first mbarrier.init.shared.b64 [%bar], 64; $$\n{arrive}");
    TWO_WARPS.twins(&[InvalidMbarrier], &unordered, "bar.sync 0;", "bar.warp.sync -1;");
    let invalidate = "@%first mbarrier.inval.shared.b64 [%bar]; bar.sync 0;";
    TWO_WARPS.twins(&[InvalidMbarrier], &format!("{} $$\n{arrive}", init("64")), "", invalidate);
    for reuse in
        ["@%first st.shared.u32 [%bar+4], 0;", "@%first mbarrier.init.shared.b64 [%bar], 1;"]
    {
        TWO_WARPS.twins(
            &[InvalidMbarrier],
            &format!("{} $$\n{reuse} // here", init("1")),
            invalidate,
            "",
        );
    }
    TWO_WARPS.twins(
        &[Misaligned],
        "@%first mbarrier.init.shared.b64 [%bar+$$], 1; // here",
        "8",
        "4",
    );
    let counted = "mov.u32 %r0, $$; @%first mbarrier.init.shared.b64 [%bar], %r0; // here";
    TWO_WARPS.twins(&[InvalidOperand], counted, "1", "0");
    let excess =
        format!("{}\n@%first mbarrier.arrive.shared.b64 _, [%bar], $$; // here", init("2"));
    TWO_WARPS.twins(&[InvalidMbarrier], &excess, "2", "3");
}

#[test]
fn a_phase_that_nobody_awaited_or_may_be_mistaken_is_a_fault() {
    let arrive = "mbarrier.arrive.shared.b64 _, [%bar];";
    TWO_WARPS.twins(&[WrongPhase], &format!("{}\n{arrive} // here", init("$$")), "64", "32");
    // The second warp waits for phase 1, but its test also passes before phase 0 is complete.
    let body = format!(
        "{} setp.ge.u32 %p1, %t, 32; @%p1 bra LATE;
        {arrive} {} $$ {arrive} st.volatile.shared.u32 [%tile], 1; ret;
        LATE: $$ FLAG: ld.volatile.shared.u32 %r0, [%tile]; setp.eq.u32 %p0, %r0, 0; @%p0 bra FLAG;
        {} // here",
        format_args!("st.volatile.shared.u32 [%tile], 0; {}", init("32")),
        wait("%bar", "0"),
        wait("%bar", "1"),
    );
    TWO_WARPS.twins(&[WrongPhase], &body, "barrier.sync 1, 64;", "");
    let parity = format!("{} mov.u32 %r0, $$;\n{} // here", init("1"), wait("%bar", "%r0"));
    TWO_WARPS.twins(&[WrongPhase], &parity, "1", "3");
}

#[test]
fn a_hang_says_who_waits_on_what() {
    let body = format!(
        "{} setp.ge.u32 %p1, %t, 32; @%p1 bra MEET;
        mbarrier.arrive.shared.b64 _, [%bar];
        {} // here
        MEET:
        barrier.sync 3; // here",
        init("$$"),
        wait("%bar", "0")
    );
    let fault = TWO_WARPS.twins(&[Deadlock], &body, "32", "33");
    assert_says(&fault, "phase 0 of the mbarrier at shared offset 4096 lacks 1 of its 33 arrivals");
    assert_says(&fault, "thread (32, 0, 0), where barrier 3 has 32 of its 64 threads");
}
