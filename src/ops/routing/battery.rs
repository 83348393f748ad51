//! The cases of each step of a routing.

use tilebake::__private::RoutingStep;
use tilebake::RoutingKernel;
use tilebake_host::reference::routing::{Case, Logits};

/// Every case for this kernel's step.
pub fn battery(kernel: &RoutingKernel) -> Vec<Case> {
    let routing = kernel.routing();
    let (experts, top_k) = (routing.experts(), routing.top_k());
    let case = |name, tokens, width| Case::new(name, routing.with_shape(tokens, width));
    // A sort has a block for each expert that is here, so most cases keep few.
    let (middle, last) = (experts / 2..(experts / 2 + 3).min(experts), experts - 1..experts);
    match kernel.step() {
        RoutingStep::Choose => [
            case("one token", 1, 0),
            case("no tokens", 0, 0),
            Case { offset: 1, ..case("a ragged block of tokens, unaligned", 11, 0) },
            case("weights that underflow", 5, 0).with(Logits::Steep),
            case("ties, and too few finite logits", 10, 0).with(Logits::Tied),
            case("NaN and infinities", 6, 0).with(Logits::Broken),
        ]
        .map(|case| case.local(last.clone()))
        .into(),
        RoutingStep::Sort => {
            // A warp takes 128 slots in a turn, and a block has 16 warps.
            let [few, many] = [experts / 8 + 130, 2200].map(|slots| slots.div_ceil(top_k));
            vec![
                case("every expert, and empty groups", few, 0),
                case("every token on the same experts", few, 0).with(Logits::Alike).local(last),
                case("ids of other GPUs, in several turns", many, 0).local(middle.clone()),
                Case { has_bad_id: true, ..case("a bad id", few, 0).local(middle) },
            ]
        }
        RoutingStep::Combine => vec![
            case("one token", 1, 1024),
            case("no tokens", 0, 8),
            case("no columns", 2, 0),
            case("a ragged row of whole runs", 3, 1032),
            case("an odd width", 3, 1031),
            Case { offset: 1, ..case("unaligned", 3, 16) },
            Case { adds: true, ..case("added to the residual", 3, 24) },
            Case { adds: true, offset: 1, ..case("added, unaligned", 2, 9) },
            case("ids of other GPUs, over NaN", 9, 8).local(experts / 2..experts),
            Case { has_bad_id: true, ..case("a bad id", 2, 8) },
        ],
    }
}
