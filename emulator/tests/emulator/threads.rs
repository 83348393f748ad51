//! Threads working together: divergence, collectives, barriers, copies, and blocks that wait.

use tilebake_emulator::{Model, Schedule};

use crate::harness::{Gpu, module, run, run_module};

/// Checks what `body` leaves in each thread's `%r0`.
#[track_caller]
fn check(threads: u32, body: &str, expected: impl Fn(u32) -> u32) {
    let words: Vec<u32> = (0..threads).map(|t| 0x0101_0101 * (t % 64 + 1)).collect();
    let found = run(&format!("{body}\nst.global.u32 [%mine], %r0;"), threads, &words);
    assert_eq!(found, (0..threads).map(expected).collect::<Vec<_>>(), "{body}");
}

#[test]
fn shuffles_stay_in_their_segments() {
    check(32, "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", |t| t ^ 5);
    check(32, "shfl.sync.idx.b32 %r0, %t, 3, 0x181f, -1;", |t| t / 8 * 8 + 3);
    check(32, "shfl.sync.up.b32 %r0, %t, 2, 0x1800, -1;", |t| if t % 8 < 2 { t } else { t - 2 });
    check(32, "shfl.sync.down.b32 %r1|%p0, %t, 3, 0x101f, -1; selp.b32 %r0, %r1, 99, %p0;", |t| {
        if t % 16 < 13 { t + 3 } else { 99 }
    });
    check(32, "mov.b32 %r0, %t; shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;", |t| t ^ 1);
}

#[test]
fn votes_matches_and_reductions() {
    let few = "setp.lt.u32 %p0, %t, 3;";
    let truth = "selp.b32 %r0, 1, 0, %p1;";
    check(40, &format!("{few} vote.sync.ballot.b32 %r0, !%p0, -1;"), |t| {
        if t < 32 { !7 } else { 0xff }
    });
    check(64, &format!("{few} vote.sync.any.pred %p1, %p0, -1; {truth}"), |t| (t < 32).into());
    check(64, &format!("{few} vote.sync.all.pred %p1, !%p0, -1; {truth}"), |t| (t >= 32).into());
    check(64, &format!("{few} vote.sync.uni.pred %p1, %p0, -1; {truth}"), |t| (t >= 32).into());
    check(32, "shr.u32 %r1, %t, 2; match.any.sync.b32 %r0, %r1, -1;", |t| 0xf << (t / 4 * 4));
    check(32, "match.all.sync.b64 %r0|%p0, %out, -1;", |_| u32::MAX);
    check(32, "redux.sync.add.u32 %r0, %t, -1;", |_| 496);
    check(32, "sub.s32 %r1, %t, 5; redux.sync.min.s32 %r0, %r1, -1;", |_| -5i32 as u32);
    check(32, &format!("elect.sync _|%p1, -1; {truth} redux.sync.add.u32 %r0, %r0, -1;"), |_| 1);
}

#[test]
fn lanes_meet_across_different_instructions() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 bra LOW;
        add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; bra END;
        LOW: shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;
        END:";
    check(32, body, |t| if t < 16 { t + 116 } else { t - 16 });
}

#[test]
fn a_warp_reconverges_after_loops_and_cold_code() {
    let triangle = "mov.u32 %r1, 0; mov.u32 %r2, 0;
        LOOP: add.u32 %r2, %r2, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra LOOP;
        activemask.b32 %r3; and.b32 %r0, %r2, %r3;";
    check(32, triangle, |t| t * (t + 1) / 2);
    let out_of_line = "mov.u32 %r1, 0; setp.lt.u32 %p0, %t, 4; @%p0 bra COLD;
        JOIN: activemask.b32 %r0; xor.b32 %r0, %r0, %r1; bra END;
        COLD: activemask.b32 %r1; bra JOIN;
        END:";
    check(32, out_of_line, |t| if t < 4 { !0xf } else { !0 });
}

