//! Every check, on a kernel broken on purpose and on its correct twin.

use cudarc::driver::sys::CUresult;
use tilebake_emulator::FaultKind::{self, *};
use tilebake_emulator::Model;

use crate::harness::{Gpu, line_of, module};
use crate::twins::Shape;

#[track_caller]
fn twins(kind: FaultKind, body: &str, good: &str, bad: &str) {
    Shape::block(64).twins(&[kind], body, good, bad);
}

#[test]
fn bounds_are_exact_to_the_byte() {
    twins(OutOfBounds, "ld.global.u8 %r0, [%out+$$]; // here", "255", "256");
    twins(OutOfBounds, "st.global.u8 [%out+$$], 1; // here", "0", "-1");
    twins(OutOfBounds, "st.shared.u8 [%tile+$$], 1; // here", "4095", "4096");
    twins(OutOfBounds, "st.shared.u8 [%tile+$$], 1; // here", "0", "-1");
    twins(OutOfBounds, "red.global.add.u32 [%mine+$$], 1; // here", "0", "4");
    twins(OutOfBounds, ".local .b8 own[5];\nst.local.u8 [own+$$], 1; // here", "4", "5");
    twins(OutOfBounds, "ld.param.u32 %r0, [buffer+$$]; // here", "4", "8");
}

#[test]
fn an_address_register_must_have_been_set() {
    twins(OutOfBounds, "$$\nld.global.u32 %r0, [%d0]; // here", "mov.b64 %d0, %out;", "");
}

#[test]
fn accesses_are_aligned_to_their_whole_size() {
    twins(Misaligned, "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%out+$$]; // here", "16", "8");
    twins(Misaligned, "st.shared.u16 [%slot+$$], 1; // here", "2", "1");
    let copy = "mad.lo.u32 %r0, %t, 16, %tile;\ncp.async.cg.shared.global [%r0], [%out+$$], 16, 0; // here";
    twins(Misaligned, copy, "4096", "4");
}

#[test]
fn a_copy_reads_only_its_source_size() {
    let body = "mad.lo.u32 %r0, %t, 16, %tile;
        mov.u32 %r1, $$;
        cp.async.cg.shared.global [%r0], [%out+256], 16, %r1; // here";
    twins(OutOfBounds, body, "0", "1");
    twins(InvalidOperand, body, "0", "17");
}

#[test]
fn shared_and_local_memory_start_unwritten() {
    twins(
        Uninitialized,
        "st.shared.$$ [%slot], 1;\nld.shared.u32 %r0, [%slot]; // here",
        "u32",
        "u16",
    );
    let local = ".local .b32 own[2];\nst.local.u32 [own], 1;\nld.local.u32 %r0, [own+$$]; // here";
    twins(Uninitialized, local, "0", "4");
}

#[test]
fn global_memory_starts_unwritten() {
    for (store, expected) in [("u32", None), ("u16", Some(Uninitialized))] {
        let ptx =
            module(&format!("st.global.{store} [%mine], 7;\nld.global.u32 %r0, [%mine]; // here"));
        let gpu = Gpu::new(Model::H100);
        // SAFETY: the host never reads the buffer.
        let buffer = unsafe { gpu.stream.alloc::<u32>(32) }.unwrap();
        gpu.launch(gpu.function(&ptx), [1; 3], [32, 1, 1], 0, &[gpu.address(&buffer)]);
        let found = gpu.device.fault().map(|fault| (fault.kind(), fault.line()));
        assert_eq!(found, expected.map(|kind| (kind, line_of(&ptx, "// here"))));
    }
}

/// Writes every thread's slot, and points `%r0` at that of thread `%t ^ distance`.
fn neighbour(distance: u32) -> String {
    format!("xor.b32 %r0, %slot, {};\nst.shared.u32 [%slot], 0;\nbar.sync 0;", 4 * distance)
}

#[test]
fn warps_race_without_a_barrier() {
    let accesses = ["st.shared.u32 [%slot], %t;", "ld.shared.u32 %r1, [%r0];"];
    for [first, second] in [accesses, [accesses[1], accesses[0]]] {
        let body = format!("{}\n{first} // here\n$$\n{second} // here", neighbour(32));
        twins(SharedRace, &body, "bar.sync 0;", "");
        twins(SharedRace, &body, "barrier.sync 3, 64;", "bar.warp.sync -1;");
        twins(SharedRace, &body, "bar.sync 0;", "membar.cta;");
    }
}

#[test]
fn lanes_race_without_a_warp_barrier() {
    let body = format!(
        "{}\nst.shared.u32 [%slot], %t; // here\n$$\nld.shared.u32 %r1, [%r0]; // here",
        neighbour(16)
    );
    twins(SharedRace, &body, "bar.warp.sync -1;", "");
    twins(SharedRace, &body, "bar.sync 0;", "shfl.sync.idx.b32 %r2, %t, 0, 31, -1;");
    let pairs = "and.b32 %r3, %t, 15; shl.b32 %r3, 0x10001, %r3; bar.warp.sync %r3;";
    let halves = "and.b32 %r3, %t, 16; shl.b32 %r3, 0xffff, %r3; bar.warp.sync %r3;";
    twins(SharedRace, &body, pairs, halves);
}

