//! A kernel that has been decided on.

use tilebake_dispatch::internal::{GemmConfig, Schedule, Signature};
use tilebake_dispatch::{Form, Math, Scaling};

/// One kernel, checked: generating it cannot fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    /// The name of the declaration that it comes from.
    pub(crate) entry: String,
    /// Which of that declaration's shapes it is specialised for, from 1.
    pub(crate) shape_number: Option<usize>,
    pub(crate) config: GemmConfig,
}

impl Plan {
    /// One that no entry declares. Its id keeps its name apart from those that differ in a knob that
    /// names leave out.
    pub(crate) fn tuned(config: GemmConfig) -> Self {
        Self { entry: format!("tuned_{:08x}", config.id() >> 32), shape_number: None, config }
    }

    /// Such as `general_sm80_bf16_nt_128x128x32_s4`. Whatever is not the default adds a word.
    pub(crate) fn name(&self) -> String {
        let GemmConfig { arch, signature, schedule, .. } = self.config;
        let Signature { dtype, output, layout, math, scaling, .. } = signature;
        let Schedule { form, tile, stages, cluster: [down, across], splits, .. } = schedule;
        let words = [
            Some(format!("{}_{arch}", self.entry)),
            Some(dtype.name_under(math).to_owned()),
            (output != dtype.outputs()[0]).then(|| output.to_string()),
            (scaling != Scaling::None).then(|| scaling.to_string()),
            (math == Math::FastAccumulation).then(|| math.to_string()),
            Some(format!("{layout}_{tile}")),
            (form != Form::Skinny).then(|| format!("s{stages}")),
            matches!(form, Form::Skinny | Form::PingPong | Form::Swapped).then(|| form.to_string()),
            (down * across > 1).then(|| format!("c{down}x{across}")),
            splits.then(|| "split".to_owned()),
            self.shape_number.map(|number| format!("shape{number}")),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join("_")
    }
}
