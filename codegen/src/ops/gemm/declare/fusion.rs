//! The keys that say what happens on the way to D: `epilogue`, `indexed_rows` and `column_major`.

use tilebake_dispatch::internal::{Arch, Epilogue, Math, Scaling, Signature};

use crate::Error;
use crate::manifest::closure::{self, blame};
use crate::manifest::{Fields, Node, Place, Result, Value, lacking};
use crate::ops::gemm::closure::{Declaration, chain};

pub(crate) struct Fusion<'a> {
    fields: Fields<'a>,
    declared: Option<(&'a Node, Declaration)>,
    epilogue: Epilogue,
    indexed_rows: bool,
    pub(super) column_major: bool,
}

impl<'a> Fusion<'a> {
    /// `name` is the entry's, which a closure goes by.
    pub(crate) fn parse(fields: Fields<'a>, name: &str) -> Result<Self> {
        let indexed_rows = fields.flag("indexed_rows")?;
        let column_major = fields.flag("column_major")?;
        let mut fusion =
            Self { fields, declared: None, epilogue: Epilogue::NONE, indexed_rows, column_major };
        if let Some(node) = fields.get("epilogue")
            && let Some((chain, declaration)) = declaration(node)?
        {
            fusion.epilogue = declaration.epilogue(chain.as_deref().unwrap_or(name), column_major);
            fusion.declared = Some((node, declaration));
        }
        Ok(fusion)
    }

    /// Whether a call needs more than types and sizes to find its kernels.
    pub(super) fn is_needed(&self) -> bool {
        self.indexed_rows || !self.epilogue.is_none()
    }

    /// Adds it to a signature, whose types the expression must suit on all of `archs`.
    pub(crate) fn apply(&self, plain: Signature, archs: &[Arch]) -> Result<Signature> {
        let Self { epilogue, indexed_rows, .. } = *self;
        if let Some(node) = self.fields.get("column_major")
            && self.column_major
            && (indexed_rows || epilogue.products() > 1 || plain.scaling == Scaling::Block)
        {
            return Err(node.error(
                "a column-major product cannot have block scales, two products or indexed rows",
            ));
        }
        if let Some((node, declaration)) = &self.declared {
            let program =
                declaration.compile(plain.output).map_err(|mistake| blame(node, mistake))?;
            // Kernels are written from its text.
            Declaration::reread(epilogue)
                .and_then(|text| text.compile(plain.output))
                .map_err(|mistake| node.error(mistake.to_string()))?;
            let stored =
                epilogue.parameters().iter().map(|parameter| parameter.dtype(plain.output));
            if let Some(problem) =
                stored.chain(program.casts()).find_map(|dtype| lacking(dtype, Math::Full, archs))
            {
                return Err(node.error(problem));
            }
        }
        Ok(Signature { epilogue, indexed_rows, ..plain })
    }
}

/// What a value of `epilogue` stands for, apart from any entry. A closure goes by `name`.
pub fn parse_epilogue(text: &str, name: &str, column_major: bool) -> Result<Epilogue, Error> {
    let node = Node { place: Place(0), value: Value::Text(text.to_owned()) };
    let declared = declaration(&node).map_err(|mistake| Error(mistake.message))?;
    Ok(declared.map_or(Epilogue::NONE, |(chain, declaration)| {
        declaration.epilogue(chain.as_deref().unwrap_or(name), column_major)
    }))
}

/// The closure, and the chain's name if it was written as one. Nothing for `none`.
fn declaration(node: &Node) -> Result<Option<(Option<String>, Declaration)>> {
    let what = "one epilogue, such as \"bias+gelu\" or a closure";
    let (chain, tokens) = match &node.value {
        Value::Text(text) if !text.contains('|') => match closure::text(node, what)? {
            text if text.eq_ignore_ascii_case("none") => return Ok(None),
            text => {
                let (name, closure) = chain::expand(text).map_err(|problem| node.error(problem))?;
                (Some(name), syn::parse_str(&closure).map_err(|error| blame(node, error.into()))?)
            }
        },
        Value::Text(_) | Value::List(_) | Value::Table(_) | Value::Code(_) => {
            (None, closure::tokens(node, what)?)
        }
    };
    Ok(Some((chain, Declaration::parse(tokens).map_err(|mistake| blame(node, mistake))?)))
}
