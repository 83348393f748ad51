//! Matrices on the host, laid out as their device buffers are.

use std::ops::Range;

use anyhow::{Result, ensure};
use tilebake::{DType, Gemm, Operand, Role};

use super::{Case, HostGroups};
use crate::reference::{number, pages};

/// A multiple of 16, so that it leaves alignment to the case.
const MARGIN_BYTES: usize = 256;
/// Each byte around the elements of D.
const GUARD: u8 = 0xc7;
/// Each buffer is held on the host, and again by the emulator.
const MAX_BUFFER_BYTES: u64 = 4 << 30;

/// The number of products in a batch.
pub fn products(gemm: &Gemm) -> usize {
    gemm.batches().iter().product()
}

/// The bytes that an operand spans.
pub fn span_bytes(gemm: &Gemm, operand: Operand) -> u64 {
    let matrices = gemm.groups().filter(|_| is_quantised(gemm, operand)).unwrap_or(1);
    gemm.format(operand).bytes(gemm.elements(operand) as u64).saturating_mul(matrices as u64)
}

pub fn is_quantised(gemm: &Gemm, operand: Operand) -> bool {
    gemm.weights().is_some() && matches!(operand, Operand::B | Operand::SecondB)
}

/// With k rounded up to the blocks of its weights.
pub fn in_whole_blocks(gemm: Gemm) -> Gemm {
    let block = gemm.weights().map_or(1, |weights| weights.block() as usize);
    gemm.with_k(gemm.k().next_multiple_of(block))
}

/// Those of each input and of the output, once each.
pub fn operand_bytes(gemm: &Gemm) -> u64 {
    let operands = gemm.operands().filter(|&operand| operand != Operand::C);
    operands.map(|operand| span_bytes(gemm, operand)).fold(0, u64::saturating_add)
}

/// The same, without the matrices of the groups that a case leaves empty.
pub fn traffic_bytes(case: &Case) -> u64 {
    let gemm = &case.gemm;
    let Some(groups) = HostGroups::new(*gemm, &case.division) else { return operand_bytes(gemm) };
    let per_group = gemm.operands().filter(|operand| operand.is_per_group());
    let bytes: u64 = per_group.map(|own| span_bytes(gemm, own) / groups.count() as u64).sum();
    operand_bytes(gemm) - bytes * (groups.count() - groups.busy()) as u64
}

pub fn ensure_checkable(gemm: &Gemm, operand: Operand) -> Result<()> {
    ensure!(
        span_bytes(gemm, operand) <= MAX_BUFFER_BYTES,
        "{operand} is over the {} GiB that can be checked",
        MAX_BUFFER_BYTES >> 30
    );
    Ok(())
}

/// Where an operand's elements lie in a buffer. Its matrices are numbered product by product, or
/// group by group. An operand that has only one gives it to every group.
#[derive(Clone, Copy)]
pub struct Placement {
    pub dtype: DType,
    /// Whether the rows that are stored are the columns of the matrix as the product has it.
    pub transposed: bool,
    rows: usize,
    pub columns: usize,
    batches: [usize; 2],
    start_bytes: usize,
    /// In elements.
    pitch: usize,
    strides: [usize; 2],
}

impl Placement {
    pub fn new(gemm: &Gemm, operand: Operand, start_bytes: usize) -> Self {
        let storage = gemm.storage(operand);
        let transposed = match operand {
            Operand::A => gemm.layout().transposes_a() != gemm.is_column_major(),
            Operand::B | Operand::SecondB => gemm.layout().transposes_b() != gemm.is_column_major(),
            Operand::C | Operand::D => gemm.is_column_major(),
            Operand::Extra(extra) => extra.role() == Role::Matrix && gemm.is_column_major(),
            Operand::ScaleA | Operand::ScaleB | Operand::SecondScaleB => false,
            Operand::RowIndices | Operand::Groups => false,
            other => unreachable!("{other} is missing from the reference"),
        };
        Self {
            dtype: storage.format.dtype(),
            transposed,
            rows: storage.rows,
            columns: storage.columns,
            batches: storage.batches,
            start_bytes,
            pitch: storage.pitch,
            strides: storage.effective_strides().map(|stride| stride as usize),
        }
    }

