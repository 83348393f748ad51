//! The three steps of a routing.

use fastrand::Rng;
use tilebake::{Routing, f16};

use super::cpus;
use crate::kernels::ODD;

const EXPERTS: usize = 70;
const TOP_K: usize = 9;

/// The ids of a token's greatest logits, the first of equals first.
pub(super) fn top(logits: &[f32], top_k: usize) -> Vec<usize> {
    let mut ids: Vec<_> = (0..logits.len()).collect();
    ids.sort_by(|&a, &b| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)));
    ids[..top_k].to_vec()
}

#[test]
fn ties_go_to_the_first_expert_and_foreign_rows_are_left_out_of_the_sum() {
    let mut rng = Rng::with_seed(1);
    for [tokens, width] in [[5, 200], [130, 64], [3, 0], [0, 8]] {
        let values = [f32::NEG_INFINITY, -3.0, -0.0, 0.0, 0.5, 2.0];
        // The first token has fewer finite logits than choices.
        let logit = |place| if place < 66 { values[0] } else { rng.choice(values).unwrap() };
        let mut logits: Vec<_> = (0..tokens * EXPERTS).map(logit).collect();
        logits.chunks_mut(EXPERTS).for_each(|token| token[rng.usize(60..EXPERTS)] = 3.0);
        let ids: Vec<_> = logits.chunks(EXPERTS).flat_map(|token| top(token, TOP_K)).collect();
        let is_local = |slot: usize| (60..66).contains(&ids[slot]);
        let result = |at| if is_local(at / width) { f16::from(rng.i8(..)) } else { f16::NAN };
        let results: Vec<_> = (0..ids.len() * width).map(result).collect();

        for cpu in cpus() {
            let routing = ODD.with_shape(tokens, width).with_local_experts(60, 6);
            let plan = cpu.plan_routing(routing).unwrap();
            let mut groups = plan.groups().unwrap();
            plan.route(&logits, &mut groups).unwrap();
            assert!(groups.ids().iter().map(|&id| id as usize).eq(ids.iter().copied()));
            let weights = groups.weights();
            for (token, logits) in logits.chunks(EXPERTS).enumerate() {
                let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
                for slot in (token * TOP_K..).take(TOP_K) {
                    let expected = f64::from(logits[ids[slot]]).exp() / total;
                    assert!((f64::from(weights[slot]) - expected).abs() <= 1e-6 * expected);
                }
            }
            let below = |expert| ids.iter().filter(|&id| (60..expert).contains(id)).count() as u32;
            assert_eq!(groups.offsets(), Vec::from_iter((60..=66).map(below)));

            let mut sums = vec![f16::ONE; tokens * width];
            plan.combine_into(&groups, &results, &mut sums).unwrap();
            let expected = |at: usize| {
                let slots = (at / width * TOP_K..).take(TOP_K).filter(|&slot| is_local(slot));
                f16::from_f32(slots.fold(1.0, |sum, slot| {
                    results[slot * width + at % width].to_f32().mul_add(weights[slot], sum)
                }))
            };
            assert!(sums.into_iter().eq((0..tokens * width).map(expected)), "{}", cpu.isa());
        }
    }
}

#[test]
fn a_logit_that_is_nan_shows_in_the_weights() {
    let plan = cpus()[0].plan_routing(ODD.with_shape(1, 8)).unwrap();
    let (mut groups, mut logits) = (plan.groups().unwrap(), [1.0; EXPERTS]);
    logits[33] = -f32::NAN;
    plan.route(&logits, &mut groups).unwrap();
    assert_eq!(groups.ids(), [33, 0, 1, 2, 3, 4, 5, 6, 7]);
    assert!(groups.weights().iter().all(|weight| weight.is_nan()));
}

#[test]
fn a_bad_id_and_wrong_calls_are_named() {
    let cpu = &cpus()[0];
    let plan = cpu.plan_routing(ODD.with_shape(2, 1)).unwrap();
    let mut groups = plan.groups().unwrap();
    let (ones, mut sums) = ([f16::ONE; 18], [f16::NAN; 2]);
    groups.ids_mut()[17] = u32::MAX;
    groups.weights_mut().fill(0.5);
    let (bad_id, unsorted) = (plan.sort(&mut groups), plan.combine(&groups, &ones, &mut sums));
    groups.ids_mut()[17] = 69;
    plan.sort(&mut groups).unwrap();
    plan.combine(&groups, &ones, &mut sums).unwrap();
    assert_eq!((sums.map(f16::to_f32), &groups.offsets()[69..]), ([4.5; 2], &[17, 18][..]));

    let short = plan.combine(&groups, &ones[1..], &mut sums);
    let wide = plan.combine(&groups, &[1.0f32; 18], &mut [0.0; 2]);
    let mut route =
        |routing: Routing| cpu.plan_routing(routing)?.route(&[0.0f32; 210], &mut groups);
    assert_eq!(route(ODD.with_shape(1, 8)), Ok(()));
    for (result, words) in [
        (bad_id, "slot 17 has the id 4294967295, but there are 70 experts"),
        (unsorted, "call `sort`"),
        (short, "`results` has 17 elements"),
        (wide, "f16"),
        (route(ODD.with_shape(3, 8)), "but the plan for 27 slots"),
        (route(ODD.with_shape(4, 8)), "`logits` has 210 elements"),
        (route(ODD.with_shape(2, 8).with_local_experts(0, 8)), "the plan is for 8 groups"),
        (route(ODD.with_shape(2, 8).with_local_experts(64, 8)), "the experts that exist"),
        (route(ODD.with_shape(usize::MAX, 8)), "there can be 2^28 slots"),
        (route(ODD), "call `with_shape`"),
    ] {
        let said = result.unwrap_err().to_string();
        assert!(said.contains(words), "{said}");
    }
}
