//! The three kernels of a routing, each against the host.

use tilebake::{Error, f16};
use tilebake_emulator::Model;

use crate::emulate;

#[tilebake::routing_kernels(name = "odd", arch = ["sm75", "sm80", "sm90"], experts = 70, top_k = 9, logits = "f32", normalise = false)]
mod kernels {}

const EXPERTS: usize = 70;
const TOP_K: usize = 9;

/// The ids of a token's greatest logits, the first of equals first.
pub fn top(logits: &[f32], top_k: usize) -> Vec<usize> {
    let mut ids: Vec<_> = (0..logits.len()).collect();
    ids.sort_by(|&a, &b| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)));
    ids[..top_k].to_vec()
}

#[test]
fn ties_go_to_the_first_expert_and_foreign_rows_are_left_out_of_the_sum() {
    let mut random = fastrand::Rng::with_seed(1);
    for (model, tokens, width) in
        [(Model::T4, 5, 1032), (Model::A100, 260, 8), (Model::H100, 3, 1030), (Model::H100, 0, 8)]
    {
        let (_device, context) = emulate(model);
        let stream = context.default_stream();
        let routing = kernels::ODD.with_shape(tokens, width).with_local_experts(60, 6);
        let plan = kernels::SET.load(&context).unwrap().plan_routing(routing).unwrap();
        let values = [f32::NEG_INFINITY, -3.0, -0.0, 0.0, 0.5, 2.0];
        // The first token has fewer finite logits than choices.
        let logit = |place| if place < 66 { values[0] } else { random.choice(values).unwrap() };
        let mut logits: Vec<_> = (0..tokens * EXPERTS).map(logit).collect();
        logits.chunks_mut(EXPERTS).for_each(|token| token[random.usize(60..EXPERTS)] = 3.0);
        let mut groups = plan.groups(&stream).unwrap();
        plan.route(
            &stream,
            &stream.clone_htod(&[&logits[..], &[0.0]].concat()).unwrap(),
            &mut groups,
        )
        .unwrap();
        if tokens == 0 {
            assert_eq!(stream.clone_dtoh(&groups.offsets_mut()).unwrap(), [0; 7]);
            continue;
        }

        let ids: Vec<_> = logits.chunks(EXPERTS).flat_map(|token| top(token, TOP_K)).collect();
        assert!(
            stream
                .clone_dtoh(&groups.ids())
                .unwrap()
                .iter()
                .map(|&id| id as usize)
                .eq(ids.iter().copied())
        );
        let weights = stream.clone_dtoh(&groups.weights()).unwrap();
        for (slot, &id) in ids.iter().enumerate() {
            let token = &logits[slot / TOP_K * EXPERTS..][..EXPERTS];
            let expected = f64::from(token[id]).exp()
                / token.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>();
            assert!((f64::from(weights[slot]) - expected).abs() <= 2e-6 * expected, "slot {slot}");
        }
        let below = |expert| ids.iter().filter(|&id| (60..expert).contains(id)).count() as u32;
        assert_eq!(
            stream.clone_dtoh(&groups.offsets_mut()).unwrap(),
            Vec::from_iter((60..=66).map(below))
        );

        let is_local = |slot: usize| (60..66).contains(&ids[slot]);
        let result =
            |place| if is_local(place / width) { f16::from(random.i8(..)) } else { f16::NAN };
        let results: Vec<_> = (0..ids.len() * width).map(result).collect();
        let mut sums = stream.clone_htod(&vec![f16::ONE; tokens * width]).unwrap();
        plan.combine_into(&stream, &groups, &stream.clone_htod(&results).unwrap(), &mut sums)
            .unwrap();
        let expected = |place: usize| {
            let slots = (place / width * TOP_K..).take(TOP_K).filter(|&slot| is_local(slot));
            f16::from_f32(slots.fold(1.0, |sum, slot| {
                results[slot * width + place % width].to_f32().mul_add(weights[slot], sum)
            }))
        };
        assert!(
            stream.clone_dtoh(&sums).unwrap().into_iter().eq((0..tokens * width).map(expected)),
            "{model}"
        );
        assert_eq!(groups.check(&stream), Ok(()));
    }
}

#[test]
fn a_bad_id_is_skipped_and_reported_once_and_wrong_calls_are_named() {
    let (_device, context) = emulate(Model::A100);
    let stream = context.default_stream();
    let gpu = kernels::SET.load(&context).unwrap();
    let plan = gpu.plan_routing(kernels::ODD.with_shape(2, 8)).unwrap();
    let mut groups = plan.groups(&stream).unwrap();
    let ids: Vec<u32> = (0..17).chain([u32::MAX]).collect();
    stream.memcpy_htod(&ids, &mut groups.ids_mut()).unwrap();
    plan.sort(&stream, &mut groups).unwrap();
    assert_eq!(stream.clone_dtoh(&groups.offsets_mut()).unwrap()[EXPERTS], 17);
    assert_eq!([groups.check(&stream), groups.check(&stream)], [Err(Error::BadGroups), Ok(())]);

    let logits = stream.alloc_zeros::<f32>(3 * EXPERTS).unwrap();
    let mut refusal = |tokens, first, count| {
        let plan =
            gpu.plan_routing(kernels::ODD.with_shape(tokens, 8).with_local_experts(first, count));
        plan.and_then(|plan| plan.route(&stream, &logits, &mut groups))
            .map_err(|error| error.to_string())
    };
    assert_eq!(refusal(1, 0, EXPERTS), Ok(()));
    for (refusal, words) in [
        (refusal(3, 0, EXPERTS), "but the plan for 27 slots"),
        (refusal(4, 0, EXPERTS), "`logits` has 210 elements"),
        (refusal(2, 0, 8), "the plan is for 8 groups"),
        (refusal(2, 64, 8), "must name one or more of the experts that exist"),
        (refusal(usize::MAX, 0, 8), "there can be 2^28 slots"),
        (
            gpu.plan_routing(kernels::ODD).map(drop).map_err(|error| error.to_string()),
            "call `with_shape`",
        ),
    ] {
        assert!(refusal.as_ref().is_err_and(|text| text.contains(words)), "{refusal:?}");
    }
}
