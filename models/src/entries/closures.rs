//! The transforms between a model's products.

use super::Manifest;
use crate::model::{Attention, Part};

impl Manifest<'_> {
    fn transform(&mut self, name: &str, comment: &str, closure: &str) {
        self.entry("transform", name, comment).key("expression", format!("'''\n{closure}\n'''"));
    }

    pub(super) fn embedding(&mut self) {
        let table = self.model.embedding;
        let comment = "Each token's embedding.";
        if table.weights.is_none() {
            let closure = format!(
                "|table: Table, token: PerRow<i32>, c: Column| table[token as i64 * {} + c]",
                table.k
            );
            self.transform("embed", comment, &closure);
        } else if self.settings.arch.iter().any(|arch| !arch.eq_ignore_ascii_case("cpu")) {
            // On the CPU, packed weights give their rows without a kernel.
            self.entry("lookup", "embed", comment).formats(&[table]);
        }
        if self.model.architecture.is_gemma() {
            let closure = format!("|x| x * {:?}", (table.k as f32).sqrt());
            self.transform("scale_embedding", "Multiplies it by the root of its length.", &closure);
        }
    }

    pub(super) fn norms(&mut self) {
        let weight = if self.model.norms_add_one { "(1.0 + weight)" } else { "weight" };
        let norm = format!("x * rsqrt(row_mean(x * x) + {:?}) * {weight}", self.model.epsilon);
        let parameter = "weight: PerColumn<f32>";
        self.transform(
            "rms_norm",
            "RMSNorm of each token's row.",
            &format!("|x, {parameter}| {norm}"),
        );
        if self.model.architecture.normalises_outputs() {
            let closure = format!("|residual, x, {parameter}| residual + {norm}");
            self.transform(
                "add_norm",
                "Adds a block's normalised output to the residual stream.",
                &closure,
            );
        }
        if self.model.architecture.normalises_heads() {
            let head_dim = self.model.attention.head_dim;
            let closure = format!(
                "|tokens: Table, pitch: Scalar<i64>, heads: Scalar<i64>, {parameter}, r: Row, c: Column| {{
    let x = tokens[r / heads * pitch + r % heads * {head_dim} + c];
    {norm}
}}"
            );
            let comment = "RMSNorm of queries or keys, with a row for each head. The input's tokens are `pitch` apart.";
            self.transform("head_norm", comment, &closure);
        }
    }

    pub(super) fn rotation(&mut self) {
        let Attention { head_dim, rotates_neighbours, .. } = self.model.attention;
        let half = head_dim / 2;
        let (pair, is_first, step) = match rotates_neighbours {
            true => (format!("c % {head_dim} / 2"), "c % 2 == 0".to_owned(), 1),
            false => (format!("c % {half}"), format!("c % {head_dim} < {half}"), half),
        };
        let inputs = "x: Table, pitch: Scalar<i64>, cosines: Table<f32>, sines: Table<f32>, position: PerRow<i32>";
        let body = format!(
            "{{
    let i = r * pitch + c;
    let angle = position as i64 * {half} + {pair};
    let partner = if {is_first} {{ -x[i + {step}] }} else {{ x[i - {step}] }};
    x[i] * cosines[angle] + partner * sines[angle]
}}"
        );
        let comment = format!(
            "Rotates queries, whose tokens are `pitch` apart. The two tables have {half} angles for each position."
        );
        self.transform("rotate", &comment, &format!("|{inputs}, r: Row, c: Column| {body}"));
        let closure = format!("|{inputs}, slots: RowIndices, r: Row, c: Column| -> Indexed {body}");
        self.transform(
            "append_keys",
            "Rotates keys likewise, into each token's slot of the cache.",
            &closure,
        );
        let closure = "|x: Matrix, slots: RowIndices| -> Indexed { x }";
        self.transform("append_values", "Copies values into their slots.", closure);
    }

    pub(super) fn add_shared(&mut self) {
        if self.model.layers.iter().any(|layer| layer.contains_key(&Part::SharedWeight)) {
            let closure = "|residual, x, weight: PerRow<f32>| residual + weight * x";
            self.transform("add_shared", "Adds that product to the residual stream.", closure);
        }
    }

    pub(super) fn argmax(&mut self) {
        self.untyped_entry("transform", "argmax", "The likeliest token of each row of logits.")
            .key("expression", "'|logit: f32| -> PerRow<i32> { row_argmax(logit) }'");
    }
}
