//! The string formats that expressions and OpenAPI schemas have in common.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600 * SECOND;

pub fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// Whether the text has a digit wherever the layout has a zero, and is otherwise the same.
fn has_layout(text: &str, layout: &str) -> bool {
    let fits = |(own, wanted): (u8, u8)| if wanted == b'0' { own.is_ascii_digit() } else { own == wanted };
    text.len() == layout.len() && text.bytes().zip(layout.bytes()).all(fits)
}

/// Such as `2006-01-02`.
pub fn date(text: &str) -> Option<Timestamp> {
    has_layout(text, "0000-00-00").then(|| date_time(&format!("{text}T00:00:00Z")))?
}

/// RFC 3339.
pub fn date_time(text: &str) -> Option<Timestamp> {
    let text = text.to_ascii_uppercase();
    let (civil, rest) = text.split_at_checked(19)?;
    let fraction = rest.strip_prefix('.').map_or("", |own| &own[..own.bytes().take_while(u8::is_ascii_digit).count()]);
    let zone = &rest[if fraction.is_empty() { 0 } else { 1 + fraction.len() }..];
    let is_full = has_layout(civil, "0000-00-00T00:00:00") && !civil.ends_with("60");
    if !is_full || !["Z", "+00:00", "-00:00"].iter().any(|layout| has_layout(zone, layout)) {
        return None;
    }
    // The last hours of the year 9999, which stand for "never", are out of the parser's range.
    let never = || civil.starts_with("9999-12-3").then_some(Timestamp::MAX);
    format!("{civil}.{fraction:0<9.9}{zone}").parse().ok().or_else(never)
}

/// Such as `1h30m` or `-1.5s`, in nanoseconds.
pub fn duration(text: &str) -> Option<i64> {
    let (mut rest, mut nanos) = (text.strip_prefix(['+', '-']).unwrap_or(text), 0_i128);
    if rest.is_empty() || rest == "0" {
        return (rest == "0").then_some(0);
    }
    while !rest.is_empty() {
        let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
        let (number, after) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = i128::from(short_unit(unit)?);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return None;
        }
        let (whole, fraction): (u64, u64) =
            (format!("0{whole}").parse().ok()?, format!("{fraction:0<18.18}").parse().ok()?);
        nanos = nanos.checked_add(i128::from(whole) * unit + i128::from(fraction) * unit / 10_i128.pow(18))?;
    }
    (if text.starts_with('-') { -nanos } else { nanos }).try_into().ok()
}

fn short_unit(unit: &str) -> Option<i64> {
    match unit {
        "ns" => Some(1),
        "us" | "µs" | "μs" => Some(1000),
        "ms" => Some(1_000_000),
        "s" => Some(SECOND),
        "m" => Some(60 * SECOND),
        "h" => Some(HOUR),
        _ => None,
    }
}

/// A schema's durations may also be written as `3 days 2 hours`.
pub fn loose_duration(text: &str) -> Option<i64> {
    const WORDS: [(&[&str], &str, i64); 8] = [
        (&["ns"], "nano", 1),
        (&["us", "µs"], "micro", 1000),
        (&["ms"], "milli", 1_000_000),
        (&["s"], "sec", SECOND),
        (&["m"], "min", 60 * SECOND),
        (&["h", "hr"], "hour", HOUR),
        (&["d"], "day", 24 * HOUR),
        (&["w", "wk"], "week", 7 * 24 * HOUR),
    ];
    duration(text).or_else(|| {
        let (mut rest, mut total) = (text, None::<i64>);
        while let Some(start) = rest.find(|letter: char| letter.is_ascii_digit()) {
            let number;
            (number, rest) = rest[start..].split_at(rest[start..].bytes().take_while(u8::is_ascii_digit).count());
            let word = rest.trim_start().split(|letter: char| !letter.is_alphabetic()).next()?.to_lowercase();
            if let Some((.., unit)) =
                WORDS.iter().find(|(short, long, _)| short.contains(&&*word) || word.starts_with(long))
            {
                total = Some(total.unwrap_or(0).saturating_add(number.parse::<i64>().ok()?.saturating_mul(*unit)));
            }
        }
        total
    })
}

/// The dashes may be left out.
pub fn uuid(text: &str) -> Option<u128> {
    let (mut rest, mut number) = (text, 0);
    for (index, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        let group;
        (group, rest) = rest.strip_prefix('-').filter(|_| index > 0).unwrap_or(rest).split_at_checked(length)?;
        number = group.chars().try_fold(number, |number, digit| Some(number << 4 | u128::from(digit.to_digit(16)?)))?;
    }
    rest.is_empty().then_some(number)
}

/// The parts of an absolute URL or path, as they are written. Go accepts much that other parsers would refuse or alter.
#[derive(Default)]
pub struct Url<'a> {
    pub scheme: &'a str,
    /// With the port.
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let is_scheme = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
        };
        let located = text.split('#').next()?;
        let (located, query) = located.split_once('?').unwrap_or((located, ""));
        let (scheme, rest) = located.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", located));
        if text.contains(|letter: char| letter.is_ascii_control()) {
            return None;
        } else if !rest.starts_with('/') {
            return (!scheme.is_empty() || text == "*").then_some(Self { scheme, query, ..Self::default() });
        }
        let (authority, path) = match rest.strip_prefix("//") {
            Some(below) => below.split_at(below.find('/').unwrap_or(below.len())),
            None => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = Self { scheme, host, path, query };
        let (name, port) = url.host_and_port();
        let is_plain = |part: &str| !part.contains([' ', '\\', '^', '`', '{', '|', '}']);
        let is_escaped = |part: &str| {
            part.split('%').skip(1).all(|own| own.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
        };
        let is_sound = port.bytes().all(|byte| byte.is_ascii_digit())
            && !name.starts_with('[')
            && is_plain(user)
            && is_plain(host)
            && is_escaped(authority)
            && is_escaped(path);
        is_sound.then_some(url)
    }

    pub fn host_and_port(&self) -> (&'a str, &'a str) {
        let parts = self.host.rsplit_once(':').filter(|_| !self.host.ends_with(']'));
        let (name, port) = parts.unwrap_or((self.host, ""));
        (name.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(name), port)
    }
}
