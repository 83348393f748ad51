//! A config in `tuning.toml`.

use core::fmt::{self, Display, Formatter};

use super::form::Pipeline;
use super::{GemmConfig, Schedule};
use crate::types::Math;

/// As an inline table of all that it takes to generate the kernel again, given its workload.
impl Display for GemmConfig {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { arch, signature, schedule, order, shape } = *self;
        let Schedule { form, tile, warps, cluster, stages, splits, .. } = schedule;
        write!(f, "{{ arch = \"{arch}\", form = \"{form}\", tile = \"{tile}\"")?;
        if signature.math != Math::Full {
            write!(f, ", math = \"{}\"", signature.math)?;
        }
        match form.facts().pipeline {
            Pipeline::Skinny => {}
            Pipeline::Multistage => {
                write!(f, ", warps = \"{}x{}\", stages = {stages}", warps[0], warps[1])?
            }
            Pipeline::Sm90 => {
                write!(f, ", cluster = \"{}x{}\", stages = {stages}", cluster[0], cluster[1])?
            }
        }
        let (order, band) = order.spelling();
        write!(f, ", split = {splits}, order = \"{order}\"")?;
        band.map_or(Ok(()), |band| write!(f, ", band = {band}"))?;
        shape.map_or(Ok(()), |shape| write!(f, ", shape = {shape}"))?;
        f.write_str(" }")
    }
}
