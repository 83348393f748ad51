//! How a product is blocked and shared among threads.

use std::fmt;

use tilebake_dispatch::internal::{DOT_COLUMNS, DOT_TURN_BYTES, PANEL_ROWS, TILE_TURN_BYTES};
use tilebake_dispatch::{DType, Gemm, Layout, named_enum};

use super::quantised::blocking::DEPTH_UNIT;
use super::{Decoder, Kernels, Routines};

named_enum! {
    /// Which factor the vectors run along.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub(crate) enum Form {
        /// Along k in both. B is read once, where it is stored.
        Dot = "dot",
        /// Along n, in panels of B that each task packs. A is broadcast.
        Pack = "pack",
        /// The same, but B is read where it is stored.
        Stream = "stream",
        /// Along m, in panels of A that all tasks share. B is broadcast from where it is stored.
        Swap = "swap",
        /// Along n, in panels of quantised weights. Every product that has those takes it, and no other.
        Decode = "decode",
    }
}

/// Which threads take part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spread {
    Caller,
    /// Those that share the caller's last cache.
    Cluster,
    /// Each cluster has its part of D, which its threads share.
    Machine,
}

/// A register tile, cache blocks, an order of loops and a share of the threads.
///
/// It is shown as, for instance, `pack 6x16, blocks 1024x192x256 by 1, 2 threads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub(crate) form: Form,
    /// The broadcast lines of a tile, or a dot kernel's rows of A.
    pub(crate) lines: usize,
    /// The lanes across a tile, or a dot kernel's columns of B.
    pub(crate) width: usize,
    /// The m, n and k of a block. With all of m, tasks divide N alone, and with all of k there is no
    /// loop over K.
    pub(crate) block: [usize; 3],
    /// Whether A is packed even if it has the sums' type.
    pub(crate) copies_a: bool,
    /// The neighbouring blocks of D that a thread takes at once.
    pub(crate) grain: usize,
    pub(crate) spread: Spread,
    pub(crate) threads: usize,
}

impl Schedule {
    /// The nearest that can run `problem`, with blocks of about equal size. Nothing else is run.
    pub(crate) fn fitted(mut self, problem: &Problem) -> Self {
        let [rows, columns, steps] = match &problem.decoder {
            Some(decoder) => {
                let tile = decoder.tile(self.lines.min(problem.m));
                (self.form, self.copies_a) = (Form::Decode, true);
                (self.lines, self.width) = (tile.rows, tile.width());
                [self.lines, self.width, DEPTH_UNIT]
            }
            None => self.fit_tile(problem),
        };
        let even = |size: usize, block: usize, unit: usize| {
            let size = size.max(1);
            size.div_ceil(size.div_ceil(block.clamp(1, size))).next_multiple_of(unit)
        };
        let [m, n, k] = self.block;
        self.block =
            [even(problem.m, m, rows), even(problem.n, n, columns), even(problem.k, k, steps)];
        self
    }

    /// Settles the form and the tile for weights that are floats, and gives the units of a block.
    fn fit_tile(&mut self, problem: &Problem) -> [usize; 3] {
        let routines = problem.routines;
        let along_k = problem.layout.transposes_b();
        let mut vectors = (self.width / routines.lanes).clamp(1, routines.tiles.len());
        match self.form {
            _ if problem.is_packed => {
                (self.form, vectors) = (Form::Stream, routines.usual_vectors())
            }
            Form::Dot | Form::Swap if !along_k => self.form = Form::Pack,
            Form::Dot if problem.batch_invariant => self.form = Form::Swap,
            Form::Decode => self.form = Form::Pack,
            Form::Stream if along_k => self.form = Form::Pack,
            Form::Dot | Form::Pack | Form::Stream | Form::Swap => {}
        }
        (self.lines, self.width) = match self.form {
            Form::Dot => (self.lines.clamp(1, routines.dots.len()), DOT_COLUMNS),
            Form::Pack | Form::Stream | Form::Swap | Form::Decode => {
                (routines.tiles[vectors - 1].len(), vectors * routines.lanes)
            }
        };
        let [rows, columns] = if self.form == Form::Swap {
            [self.width, self.lines]
        } else {
            [self.lines, self.width]
        };
        let is_ready = !problem.layout.transposes_a() && self.form != Form::Swap;
        self.copies_a |= !is_ready;
        let steps = if self.form == Form::Dot { DOT_TURN_BYTES } else { TILE_TURN_BYTES / 4 }
            / problem.sum_bytes();
        [rows, columns, steps]
    }
}

