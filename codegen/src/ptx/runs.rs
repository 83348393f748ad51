//! Loads and stores of adjacent elements, as numbers. A run is aligned to its size, or to 16 bytes.

use std::ops::Range;

use tilebake_dispatch::DType;

use super::memory::Data;
use super::{Cache, Global, Number, Pred, Shared, Sum, U32};

const WIDEST_ACCESS_BYTES: usize = 16;

/// The accesses that move `count` items of `bytes` each: the offset of each, and its items.
fn accesses(count: usize, bytes: usize) -> impl Iterator<Item = (u32, Range<usize>)> {
    let most = WIDEST_ACCESS_BYTES / bytes;
    (0..count)
        .step_by(most)
        .map(move |first| ((first * bytes) as u32, first..count.min(first + most)))
}

fn data<'a, 'k>(numbers: &'a [Number<'k>]) -> Data<'a, Number<'k>> {
    Data(if numbers[0].dtype.bytes() == 8 { "b64" } else { "b32" }, numbers)
}

fn unsigned(bytes: usize) -> &'static str {
    ["u8", "u16", "u32", "u64"][bytes.ilog2() as usize]
}

/// Elements as a load has left them. Narrow ones are still packed, and so take fewer registers.
pub(crate) enum Loaded<'k> {
    Numbers(Vec<Number<'k>>),
    Packed { dtype: DType, words: Vec<U32<'k>>, per_word: usize },
}

impl<'k> Loaded<'k> {
    /// The type and the registers of one access that moves all of them.
    fn syntax(&self) -> (String, String) {
        match self {
            Self::Numbers(numbers) => (data(numbers).suffix(), data(numbers).to_string()),
            Self::Packed { dtype, words, per_word } => {
                let data = Data(unsigned(per_word * dtype.bytes()), words);
                (data.suffix(), data.to_string())
            }
        }
    }

    /// In the type of their sums.
    #[track_caller]
    pub(crate) fn widen(self) -> Vec<Number<'k>> {
        match self {
            Self::Numbers(numbers) => numbers,
            Self::Packed { dtype, words, per_word } => {
                words.into_iter().flat_map(|word| word.k.unpack(dtype, word, per_word)).collect()
            }
        }
    }
}

impl<'k> Global<'k> {
    /// Elements of any type. Zeros where `mask` does not hold.
    #[track_caller]
    pub(crate) fn load_run(
        self,
        dtype: DType,
        count: usize,
        cache: Cache<'k>,
        mask: Pred<'k>,
    ) -> Loaded<'k> {
        let (k, bytes) = (mask.k, dtype.bytes());
        if bytes * count < 4 {
            let words = vec![self.load_element_with((bytes * count) as u32, cache, mask)];
            return Loaded::Packed { dtype, words, per_word: count };
        } else if dtype != dtype.sum_type() {
            let words: Vec<U32> = (0..count * bytes / 4).map(|_| self.destination(mask)).collect();
            for (offset, items) in accesses(words.len(), 4) {
                self.plus(offset).load_into(Data("b32", &words[items]), cache, mask);
            }
            return Loaded::Packed { dtype, words, per_word: 4 / bytes };
        }
        let destination = |_| match mask.known() {
            Some(true) => k.unset_number(dtype),
            _ => Sum::new(k.number(dtype, 0.0)).peek(),
        };
        let numbers: Vec<_> = (0..count).map(destination).collect();
        for (offset, items) in accesses(count, bytes) {
            self.plus(offset).load_into(data(&numbers[items]), cache, mask);
        }
        Loaded::Numbers(numbers)
    }

    /// Stores a power of two of numbers, each rounded to `dtype` if that is narrower.
    #[track_caller]
    pub(crate) fn store_run(self, dtype: DType, mask: Pred<'k>, numbers: &[Number<'k>]) {
        match (dtype.bytes(), numbers) {
            _ if dtype == DType::U32 => {
                let saturated = |number: &Number<'k>| number.clamp(0.0, f64::from(u32::MAX));
                let words: Vec<_> =
                    numbers.iter().map(|own| saturated(own).cast(DType::I32)).collect();
                self.store_run(DType::I32, mask, &words);
            }
            (bytes @ 4.., _) => {
                for (offset, items) in accesses(numbers.len(), bytes) {
                    self.plus(offset).store_from(data(&numbers[items]), mask);
                }
            }
            (bytes, [only]) => {
                self.store_from(
                    Data(if bytes == 1 { "b8" } else { "b16" }, &[only.narrow(dtype)]),
                    mask,
                );
            }
            (1, &[low, high]) => {
                self.store_from(Data("b16", &[low.narrow_pair(high, dtype)]), mask)
            }
            (bytes, _) => {
                let words: Vec<_> =
                    numbers.chunks(4 / bytes).map(|word| mask.k.pack(dtype, word)).collect();
                self.store_from(Data("b32", &words), mask);
            }
        }
    }
}

impl<'k> Shared<'k> {
    /// Up to 16 bytes of any type.
    #[track_caller]
    pub(crate) fn load_elements(self, dtype: DType, count: usize) -> Loaded<'k> {
        let (k, bytes) = (self.builder(), dtype.bytes());
        if dtype == dtype.sum_type() {
            return Loaded::Numbers(self.load_run(dtype, count));
        }
        let words: Vec<U32> = (0..(count * bytes).div_ceil(4)).map(|_| k.register()).collect();
        self.load_into(Data(unsigned(4.min(count * bytes)), &words));
        Loaded::Packed { dtype, words, per_word: count.min(4 / bytes) }
    }

    /// Stores up to 16 bytes as a load from global memory has left them.
    #[track_caller]
    pub(crate) fn store_loaded(self, mask: Pred<'k>, loaded: &Loaded<'k>) {
        let (suffix, registers) = loaded.syntax();
        mask.k.emit_if(mask, format_args!("st.shared{suffix} {self},{registers}"));
    }

    /// The reverse, into the registers of a masked load whose own mask is false where this one holds.
    #[track_caller]
    pub(crate) fn reload(self, mask: Pred<'k>, loaded: &Loaded<'k>) {
        let (suffix, registers) = loaded.syntax();
        mask.k.emit_if(mask, format_args!("ld.shared{suffix} {registers},{self}"));
    }

    /// Copies the bits of one element here.
    #[track_caller]
    pub(crate) fn copy_element(self, source: Global<'k>, bytes: usize) {
        let (k, kind) = (self.builder(), unsigned(bytes));
        let bits = [k.unset_number(if bytes == 8 { DType::I64 } else { DType::I32 })];
        source.load_into(Data(kind, &bits), Cache::Default, k.constant(true));
        self.store_from(Data(kind, &bits));
    }

    #[track_caller]
    pub(crate) fn store_if(self, mask: Pred<'k>, number: Number<'k>) {
        let kind = data(&[number]).0;
        mask.k.emit_if(mask, format_args!("st.shared.{kind} {self},{number}"));
    }

    /// Up to 16 bytes of a type of 32 bits or more.
    #[track_caller]
    pub(crate) fn load_run(self, dtype: DType, count: usize) -> Vec<Number<'k>> {
        let numbers: Vec<_> = (0..count).map(|_| self.builder().unset_number(dtype)).collect();
        self.load_into(data(&numbers));
        numbers
    }

    #[track_caller]
    pub(crate) fn store_run(self, numbers: &[Number<'k>]) {
        self.store_from(data(numbers));
    }
}
