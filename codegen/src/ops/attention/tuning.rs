//! An `[[attention]]` of a tuning file.

use std::fmt::{self, Display, Formatter};

use tilebake_dispatch::internal::{Blocking, Subject, Variant};
use tilebake_dispatch::{Attention, AttentionAlgorithm};

use super::{AttentionConfig, blockings, declare};
use crate::manifest::{Diagnostic, Fields, Node, values};
use crate::operation::Operation;

const SIZES: [&str; 3] = ["sequences", "queries", "keys"];

/// An attention on a batch of equal sequences.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct AttentionWorkload {
    pub variant: Variant,
    pub sequences: usize,
    /// Of each sequence, as are the keys.
    pub queries: usize,
    pub keys: usize,
}

impl AttentionWorkload {
    /// With just the pages that it fills.
    pub fn attention(&self) -> Attention {
        let attention = Attention::from_variant(self.variant)
            .with_batch(self.sequences, self.sequences.saturating_mul(self.queries))
            .with_max_keys(self.keys);
        let pages = self.sequences.saturating_mul(attention.pages_per_sequence());
        if attention.is_paged() { attention.with_pages(pages.max(1)) } else { attention }
    }

    /// Reads the sizes. There is one sequence, and one query, unless they say otherwise.
    fn sized(node: &Node, fields: Fields<'_>, variant: Variant) -> Result<Self, Diagnostic> {
        fields.require("keys")?;
        let [sequences, queries, keys] = SIZES.map(|key| {
            let size = |node: &Node| values::count(node, key, 1..=Attention::MAX_EXTENT as u32);
            Ok(fields.parse(key, size)?.unwrap_or(1) as usize)
        });
        let workload = Self { variant, sequences: sequences?, queries: queries?, keys: keys? };
        workload.attention().validate().map_err(|invalid| node.error(invalid.to_string()))?;
        Ok(workload)
    }

    /// One of an entry's `shapes`.
    pub(super) fn of_shape(node: &Node, variant: Variant) -> Result<Self, Diagnostic> {
        Self::sized(node, Fields::of(node, &SIZES)?, variant)
    }

    /// The `problem` of a tuned entry.
    pub(super) fn parse(node: &Node) -> Result<Self, Diagnostic> {
        let fields = Fields::of(node, &[declare::VARIANT_KEYS, &SIZES].concat())?;
        let dtype = values::dtype(fields.require("dtype")?, declare::DTYPES)?;
        Self::sized(node, fields, declare::variant(fields, dtype)?)
    }
}

impl Subject for AttentionWorkload {
    fn table(&self) -> &'static str {
        Attention::NAME
    }
}

/// As an inline table.
impl Display for AttentionWorkload {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { variant, sequences, queries, keys } = self;
        let Variant { dtype, heads, kv_heads, head_dim, .. } = variant;
        write!(
            f,
            "{{ dtype = \"{dtype}\", heads = {heads}, kv_heads = {kv_heads}, head_dim = {head_dim}"
        )?;
        variant.page_size.map_or(Ok(()), |keys| write!(f, ", page_size = {keys}"))?;
        variant.window.map_or(Ok(()), |keys| write!(f, ", window = {keys}"))?;
        variant.soft_cap.map_or(Ok(()), |cap| write!(f, ", soft_cap = {cap:?}"))?;
        f.write_str(if variant.sinks { ", sinks = true" } else { "" })?;
        f.write_str(if variant.causal { "" } else { ", causal = false" })?;
        write!(f, ", sequences = {sequences}, queries = {queries}, keys = {keys} }}")
    }
}

impl AttentionConfig {
    /// The `kernel` of a tuned entry.
    pub(super) fn parse(node: &Node, variant: Variant) -> Result<Self, Diagnostic> {
        let fields = Fields::of(node, &["arch", "algorithm", "rows", "keys", "warps", "stages"])?;
        let arch = values::arch(fields.require("arch")?)?;
        let algorithm = fields.require("algorithm")?;
        let algorithm = values::named(
            algorithm,
            "algorithm",
            AttentionAlgorithm::ALL,
            AttentionAlgorithm::name,
        )?;
        let count = |key| values::count(fields.require(key)?, key, 1..=1024);
        let blocking = Blocking {
            algorithm,
            rows: count("rows")?,
            keys: count("keys")?,
            warps: count("warps")?,
            stages: count("stages")?,
        };
        let found = blockings::all(arch, variant, algorithm)
            .into_iter()
            .find(|own| own.blocking == blocking);
        found.ok_or_else(|| {
            node.error(format!("{arch} has no {algorithm} kernel of these sizes for this problem"))
        })
    }
}

/// As an inline table of all that it takes to generate the kernel again, given its workload.
impl Display for AttentionConfig {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Blocking { algorithm, rows, keys, warps, stages } = self.blocking;
        write!(f, "{{ arch = \"{}\", algorithm = \"{algorithm}\"", self.arch)?;
        write!(f, ", rows = {rows}, keys = {keys}, warps = {warps}, stages = {stages} }}")
    }
}