/// Builds any schedule, so that tests reach those that the heuristic would not choose.
pub trait ScheduleExt {
    /// The form's name, and then lines, width, the block and the grain.
    #[must_use]
    fn with_blocking(self, form: &str, sizes: [usize; 6], copies_a: bool) -> Self;

    /// So many threads, of the whole machine or of the caller's cluster.
    #[must_use]
    fn with_threads(self, threads: usize, one_cluster: bool) -> Self;
}

impl ScheduleExt for Schedule {
    fn with_blocking(self, form: &str, sizes: [usize; 6], copies_a: bool) -> Self {
        let form = *Form::ALL.iter().find(|own| own.name() == form).expect("the name of a form");
        let [lines, width, m, n, k, grain] = sizes;
        let grain = grain.clamp(1, 1 << 16);
        Self { form, lines, width, block: [m, n, k], copies_a, grain, ..self }
    }

    fn with_threads(self, threads: usize, one_cluster: bool) -> Self {
        let spread = if one_cluster { Spread::Cluster } else { Spread::Machine };
        Self { spread, threads: threads.max(1), ..self }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { form, lines, width, block: [m, n, k], copies_a, grain, spread, threads } = *self;
        write!(f, "{form} {lines}x{width}, blocks {m}x{n}x{k} by {grain}, ")?;
        f.write_str(if copies_a { "A copied, " } else { "" })?;
        match spread {
            Spread::Caller => f.write_str("1 thread"),
            Spread::Cluster => write!(f, "{threads} threads of one cluster"),
            Spread::Machine => write!(f, "{threads} threads"),
        }
    }
}

/// What a schedule is chosen by. It is in the kernels' terms: a column-major product has been mirrored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub(crate) m: usize,
    pub(crate) n: usize,
    /// 0 if the factors are not read.
    pub(crate) k: usize,
    /// The products in the batch, or the groups.
    pub(crate) count: usize,
    /// How many Bs there are.
    pub(crate) factors: usize,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    pub(crate) batch_invariant: bool,
    /// Whether B comes in panels.
    pub(crate) is_packed: bool,
    /// Those that read the sums' type.
    pub(crate) routines: &'static Routines,
    /// For quantised weights.
    pub(crate) decoder: Option<Decoder>,
}

impl Problem {
    pub(crate) fn new(gemm: &Gemm, kernels: &Kernels) -> Self {
        let gemm = gemm.row_major();
        // A plan cannot know its groups' rows, and takes them to be even.
        let groups = gemm.groups().map(|groups| groups.min(gemm.m()).max(1));
        Self {
            m: gemm.m().div_ceil(groups.unwrap_or(1)),
            n: gemm.n(),
            k: if gemm.multiplies() { gemm.k() } else { 0 },
            count: groups.unwrap_or(gemm.batches()[0].saturating_mul(gemm.batches()[1])),
            factors: gemm.epilogue().products() as usize,
            dtype: gemm.dtype(),
            layout: gemm.layout(),
            batch_invariant: gemm.is_batch_invariant(),
            is_packed: false,
            routines: kernels.reading(gemm.dtype().sum_type()),
            decoder: kernels.decoder,
        }
    }

    /// For a product that has quantised weights.
    pub(crate) fn decoder(&self) -> &Decoder {
        self.decoder.as_ref().expect("only such a product has the form that decodes")
    }

    pub(crate) fn sum_bytes(&self) -> usize {
        self.dtype.sum_type().bytes()
    }

    /// The columns in a panel of packed weights.
    pub(crate) fn panel_width(&self) -> usize {
        self.decoder
            .map_or_else(|| self.routines.usual_vectors() * self.routines.lanes, |_| PANEL_ROWS)
    }

    /// Whether it has quantised weights, and reads each once in tiles of so many rows.
    pub(crate) fn streams_weights(&self, lines: usize) -> bool {
        self.decoder.is_some() && self.m <= lines
    }
}