#[test]
fn unordered_writes_must_agree() {
    twins(SharedRace, "st.shared.u32 [%tile], $$; // here", "7", "%t");
    twins(SharedRace, "$$.u32 [%tile], %t; // here", "st.volatile.shared", "st.shared");
}

#[test]
fn different_bytes_of_a_word_do_not_race() {
    twins(
        SharedRace,
        "shr.u32 %r0, %t, $$; add.u32 %r0, %r0, %tile;\nst.shared.u8 [%r0], %t; // here",
        "0",
        "1",
    );
}

#[test]
fn an_atomic_races_with_a_plain_read() {
    let body = "st.shared.u32 [%tile], 0; bar.sync 0;
        red.shared.add.u32 [%tile], 1; // here
        $$
        ld.shared.u32 %r0, [%tile]; // here";
    twins(SharedRace, body, "bar.sync 0;", "");
}

#[test]
fn a_flag_orders_only_with_release_and_acquire() {
    let body = |store: &str, load: &str| {
        format!(
            "st.shared.v2.u32 [%tile], {{0, 0}}; bar.sync 0;
            setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32;
            @%p0 st.shared.u32 [%tile], 5; // here
            @%p0 {store}.shared.u32 [%tile+4], 1;
            @%p1 ret;
            WAIT: {load}.shared.u32 %r0, [%tile+4]; setp.eq.u32 %p2, %r0, 0; @%p2 bra WAIT;
            {}
            ld.shared.u32 %r1, [%tile]; // here",
            if load == "ld.volatile" { "membar.cta;" } else { "" }
        )
    };
    twins(SharedRace, &body("$$", "ld.acquire.cta"), "st.release.cta", "st.relaxed.cta");
    let fenced = body("membar.cta; @%p0 st.volatile", "ld.volatile");
    let one_way = fenced.replace("membar.cta;\n", "fence.$$.cta;\n");
    twins(SharedRace, &one_way, "acquire", "release");
    twins(SharedRace, &body("st.release.cta", "$$"), "ld.acquire.cta", "ld.relaxed.cta");
    twins(
        SharedRace,
        &body("$$ @%p0 st.volatile", "ld.volatile"),
        "membar.cta;",
        "mov.b32 %r5, 0;",
    );
}

#[test]
fn ldmatrix_reads_for_the_whole_warp() {
    let body = "mad.lo.u32 %r0, %t, 16, %tile;
        st.shared.v4.u32 [%r0], {%t, %t, %t, %t}; // here
        $$
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [%r0]; // here
        st.shared.u32 [%r0], 0;";
    twins(SharedRace, body, "bar.warp.sync -1;", "");
}

const COPY: &str = "cp.async.ca.shared.global [%slot], [%mine], 4; // here";

#[test]
fn a_thread_waits_for_its_own_copy() {
    let body = format!("{COPY}\n$$\nld.shared.u32 %r0, [%slot]; // here");
    let commit = "cp.async.commit_group;";
    twins(AsyncCopyNotAwaited, &body, "cp.async.wait_all;", "bar.sync 0;");
    twins(
        AsyncCopyNotAwaited,
        &body,
        &format!("{commit} cp.async.wait_group 0;"),
        "cp.async.wait_group 0;",
    );
    // An empty group counts like any other.
    let (two_groups, one_group) = (
        format!("{commit} {commit} cp.async.wait_group 1;"),
        format!("{commit} cp.async.wait_group 1;"),
    );
    twins(AsyncCopyNotAwaited, &body, &two_groups, &one_group);
}

#[test]
fn a_copy_in_flight_cannot_be_overwritten() {
    let body = format!("{COPY}\n$$\nst.shared.u32 [%slot], 0; // here");
    twins(AsyncCopyNotAwaited, &body, "cp.async.wait_all;", "");
    twins(AsyncCopyNotAwaited, &format!("{COPY}\n$$\n{COPY}"), "cp.async.wait_all;", "");
}

#[test]
fn others_need_the_wait_and_then_a_barrier() {
    let body = format!("xor.b32 %r0, %slot, 128;\n{COPY}\n$$\nld.shared.u32 %r1, [%r0]; // here");
    twins(
        AsyncCopyNotAwaited,
        &body,
        "cp.async.wait_all; bar.sync 0;",
        "bar.sync 0; cp.async.wait_all;",
    );
}