    /// From a row and column of the product's to those that are stored, and back.
    pub fn turn(&self, [row, column]: [usize; 2]) -> [usize; 2] {
        if self.transposed { [column, row] } else { [row, column] }
    }

    /// The bytes of part of a stored row.
    #[inline]
    pub fn bytes(&self, matrix: usize, row: usize, columns: Range<usize>) -> Range<usize> {
        let (outer, inner) = (matrix / self.batches[1], matrix % self.batches[1]);
        let first = outer * self.strides[0] + inner * self.strides[1] + row * self.pitch;
        let at = |column| self.start_bytes + (first + column) * self.dtype.bytes();
        at(columns.start)..at(columns.end)
    }

    /// The matrix, row and columns of each part of a row that lies in `strip`. Where rows share
    /// their bytes, the later comes later.
    fn within(self, strip: Range<usize>) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let (size, pitch) = (self.dtype.bytes(), self.pitch);
        let is_empty = self.rows == 0 || self.columns == 0;
        let matrices = if is_empty { 0 } else { self.batches[0] * self.batches[1] };
        (0..matrices).flat_map(move |matrix| {
            let first = self.bytes(matrix, 0, 0..0).start;
            let [start, end] = [strip.start, strip.end].map(|at| at.saturating_sub(first) / size);
            let rows = match pitch {
                0 => self.rows - 1..self.rows,
                _ => start.saturating_sub(self.columns) / pitch..end.div_ceil(pitch).min(self.rows),
            };
            let column =
                move |at: usize, row: usize| at.saturating_sub(row * pitch).min(self.columns);
            rows.map(move |row| (matrix, row, column(start, row)..column(end, row)))
                .filter(|(.., columns)| !columns.is_empty())
        })
    }

    /// The matrix, number and bytes of each row that has any.
    pub fn rows(self) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let matrices = if self.columns == 0 { 0 } else { self.batches[0] * self.batches[1] };
        (0..matrices).flat_map(move |matrix| {
            (0..self.rows).map(move |row| (matrix, row, self.bytes(matrix, row, 0..self.columns)))
        })
    }
}

/// An operand with its margins, and the padding between its rows and matrices.
pub struct HostMatrix {
    pub buffer: Vec<u8>,
    /// From the first byte of the first element to just past the last.
    pub view: Range<usize>,
    pub placement: Placement,
}

