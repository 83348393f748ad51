//! The transforms between a model's products.

use super::{Manifest, is_cpu};
use crate::model::{Attention, Part};

impl Manifest<'_> {
    /// One that reads or writes activations.
    fn transform(&mut self, name: &str, comment: &str, closure: &str) {
        self.entry("transform", name, comment).closure(closure).also_in_f32();
    }

    /// One whose closure gives the type of every buffer.
    fn typed_transform(&mut self, name: &str, comment: &str, closure: &str) {
        self.untyped_entry("transform", name, comment).closure(closure);
    }

    fn closure(&mut self, closure: &str) -> &mut Self {
        self.key("expression", format!("'''\n{closure}\n'''"))
    }

    pub(super) fn embedding(&mut self) {
        let table = self.model.embedding;
        let (floats, quantised): (Vec<_>, Vec<_>) =
            self.formats_of(&[table]).into_iter().partition(Option::is_none);
        if !floats.is_empty() {
            let (dtype, k) = (self.dtype, table.k);
            let closure = format!(
                "|table: Table<{dtype}>, token: PerRow<i32>, c: Column| table[token as i64 * {k} + c]"
            );
            self.transform("embed", "Each token's embedding.", &closure);
        }
        // On the CPU, packed weights give their rows without a kernel.
        if !quantised.is_empty() && !self.settings.arch.iter().all(|arch| is_cpu(arch)) {
            let comment = "Each token's embedding, from quantised weights.";
            self.entry("lookup", "embed_quantised", comment).formats(&quantised);
        }
        let closure = match self.model.architecture.is_gemma() {
            true => format!("|x| -> f32 {{ x * {:?} }}", (table.k as f32).sqrt()),
            false => "|x| -> f32 { x }".to_owned(),
        };
        self.transform("start_residual", "Starts the residual stream from those.", &closure);
    }

    /// What RMSNorm multiplies an element of `x` by, apart from its weight.
    fn inverse_rms(&self, x: &str) -> String {
        format!("rsqrt(row_mean({x} * {x}) + {:?})", self.model.epsilon)
    }

    fn norm_weight(&self, stored: &str) -> String {
        if self.model.norms_add_one { format!("(1.0 + {stored})") } else { stored.to_owned() }
    }

    pub(super) fn norms(&mut self) {
        let norm = format!("x * {} * {}", self.inverse_rms("x"), self.norm_weight("weight"));
        let parameters = "x: f32, weight: PerColumn<f32>";
        self.transform(
            "rms_norm",
            "RMSNorm of each token's row.",
            &format!("|{parameters}| {norm}"),
        );
        if self.model.architecture.normalises_outputs() {
            let closure = format!("|residual: f32, {parameters}| -> f32 {{ residual + {norm} }}");
            let comment = "Adds a block's normalised output to the residual stream.";
            self.typed_transform("add_norm", comment, &closure);
        }
    }

    /// All that lies between the projections and attention, in one launch.
    pub(super) fn rotation(&mut self) {
        let Attention { heads, kv_heads, head_dim, rotates_neighbours, .. } = self.model.attention;
        let (rotated, all) = (heads + kv_heads, heads + 2 * kv_heads);
        let (is_first, apart) = match rotates_neighbours {
            true => ("c % 2 == 0".to_owned(), 1),
            false => (format!("c < {}", head_dim / 2), head_dim / 2),
        };
        let partner = |table: &str, at: &str| {
            format!(
                "if {is_first} {{ {table}[{at} + {apart}] }} else {{ {table}[{at} - {apart}] }}"
            )
        };
        let (parameter, normalise) = match self.model.architecture.normalises_heads() {
            false => ("", String::new()),
            true => (
                " weights: Table<f32>,",
                format!(
                    "
    let place = (if head < {heads} {{ 0 }} else {{ {head_dim} }}) + c;
    let scale = {};
    let own = own * scale * {};
    let partner = partner * scale * {};",
                    self.inverse_rms("own"),
                    self.norm_weight("weights[place]"),
                    self.norm_weight(&format!("({})", partner("weights", "place"))),
                ),
            ),
        };
        let closure = format!(
            "|x: Table,{parameter} turns: Table<f32>, positions: Table<i32>, slots: RowIndices, r: Row, c: Column| -> (_, Indexed) {{
    let head = r % {all};
    let at = r * {head_dim} + c;
    let own = x[at];
    let partner = {};{normalise}
    let turn = positions[r / {all}] as i64 * {} + c;
    let y = if head < {rotated} {{ own * turns[turn] + partner * turns[turn + {head_dim}] }} else {{ x[at] }};
    (y, y)
}}",
            partner("x", "at"),
            2 * head_dim,
        );
        let comment = format!(
            "Rotates queries and keys, and puts keys and values in the cache. A row is one of a token's {all} heads.\n\
             # For each position, `turns` has the {head_dim} factors of the elements and then those of their partners."
        );
        self.transform("rotate", &comment, &closure);
    }

    pub(super) fn add_shared(&mut self) {
        if self.model.layers.iter().any(|layer| layer.contains_key(&Part::SharedWeight)) {
            let closure =
                "|residual: f32, x: f32, weight: PerRow<f32>| -> f32 { residual + weight * x }";
            self.typed_transform(
                "add_shared",
                "Adds that product to the residual stream.",
                closure,
            );
        }
    }

    pub(super) fn argmax(&mut self) {
        let closure = "|logit: f32| -> PerRow<i32> { if row_max(is_nan(logit) as i32) == 0 { row_argmax(logit) } else { -1 } }";
        let comment = "The likeliest token of each row of logits, or -1 if the row has a NaN.";
        self.typed_transform("argmax", comment, closure);
    }
}
