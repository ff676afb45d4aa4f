//! The formats and patterns of strings.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use keelson_cel::{Pattern, formats};
use parking_lot::Mutex;

use crate::prelude::*;

/// Each is compiled when a value first meets it.
#[derive(Default)]
pub struct Patterns(Mutex<HashMap<Str, Result<Arc<Pattern>, String>>>);

impl Patterns {
    pub fn get(&self, source: &str) -> Result<Arc<Pattern>, String> {
        let mut compiled = self.0.lock();
        let known = compiled.get(source).cloned();
        known.unwrap_or_else(|| compiled.entry(source.into()).or_insert(Pattern::new(source).map(Arc::new)).clone())
    }

    /// Gives nothing for a format that is not known.
    pub fn has_format(&self, text: &str, format: &str) -> Option<bool> {
        let matches = |source: &str| self.get(source).is_ok_and(|pattern| pattern.is_match(text));
        let uuid = |version: u128, is_rfc: bool| {
            formats::uuid(text).is_some_and(|bits| bits >> 76 & 15 == version && (!is_rfc || bits >> 62 & 3 == 2))
        };
        Some(match format.replace('-', "").as_str() {
            "bsonobjectid" => text.len() == 24 && text.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "byte" => !text.is_empty() && formats::base64(text).is_some(),
            "cidr" => syntax::parse_cidr(text).is_some(),
            "creditcard" => is_card_number(text),
            "date" => formats::date(text).is_some(),
            "datetime" => formats::date_time(text).is_some(),
            "duration" => formats::loose_duration(text).is_some(),
            "email" => matches(r#"^\s*([^<>@]*<[^\s<>@]+@[^\s<>@]+>|("[^"]*"|[^\s<>@,;:"]+)@[^\s<>@,;"]+)\s*$"#),
            "hexcolor" => matches("^#?([0-9a-fA-F]{3}){1,2}$"),
            "hostname" => is_host_name(text),
            "ipv4" => text.contains('.') && syntax::parse_ip(text).is_some(),
            "ipv6" => text.parse::<IpAddr>().is_ok_and(|address| address.is_ipv6()),
            "isbn" => is_isbn(text, 10) || is_isbn(text, 13),
            "isbn10" => is_isbn(text, 10),
            "isbn13" => is_isbn(text, 13),
            "k8slongname" => names::dns_subdomain(text).is_ok(),
            "k8sshortname" => names::dns_label(text).is_ok(),
            "mac" => [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(mark, width)| is_mac(text, mark, width)),
            "password" => true,
            "rgbcolor" => is_rgb(text),
            "ssn" => text.len() == 11 && matches(r"^\d{3}[- ]?\d{2}[- ]?\d{4}$"),
            "uri" => formats::Url::parse(text).is_some(),
            "uuid" => formats::uuid(text).is_some(),
            "uuid3" => uuid(3, false),
            "uuid4" => uuid(4, true),
            "uuid5" => uuid(5, true),
            _ => return None,
        })
    }
}

fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.chars().all(|letter| letter.is_alphanumeric() || letter == '-' || !letter.is_ascii())
    };
    let is_top_level = |label: &str| label.len() > 1 && label.chars().all(char::is_alphabetic);
    text.len() <= 255
        && text.split('.').all(is_label)
        && text.rsplit_once('.').is_none_or(|(_, last)| is_top_level(last))
}

fn is_mac(text: &str, mark: char, width: usize) -> bool {
    let is_group = |group: &str| group.len() == width && group.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.split(mark).all(is_group) && matches!(text.split(mark).count() * width / 2, 6 | 8 | 20)
}

fn is_rgb(text: &str) -> bool {
    let is_level = |part: &str| part.trim().parse::<u8>().is_ok_and(|level| level.to_string() == part.trim());
    let levels = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')'));
    levels.is_some_and(|levels| levels.split(',').count() == 3 && levels.split(',').all(is_level))
}

fn is_isbn(text: &str, length: u32) -> bool {
    let letters = text.chars().filter(|letter| !letter.is_whitespace() && *letter != '-');
    let weigh = |(place, letter): (u32, char)| match (length, letter) {
        (10, 'X') if place == 10 => Some(100),
        (10, _) => Some(place * letter.to_digit(10)?),
        _ => Some(letter.to_digit(10)? * (3 - place % 2 * 2)),
    };
    let modulus = if length == 10 { 11 } else { 10 };
    letters.clone().count() == length as usize
        && (1..).zip(letters).map(weigh).sum::<Option<u32>>().is_some_and(|sum| sum % modulus == 0)
}

/// By its length and Luhn's check digit.
fn is_card_number(text: &str) -> bool {
    let digits = text.chars().rev().filter_map(|letter| letter.to_digit(10));
    let weigh = |(place, digit): (usize, u32)| if place % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 };
    (13..=16).contains(&digits.clone().count()) && digits.enumerate().map(weigh).sum::<u32>() % 10 == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_takes_its_own_and_refuses_a_near_miss() {
        let patterns = Patterns::default();
        for (format, good, bad) in [
            ("bsonobjectid", "507f1f77bcf86cd799439011", "507f"),
            ("byte", "aGk=", "aGk"),
            ("cidr", "10.0.0.0/8", "10.0.0.0"),
            ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
            ("date", "2024-02-29", "2023-02-29"),
            ("date-time", "2024-01-01T00:00:00+01:00", "2024-01-01 00:00"),
            ("duration", "3 days", "soon"),
            ("email", "Ada <ada@a.test>", "ada"),
            ("hexcolor", "#fA0", "#fA00"),
            ("hostname", "a-1.example.com", "a_1.example.com"),
            ("ipv4", "10.0.0.1", "::1"),
            ("ipv6", "::1", "10.0.0.1"),
            ("isbn10", "0-8044-2957-X", "0-8044-2957-1"),
            ("isbn13", "978-0321751041", "978-0321751042"),
            ("k8s-short-name", "a-b", "a.b"),
            ("k8s-long-name", "a.b", "A.b"),
            ("mac", "0000.5e00.5301", "00:00:5e:00:53"),
            ("rgbcolor", "rgb(0, 128,255)", "rgb(0,0,256)"),
            ("ssn", "111-11-1111", "111111111"),
            ("uri", "https://a.test/b", "a.test"),
            ("uuid4", "025b0d74-00a2-4048-bf57-227c5111bb34", "025b0d74-00a2-4048-0f57-227c5111bb34"),
        ] {
            assert_eq!(
                [good, bad].map(|text| patterns.has_format(text, format)),
                [Some(true), Some(false)],
                "{format}"
            );
        }
        assert_eq!(patterns.has_format("a", "colour"), None);
    }
}
