//! Literals and constant expressions, which are evaluated as they are parsed.

use super::Result;
use super::lexer::Token;
use super::parser::Parser;
use super::syntax::Literal::{self, Double, Integer, Single};

/// The binary operators, loosest first.
const PRECEDENCE: &[&[&str]] = &[
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Result<Literal> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let chosen = self.nested(Self::constant)?;
        self.expect(":")?;
        let otherwise = self.nested(Self::constant)?;
        Ok(if matches!(condition, Integer { value: 0, .. }) { otherwise } else { chosen })
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        match self.constant()? {
            Integer { value, .. } => Ok(value),
            _ => Err(self.error("expected an integer")),
        }
    }

    /// A plain number, for the places where a `>` or another number follows.
    pub(super) fn count(&mut self) -> Result<u32> {
        match self.unary()? {
            Integer { value, .. } if u32::try_from(value).is_ok() => Ok(value as u32),
            _ => Err(self.error("expected a count that fits in 32 bits")),
        }
    }

    fn binary(&mut self, loosest: usize) -> Result<Literal> {
        let mut left = self.unary()?;
        while let Token::Symbol(operator) = self.peek()
            && let Some(level) = PRECEDENCE.iter().position(|level| level.contains(&operator))
            && level >= loosest
        {
            self.advance();
            let right = self.binary(level + 1)?;
            left = apply(operator, left, right)
                .ok_or_else(|| self.error(format!("cannot evaluate this `{operator}`")))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Literal> {
        match self.advance() {
            Token::Number(text) => {
                literal(text).ok_or_else(|| self.error(format!("`{text}` is not a number")))
            }
            Token::Symbol("(") => {
                if let Token::Dotted(cast @ ("s64" | "u64")) = self.peek() {
                    self.advance();
                    self.expect(")")?;
                    return match self.nested(Self::unary)? {
                        Integer { value, .. } => Ok(Integer { value, unsigned: cast == "u64" }),
                        _ => Err(self.error("only an integer can be cast")),
                    };
                }
                let inner = self.nested(Self::constant)?;
                self.expect(")")?;
                Ok(inner)
            }
            Token::Symbol(operator @ ("+" | "-" | "!" | "~")) => {
                Ok(match (operator, self.nested(Self::unary)?) {
                    ("+", operand) => operand,
                    ("-", Integer { value, unsigned }) => {
                        Integer { value: value.wrapping_neg(), unsigned }
                    }
                    ("-", Single(bits)) => Single(bits ^ 1 << 31),
                    ("-", Double(value)) => Double(-value),
                    ("!", Integer { value, .. }) => truth(value == 0),
                    ("~", Integer { value, .. }) => Integer { value: !value, unsigned: true },
                    _ => return Err(self.error(format!("`{operator}` needs an integer"))),
                })
            }
            Token::Name("WARP_SZ") => Ok(Integer { value: 32, unsigned: false }),
            other => Err(self.error(format!("expected a constant, found {other}"))),
        }
    }
}

fn truth(holds: bool) -> Literal {
    Integer { value: holds.into(), unsigned: false }
}

fn literal(text: &str) -> Option<Literal> {
    let (digits, unsigned) = text.strip_suffix('U').map_or((text, false), |digits| (digits, true));
    let integer = |digits, radix| {
        let value = u64::from_str_radix(digits, radix).ok()? as i64;
        Some(Integer { value, unsigned: unsigned || value < 0 })
    };
    match digits.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        Some(("0f" | "0F", bits)) if bits.len() == 8 => {
            u32::from_str_radix(bits, 16).ok().map(Single)
        }
        Some(("0d" | "0D", bits)) if bits.len() == 16 => {
            u64::from_str_radix(bits, 16).ok().map(f64::from_bits).map(Double)
        }
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Double),
        _ => integer(digits, if digits.starts_with('0') { 8 } else { 10 }),
    }
}

fn apply(operator: &str, left: Literal, right: Literal) -> Option<Literal> {
    let order = match (left, right) {
        (Double(a), Double(b)) => match operator {
            "+" => return Some(Double(a + b)),
            "-" => return Some(Double(a - b)),
            "*" => return Some(Double(a * b)),
            "/" => return Some(Double(a / b)),
            _ => a.partial_cmp(&b)?,
        },
        (Integer { value: a, unsigned: a_unsigned }, Integer { value: b, unsigned }) => {
            let is_shift = matches!(operator, "<<" | ">>");
            let unsigned = a_unsigned || (unsigned && !is_shift) || operator == "%";
            let widen = |value: i64| if unsigned { (value as u64).into() } else { value.into() };
            let (a, b): (i128, i128) = (widen(a), widen(b));
            let integer = |value: i128| Some(Integer { value: value as i64, unsigned });
            match operator {
                "+" => return integer(a + b),
                "-" => return integer(a - b),
                "*" => return integer(a.wrapping_mul(b)),
                "/" => return integer(a.checked_div(b)?),
                "%" => return integer(a.checked_rem(b)?),
                "&" => return integer(a & b),
                "|" => return integer(a | b),
                "^" => return integer(a ^ b),
                "<<" => return integer(a << b.clamp(0, 64)),
                ">>" => return integer(a >> b.clamp(0, 64)),
                "&&" => return Some(truth(a != 0 && b != 0)),
                "||" => return Some(truth(a != 0 || b != 0)),
                _ => a.cmp(&b),
            }
        }
        _ => return None,
    };
    Some(truth(match operator {
        "==" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        ">" => order.is_gt(),
        "<=" => order.is_le(),
        ">=" => order.is_ge(),
        _ => return None,
    }))
}
