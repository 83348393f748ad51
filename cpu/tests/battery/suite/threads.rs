//! Pools, clusters and the closure on each tile.

use std::cell::Cell;
use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::{env, fs, process, thread};

use tilebake::cpu::__private::{Machine, ScheduleExt, with_machine};
use tilebake::cpu::{Cpu, Inputs, Plan, Pool, RowIndices, Tile};
use tilebake::{DType, Gemm, Layout};

use super::cpus;
use super::trial::Trial;
use crate::kernels;

const GEMM: Gemm = Gemm::new(14, 50, 20, DType::F32, Layout::TN).with_batches([2, 2]);
const ONES: &[f32] = &[1.0; 4000];

thread_local!(static PROCESSOR: Cell<usize> = const { Cell::new(0) });

/// With 12 tiles to a product.
fn small_blocks(cpu: &Cpu, gemm: Gemm, one_cluster: bool) -> Plan {
    let schedule =
        cpu.plan(gemm).unwrap().schedule().with_blocking("pack", [6, 16, 6, 16, 8, 1], true);
    cpu.plan_with(schedule.with_threads(4, one_cluster), gemm).unwrap()
}

/// It says that it has four threads, and makes so many calls, each on a processor of that number.
struct Scoped(usize);

impl Pool for Scoped {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
        thread::scope(|scope| {
            for processor in 0..self.0 {
                scope.spawn(move || {
                    PROCESSOR.set(processor);
                    work();
                });
            }
        });
    }
}

#[test]
fn a_pool_may_send_any_number_of_threads() {
    for calls in [0, 1, 4, 9] {
        let cpu = kernels::CPU_SET.load().with_pool(Arc::new(Scoped(calls)));
        Trial::new(GEMM).run(&[small_blocks(&cpu, GEMM, false)], &mut cpu.workspace());
    }
}

#[test]
fn work_spreads_over_clusters_or_stays_in_one() {
    // So small a last cache holds one band at a time.
    let machine = Machine {
        threads: 4,
        caches: [1024; 3],
        clusters: vec![0, 1, 0, 1],
        processor: || PROCESSOR.get(),
    };
    let cpu = kernels::CPU_SET.load().with_pool(Arc::new(Scoped(4)));
    let cpu = with_machine(cpu, Box::leak(Box::new(machine)));
    let plans =
        [small_blocks(&cpu, GEMM, false), small_blocks(&cpu, GEMM, true), cpu.plan(GEMM).unwrap()];
    Trial::new(GEMM).run(&plans, &mut cpu.workspace());

    PROCESSOR.set(3);
    let clusters = Mutex::new(HashSet::new());
    let note = |_: Tile<'_, f32>| _ = clusters.lock().unwrap().insert(PROCESSOR.get() % 2);
    plans[1]
        .run_then(&mut cpu.workspace(), Inputs::new(ONES, ONES), &mut [0.0; 2800], note)
        .unwrap();
    assert_eq!(clusters.into_inner().unwrap(), HashSet::from([1]));

    let candidates = cpu.candidates(Gemm::new(512, 512, 512, DType::F32, Layout::NN)).unwrap();
    for ending in [", 4 threads", ", 2 threads of one cluster"] {
        assert!(candidates.iter().any(|schedule| schedule.to_string().ends_with(ending)));
    }
}

