//! Splits text into tokens.

use super::{Problem, problem};
use crate::Value;

/// Longer ones come before their prefixes.
const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",", "(", ")", "[", "]",
    "{", "}",
];

#[derive(Clone)]
pub(super) enum Token<'a> {
    Symbol(&'static str),
    Name(&'a str),
    /// Its range depends on a sign before it.
    Integer(u64),
    Literal(Value),
    End,
}

/// Each token with its position. The last is `End`.
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, usize)>, Problem> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n', '\x0c']);
        let at = text.len() - rest.len();
        if rest.is_empty() {
            tokens.push((Token::End, at));
            return Ok(tokens);
        } else if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, next)| next);
        } else {
            let (token, length) = token(rest).or_else(|what| problem(at, format_args!("Syntax error: {what}")))?;
            tokens.push((token, at));
            rest = &rest[length..];
        }
    }
}

type Scanned<'a> = Result<(Token<'a>, usize), &'static str>;

fn run_of(text: &str, wanted: impl Fn(&u8) -> bool) -> usize {
    text.bytes().take_while(wanted).count()
}

fn token(text: &str) -> Scanned<'_> {
    if text.strip_prefix('.').unwrap_or(text).starts_with(|first: char| first.is_ascii_digit()) {
        return number(text);
    }
    let (word, after) = text.split_at(run_of(text, |byte| byte.is_ascii_alphanumeric() || *byte == b'_'));
    if after.starts_with(['"', '\'']) && ["", "r", "b", "br"].iter().any(|prefix| word.eq_ignore_ascii_case(prefix)) {
        let (value, length) = quoted(after, word.contains(['r', 'R']), word.contains(['b', 'B']))?;
        return Ok((Token::Literal(value), word.len() + length));
    }
    let token = match word {
        "" => {
            let symbol = SYMBOLS.iter().find(|&&symbol| text.starts_with(symbol)).ok_or("unexpected character")?;
            return Ok((Token::Symbol(symbol), symbol.len()));
        }
        "in" => Token::Symbol("in"),
        "true" | "false" => Token::Literal((word == "true").into()),
        "null" => Token::Literal(Value::Null),
        name => Token::Name(name),
    };
    Ok((token, word.len()))
}

fn number(text: &str) -> Scanned<'_> {
    let digits = |from: usize| run_of(&text[from..], u8::is_ascii_digit);
    let hex = text.strip_prefix("0x").map_or(0, |rest| run_of(rest, u8::is_ascii_hexdigit));
    let (start, mut end, radix) = if hex > 0 { (2, 2 + hex, 16) } else { (0, digits(0), 10) };
    let whole = end;
    if hex == 0 && text[end..].starts_with('.') && digits(end + 1) > 0 {
        end += 1 + digits(end + 1);
    }
    if text[end..].starts_with(['e', 'E']) {
        let exponent = end + 1 + usize::from(text[end + 1..].starts_with(['+', '-']));
        if digits(exponent) > 0 {
            end = exponent + digits(exponent);
        }
    }
    if end > whole {
        let number = text[..end].parse().ok().filter(|number: &f64| number.is_finite());
        return Ok((Token::Literal(Value::Double(number.ok_or("the number is out of range")?)), end));
    }
    let number = u64::from_str_radix(&text[start..end], radix).map_err(|_| "the number is out of range")?;
    match text[end..].starts_with(['u', 'U']) {
        true => Ok((Token::Literal(Value::Uint(number)), end + 1)),
        false => Ok((Token::Integer(number), end)),
    }
}

fn quoted(text: &str, is_raw: bool, is_bytes: bool) -> Result<(Value, usize), &'static str> {
    let quote = &text[..if text.starts_with("'''") || text.starts_with(r#"""""#) { 3 } else { 1 }];
    let (mut rest, mut bytes) = (text[quote.len()..].chars(), Vec::new());
    while !rest.as_str().starts_with(quote) {
        let mut letter = rest.next().filter(|&next| quote.len() == 3 || !matches!(next, '\n' | '\r'));
        if letter == Some('\\') && !is_raw {
            let (code, is_byte) = escape(&mut rest).ok_or("invalid escape sequence")?;
            if is_bytes {
                bytes.push(u8::try_from(code).ok().filter(|_| is_byte).ok_or("bytes cannot hold a \\u escape")?);
                continue;
            }
            letter = Some(char::from_u32(code).ok_or("invalid code point")?);
        } else if letter == Some('\r') {
            rest = rest.as_str().strip_prefix('\n').unwrap_or(rest.as_str()).chars();
            letter = Some('\n');
        }
        bytes.extend(letter.ok_or("the string does not end")?.encode_utf8(&mut [0; 4]).bytes());
    }
    let value = if is_bytes { Value::Bytes(bytes.into()) } else { (*String::from_utf8_lossy(&bytes)).into() };
    Ok((value, text.len() - rest.as_str().len() + quote.len()))
}

/// What follows a backslash, and whether it can stand for one byte.
fn escape(rest: &mut std::str::Chars<'_>) -> Option<(u32, bool)> {
    let first = rest.next()?;
    let mut digits = |start: u32, count: usize, radix: u32| {
        (0..count).try_fold(start, |code, _| Some(code * radix + rest.next()?.to_digit(radix)?))
    };
    let code = match first {
        'x' | 'X' => digits(0, 2, 16)?,
        'u' => digits(0, 4, 16)?,
        'U' => digits(0, 8, 16)?,
        '0'..='3' => digits(first.to_digit(8)?, 2, 8)?,
        '\\' | '\'' | '"' | '`' | '?' => first.into(),
        // The control characters from 7 on.
        _ => 7 + "abtnvfr".find(first)? as u32,
    };
    Some((code, !matches!(first, 'u' | 'U')))
}
