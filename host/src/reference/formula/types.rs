//! The types of a closure's values, and their inference.

use tilebake::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    F32,
    F64,
    I32,
    I64,
    Bool,
}

impl Type {
    /// What a closure makes of an element of this type.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F64 => Self::F64,
            DType::I64 | DType::U32 => Self::I64,
            DType::I8 | DType::U8 | DType::I32 => Self::I32,
            DType::F16 | DType::Bf16 | DType::F32 | DType::E4m3 | DType::E5m2 => Self::F32,
            other => unreachable!("{other} is missing from the reference"),
        }
    }

    /// The nearest value of a float type. An f64 holds each value of the others as it is, and an i64
    /// up to 2^53.
    pub fn round(self, value: f64) -> f64 {
        if self == Self::F32 { (value as f32).into() } else { value }
    }
}

/// What is known of a value's type.
#[derive(Clone, Copy)]
pub enum Known {
    /// As an integer literal is.
    Number,
    Float,
    Exactly(Type),
}

/// Classes of values that have one type. The generator has accepted the closure, so what is known
/// of a class never conflicts.
#[derive(Default)]
pub struct Inference {
    /// For each value, the one that speaks for its class.
    heads: Vec<usize>,
    known: Vec<Known>,
}

impl Inference {
    /// Adds the next value, in a class of its own.
    pub fn push(&mut self, known: Known) {
        self.heads.push(self.known.len());
        self.known.push(known);
    }

    pub fn learn(&mut self, value: usize, more: Known) {
        let known = &mut self.known[self.heads[value]];
        if let (Known::Number, _) | (Known::Float, Known::Exactly(_)) = (*known, more) {
            *known = more;
        }
    }

    pub fn unite(&mut self, a: usize, b: usize) {
        let (kept, absorbed) = (self.heads[a], self.heads[b]);
        self.learn(kept, self.known[absorbed]);
        self.heads.iter_mut().filter(|head| **head == absorbed).for_each(|head| *head = kept);
    }

    /// The type of each value, with Rust's defaults.
    pub fn finish(&self) -> impl Iterator<Item = Type> {
        self.heads.iter().map(|&head| match self.known[head] {
            Known::Number => Type::I32,
            Known::Float => Type::F64,
            Known::Exactly(ty) => ty,
        })
    }
}