#[test]
fn special_registers_describe_the_thread() {
    check(70, "mov.u32 %r1, %warpid; mov.u32 %r2, %laneid; mad.lo.u32 %r0, %r1, 32, %r2;", |t| t);
    check(32, "mov.u32 %r0, %lanemask_ge;", |t| !0 << t);

    // Each thread stores its own linear index.
    let mut body = "mov.u32 %r0, 0;".to_owned();
    for (index, extent) in [("ctaid", "nctaid"), ("tid", "ntid")] {
        for axis in ["z", "y", "x"] {
            body += &format!("mov.u32 %r1, %{extent}.{axis}; mov.u32 %r2, %{index}.{axis};");
            body += "mad.lo.u32 %r0, %r0, %r1, %r2;";
        }
    }
    body += "mad.wide.u32 %d0, %r0, 4, %out; red.global.add.u32 [%d0], %r0;";
    let gpu = Gpu::scheduled(Model::H100, Schedule::seeded(3));
    let buffer = gpu.stream.alloc_zeros::<u32>(24 * 105).unwrap();
    gpu.launch(gpu.function(&module(&body)), [2, 3, 4], [5, 7, 3], 0, &[gpu.address(&buffer)]);
    assert_eq!(gpu.stream.clone_dtoh(&buffer).unwrap(), (0..24 * 105).collect::<Vec<_>>());
}

#[test]
fn barriers_reduce_across_the_block() {
    let some = "setp.lt.u32 %p0, %t, 37;";
    check(100, &format!("{some} bar.red.popc.u32 %r0, 0, !%p0;"), |_| 63);
    check(100, &format!("{some} bar.red.and.pred %p1, 0, %p0; selp.b32 %r0, 1, 0, %p1;"), |_| 0);
    check(
        100,
        &format!("{some} barrier.red.or.pred %p1, 1, 128, %p0; selp.b32 %r0, 1, 0, %p1;"),
        |_| 1,
    );
}

#[test]
fn a_producer_hands_over_through_named_barriers() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 0; setp.lt.u32 %p0, %t, 32; @%p0 bra PRODUCE;
        CONSUME: bar.sync 1, 64; ld.shared.u32 %r2, [%slot+-128]; add.u32 %r0, %r0, %r2; bar.arrive 2, 64;
            add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 5; @%p1 bra CONSUME;
        bra END;
        PRODUCE: add.u32 %r2, %t, %r1; st.shared.u32 [%slot], %r2; bar.arrive 1, 64; bar.sync 2, 64;
            add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 5; @%p1 bra PRODUCE;
        END:";
    check(64, body, |t| if t < 32 { 0 } else { 5 * (t - 32) + 10 });
}

#[test]
fn every_lane_gets_its_turn_at_a_lock() {
    let body = "st.shared.v2.u32 [%tile], {0, 0}; bar.sync 0;
        LOCK: atom.acquire.cta.shared.cas.b32 %r1, [%tile], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra LOCK;
        ld.shared.u32 %r2, [%tile+4]; add.u32 %r2, %r2, 1; st.shared.u32 [%tile+4], %r2;
        st.release.cta.shared.u32 [%tile], 0;
        bar.sync 0; ld.shared.u32 %r0, [%tile+4];";
    check(64, body, |_| 64);
}

