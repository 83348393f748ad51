//! What the counters count.

use tilebake_emulator::{Counters, Model};

use crate::harness::{Gpu, module};

fn count(body: &str) -> Counters {
    let gpu = Gpu::new(Model::H100);
    gpu.run(gpu.function(&module(body)), 1, 32, &[0; 1024]).unwrap();
    gpu.device.take_counters()
}

#[test]
fn bank_conflicts_are_counted_phase_by_phase() {
    let (word, pair, quad) = ("u32 [%r0], 0", "v2.u32 [%r0], {0, 0}", "v4.u32 [%r0], {0, 0, 0, 0}");
    for (access, stride, conflicts) in [
        ("u8 [%r0], 0", 1, 0),
        (word, 0, 0),
        (word, 4, 0),
        (word, 8, 1),
        (word, 12, 0),
        (word, 128, 31),
        (pair, 8, 0),
        (pair, 16, 2),
        (quad, 16, 0),
        (quad, 32, 4),
        (quad, 80, 0),
        (quad, 128, 4 * 7),
    ] {
        let counters = count(&format!("mad.lo.u32 %r0, %t, {stride}, %tile; st.shared.{access};"));
        assert_eq!(counters.bank_conflicts(), conflicts, "{access} every {stride} bytes");
    }
    let copy = "mad.lo.u32 %r0, %t, 64, %tile; cp.async.cg.shared.global [%r0], [%out], 16;";
    assert_eq!(count(copy).bank_conflicts(), 4 * 3);
}

#[test]
fn sectors_are_distinct_within_an_instruction() {
    for (stride, offset, sectors) in [(0, 0, 1), (4, 0, 4), (4, 4, 5), (-4, 124, 4), (128, 0, 32)] {
        let counters = count(&format!(
            "mad.wide.s32 %d0, %t, {stride}, %out;
            ld.global.u32 %r0, [%d0+{offset}]; ld.u32 %r0, [%d0+{offset}];
            st.global.u32 [%d0+{offset}], 0;"
        ));
        assert_eq!(counters.global_sectors_read(), 2 * sectors);
        assert_eq!(counters.global_sectors_written(), sectors);
    }
}

#[test]
fn an_instruction_counts_once_for_each_strand() {
    let baseline = count("").instructions();
    assert_eq!(baseline, 6);
    assert_eq!(count("mov.b64 {%r0, %r1}, %out;").instructions(), baseline + 1);
    let diverging = "setp.lt.u32 %p0, %t, 9; @%p0 bra ELSE; mov.u32 %r0, 1; bra END; ELSE: mov.u32 %r0, 2; END:";
    assert_eq!(count(diverging).instructions(), baseline + 5);
}

#[test]
fn host_calls_are_charged_to_the_current_device() {
    let (other, gpu) = (Gpu::new(Model::T4), Gpu::new(Model::H100));
    other.device.take_counters();
    let function = gpu.function(&module(""));
    let buffer = gpu.stream.alloc_zeros::<u32>(1).unwrap();
    let counters = gpu.device.take_counters();
    assert_eq!((counters.modules_loaded(), counters.allocations()), (1, 1));
    assert_eq!((counters.launches(), counters.synchronizations()), (0, 0));

    gpu.launch(function, [3, 2, 1], [1; 3], 0, &[gpu.address(&buffer)]);
    let counters = gpu.device.take_counters();
    assert_eq!((counters.launches(), counters.blocks(), counters.synchronizations()), (1, 6, 0));

    cudarc::driver::result::ctx::synchronize().unwrap();
    let counters = gpu.device.take_counters();
    assert_eq!((counters.driver_calls(), counters.synchronizations()), (1, 1));
    assert_eq!(other.device.take_counters().allocations(), 0);
}
