//! The online tuner, on a simulated clock.

use tilebake::cpu::__private::with_simulated_clock;
use tilebake::cpu::{OnlineTuner, Plan, Schedule};
use tilebake::{DType, Gemm, Layout};

use super::cpus;
use super::trial::Trial;

const GEMM: Gemm = Gemm::new(4, 30, 140, DType::F32, Layout::NT);

fn swaps(schedule: Schedule) -> bool {
    schedule.to_string().starts_with("swap")
}

/// Calls until a schedule has won, and tells how many calls that took.
fn settle(tuner: &OnlineTuner, plan: &Plan) -> usize {
    let (ones, mut d, mut scratch) = ([1.0f32; 4200], [0.0f32; 120], tuner.cpu().workspace());
    let mut calls = 0;
    while calls == 0 || tuner.unsettled() > 0 {
        assert!(plan.run(&mut scratch, &ones[..1], &ones, &mut d).is_err());
        plan.run(&mut scratch, &ones, &ones, &mut d).unwrap();
        calls += 1;
        assert!(calls < 200 && d == [140.0 * calls as f32; 120]);
    }
    calls
}

#[test]
fn the_fastest_wins_its_bucket_and_each_call_runs_once() {
    let tuner = with_simulated_clock(OnlineTuner::new(cpus().remove(0)), |own| {
        if swaps(own) { 1.0 } else { 2.0 }
    });
    let plan = tuner.plan(GEMM.with_beta(1.0)).unwrap();
    assert!(!swaps(plan.schedule()));
    // Two rounds for all, and one more for the only one that is left.
    assert_eq!(settle(&tuner, &plan), 2 * tuner.cpu().candidates(GEMM).unwrap().len() + 1);
    assert!(swaps(plan.schedule()));

    let (same_bucket, others) = (GEMM.with_m(3), [GEMM.with_m(2), GEMM.with_k(141)]);
    let plan = tuner.plan(same_bucket).unwrap();
    assert!(swaps(plan.schedule()));
    Trial::new(same_bucket).run(&[plan], &mut tuner.cpu().workspace());
    assert!(others.into_iter().all(|gemm| !swaps(tuner.plan(gemm).unwrap().schedule())));
}

#[test]
fn a_tie_keeps_the_heuristics_choice() {
    let tuner = with_simulated_clock(OnlineTuner::new(cpus().remove(0)), |_| 1.0);
    let plan = tuner.plan(GEMM.with_beta(1.0)).unwrap();
    settle(&tuner, &plan);
    assert_eq!(plan.schedule(), tuner.cpu().plan(GEMM).unwrap().schedule());
}

#[test]
fn tuning_ends_on_the_real_clock_and_packed_weights_have_their_own() {
    let tuner = OnlineTuner::new(cpus().remove(0));
    let plan = tuner.plan(GEMM.with_beta(1.0)).unwrap();
    settle(&tuner, &plan);
    let trial = Trial { packs: [true; 2], ..Trial::new(plan.gemm()) };
    trial.run(&[plan], &mut tuner.cpu().workspace());
    assert_eq!(tuner.unsettled(), 1);
}
