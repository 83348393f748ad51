//! From the ring to the FMA units, for f32 and f64: an outer product of registers for each k.

use tilebake_dispatch::DType;
use tilebake_dispatch::internal::GemmConfig;

use super::unit::{Fragments, Unit, serpentine};
use crate::ptx::Builder;
use crate::tiles::ring::cp_async::Filled;
use crate::tiles::{Accumulator, Arrangement, CHUNK_BYTES, MMA_M, Point, WarpPart};

pub(super) struct Fma<'k> {
    k: &'k Builder,
    dtype: DType,
    arrangement: Arrangement<'k>,
    parts: Vec<WarpPart<'k>>,
}

impl<'k> Fma<'k> {
    pub(super) fn new(k: &'k Builder, config: &GemmConfig, parts: &[WarpPart<'k>]) -> Self {
        // Shared memory serves twice as many lanes at once if each shares its address with lane ^ 1,
        // or each with lane ^ 2. So the first pairs share their rows, and the second their columns.
        let lane = k.lane_id();
        let lane = Point { row: lane / 8 * 2 + lane / 2 % 2, column: lane / 4 % 2 * 2 + lane % 2 };
        // A lane takes as many neighbours as one load brings, if the tile has that many for each.
        let (dtype, [rows, columns]) = (config.signature.dtype, config.schedule.warp_tile());
        let run = |per_lane: u32| {
            (CHUNK_BYTES / dtype.bytes() as u32).min(1 << per_lane.trailing_zeros())
        };
        let weave = [run(rows / 8), run(columns / 4) / 2];
        Self {
            k,
            dtype,
            arrangement: Arrangement { lane, weave, band_pitch: MMA_M },
            parts: parts.to_vec(),
        }
    }
}

impl<'k> Unit<'k> for Fma<'k> {
    fn arrangement(&self) -> Arrangement<'k> {
        self.arrangement
    }

    fn load(&self, stage: &Filled<'k>, earlier: Option<&Fragments<'k>>) -> Fragments<'k> {
        let slice = Fragments::slice_after(earlier);
        let (arrangement, first) = (self.arrangement, self.arrangement.first());
        let load = |(index, part): (usize, &WarpPart<'k>)| {
            let (lane, run, lanes) = match index {
                0 => (first.row, arrangement.weave[0], 8),
                _ => (first.column, arrangement.run(), 4),
            };
            let tile = part.tile;
            let point = tile.major.point(part.first + lane, self.k.constant(0));
            let sides = (0..part.lines).step_by((lanes * run) as usize);
            sides
                .flat_map(|side| {
                    stage
                        .locate(tile.address(point, tile.major.orient(side, slice)))
                        .load_run(self.dtype, run as usize)
                })
                .collect()
        };
        Fragments {
            slice,
            factors: self.parts.iter().enumerate().map(load).collect(),
            bands: Vec::new(),
        }
    }

    fn multiply(&self, Fragments { factors, .. }: &Fragments<'k>, sums: &[Accumulator<'k>]) {
        let a = &factors[0];
        for (b, sums) in factors[1..].iter().zip(sums) {
            for (row, column) in serpentine(a.len(), b.len()) {
                sums.at(row, column).add_product(a[row], b[column]);
            }
        }
    }
}
