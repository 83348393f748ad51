//! A block writes one row. Four threads take each record, and load what the four lanes that hold the
//! row would load in a product. So the row has the very weights that a product multiplies.

use std::mem::offset_of;

use tilebake_dispatch::Arch;
use tilebake_dispatch::internal::{BAND_ROWS, Lookup, LookupArgs, Record};

use crate::ptx::{Builder, Global, Module, Pair};
use crate::tiles::quantised::{PackedMatrix, Words};
use crate::tiles::{Extent, WORD_BYTES};

pub(super) const THREADS: u32 = 256;
/// The lanes that share a row of a record, with a pair of weights each in every 8 of k.
const QUAD: u32 = 4;

pub(super) fn generate(name: &str, arch: Arch, Lookup { weights, dtype }: Lookup) -> Module {
    Builder::plain_kernel::<LookupArgs>(name, arch, THREADS, |k| {
        let address = |offset| Global::new(k.argument(offset));
        let extent = |offset| Extent { len: k.argument(offset), whole: k.constant(false) };
        let flag = |offset| k.argument::<u32>(offset).ne(0);
        let record = Record::of(weights);
        let packed = PackedMatrix {
            base: address(offset_of!(LookupArgs, weights)),
            record,
            rows: extent(offset_of!(LookupArgs, n)),
            depth: extent(offset_of!(LookupArgs, k)),
        };
        let number = address(offset_of!(LookupArgs, rows)).item(k.block_id(), WORD_BYTES as usize);
        let row = number.load_element_if(WORD_BYTES, k.constant(true));
        let exists = packed.rows.covers(row);
        let scale = packed.row_scale(row, exists);
        let output = address(offset_of!(LookupArgs, output))
            .strided(packed.depth.len * dtype.bytes() as u32, k.block_id());

        let member = k.thread_id() % QUAD;
        let lane = row % (BAND_ROWS / 2) * QUAD + member;
        let is_upper = (row % BAND_ROWS).lt(BAND_ROWS / 2);
        k.for_range(k.thread_id() / QUAD..packed.records(), THREADS / QUAD, |nth| {
            let words = Words::of_lane(k, record, packed.at(row, nth), lane, exists);
            let first = nth * record.depth + member * 2;
            let mut pairs = Vec::new();
            let widened = words.widen(dtype, 0..record.depth);
            for (&[upper, lower], index) in widened.as_chunks().0.iter().zip(0..) {
                let bits = is_upper.select(upper.words()[0], lower.words()[0]);
                let values = Pair { dtype, bits: exists.select(bits, 0) }.widen();
                let scaled = values.map(|value| scale.map_or(value, |scale| value * scale));
                pairs.push((first + index * 2 * QUAD, scaled));
            }
            let store = |column, mask, values: &[_]| {
                output.item(column, dtype.bytes()).store_run(dtype, mask, values);
            };
            let in_pairs = || {
                pairs
                    .iter()
                    .for_each(|(place, pair)| store(*place, packed.depth.covers(*place), pair));
            };
            let one_by_one = || {
                let is_sorted = flag(offset_of!(LookupArgs, is_sorted));
                for &(first, pair) in &pairs {
                    let is_inside = packed.depth.covers(first);
                    for (place, value) in [first, first + 1].into_iter().zip(pair) {
                        let entry = packed.end().item(place, WORD_BYTES as usize);
                        let column = entry.load_element_if(WORD_BYTES, is_inside & is_sorted);
                        store(is_sorted.select(column, place), is_inside, &[value]);
                    }
                }
            };
            k.if_else(flag(offset_of!(LookupArgs, stores_pairs)), in_pairs, one_by_one);
        });
    })
}
