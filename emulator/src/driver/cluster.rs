//! The shape of a launch's clusters, and how many of them a device holds.

use super::abi::{Handle, In, LaunchConfig, Out};
use super::launch::Attributes;
use super::module::{FUNCTIONS, Function};
use super::status::{Error, Result};

const MAX_PORTABLE_BLOCKS: u32 = 8;
const MAX_BLOCKS: u32 = 16;

fn volume(extents: [u32; 3]) -> u32 {
    extents.into_iter().fold(1, u32::saturating_mul)
}

impl Function {
    fn max_cluster_blocks(&self) -> u32 {
        let limit = match self.gpu.sm {
            ..90 => 1,
            _ if self.allows_large_clusters() => MAX_BLOCKS,
            _ => MAX_PORTABLE_BLOCKS,
        };
        self.kernel.bounds.max_cluster_blocks.map_or(limit, |bound| bound.min(limit))
    }

    /// The shape of the clusters of a launch that asks for `requested`, if it has any.
    pub fn cluster(&self, requested: Option<[u32; 3]>) -> Result<Option<[u32; 3]>> {
        let required = self.required_cluster();
        let Some(cluster) = requested.or(required) else {
            return if self.kernel.bounds.needs_cluster {
                Err(Error::InvalidClusterSize)
            } else {
                Ok(None)
            };
        };
        let is_valid = required.is_none_or(|required| required == cluster)
            && (1..=self.max_cluster_blocks()).contains(&volume(cluster));
        if is_valid { Ok(Some(cluster)) } else { Err(Error::InvalidClusterSize) }
    }

    /// How many clusters of this shape the device holds at once.
    pub fn resident_clusters(&self, cluster: [u32; 3], block: [u32; 3], shared: u32) -> u32 {
        match volume(block) {
            0 => 0,
            threads => {
                self.occupancy(threads, shared as usize) * self.gpu.clusters(volume(cluster))
            }
        }
    }
}

pub(super) fn occupancy(clusters: Out<u32>, function: Handle, config: In<LaunchConfig>) -> Result {
    let (function, config) = (FUNCTIONS.get(function)?.1, config.at(0)?);
    let cluster =
        function.cluster(Attributes::of(&config)?.cluster)?.ok_or(Error::InvalidClusterSize)?;
    if volume(config.block) == 0 {
        return Err(Error::InvalidValue);
    }
    clusters.set(function.resident_clusters(cluster, config.block, config.shared_bytes))
}

pub(super) fn largest(blocks: Out<u32>, function: Handle, config: In<LaunchConfig>) -> Result {
    let (function, config) = (FUNCTIONS.get(function)?.1, config.at(0)?);
    let fits = |&size: &u32| {
        function.resident_clusters([size, 1, 1], config.block, config.shared_bytes) > 0
    };
    let largest = || (1..=function.max_cluster_blocks()).rfind(fits).unwrap_or(0);
    blocks.set(function.required_cluster().map_or_else(largest, volume))
}