#[test]
fn caches_and_clusters_are_read_as_linux_describes_them() {
    let folder = env::temp_dir().join(format!("tilebake-caches-{}", process::id()));
    for processor in 0..4 {
        let (own, shared) = (processor.to_string(), ["0,2", "1,3"][processor % 2]);
        let caches = [
            ["1", "Data", "48K", &own],
            ["1", "Instruction", "32K", &own],
            ["2", "Unified", "1024K", &own],
            ["3", "Unified", "16384K", shared],
        ];
        for (index, values) in caches.into_iter().enumerate() {
            let cache = folder.join(format!("cpu{processor}/cache/index{index}"));
            fs::create_dir_all(&cache).unwrap();
            for (file, value) in
                ["level", "type", "size", "shared_cpu_list"].into_iter().zip(values)
            {
                fs::write(cache.join(file), format!("{value}\n")).unwrap();
            }
        }
    }
    let described = Machine::read(folder.to_str().unwrap());
    fs::remove_dir_all(&folder).unwrap();
    assert_eq!(
        (described.caches, described.clusters),
        ([48 << 10, 1 << 20, 16 << 20], vec![0, 1, 0, 1])
    );
    let unknown = Machine::read(folder.to_str().unwrap());
    assert_eq!((unknown.caches[0], unknown.clusters), (32 << 10, vec![]));
}

#[test]
fn the_closure_gets_each_finished_element_once() {
    let (cpu, gemm) = (
        &cpus()[0],
        kernels::KEYS.with_m(14).with_n(50).with_k(20).with_batches([2, 2]).with_indexed_rows(15),
    );
    let table = RowIndices::new(&Vec::from_iter((1..15).rev()), 15).unwrap();
    let (inputs, mut d) =
        (Inputs::new(ONES, ONES).with("residual", ONES).with_rows(&table), [0.0f32; 3000]);
    let number = |mut tile: Tile<'_, f32>| {
        let (product, columns) = (tile.product(), tile.columns());
        for (i, row) in tile.rows_mut() {
            row.iter_mut()
                .zip(columns.clone())
                .for_each(|(x, j)| *x += (100 * ((product * 14 + i) * 50 + j)) as f32);
        }
    };
    small_blocks(cpu, gemm, false).run_then(&mut cpu.workspace(), inputs, &mut d, number).unwrap();
    for (at, got) in d.into_iter().enumerate() {
        let (product, row, j) = (at / 750, at / 50 % 15, at % 50);
        let want = if row == 0 { 0 } else { 21 + 100 * ((product * 14 + 14 - row) * 50 + j) };
        assert_eq!(got, want as f32, "element {at}");
    }
}

/// The first tile of each of the three threads waits for the others, so all must take part.
#[test]
fn a_panic_on_a_worker_reaches_the_caller_and_spares_the_pool() {
    let (cpu, caller) = (&cpus()[0], thread::current().id());
    let (plan, barrier, has_met) =
        (small_blocks(cpu, GEMM, false), Barrier::new(3), AtomicBool::new(false));
    let fail = |_: Tile<'_, f32>| {
        if !has_met.load(Ordering::SeqCst) {
            barrier.wait();
            has_met.store(true, Ordering::SeqCst);
        }
        if thread::current().id() != caller {
            panic::resume_unwind(Box::new("from a worker"));
        }
    };
    for _ in 0..2 {
        has_met.store(false, Ordering::SeqCst);
        let run =
            || plan.run_then(&mut cpu.workspace(), Inputs::new(ONES, ONES), &mut [0.0; 2800], fail);
        let payload = panic::catch_unwind(AssertUnwindSafe(run)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"from a worker"));
    }
    Trial::new(GEMM).run(&[plan], &mut cpu.workspace());
}

#[test]
fn callers_share_a_plan_and_may_call_from_a_tile() {
    let cpu = &cpus()[0];
    let plan = &small_blocks(cpu, GEMM.with_batch(1), false);
    let call = |value: f32, then: &(dyn Fn() + Sync)| {
        let (a, mut d) = ([value; 280], [f32::NAN; 700]);
        plan.run_then(&mut cpu.workspace(), Inputs::new(&a, ONES), &mut d, |_| then()).unwrap();
        assert_eq!(d, [20.0 * value; 700]);
    };
    thread::scope(|scope| {
        for value in [1.0, 2.0, 3.0] {
            scope.spawn(move || (0..20).for_each(|_| call(value, &|| ())));
        }
    });
    call(4.0, &|| call(5.0, &|| ()));
}
