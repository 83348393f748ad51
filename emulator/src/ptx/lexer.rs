//! Splits PTX into tokens.

use std::fmt;

use super::{LoadError, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'s> {
    /// An identifier or an opcode: `%r1`, `$L__BB0_2`, `ld`.
    Name(&'s str),
    /// A directive, type or modifier, without its dot: `reg`, `b32`, `L2::128B`.
    Dotted(&'s str),
    Number(&'s str),
    Text,
    Symbol(&'static str),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Number(text) | Self::Symbol(text) => write!(f, "`{text}`"),
            Self::Dotted(text) => write!(f, "`.{text}`"),
            Self::Text => f.write_str("a string"),
            Self::End => f.write_str("the end of the module"),
        }
    }
}

/// The commonest first, and each before any symbol that is a prefix of it.
const SYMBOLS: &[&str] = &[
    ",", ";", "[", "]", "{", "}", "(", ")", "+", "-", "@", ":", "<<", ">>", "<=", ">=", "==", "!=",
    "&&", "||", "<", ">", "=", "!", "&", "|", "^", "~", "*", "/", "%", "?",
];

/// Returns each token with its line, ending in [`Token::End`].
pub(super) fn tokenize(source: &str) -> Result<Vec<(Token<'_>, u32)>> {
    let mut tokens = Vec::with_capacity(source.len() / 4);
    let (mut at, mut line) = (0, 1);
    while at < source.len() {
        let rest = &source[at..];
        let follows_word = at > 0 && is_word(source.as_bytes()[at - 1]);
        let (token, len) = next(rest, follows_word).map_err(|why| LoadError::new(line, why))?;
        match token {
            Some(token) => tokens.push((token, line)),
            None => line += rest[..len].bytes().filter(|&byte| byte == b'\n').count() as u32,
        }
        at += len;
    }
    tokens.push((Token::End, tokens.last().map_or(1, |&(_, line)| line)));
    Ok(tokens)
}

/// The token, blank or comment at the start of `rest`, and its length.
fn next(rest: &str, follows_word: bool) -> std::result::Result<(Option<Token<'_>>, usize), String> {
    let bytes = rest.as_bytes();
    let number = || {
        let len = number_len(bytes);
        (Some(Token::Number(&rest[..len])), len)
    };
    Ok(match bytes {
        [blank, ..] if blank.is_ascii_whitespace() => (None, 1),
        [b'/', b'/', ..] => (None, rest.find('\n').unwrap_or(rest.len())),
        [b'/', b'*', ..] => (None, rest[2..].find("*/").ok_or("this comment never ends")? + 4),
        [b'"', ..] => {
            let line = rest[1..].lines().next().unwrap_or_default();
            (Some(Token::Text), line.find('"').ok_or("this string never ends")? + 2)
        }
        [b'0'..=b'9', ..] => number(),
        [b'.', b'0'..=b'9', ..] if !follows_word => number(),
        [b'.', first, ..] if is_word(*first) => {
            let mut len = word_end(bytes, 1);
            while bytes[len..].starts_with(b"::") {
                len = word_end(bytes, len + 2);
            }
            (Some(Token::Dotted(&rest[1..len])), len)
        }
        [b'%', first, ..] | [first, ..] if is_word(*first) => {
            let len = word_end(bytes, 1);
            (Some(Token::Name(&rest[..len])), len)
        }
        _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Some(Token::Symbol(symbol)), symbol.len()),
            None => {
                let stray = rest.chars().next().unwrap_or_default();
                return Err(format!("unexpected character {stray:?}"));
            }
        },
    })
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

fn word_end(bytes: &[u8], from: usize) -> usize {
    from + bytes[from..].iter().take_while(|&&byte| is_word(byte)).count()
}

fn number_len(bytes: &[u8]) -> usize {
    let mut len = word_end(bytes, 0);
    if matches!(bytes, [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..]) {
        return len;
    }
    if bytes.get(len) == Some(&b'.') {
        len = word_end(bytes, len + 1);
    }
    if matches!(bytes[len - 1..], [b'e' | b'E', b'+' | b'-', ..]) {
        len = word_end(bytes, len + 1);
    }
    len
}
