//! A model's entries, in the order in which a token meets them.

mod closures;
mod products;

use std::fmt::Display;

use tilebake_dispatch::Weights;

use self::products::Product;
use crate::model::{Attention, Mixture, Model, Network, Part};

/// What the model's file cannot say.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) arch: Vec<String>,
    pub(crate) dtype: Option<String>,
    pub(crate) tokens: u32,
    pub(crate) page_size: Option<u32>,
    /// Formats that its matrices may have in other files.
    pub(crate) weights: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let arch = vec!["sm80".to_owned(), "sm90".to_owned()];
        Self { arch, dtype: None, tokens: 8192, page_size: None, weights: Vec::new() }
    }
}

pub(crate) struct Manifest<'a> {
    model: &'a Model,
    settings: &'a Settings,
    dtype: &'a str,
    /// Those of the settings.
    other_formats: &'a [Weights],
    pub(crate) header: String,
    /// Each one's name and text.
    pub(crate) entries: Vec<(String, String)>,
}

impl<'a> Manifest<'a> {
    pub(crate) fn new(
        model: &'a Model,
        settings: &'a Settings,
        other_formats: &'a [Weights],
    ) -> Self {
        let dtype = settings.dtype.as_deref().unwrap_or(if model.is_f16 { "f16" } else { "bf16" });
        let header = format!(
            "# The kernels of a {:?} model. m is the tokens of one step.\n\
             # Matrices that are not quantised have the type of the activations, `dtype`.\n\
             # The residual stream is f32.\n\
             arch = {:?}\n",
            model.architecture, settings.arch
        );
        let mut manifest =
            Self { model, settings, dtype, other_formats, header, entries: Vec::new() };
        manifest.embedding();
        manifest.norms();
        manifest.queries_keys_and_values();
        manifest.rotation();
        manifest.attention();
        manifest.network(Network::Dense);
        if let Some(mixture) = model.mixture {
            manifest.routing(mixture);
            manifest.network(Network::Experts);
            manifest.network(Network::Shared);
        }
        manifest.logits();
        manifest.argmax();
        manifest
    }

    pub(crate) fn to_toml(&self) -> String {
        self.entries.iter().fold(self.header.clone(), |text, (_, entry)| text + entry)
    }

    fn untyped_entry(&mut self, operation: &str, name: &str, comment: &str) -> &mut Self {
        let text = format!("\n# {comment}\n[[{operation}]]\nname = {name:?}\n");
        self.entries.push((name.to_owned(), text));
        self
    }

    fn entry(&mut self, operation: &str, name: &str, comment: &str) -> &mut Self {
        let dtype = format!("{:?}", self.dtype);
        self.untyped_entry(operation, name, comment).key("dtype", dtype)
    }

    /// Adds to the last entry. The value is TOML.
    fn key(&mut self, key: &str, value: impl Display) -> &mut Self {
        let (_, text) = self.entries.last_mut().expect("an entry comes before its keys");
        *text += &format!("{key} = {value}\n");
        self
    }

    fn optional_key(&mut self, key: &str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.key(key, value),
            None => self,
        }
    }

    /// Adds a `cpu` table with these keys, if there are any and the manifest is for the CPU.
    fn for_cpu(&mut self, keys: &[&str]) -> &mut Self {
        let applies = !keys.is_empty() && self.settings.arch.iter().any(|arch| is_cpu(arch));
        self.optional_key("cpu", applies.then(|| format!("{{ {} }}", keys.join(", "))))
    }

    /// Lets the CPU keep the last entry's activations in f32.
    fn also_in_f32(&mut self) -> &mut Self {
        self.for_cpu(&["dtype = \"f32\""])
    }

    fn attention(&mut self) {
        let Attention { heads, kv_heads, head_dim, scale, soft_cap, window, .. } =
            self.model.attention;
        let page_size = self.settings.page_size;
        let full = ("attention", "Causal attention over every earlier key.", None);
        let windowed = window
            .map(|_| ("windowed_attention", "The same for a layer with a sliding window.", window));
        for (name, comment, window) in [full].into_iter().chain(windowed) {
            self.entry("attention", name, comment)
                .key("heads", heads)
                .key("kv_heads", kv_heads)
                .key("head_dim", head_dim)
                .optional_key("page_size", page_size)
                .optional_key("window", window)
                .optional_key("scale", scale)
                .optional_key("soft_cap", soft_cap)
                .also_in_f32();
        }
        let comment = "Attention's output. With beta = 1 it is added to the residual stream.";
        self.product(
            Product { is_f32: true, ..Product::of(self.model, "out", Part::Out) },
            comment,
        );
    }

    fn routing(&mut self, Mixture { experts, top_k, normalises }: Mixture) {
        let router = Product { is_f32: true, ..Product::of(self.model, "router", Part::Router) };
        self.product(router, "Each token's logit for each expert.");
        let comment = "Picks each token's experts, and adds up their results.";
        self.untyped_entry("routing", "routing", comment)
            .key("dtype", "\"f32\"")
            .key("experts", experts)
            .key("top_k", top_k)
            .key("normalise", normalises);
    }
}

fn is_cpu(arch: &str) -> bool {
    arch.eq_ignore_ascii_case("cpu")
}
