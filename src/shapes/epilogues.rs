//! The epilogues that an option or a list of shapes can name.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use tilebake::{Epilogue, Gemm};
use tilebake_build::internal::{KernelSet, parse_epilogue};

use crate::stock;

/// What a closure goes by when no entry declares it.
const UNNAMED: &str = "closure";

pub struct Epilogues {
    declared: Vec<Epilogue>,
    /// Whether kernels would be baked for any other.
    is_open: bool,
}

impl Epilogues {
    /// Any chain or closure, and the names of the stock set's.
    pub fn stock() -> Self {
        let declared = stock::SET.kernels().iter().map(|kernel| kernel.epilogue());
        Self { declared: declared.collect(), is_open: true }
    }

    /// Only those that a manifest declares.
    pub fn of(manifest: &KernelSet) -> Self {
        let gemms = manifest.declared::<Gemm>();
        let signatures = gemms.configs().map(|config| &config.signature).chain(gemms.cpu_configs());
        let declared = signatures.map(|signature| signature.epilogue).chain([Epilogue::NONE]);
        Self { declared: declared.collect(), is_open: false }
    }

    /// `text` is the name of a closure's entry, or is written as in a manifest.
    pub fn find(&self, text: &str, column_major: bool) -> Result<Epilogue> {
        let declared = || self.declared.iter().copied();
        // One chain can be declared for both orders of storage. If it is declared only for the
        // other, selection says so.
        let is_mirrored = |own: &Epilogue| own.spec().column_major == Some(!column_major);
        let named = declared().filter(|own| own.name().eq_ignore_ascii_case(text.trim()));
        if let Some(own) =
            named.min_by_key(is_mirrored).filter(|own| !(self.is_open && is_mirrored(own)))
        {
            return Ok(own);
        }
        let written = parse_epilogue(text, UNNAMED, column_major);
        if self.is_open {
            return Ok(written?);
        }
        let same = written.ok().and_then(|written| declared().find(|&own| own == written));
        same.with_context(|| {
            let names = Vec::from_iter(declared().map(Epilogue::name).collect::<BTreeSet<_>>());
            format!("the manifest has no epilogue `{text}`; use {}", names.join(", "))
        })
    }
}
