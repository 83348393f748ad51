//! The list of operations. It is the one place in `bake` that names any.

use std::sync::Arc;

use tilebake_dispatch::internal::Lookup;
use tilebake_dispatch::{Attention, Gemm, Routing, Spmv, Transform};

use super::record::{self, AnyRecord};
use super::table::{AnyTable, TableBuilder};
use crate::manifest::file::Lines;
use crate::manifest::{Node, Result, Schema};
use crate::operation::Operation;

pub(super) const OPERATIONS: &[Listed] = &[
    Listed::of::<Gemm>(),
    Listed::of::<Spmv>(),
    Listed::of::<Transform>(),
    Listed::of::<Attention>(),
    Listed::of::<Routing>(),
    Listed::of::<Lookup>(),
];

/// The names of the operations' tables, such as `"gemm"`.
pub fn operation_names() -> impl Iterator<Item = &'static str> {
    OPERATIONS.iter().map(|operation| operation.schema.name)
}

type ParseRecord = fn(&Node, &Lines) -> Result<Arc<dyn AnyRecord>>;

/// The way from an operation's name to its types.
pub(super) struct Listed {
    pub(super) schema: Schema,
    pub(super) new_table: fn() -> Box<dyn AnyTable>,
    pub(super) parse_record: ParseRecord,
}

impl Listed {
    const fn of<O: Operation>() -> Self {
        Self {
            schema: Schema { name: O::NAME, keys: O::KEYS },
            new_table: || Box::new(TableBuilder::<O>::new()),
            parse_record: |node, lines| Ok(Arc::new(record::parse::<O>(node, lines)?)),
        }
    }
}
