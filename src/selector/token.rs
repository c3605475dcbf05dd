//! Cuts a selector into tokens.

use super::value::{Comparison, Operator};

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    Identifier(&'a str),
    Keyword(Keyword),
    String(String),
    /// An integer is kept without its sign, so that the least `long` has a literal.
    Integer {
        magnitude: u64,
        is_long: bool,
    },
    Real(f64),
    Operator(Operator),
    Comparison(Comparison),
    Open,
    Close,
    Comma,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    And,
    Or,
    Not,
    Between,
    Like,
    Escape,
    In,
    Is,
    Null,
    True,
    False,
}

const KEYWORDS: [(&str, Keyword); 11] = [
    ("AND", Keyword::And),
    ("OR", Keyword::Or),
    ("NOT", Keyword::Not),
    ("BETWEEN", Keyword::Between),
    ("LIKE", Keyword::Like),
    ("ESCAPE", Keyword::Escape),
    ("IN", Keyword::In),
    ("IS", Keyword::Is),
    ("NULL", Keyword::Null),
    ("TRUE", Keyword::True),
    ("FALSE", Keyword::False),
];

/// Passes over spaces and comments. An unclosed comment stays, for [`next`] to refuse.
pub fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        if let Some(comment) = text.strip_prefix("--") {
            text = comment.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if let Some((_, rest)) = text.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
            text = rest;
        } else {
            return text;
        }
    }
}

/// Returns the token at the very start of `text`, and the text after it.
pub fn next(text: &str) -> Result<(Token<'_>, &str), &'static str> {
    let (token, len) = match text.as_bytes() {
        [] => (Token::End, 0),
        [b'\'', ..] => return string(&text[1..]),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => return number(text),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => return word(text),
        [b'<', b'>', ..] => (Token::Comparison(Comparison::Unequal), 2),
        [b'<', b'=', ..] => (Token::Comparison(Comparison::AtMost), 2),
        [b'>', b'=', ..] => (Token::Comparison(Comparison::AtLeast), 2),
        [b'!', b'=', ..] => return Err("write <> instead of !="),
        [b'=', b'=', ..] => return Err("write = instead of =="),
        [b'/', b'*', ..] => return Err("an unclosed comment begins"),
        [b'"', ..] => return Err("write a string in single quotes"),
        [b'=', ..] => (Token::Comparison(Comparison::Equal), 1),
        [b'<', ..] => (Token::Comparison(Comparison::Less), 1),
        [b'>', ..] => (Token::Comparison(Comparison::Greater), 1),
        [b'+', ..] => (Token::Operator(Operator::Add), 1),
        [b'-', ..] => (Token::Operator(Operator::Subtract), 1),
        [b'*', ..] => (Token::Operator(Operator::Multiply), 1),
        [b'/', ..] => (Token::Operator(Operator::Divide), 1),
        [b'%', ..] => (Token::Operator(Operator::Remainder), 1),
        [b'(', ..] => (Token::Open, 1),
        [b')', ..] => (Token::Close, 1),
        [b',', ..] => (Token::Comma, 1),
        _ => return Err("unexpected symbol"),
    };
    Ok((token, &text[len..]))
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn word(text: &str) -> Result<(Token<'_>, &str), &'static str> {
    let (word, rest) = split_while(text, |c| c.is_ascii_alphanumeric() || c == '_' || c == '$');
    match KEYWORDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some(&(_, keyword)) => Ok((Token::Keyword(keyword), rest)),
        None if word.eq_ignore_ascii_case("XPATH") => Err("wireloop does not support XPATH, which is used"),
        None if word.eq_ignore_ascii_case("XQUERY") => Err("wireloop does not support XQUERY, which is used"),
        None => Ok((Token::Identifier(word), rest)),
    }
}

/// Reads a string literal. `rest` begins after the opening quote.
fn string(mut rest: &str) -> Result<(Token<'_>, &str), &'static str> {
    let mut string = String::new();
    loop {
        let (piece, tail) = rest.split_once('\'').ok_or("an unclosed string begins")?;
        string.push_str(piece);
        let Some(tail) = tail.strip_prefix('\'') else { return Ok((Token::String(string), tail)) };
        string.push('\'');
        rest = tail;
    }
}

fn number(text: &str) -> Result<(Token<'_>, &str), &'static str> {
    if let Some(hex) = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        let (digits, rest) = split_while(hex, |c| c.is_ascii_hexdigit());
        return integer(digits, 16, rest);
    }
    let is_digit = |c: char| c.is_ascii_digit();
    let (digits, behind_digits) = split_while(text, is_digit);
    let mut rest =
        behind_digits.strip_prefix('.').map_or(behind_digits, |rest| rest.trim_start_matches(is_digit));
    if let Some(exponent) =
        rest.strip_prefix(['e', 'E']).map(|rest| rest.strip_prefix(['+', '-']).unwrap_or(rest))
        && exponent.starts_with(is_digit)
    {
        rest = exponent.trim_start_matches(is_digit);
    }
    match rest.len() == behind_digits.len() {
        true if digits.starts_with('0') => integer(digits, 8, rest),
        true if digits.parse::<u64>().is_ok() => integer(digits, 10, rest),
        _ => Ok((
            Token::Real(text[..text.len() - rest.len()].parse().map_err(|_| "a malformed number")?),
            rest,
        )),
    }
}

fn integer<'a>(digits: &str, radix: u32, rest: &'a str) -> Result<(Token<'a>, &'a str), &'static str> {
    let magnitude =
        u64::from_str_radix(digits, radix).map_err(|_| "a malformed octal or hexadecimal number")?;
    let behind_suffix = rest.strip_prefix(['l', 'L']);
    Ok((Token::Integer { magnitude, is_long: behind_suffix.is_some() }, behind_suffix.unwrap_or(rest)))
}
