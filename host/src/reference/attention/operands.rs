//! The buffers of a call.

use fastrand::Rng;
use tilebake::__private::AttentionOperand;
use tilebake::{Attention, CacheStrides, DType};

use super::Batch;
use super::batch::visible;
use super::values::Heads;
use crate::reference::number::to_bytes;

/// Each byte of what must not be read or written: NaN in a float, and page -1 in the table.
pub(super) const UNUSED: u8 = 0xff;

pub struct Operands {
    /// At the batch's sizes.
    pub attention: Attention,
    pub(super) batch: Batch,
    /// Those of Q, K and V.
    pub(super) heads: [Heads; 3],
    /// Each sequence's first token, and the end of the last.
    pub(super) starts: Vec<usize>,
    /// Each sequence's pages, which lie in no order.
    pages: Vec<Vec<usize>>,
}

impl Operands {
    pub fn new(entry: Attention, batch: Batch) -> Self {
        let attention = batch.sized(entry);
        let mut starts = vec![0];
        starts.extend(batch.lengths.iter().scan(0, |end, [queries, _]| {
            *end += queries;
            Some(*end)
        }));
        let mut free: Vec<_> = (0..attention.pages()).collect();
        Rng::with_seed(4).shuffle(&mut free);
        let pages_of = |(sequence, [_, keys]): (usize, &[usize; 2])| match attention.is_paged() {
            true => free.split_off(free.len() - keys.div_ceil(attention.page_size())),
            false => vec![sequence],
        };
        let pages = batch.lengths.iter().enumerate().map(pages_of).collect();
        Self { attention, heads: Heads::draw(&attention, batch.fill), starts, pages, batch }
    }

    /// All that an operand spans, as it is before the call, unless the call leaves it out.
    pub fn bytes(&self, operand: AttentionOperand) -> Option<Vec<u8>> {
        use AttentionOperand as O;
        let attention = &self.attention;
        let whole = |numbers: &mut dyn Iterator<Item = usize>| {
            to_bytes(DType::I32, numbers.map(|own| own as f64))
        };
        let size = attention.operand_dtype(operand).bytes();
        let unused = || vec![UNUSED; attention.span(operand) as usize * size];
        match operand {
            O::Q => Some(self.with_queries(unused())),
            O::K => Some(self.with_cache(&self.heads[1], unused())),
            O::V => Some(self.with_cache(&self.heads[2], unused())),
            O::QueryStarts => {
                self.batch.gives_lengths().then(|| whole(&mut self.starts.iter().copied()))
            }
            O::KeyLengths => self
                .batch
                .gives_lengths()
                .then(|| whole(&mut self.batch.lengths.iter().map(|own| own[1]))),
            O::PageTable => attention.is_paged().then(|| self.with_table(unused())),
            O::Sinks => {
                let sinks = (0..attention.heads()).map(|head| self.sink(head));
                sinks
                    .collect::<Option<Vec<_>>>()
                    .map(|sinks| to_bytes(DType::F32, sinks.into_iter()))
            }
            O::Out | O::Lse => Some(unused()),
        }
    }

    /// From well below the usual logits to above them.
    pub(super) fn sink(&self, head: usize) -> Option<f64> {
        self.attention.variant().sinks.then(|| [3.5, -2.0, 6.0, 0.25, -30.0][head % 5])
    }

    /// Each key that some query sees, with its sequence.
    fn live_keys(&self) -> impl Iterator<Item = (usize, usize)> {
        let asked = self.batch.lengths.iter().enumerate().filter(|(_, [queries, _])| *queries > 0);
        asked.flat_map(|(sequence, &lengths)| {
            let first = visible(&self.attention, 0, lengths).start;
            (first..lengths[1]).map(move |key| (sequence, key))
        })
    }

    fn with_queries(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let attention = &self.attention;
        for (sequence, &[queries, _]) in self.batch.lengths.iter().enumerate() {
            for query in 0..queries {
                let token = (self.starts[sequence] + query) * attention.q_pitch();
                for head in 0..attention.heads() {
                    self.heads[0].write(
                        [sequence, query, head],
                        &mut bytes,
                        token + head * attention.head_dim(),
                    );
                }
            }
        }
        bytes
    }

    fn with_cache(&self, heads: &Heads, mut bytes: Vec<u8>) -> Vec<u8> {
        let page_size = self.attention.page_size();
        let CacheStrides { page: page_stride, key: key_stride, head: head_stride } =
            self.attention.cache_strides();
        for (sequence, key) in self.live_keys() {
            let start =
                self.pages[sequence][key / page_size] * page_stride + key % page_size * key_stride;
            for head in 0..self.attention.kv_heads() {
                heads.write([sequence, key, head], &mut bytes, start + head * head_stride);
            }
        }
        bytes
    }

    fn with_table(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let entries = bytes.as_chunks_mut().0;
        for (sequence, key) in self.live_keys() {
            let nth = key / self.attention.page_size();
            entries[sequence * self.attention.table_pitch() + nth] =
                (self.pages[sequence][nth] as i32).to_le_bytes();
        }
        bytes
    }
}
