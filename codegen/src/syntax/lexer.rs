//! Splits the text of one value into C-like tokens.

use std::ops::Range;

use crate::constant::Constant;
use crate::limits::MAX_NAME_BYTES;

#[derive(Clone, PartialEq)]
pub(super) enum Token {
    /// An identifier, or several joined by `::`.
    Name,
    /// A number or a string.
    Literal(Constant),
    Symbol,
    End,
}

/// A token, or why the text is none, and its length in bytes.
type Scan = (Result<Token, String>, usize);

/// Each symbol stands before those that it starts with.
const SYMBOLS: [&str; 29] = [
    "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "(", ")", "[", "]", "{", "}", ",", "=",
    "+", "-", "*", "/", "%", "<", ">", "!", "?", ":", ".", "@",
];

/// The first token at or after `from`.
pub(super) fn scan(text: &str, from: usize) -> (Result<Token, String>, Range<usize>) {
    let rest = text[from..].trim_start();
    let start = text.len() - rest.len();
    let mut chars = rest.chars();
    let (token, len) = match (chars.next(), chars.next()) {
        (None, _) => return (Ok(Token::End), from..from),
        (Some('0'..='9'), _) | (Some('.'), Some('0'..='9')) => number(rest),
        (Some('"'), _) => string(rest),
        (Some(first), _) if is_word(first) => name(rest),
        (Some(first), _) => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Ok(Token::Symbol), symbol.len()),
            None if first == '\'' => (Err("a string takes double quotes".into()), 1),
            None => (Err(format!("unexpected character {first:?}")), first.len_utf8()),
        },
    };
    (token, start..start + len)
}

/// Why `name` cannot name anything, if it cannot.
pub(crate) fn name_fault(name: &str) -> Option<String> {
    let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii() && is_word(c));
    if name.len() > MAX_NAME_BYTES {
        Some(format!("a name may have at most {MAX_NAME_BYTES} bytes"))
    } else if !is_identifier {
        Some(format!("`{name}` is not an ASCII identifier"))
    } else if name.starts_with("__") {
        Some(format!("`{name}` starts with two underscores, which is reserved"))
    } else {
        None
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn name(text: &str) -> Scan {
    let mut rest = text.trim_start_matches(is_word);
    while let Some(next) = rest.strip_prefix("::").filter(|next| next.starts_with(is_word)) {
        rest = next.trim_start_matches(is_word);
    }
    let path = &text[..text.len() - rest.len()];
    let fault = match path.len() {
        0..=MAX_NAME_BYTES => path.split("::").find_map(name_fault),
        _ => name_fault(path),
    };
    (fault.map_or(Ok(Token::Name), Err), path.len())
}

fn number(text: &str) -> Scan {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let continues = |&(at, c): &(usize, char)| match c {
        '+' | '-' => !is_hex && text[..at].ends_with(['e', 'E']),
        _ => is_word(c) || c == '.',
    };
    let len = text.char_indices().find(|c| !continues(c)).map_or(text.len(), |(at, _)| at);
    let literal = &text[..len];
    let digits = literal.trim_end_matches(['l', 'L', 'u', 'U']);
    let number = if is_hex {
        i128::from_str_radix(&digits[2..], 16).map(Constant::Int).map_err(|_| "not a valid number")
    } else if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        integer(digits)
    } else {
        float(literal.strip_suffix(['f', 'F']).unwrap_or(literal))
    };
    (number.map(Token::Literal).map_err(|why| format!("`{literal}` is {why}")), len)
}

fn integer(digits: &str) -> Result<Constant, &'static str> {
    if digits.len() > 1 && digits.starts_with('0') {
        return Err("ambiguous, since C reads a leading zero as octal");
    }
    digits.parse().map(Constant::Int).map_err(|_| "out of range")
}

fn float(digits: &str) -> Result<Constant, &'static str> {
    let value: f64 = digits.parse().map_err(|_| "not a valid number")?;
    let mut mantissa = digits.chars().take_while(|c| !matches!(c, 'e' | 'E'));
    let underflows = value == 0.0 && mantissa.any(|c| matches!(c, '1'..='9'));
    if underflows || value.is_infinite() {
        return Err("out of range");
    }
    Ok(Constant::Float(value))
}

fn string(text: &str) -> Scan {
    let mut value = String::new();
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next() {
        value.push(match c {
            '"' => return (Ok(Token::Literal(Constant::Str(value))), at + 1),
            '\\' => match chars.next() {
                Some((_, 'n')) => '\n',
                Some((_, 'r')) => '\r',
                Some((_, 't')) => '\t',
                Some((_, c @ ('\\' | '"' | '\''))) => c,
                Some((_, c)) => {
                    return (Err(format!("unknown escape `\\{c}` in a string")), at + 1);
                }
                None => break,
            },
            _ => c,
        });
    }
    (Err("the string has no closing `\"`".into()), text.trim_end().len())
}
