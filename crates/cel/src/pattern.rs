//! Regular expressions in the syntax of Go, which differs from that of the `regex` crate in small ways.

use regex::{Regex, RegexBuilder};

const MOST_REPEATS: u32 = 1000;
const MOST_BYTES: usize = 16 << 20;

pub struct Pattern {
    source: Box<str>,
    pub(crate) regex: Regex,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        Self::within(source, MOST_BYTES)
    }

    /// Refuses one whose compiled form would take more than this many bytes.
    pub(crate) fn within(source: &str, bytes: usize) -> Result<Self, String> {
        let regex = RegexBuilder::new(&translate(source)?).octal(true).nest_limit(100).size_limit(bytes).build();
        // The last line of the error has the cause. Those before it quote the translation.
        let cause = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        Ok(Self { source: source.into(), regex: regex.map_err(cause)? })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}

fn literal(letter: char, out: &mut String) {
    out.push_str(&regex::escape(letter.encode_utf8(&mut [0; 4])));
}

fn translate(source: &str) -> Result<String, String> {
    let (mut out, mut rest) = (String::new(), source);
    while let Some(letter) = take(&mut rest) {
        match letter {
            '\\' if rest.starts_with('Q') => {
                let (text, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                out.push_str(&regex::escape(text));
                rest = after;
            }
            '\\' => _ = escape(&mut rest, &mut out)?,
            '[' => class(&mut rest, &mut out)?,
            '{' => match repetition(rest)? {
                Some(length) => {
                    out.extend(["{", &rest[..length]]);
                    rest = &rest[length..];
                }
                None => literal(letter, &mut out),
            },
            '*' | '+' if rest.starts_with(['*', '+']) => return Err("a repetition cannot be repeated".into()),
            _ => out.push(letter),
        }
    }
    Ok(out)
}

fn take(rest: &mut &str) -> Option<char> {
    let letter = rest.chars().next()?;
    *rest = &rest[letter.len_utf8()..];
    Some(letter)
}

/// The length of the counts and the closing brace. A brace that has none stands for itself.
fn repetition(rest: &str) -> Result<Option<usize>, String> {
    let counts = &rest[..rest.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b',').take(24).count()];
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    if least.is_empty() || most.contains(',') || !rest[counts.len()..].starts_with('}') {
        return Ok(None);
    }
    let is_allowed = |count: &str| count.is_empty() || count.parse().is_ok_and(|count: u32| count <= MOST_REPEATS);
    if is_allowed(least) && is_allowed(most) {
        Ok(Some(counts.len() + 1))
    } else {
        Err(format!("a repetition may count to {MOST_REPEATS} at most"))
    }
}

/// Translates what follows a backslash, and says whether it is a single character. Go's classes are ASCII.
fn escape(rest: &mut &str, out: &mut String) -> Result<bool, String> {
    let letter = take(rest).ok_or("the pattern ends in a backslash")?;
    let is_octal = letter == '0' || rest.starts_with(|next: char| next.is_digit(8));
    let mut with_argument = |bare: usize| {
        let length = if rest.starts_with('{') { rest.find('}').map_or(rest.len(), |end| end + 1) } else { bare };
        let argument;
        (argument, *rest) = rest.split_at(rest.ceil_char_boundary(length));
        format!("\\{letter}{argument}")
    };
    match letter {
        'd' => out.push_str("[0-9]"),
        'D' => out.push_str("[^0-9]"),
        'w' => out.push_str("[0-9A-Za-z_]"),
        'W' => out.push_str("[^0-9A-Za-z_]"),
        's' => out.push_str(r"[\t\n\f\r ]"),
        'S' => out.push_str(r"[^\t\n\f\r ]"),
        'b' | 'B' => out.push_str(&format!("(?-u:\\{letter})")),
        'p' | 'P' => out.push_str(&with_argument(1)),
        'x' => out.push_str(&with_argument(2)),
        '0'..='7' if is_octal => out.extend(['\\', letter]),
        'a' | 'f' | 'n' | 'r' | 't' | 'v' | 'A' | 'z' => out.extend(['\\', letter]),
        _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => literal(letter, out),
        _ => return Err(format!("invalid escape sequence \\{letter}")),
    }
    Ok(!"dDwWsSpP".contains(letter))
}

/// In Go no class nests or has operators, and a dash that forms no range stands for itself.
fn class(rest: &mut &str, out: &mut String) -> Result<(), String> {
    out.push('[');
    if let Some(after) = rest.strip_prefix('^') {
        out.push('^');
        *rest = after;
    }
    let (mut is_first, mut may_start_range, mut ends_range) = (true, false, false);
    loop {
        let letter = take(rest).ok_or("missing closing ]")?;
        let named = rest.strip_prefix(':').filter(|_| letter == '[').and_then(|inner| {
            let length = inner.bytes().take_while(|byte| byte.is_ascii_lowercase() || *byte == b'^').count();
            inner[length..].starts_with(":]").then_some(length + 3)
        });
        let is_single = match (letter, named) {
            (']', _) if !is_first => break,
            ('-', _) if may_start_range && !rest.starts_with(']') => {
                out.push('-');
                (may_start_range, ends_range) = (false, true);
                continue;
            }
            (_, Some(length)) => {
                out.extend(["[", &rest[..length]]);
                *rest = &rest[length..];
                false
            }
            ('\\', _) => escape(rest, out)?,
            _ => {
                literal(letter, out);
                true
            }
        };
        (is_first, may_start_range, ends_range) = (false, is_single && !ends_range, false);
    }
    out.push(']');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_go() {
        for (source, good, bad) in [
            (r"^\d+$", "12", "١٢"),
            (r"^[\w-.]+$", "a-b.c", "a/b"),
            (r"^[a-c-e]+$", "a-e", "d"),
            (r"^[][&&~~]+$", "[]&~", "a"),
            (r"^[+--]$", ",", "."),
            (r"^{{a}}x{2}y{,1}$", "{{a}}xxy{,1}", "{{a}}xxy"),
            (r"^\<\Qa.b\E\>\/$", "<a.b>/", "<axb>/"),
            (r"^[[:alpha:]\x30-\x{32}]\p{Lu}\012$", "1É\n", "3É\n"),
            (r"(?i)\bab[^\s]$", "é ABc", "cabc"),
        ] {
            let pattern = Pattern::new(source).unwrap();
            assert!(pattern.is_match(good) && !pattern.is_match(bad), "{source}");
        }
        for source in ["(", "[a", r"(a)\1", "(?=a)", "a{1001}", r"\u0041", "a**", "\\", "[z-a]"] {
            assert!(Pattern::new(source).is_err(), "{source}");
        }
    }
}