impl HostMatrix {
    /// The operand as the kernel will find it. Whatever it must not read is poison.
    pub fn new(case: &Case, operand: Operand) -> Result<Self> {
        let (gemm, dtype) = (&case.gemm, case.gemm.format(operand).dtype());
        ensure_checkable(gemm, operand)?;
        let margin = if case.margins { MARGIN_BYTES } else { 0 };
        let start = margin + case.offsets[operand.index()] * dtype.bytes();
        let view = start..start + span_bytes(gemm, operand) as usize;
        let outside = if operand == Operand::D { GUARD } else { number::poison(dtype) };
        let placement = Placement::new(gemm, operand, start);

        let takes_c = gemm.epilogue().spec().takes_c;
        #[expect(
            clippy::wildcard_enum_match_arm,
            reason = "all others are factors or their scales"
        )]
        let is_read = match operand {
            Operand::C => gemm.beta() != 0.0 || takes_c,
            Operand::D => (gemm.beta() != 0.0 || takes_c) && !case.separate_c,
            Operand::Extra(_) => true,
            _ => gemm.alpha() != 0.0,
        };
        // In place, C's elements are given in D's buffer.
        let given = case.elements[operand.index()]
            .or(case.elements[Operand::C.index()].filter(|_| operand == Operand::D));
        let canvas = Canvas { placement, len: view.end + margin, outside };
        let buffer = match (given, operand) {
            _ if !is_read => canvas.paint(|_, bytes| bytes.fill(number::poison(dtype))),
            (Some(given), _) => canvas.compute(|[_, row, column]| {
                let [i, j] = placement.turn([row, column]);
                given(i, j)
            }),
            (None, Operand::ScaleA | Operand::ScaleB | Operand::SecondScaleB) => {
                canvas.compute(|place| case.fill.scale(operand, place))
            }
            (None, _) => {
                let matrices = placement.batches.iter().product();
                let count = (placement.rows * placement.columns).saturating_mul(matrices);
                canvas.repeat(&case.fill.pool(gemm, operand, count))
            }
        };
        Ok(Self { buffer, view, placement })
    }

    /// The bits of each element in part of a stored row.
    pub fn bits(
        &self,
        matrix: usize,
        row: usize,
        columns: Range<usize>,
    ) -> impl Iterator<Item = u64> {
        // An empty row has no place in the buffer.
        let bytes = self.placement.bytes(matrix, row, columns);
        let bytes = if bytes.is_empty() { &[] } else { &self.buffer[bytes] };
        bytes.chunks_exact(self.placement.dtype.bytes()).map(number::bits)
    }

    /// An element, by its row and column as the product has them.
    #[inline]
    pub fn get(&self, matrix: usize, i: usize, j: usize) -> f64 {
        let [row, column] = self.placement.turn([i, j]);
        let bytes = &self.buffer[self.placement.bytes(matrix, row, column..column + 1)];
        number::decode(self.placement.dtype, number::bits(bytes))
    }

    pub fn row(&self, matrix: usize, i: usize) -> Vec<f64> {
        let [_, columns] = self.placement.turn([self.placement.rows, self.placement.columns]);
        self.line(matrix, [i, 0], [0, 1], columns)
    }

    pub fn column(&self, matrix: usize, j: usize) -> Vec<f64> {
        let [rows, _] = self.placement.turn([self.placement.rows, self.placement.columns]);
        self.line(matrix, [0, j], [1, 0], rows)
    }

    /// `count` elements a `step` apart, by rows and columns as the product has them.
    fn line(&self, matrix: usize, first: [usize; 2], step: [usize; 2], count: usize) -> Vec<f64> {
        let placement = &self.placement;
        let ([row, column], [down, across]) = (placement.turn(first), placement.turn(step));
        let (start, size) =
            (placement.bytes(matrix, row, column..column).start, placement.dtype.bytes());
        let step = (down * placement.pitch + across) * size;
        number::decode_all(
            placement.dtype,
            &self.buffer,
            (0..count).map(|index| start + index * step),
        )
    }

    /// The same matrix with what a kernel left in its buffer.
    pub fn with_buffer(&self, buffer: Vec<u8>) -> Self {
        Self { buffer, view: self.view.clone(), placement: self.placement }
    }

    /// The first element outside D's own at which `after` differs, counted from D's start.
    pub fn first_stray_write(&self, after: &Self) -> Option<isize> {
        let Placement { dtype, rows, columns, batches, pitch, strides, .. } = self.placement;
        // D's dimensions nest, so taking the widest first visits its rows in the order of memory.
        let mut dimensions = [(rows, pitch), (batches[0], strides[0]), (batches[1], strides[1])];
        dimensions.sort_by_key(|&(_, step)| step);
        let steps = |level: usize| (0..dimensions[level].0).map(move |at| at * dimensions[level].1);
        let starts = steps(2)
            .flat_map(|outer| steps(1).map(move |middle| outer + middle))
            .flat_map(|first| steps(0).map(move |inner| first + inner))
            .take_while(|_| columns > 0)
            .map(|start| self.view.start + start * dtype.bytes());

        let mut gap_start = 0;
        let stray = starts.chain([self.buffer.len()]).find_map(|start| {
            let mut gap = std::mem::replace(&mut gap_start, start + columns * dtype.bytes())..start;
            gap.find(|&index| self.buffer[index] != after.buffer[index])
        })?;
        Some((stray as isize - self.view.start as isize).div_euclid(dtype.bytes() as isize))
    }
}

/// A buffer that is yet to be written. Each byte follows from its place alone, so the number of
/// threads changes nothing.
#[derive(Clone, Copy)]
struct Canvas {
    placement: Placement,
    len: usize,
    /// Each byte that is no element's.
    outside: u8,
}