#[test]
fn a_copy_cannot_overwrite_what_another_warp_may_still_read() {
    // The second warp only reads. The flag makes it go first, but does not order its read.
    let body = format!(
        "{}
        setp.lt.u32 %p0, %t, 32;
        @!%p0 ld.shared.u32 %r1, [%r0]; // here
        @!%p0 st.volatile.shared.u32 [%tile+128], 1;
        WAIT: ld.volatile.shared.u32 %r2, [%tile+128]; setp.eq.u32 %p1, %r2, 0; @%p1 bra WAIT;
        $$
        @%p0 {COPY}",
        neighbour(32)
    );
    twins(SharedRace, &body, "bar.sync 0;", "");
}

#[test]
fn aligned_barriers_are_reached_together() {
    twins(DivergentBarrier, "setp.lt.u32 %p0, %t, $$;\n@%p0 bar.sync 0; // here", "64", "16");
    let either = "setp.lt.u32 %p0, %t, SPLIT; @%p0 bra ELSE;
        $$ 0; // here
        bra END;
        ELSE: $$ 0; // here
        END:";
    for split in ["16", "32"] {
        twins(DivergentBarrier, &either.replace("SPLIT", split), "barrier.sync", "bar.sync");
    }
}

#[test]
fn threads_may_exit_before_a_barrier_but_not_skip_it() {
    let body = "setp.ge.u32 %p0, %t, SPLIT; @%p0 $$;
        bar.sync 0; // here
        AFTER: st.global.u32 [%mine], 1; // here";
    for split in ["16", "32"] {
        twins(DivergentBarrier, &body.replace("SPLIT", split), "ret", "bra AFTER");
    }
}

#[test]
fn aligned_instructions_need_the_whole_warp() {
    let mma = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r1}, {%t, %t}, {%t}, {%t, %t}; // here";
    for skip in
        [format!("@!%p0 {mma}"), format!("@%p0 ret;\n{mma}"), format!("@%p0 bra END;\n{mma}\nEND:")]
    {
        twins(DivergentInstruction, &format!("setp.ge.u32 %p0, %t, $$;\n{skip}"), "32", "31");
    }
    twins(
        DivergentInstruction,
        "setp.ge.u32 %p0, %t, $$;\n@%p0 bra.uni END; // here\nEND:",
        "32",
        "31",
    );
}

#[test]
fn barriers_that_cannot_complete_are_a_deadlock() {
    twins(Deadlock, "bar.sync 1, $$; // here", "64", "96");
    twins(Deadlock, "shr.u32 %r0, %t, $$;\nbar.sync %r0, 64; // here", "6", "5");
    let masks = "and.b32 %r0, %t, 31; setp.eq.u32 %p0, %r0, 0; selp.b32 %r1, $$, -1, %p0;
        bar.warp.sync %r1; // here";
    twins(Deadlock, masks, "-1", "3");
}

#[test]
fn polling_for_what_never_comes_is_a_deadlock() {
    let body = "setp.eq.u32 %p0, %t, 63; @%p0 st.volatile.global.u32 [%out], $$;
        POLL: ld.volatile.global.u32 %r0, [%out]; // here
        setp.ne.u32 %p1, %r0, 99; @%p1 bra POLL;";
    twins(Deadlock, body, "99", "98");
}

#[test]
fn a_loop_that_never_ends_is_reported() {
    let body = "mov.u32 %r0, 0;
        LOOP: add.u32 %r0, %r0, 2; st.global.u32 [%mine], %r0; setp.ne.u32 %p0, %r0, $$; @%p0 bra LOOP; // here";
    twins(EndlessLoop, body, "1000", "1001");
}

#[test]
fn undefined_operands_and_traps_are_faults() {
    twins(InvalidOperand, "vote.sync.ballot.b32 %r0, 1, $$; // here", "-1", "0xffff");
    twins(InvalidOperand, "mov.u32 %r0, $$;\nbar.sync %r0; // here", "15", "16");
    twins(Trap, "setp.eq.u32 %p0, %t, $$;\n@%p0 trap; // here", "64", "63");
}

#[test]
fn a_fault_says_where_it_happened_and_sticks() {
    let ptx = module(
        "mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 128, %mine;
        st.global.u32 [%d0], 1; // src/epilogue.rs:42",
    );
    let gpu = Gpu::new(Model::H100);
    let fault = gpu.run(gpu.function(&ptx), 3, 32, &[0; 69]).unwrap_err();
    let message = fault.to_string();
    for part in [
        "out-of-bounds access in kernel `k`, block (2, 0, 0), thread (5, 0, 0)",
        "4 bytes at offset 276 of the 276-byte allocation",
        &format!(
            "line {}: st.global.u32 [%d0], 1; // src/epilogue.rs:42",
            line_of(&ptx, "epilogue")
        ),
    ] {
        assert!(message.contains(part), "{message}");
    }
    for _ in 0..3 {
        assert_eq!(gpu.context.synchronize().unwrap_err().0, CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    assert_eq!(gpu.device.fault(), Some(fault));
}
