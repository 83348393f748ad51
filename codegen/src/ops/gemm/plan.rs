//! A kernel that has been decided on.

use tilebake_dispatch::internal::{GemmConfig, Loader, Math, Scaling, Schedule, Signature};

pub(super) type Plan = crate::operation::Plan<GemmConfig>;

impl Plan {
    /// Such as `general_sm80_bf16_nt_128x128x32_s4`. Whatever is not the default adds a word.
    pub(super) fn name(&self) -> String {
        let GemmConfig { arch, signature, schedule, .. } = self.config;
        let Signature { dtype, weights, groups, output, layout, math, scaling, .. } = signature;
        let Schedule { form, tile, stages, cluster: [down, across], splits, .. } = schedule;
        let words = [
            Some(format!("{}_{arch}", self.entry)),
            Some(dtype.name_under(math).to_owned()),
            // Such as `int4g128`, since a name is an identifier.
            weights.map(crate::manifest::weights::in_name),
            groups.map(|groups| format!("e{groups}")),
            (output != dtype.outputs()[0]).then(|| output.to_string()),
            (scaling != Scaling::None).then(|| scaling.to_string()),
            (math == Math::FastAccumulation).then(|| math.to_string()),
            Some(format!("{layout}_{tile}")),
            (form.facts().loader != Loader::Direct).then(|| format!("s{stages}")),
            form.facts().is_in_names.then(|| form.to_string()),
            (down * across > 1).then(|| format!("c{down}x{across}")),
            splits.then(|| "split".to_owned()),
            self.shape_number.map(|number| format!("shape{number}")),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join("_")
    }
}