impl Canvas {
    /// `write` is given part of a row, and the matrix, row and column at which that starts.
    fn paint(self, write: impl Fn([usize; 3], &mut [u8]) + Sync) -> Vec<u8> {
        pages::written(self.len, |offset, strip| {
            strip.fill(self.outside);
            for (matrix, row, columns) in self.placement.within(offset..offset + strip.len()) {
                let bytes = self.placement.bytes(matrix, row, columns.clone());
                write(
                    [matrix, row, columns.start],
                    &mut strip[bytes.start - offset..bytes.end - offset],
                );
            }
        })
    }

    /// Fills the rows from `pool`, over and over.
    fn repeat(self, pool: &[u8]) -> Vec<u8> {
        let Placement { dtype, rows, columns, .. } = self.placement;
        self.paint(|[matrix, row, column], mut bytes| {
            let mut next = ((matrix * rows + row) * columns + column) * dtype.bytes() % pool.len();
            while !bytes.is_empty() {
                let (own, rest) = bytes.split_at_mut(bytes.len().min(pool.len() - next));
                own.copy_from_slice(&pool[next..][..own.len()]);
                (bytes, next) = (rest, 0);
            }
        })
    }

    fn compute(self, element: impl Fn([usize; 3]) -> f64 + Sync) -> Vec<u8> {
        let dtype = self.placement.dtype;
        self.paint(|[matrix, row, first], bytes| {
            let columns = first..first + bytes.len() / dtype.bytes();
            let values = columns.map(|column| element([matrix, row, column]));
            bytes.copy_from_slice(&number::to_bytes(dtype, values));
        })
    }
}

#[cfg(test)]
mod tests {
    use tilebake::Layout;

    use super::*;
    use crate::reference::Fill;

    #[test]
    fn strips_join_up_to_what_one_pass_over_the_rows_would_write() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..12 {
            let (m, k) = (rng.usize(1..600), rng.usize(1..3000));
            let dtype = [DType::I8, DType::Bf16, DType::F64][rng.usize(..3)];
            let pitch = [0, k, k + 4001][rng.usize(..3)];
            // The matrices coincide, lie side by side within the rows, or follow one another.
            let stride = [0, 1000, m * pitch.max(k) + 7][rng.usize(..3)];
            let gemm = Gemm::new(m, 1, k, dtype, Layout::NT).with_batches([1, 3]);
            let case = Case::new("any", gemm, Fill::Random).offset(Operand::A, 3);
            let case = case.pitch(Operand::A, pitch).strides(Operand::A, [0, stride]);
            let a = HostMatrix::new(&case, Operand::A).unwrap();

            let pool = case.fill.pool(&gemm, Operand::A, usize::MAX);
            let (mut next, mut right) =
                (pool.iter().cycle(), vec![number::poison(dtype); a.buffer.len()]);
            for (.., bytes) in a.placement.rows() {
                right[bytes].fill_with(|| *next.next().unwrap());
            }
            assert!(a.buffer == right, "{m}x{k} of {dtype}, pitch {pitch}, stride {stride}");
            assert!(a.row(2, m - 1).into_iter().eq((0..k).map(|p| a.get(2, m - 1, p))));
            assert!(a.column(1, k - 1).into_iter().eq((0..m).map(|i| a.get(1, i, k - 1))));
        }
    }

    #[test]
    fn a_write_is_stray_unless_it_is_to_an_element_of_some_matrix() {
        // Heads interleave within rows, with a gap after each head and after each sequence.
        let gemm = Gemm::new(2, 3, 1, DType::F16, Layout::NT).with_batches([2, 2]);
        let case = Case::new("heads", gemm, Fill::Ones).pitch(Operand::D, 9);
        let d = HostMatrix::new(&case.strides(Operand::D, [20, 4]), Operand::D).unwrap();
        let is_own = |at: isize| {
            [0, 4, 9, 13, 20, 24, 29, 33].iter().any(|&start| (start..start + 3).contains(&at))
        };
        for at in -2..40 {
            let mut after = d.with_buffer(d.buffer.clone());
            after.buffer[d.view.start.strict_add_signed(2 * at + 1)] = 0;
            assert_eq!(d.first_stray_write(&after), (!is_own(at)).then_some(at));
        }
    }
}
