//! A warp to each token: its greatest logits, and their softmax.

use tilebake_dispatch::internal::{DType, Router, RoutingStep};

use super::argument;
use crate::ptx::{Builder, Cache, Global, Number, Sum, U32, WARP_SIZE};

/// The key of an expert that has been chosen, or does not exist. That of -inf is greater.
const TAKEN: f64 = i32::MIN as f64;

/// From the bits of a float to an integer in the same order, or back.
fn flip_if_negative(bits: U32<'_>) -> U32<'_> {
    bits ^ bits.has_bit(31).select(0x7fff_ffff, 0)
}

/// Both zeros have one key. NaN has the greatest, so that it shows in the weights.
fn key<'k>(logit: Number<'k>) -> Number<'k> {
    Number::from(flip_if_negative((logit + 0.0).words()[0]))
        .unless(logit.is_nan(), f64::from(i32::MAX))
}

fn logit<'k>(k: &'k Builder, key: Number<'k>) -> Number<'k> {
    k.join(DType::F32, &[flip_if_negative(key.words()[0])])
}

pub(super) fn kernel<'k>(k: &'k Builder, router: Router) {
    let (experts, top_k) = (u32::from(router.experts), u32::from(router.top_k));
    let token = k.block_id() * (RoutingStep::Choose.threads() / WARP_SIZE) + k.warp_id();
    let lane = k.lane_id();
    let tokens: U32 = argument!(k, tokens);
    k.when(token.lt(tokens), || {
        let own: Vec<_> =
            (0..experts).step_by(WARP_SIZE as usize).map(|first| lane + first).collect();
        let load = |&expert: &U32<'k>| {
            let logits = Global::new(argument!(k, input));
            let address =
                logits.indexed(token, k.constant(experts), expert, router.logits.bytes() as u32);
            address.load_run(router.logits, 1, Cache::Default, expert.lt(experts))
        };
        let logits: Vec<_> = own.iter().map(load).collect();
        let logits: Vec<_> = logits.into_iter().map(|loaded| loaded.widen()[0]).collect();
        let keys: Vec<_> = logits
            .iter()
            .zip(&own)
            .map(|(&logit, expert)| Sum::new(key(logit).unless(!expert.lt(experts), TAKEN)))
            .collect();

        // Lane j keeps the j-th choice. Of equal logits, the first expert's comes first.
        let id = k.var(0);
        let chosen = Sum::new(k.number(DType::I32, TAKEN));
        k.for_range(0..top_k, 1, |round| {
            let best = keys
                .iter()
                .map(|key| key.get())
                .reduce(Number::max)
                .expect("there is an expert")
                .warp_max();
            let first_here =
                keys.iter().zip(&own).rev().fold(k.constant(experts), |later, (key, &expert)| {
                    key.peek().eq(best).select(expert, later)
                });
            let winner = (-(-Number::from(first_here)).warp_max()).words()[0];
            for (key, expert) in keys.iter().zip(&own) {
                key.set(key.peek().unless(expert.eq(winner), TAKEN));
            }
            id.set(lane.eq(round).select(winner, id.get()));
            chosen.set(chosen.peek().unless(lane.eq(round), best));
        });

        let chosen = logit(k, chosen.get());
        let greatest = chosen.of_lane(0);
        let share = (chosen - greatest).exp().unless(!lane.lt(top_k), 0.0);
        let of_expert = |(&logit, expert): (&Number<'k>, &U32<'k>)| {
            (logit - greatest).exp().unless(!expert.lt(experts), 0.0)
        };
        let in_lane = if router.normalises {
            share
        } else {
            logits
                .iter()
                .zip(&own)
                .map(of_expert)
                .reduce(|sum, share| sum + share)
                .expect("there is an expert")
        };
        let weight = share / in_lane.total_over(WARP_SIZE);

        let slot = token * top_k + lane;
        let at = |table| Global::new(table).item(slot, size_of::<u32>());
        at(argument!(k, ids)).store_run(DType::I32, lane.lt(top_k), &[id.get().into()]);
        at(argument!(k, weights)).store_run(DType::F32, lane.lt(top_k), &[weight]);
    });
}