#[test]
fn copies_fill_with_zeros_beyond_their_source_size() {
    let word = |t: u32| 0x0101_0101 * (t + 1);
    let read = "cp.async.wait_all; ld.shared.u32 %r0, [%slot];";
    let copy = "cp.async.ca.shared.global [%slot], [%mine], 4";
    check(32, &format!("rem.u32 %r1, %t, 5; {copy}, %r1; {read}"), |t| {
        word(t) & !u32::MAX.unbounded_shl(t % 5 * 8)
    });
    check(32, &format!("setp.lt.u32 %p0, %t, 9; {copy}, %p0; {read}"), |t| {
        if t < 9 { 0 } else { word(t) }
    });
    let guarded = format!("st.shared.u32 [%slot], 7; setp.lt.u32 %p0, %t, 9; @%p0 {copy}; {read}");
    check(32, &guarded, |t| if t < 9 { word(t) } else { 7 });
    let wide =
        "setp.eq.u32 %p0, %t, 0; @%p0 cp.async.cg.shared.global.L2::128B [%tile], [%out], 16, 10;
        cp.async.wait_all; bar.sync 0; ld.shared.u32 %r0, [%slot];";
    check(4, wide, |t| [word(0), word(1), 0x0303, 0][t as usize]);
}

#[test]
fn a_late_copy_sees_a_source_changed_before_its_wait() {
    let ptx = module(
        "cp.async.ca.shared.global [%slot], [%mine], 4; st.global.u32 [%mine], 2; cp.async.wait_all;
        ld.shared.u32 %r0, [%slot]; st.global.u32 [%mine], %r0;",
    );
    for (seed, expected) in [(0, 1), (1, 2)] {
        let gpu = Gpu::scheduled(Model::H100, Schedule::seeded(seed));
        assert_eq!(gpu.run(gpu.function(&ptx), 1, 1, &[1]).unwrap(), [expected]);
    }
}

#[test]
fn seeds_change_the_order_of_blocks_and_warps() {
    // Lane 0 of each warp draws a ticket, and stores its identity there.
    let ptx = module(
        "and.b32 %r0, %t, 31; setp.ne.u32 %p0, %r0, 0; @%p0 ret;
        mov.u32 %r1, %ctaid.x; add.u32 %r1, %r1, %t;
        atom.global.add.u32 %r2, [%out], 1; mad.wide.u32 %d0, %r2, 4, %out; st.global.u32 [%d0+4], %r1;",
    );
    let gpu = Gpu::new(Model::H100);
    let function = gpu.function(&ptx);
    for (blocks, threads, step) in [(8, 32, 1), (1, 256, 32)] {
        let order = |schedule| {
            gpu.device.set_schedule(schedule);
            gpu.run(function, blocks, threads, &[0; 9]).unwrap().split_off(1)
        };
        let ascending: Vec<u32> = (0..8).map(|index| index * step).collect();
        assert_eq!(order(Schedule::default()), ascending);
        let mut shuffled = order(Schedule::seeded(1));
        assert_eq!(shuffled, order(Schedule::seeded(1)));
        assert_ne!(shuffled, order(Schedule::seeded(2)));
        shuffled.sort_unstable();
        assert_eq!(shuffled, ascending);
    }
}

#[test]
fn atomics_hold_across_host_threads() {
    let body = "red.global.add.u32 [%out], 1; red.global.add.f32 [%out+4], 1.0;";
    assert_eq!(run_module(&module(body), 500, 64, &[0; 2]), [32000, 32000f32.to_bits()]);
}

#[test]
fn blocks_wait_for_each_other_only_if_all_are_resident() {
    let ptx = module(
        "setp.ne.u32 %p0, %t, 0; @%p0 bra DONE;
        mov.u32 %r0, %nctaid.x; red.release.gpu.add.u32 [%out], 1;
        WAIT: ld.acquire.gpu.u32 %r1, [%out]; setp.lt.u32 %p1, %r1, %r0; @%p1 bra WAIT;
        DONE: bar.sync 0;",
    );
    // An H100 holds two blocks of 1024 threads on each of its 132 multiprocessors.
    let gpu = Gpu::new(Model::H100);
    let function = gpu.function(&ptx);
    assert_eq!(gpu.run(function, 264, 1024, &[0]).unwrap(), [264]);
    let fault = gpu.run(function, 265, 1024, &[0]).unwrap_err();
    assert_eq!(fault.kind(), tilebake_emulator::FaultKind::Deadlock);
}
