//! A workload in `tuning.toml`.

use core::fmt::{self, Display, Formatter};

use super::{Shape, Signature, Workload};
use crate::tuning::{Quoted, Subject, TuningRecord};
use crate::types::{Math, Scaling};

impl Subject for Workload {
    fn table(&self) -> &'static str {
        "gemm"
    }
}

impl<Text, Config> TuningRecord<Text, Config, Workload> {
    /// Into an order that depends on their keys alone.
    pub fn sort(records: &mut [Self]) {
        records.sort_unstable_by_key(|record| (record.gpu, record.workload.file_order()));
    }
}

impl Workload {
    /// What the records for one GPU are sorted by.
    pub fn file_order(self) -> impl Ord {
        let Self { signature, shape: Shape { m, n, k, batch }, batch_invariant } = self;
        let Signature { dtype, output, layout, math, scaling, epilogue, indexed_rows } = signature;
        let types = [dtype.name(), output.name(), layout.name(), math.name(), scaling.name()];
        let fusion = (epilogue.source(), epilogue.spec().column_major, indexed_rows);
        // Where two overlap, the one that was timed nearer to a size comes first.
        (types, fusion, batch_invariant, n, k, [batch[1], batch[0], m[1], m[0]])
    }
}

/// As an inline table, with the keys of a manifest. What has its default is left out.
impl Display for Workload {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Signature { dtype, output, layout, math, scaling, epilogue, indexed_rows } =
            self.signature;
        write!(f, "{{ dtype = \"{dtype}\", output = \"{output}\", layout = \"{layout}\"")?;
        if math != Math::Full {
            write!(f, ", math = \"{math}\"")?;
        }
        if scaling != Scaling::None {
            write!(f, ", scales = \"{scaling}\"")?;
        }
        if !epilogue.is_none() {
            write!(f, ", epilogue = {}", Quoted(epilogue.source()))?;
        }
        for (key, _) in [
            ("column_major", epilogue.spec().column_major == Some(true)),
            ("indexed_rows", indexed_rows),
            ("batch_invariant", self.batch_invariant),
        ]
        .iter()
        .filter(|(_, is_set)| *is_set)
        {
            write!(f, ", {key} = true")?;
        }
        write!(f, ", shape = {} }}", self.shape)
    }
}

/// As an inline table of a manifest.
impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Shape { m, n, k, batch } = *self;
        for (lead, sizes) in [("{ m", m), (", n", n), (", k", k), (", batch", batch)] {
            match sizes {
                [1, 1] if lead == ", batch" => {}
                [least, most] if least == most => write!(f, "{lead} = {least}")?,
                [least, most] => write!(f, "{lead} = \"{least}..={most}\"")?,
            }
        }
        f.write_str(" }")
    }
}
