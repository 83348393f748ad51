//! The values that a right kernel may have for one number.

use std::cmp::{max_by, min_by};
use std::fmt;

/// The numbers between two ends, where -0 is less than 0, and perhaps NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    ends: Option<[f64; 2]>,
    nan: bool,
}

impl Interval {
    pub const EMPTY: Self = Self { ends: None, nan: false };
    pub const ZEROS: Self = Self::between(-0.0, 0.0);
    /// For a result of which nothing is promised.
    pub const ANY: Self = Self { nan: true, ..Self::between(f64::NEG_INFINITY, f64::INFINITY) };

    pub const fn between(low: f64, high: f64) -> Self {
        Self { ends: Some([low, high]), nan: false }
    }

    pub fn point(value: f64) -> Self {
        if value.is_nan() { Self { ends: None, nan: true } } else { Self::between(value, value) }
    }

    /// An infinity or NaN has no error.
    pub fn around(value: f64, error: f64) -> Self {
        if value.is_finite() && error > 0.0 {
            Self::between(value - error, value + error)
        } else {
            Self::point(value)
        }
    }

    pub fn ends(self) -> Option<[f64; 2]> {
        self.ends
    }

    /// Its one number, if it has no other.
    pub fn only(self) -> Option<f64> {
        self.ends.filter(|[low, high]| low == high && !self.nan).map(|[low, _]| low)
    }

    /// Its middle, and the distance from there to an end, if they are finite.
    pub fn ball(self) -> Option<(f64, f64)> {
        let [low, high] = self.ends.filter(|ends| ends.iter().all(|end| end.is_finite()))?;
        Some((low.midpoint(high), high / 2.0 - low / 2.0))
    }

    /// The sign of a zero does not count.
    pub fn contains(self, value: f64) -> bool {
        let has_number = |[low, high]: [f64; 2]| (low..=high).contains(&value);
        if value.is_nan() { self.nan } else { self.ends.is_some_and(has_number) }
    }

    /// The least interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        let both = |[a, b]: [f64; 2], [c, d]: [f64; 2]| {
            [min_by(a, c, f64::total_cmp), max_by(b, d, f64::total_cmp)]
        };
        let ends = self.ends.zip(other.ends).map(|(own, other)| both(own, other));
        Self { ends: ends.or(self.ends).or(other.ends), nan: self.nan || other.nan }
    }

    /// For a result that may be a zero of either sign.
    pub fn with_either_zero(self) -> Self {
        if self.contains(0.0) { self.hull(Self::ZEROS) } else { self }
    }

    /// Its image under a rounding, or any other function that never falls.
    pub fn rounded(self, round: impl Fn(f64) -> f64) -> Self {
        let numbers = Self { ends: self.ends.map(|ends| ends.map(&round)), nan: false };
        if self.nan { numbers.hull(Self::point(round(f64::NAN))) } else { numbers }
    }

    /// The image of several intervals under `function`, which is monotonic in each argument on
    /// either side of zero and of `turn`. So it has its extremes at those places or at the ends.
    pub fn image<const N: usize>(
        arguments: [Self; N],
        turn: Option<f64>,
        function: impl Fn([f64; N]) -> Self,
    ) -> Self {
        let places = arguments.map(|argument| argument.places(turn));
        let combination = |mut number: usize| {
            function(places.map(|(places, count)| {
                let place = places[number % count];
                number /= count;
                place
            }))
        };
        let combinations = places.iter().map(|&(_, count)| count).product();
        (0..combinations).map(combination).fold(Self::EMPTY, Self::hull)
    }

    /// Where [`Self::image`] looks, and how many such places there are.
    fn places(self, turn: Option<f64>) -> ([f64; 6], usize) {
        let (mut places, mut count) = ([f64::NAN; _], usize::from(self.nan));
        if let Some([low, high]) = self.ends {
            let precedes = |a: f64, b: f64| a.total_cmp(&b).is_lt();
            let inner = [-0.0, 0.0].into_iter().chain(turn);
            let inner = inner.filter(|&place| precedes(low, place) && precedes(place, high));
            for place in inner.chain([low]).chain(precedes(low, high).then_some(high)) {
                places[count] = place;
                count += 1;
            }
        }
        (places, count)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ends {
            None => return f.write_str("NaN"),
            Some([low, high]) if low == high => write!(f, "{high:?}")?,
            Some([low, high]) => write!(f, "from {low:?} to {high:?}")?,
        }
        if self.nan { f.write_str(", or NaN") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_has_what_happens_at_zero_and_at_the_turn() {
        let x = Interval::between(-2.0, 3.0);
        let of = |turn, function: fn(f64) -> f64| {
            Interval::image([x], turn, |[x]| Interval::point(function(x))).to_string()
        };
        assert_eq!(of(None, f64::abs), "from 0.0 to 3.0");
        assert_eq!(of(None, f64::recip), "from -inf to inf");
        assert_eq!(of(None, |x| (3.0 * x).sqrt()), "from -0.0 to 3.0, or NaN");
        assert_eq!(of(Some(1.0), |x| (x - 1.0).abs()), "from 0.0 to 3.0");
        let product = Interval::image([x, x], None, |[x, y]| Interval::point(x * y));
        assert_eq!(product, Interval::between(-6.0, 9.0));
    }
}
