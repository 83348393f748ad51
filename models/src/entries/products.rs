//! The entries for a model's matrices.

use tilebake_dispatch::Weights;

use super::Manifest;
use crate::model::{Matrix, Model, Network, Part};

/// Logits are wanted only for each sequence's last token.
const MOST_SEQUENCES: u64 = 256;

/// A `[[gemm]]`, with its matrix of each layer. If no layer has one, it is left out.
pub(super) struct Product {
    pub(super) name: String,
    pub(super) matrices: Vec<Matrix>,
    pub(super) epilogue: Option<String>,
    pub(super) is_f32: bool,
    pub(super) is_grouped: bool,
    pub(super) most_rows: u64,
}

impl Product {
    fn new(name: &str, matrices: Vec<Matrix>) -> Self {
        let has_bias = matrices.iter().any(|matrix| matrix.has_bias);
        let epilogue = has_bias.then(|| "bias".to_owned());
        let name = name.to_owned();
        Self { name, matrices, epilogue, is_f32: false, is_grouped: false, most_rows: u64::MAX }
    }

    pub(super) fn of(model: &Model, name: &str, part: Part) -> Self {
        Self::new(name, model.layers.iter().filter_map(|layer| layer.get(&part).copied()).collect())
    }
}

impl Manifest<'_> {
    pub(super) fn product(&mut self, product: Product, comment: &str) {
        let Product { name, matrices, epilogue, is_f32, is_grouped, most_rows } = product;
        if matrices.is_empty() {
            return;
        }
        let mixture = self.model.mixture.filter(|_| is_grouped);
        let rows =
            u64::from(self.settings.tokens).min(most_rows) * mixture.map_or(1, |own| own.top_k);
        let shape =
            |Matrix { n, k, .. }: &Matrix| format!("{{ m = \"1..={rows}\", n = {n}, k = {k} }}");
        let formats = self.formats_of(&matrices);
        let is_quantised = formats.iter().any(Option::is_some);
        let for_cpu =
            [(!is_f32, "output = \"f32\""), (is_quantised, "math = [\"full\", \"int8\"]")];
        let for_cpu = for_cpu.into_iter().filter_map(|(applies, key)| applies.then_some(key));
        self.entry("gemm", &name, comment).formats(&formats);
        self.optional_key("groups", mixture.map(|own| own.experts))
            .optional_key("output", is_f32.then_some("\"f32\""))
            .optional_key("epilogue", epilogue.map(|epilogue| format!("{epilogue:?}")))
            .key("shapes", format!("[{}]", distinct(matrices.iter().map(shape)).join(", ")))
            .for_cpu(&Vec::from_iter(for_cpu));
    }

    /// Their own, and then the others whose blocks divide their rows. Nothing stands for floats.
    pub(super) fn formats_of(&self, matrices: &[Matrix]) -> Vec<Option<Weights>> {
        let fits = |other: &&Weights| {
            matrices.iter().all(|matrix| matrix.k.is_multiple_of(other.block().into()))
        };
        let others = self.other_formats.iter().filter(fits).copied().map(Some);
        distinct(matrices.iter().map(|matrix| matrix.weights).chain(others))
    }

    /// The keys `weights` and `group`, if any format is a quantised one.
    pub(super) fn formats(&mut self, formats: &[Option<Weights>]) {
        let Some(quantised) = formats.iter().flatten().next() else { return };
        let names =
            Vec::from_iter(formats.iter().map(|own| own.map_or(self.dtype, |own| own.name())));
        self.key("weights", format!("{names:?}"))
            .optional_key("group", quantised.group().map(|group| format!("{:?}", group.name())));
    }

    /// One product, unless some layer has the three in different formats.
    pub(super) fn queries_keys_and_values(&mut self) {
        let parts = [("query", Part::Query), ("key", Part::Key), ("value", Part::Value)];
        let [query, key, value] = parts.map(|(name, part)| Product::of(self.model, name, part));
        if have_one_format(&query, &key) && have_one_format(&query, &value) {
            let stacked = query.matrices.iter().zip(key.matrices.iter().zip(&value.matrices));
            let stacked = stacked.map(|(&query, (key, value))| Matrix {
                n: query.n.saturating_add(key.n).saturating_add(value.n),
                ..query
            });
            let qkv = Product::new("qkv", stacked.collect());
            self.product(
                qkv,
                "Queries, keys and values, from their three matrices stacked in that order.",
            );
        } else {
            self.product(
                query,
                "Queries. The formats of these three differ, so each writes its own columns of one matrix.",
            );
            self.product(key, "Keys.");
            self.product(value, "Values.");
        }
    }

    pub(super) fn network(&mut self, network: Network) {
        let (prefix, whose) = match network {
            Network::Dense => ("", "The feed-forward network's"),
            Network::Experts => ("experts_", "The experts'"),
            Network::Shared => ("shared_", "The shared expert's"),
        };
        let parts = [
            ("gate", Part::Gate(network)),
            ("up", Part::Up(network)),
            ("down", Part::Down(network)),
        ];
        let [gate, up, down] = parts.map(|(name, part)| Product {
            is_grouped: network == Network::Experts,
            ..Product::of(self.model, &format!("{prefix}{name}"), part)
        });
        let (activation, gated) = match self.model.architecture.is_gemma() {
            true => ("gelu_tanh", "geglu_tanh"),
            false => ("silu", "swiglu"),
        };
        let has_bias = gate.epilogue.is_some();
        if have_one_format(&gate, &up) {
            let epilogue = match has_bias {
                true => format!(
                    "|gate, up, gate_bias: PerColumn, up_bias: PerColumn| {activation}(gate + gate_bias) * (up + up_bias)"
                ),
                false => gated.to_owned(),
            };
            let both =
                Product { name: format!("{prefix}gate_up"), epilogue: Some(epilogue), ..gate };
            self.product(both, &format!("{whose} gate and up matrices, in one pass."));
        } else {
            let (bias, parameter) =
                if has_bias { (" + bias", ", bias: PerColumn") } else { ("", "") };
            let epilogue =
                Some(format!("|up, gate: Matrix{parameter}| {activation}(gate) * (up{bias})"));
            self.product(gate, &format!("{whose} gate. Its format is not that of the up matrix."));
            self.product(
                Product { epilogue, ..up },
                &format!("{whose} up matrix, which takes the gate's result."),
            );
        }
        self.product(Product { is_f32: true, ..down }, &format!("{whose} down matrix."));
        if network == Network::Shared {
            let weight = Product::of(self.model, "shared_weight", Part::SharedWeight);
            let epilogue = Some("|logit| sigmoid(logit)".to_owned());
            self.product(
                Product { epilogue, is_f32: true, ..weight },
                "What each token multiplies the shared expert's result by.",
            );
            self.add_shared();
        }
    }

    pub(super) fn logits(&mut self) {
        let capped = |cap| format!("|logit| {cap:?} * tanh(logit / {cap:?})");
        let logits = Product {
            epilogue: self.model.logit_cap.map(capped),
            is_f32: true,
            most_rows: MOST_SEQUENCES,
            ..Product::new("logits", vec![self.model.logits])
        };
        self.product(logits, "The logits after the last token of each sequence.");
    }
}

/// Whether they do in each layer.
fn have_one_format(a: &Product, b: &Product) -> bool {
    a.matrices.iter().map(|own| own.weights).eq(b.matrices.iter().map(|own| own.weights))
}

/// In the order in which each first comes.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}
