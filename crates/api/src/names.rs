//! The syntaxes of names. Each check returns the rule that was broken, worded to follow the value.

use crate::Str;

pub type Verdict = Result<(), &'static str>;

fn holds(condition: bool, rule: &'static str) -> Verdict {
    if condition { Ok(()) } else { Err(rule) }
}

/// Whether `text` starts and ends with an `edge` character and has only those and `inner` ones between.
fn is_framed(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_dns_word(text: &str) -> bool {
    is_framed(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_label_word(text: &str) -> bool {
    is_framed(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// An RFC 1123 label, such as a namespace's or a container's name.
pub fn dns_label(text: &str) -> Verdict {
    holds(text.len() <= 63, "must be no more than 63 characters")?;
    holds(is_dns_word(text), "must be lowercase letters, digits and '-', and start and end with a letter or digit")
}

/// An RFC 1035 label, which also starts with a letter, such as a Service's name.
pub fn dns_1035_label(text: &str) -> Verdict {
    dns_label(text)?;
    holds(text.starts_with(|first: char| first.is_ascii_lowercase()), "must start with a lowercase letter")
}

/// An RFC 1123 subdomain, the name of most objects.
pub fn dns_subdomain(text: &str) -> Verdict {
    holds(text.len() <= 253, "must be no more than 253 characters")?;
    holds(
        text.split('.').all(is_dns_word),
        "must be lowercase letters, digits, '-' and '.', and each part must start and end with a letter or digit",
    )
}

/// A name with an optional domain before a slash, such as a label's key.
pub fn qualified_name(text: &str) -> Verdict {
    let name = match text.split_once('/') {
        Some((prefix, name)) => {
            holds(dns_subdomain(prefix).is_ok(), "must have a DNS name, such as example.com, before the '/'")?;
            name
        }
        None => text,
    };
    holds(name.len() <= 63, "must have no more than 63 characters after any prefix")?;
    holds(
        is_label_word(name),
        "must be letters, digits, '-', '_' and '.', start and end with a letter or digit, and may have a prefix \
         such as example.com/",
    )
}

pub fn label_value(text: &str) -> Verdict {
    holds(text.len() <= 63, "must be no more than 63 characters")?;
    holds(
        text.is_empty() || is_label_word(text),
        "must be empty, or letters, digits, '-', '_' and '.' that start and end with a letter or digit",
    )
}

/// Anything that can stand as one part of a URL's path.
pub fn path_segment(text: &str) -> Verdict {
    holds(text != "." && text != "..", "may not be '.' or '..'")?;
    holds(!text.contains(['/', '%']), "may not contain '/' or '%'")
}

/// Generated names avoid vowels and look-alikes, so they spell no words.
pub const GENERATED_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// `prefix`, cut so that the result fits a DNS label, and five random characters.
pub fn generate(prefix: &str) -> Str {
    let mut name = Str::from(&prefix[..prefix.floor_char_boundary(58)]);
    name.extend((0..5).filter_map(|_| fastrand::choice(GENERATED_ALPHABET)).map(|&byte| char::from(byte)));
    name
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_syntax_accepts_and_refuses() {
        let check = |rule: fn(&str) -> Verdict, good: &[&str], bad: &[&str]| {
            good.iter().for_each(|text| assert_eq!(rule(text), Ok(()), "{text}"));
            bad.iter().for_each(|text| assert!(rule(text).is_err(), "{text}"));
        };
        let long = "a".repeat(64);
        check(dns_label, &["a", "1-a"], &["", "-a", "a-", "A", "a.b", &long]);
        check(dns_1035_label, &["a-1"], &["1-a"]);
        check(dns_subdomain, &["a.b-c", &long], &["", "a..b", "a.-b", &"a".repeat(254)]);
        check(qualified_name, &["A_b", "example.com/x"], &["", "/x", "a/", "a/b/c", "A.com/x", &long]);
        check(label_value, &["", "A.b"], &["a b", "_a", "é", &long]);
        check(path_segment, &["system:a b"], &["..", "a/b", "%2f"]);
    }

    #[test]
    fn generated_names_fit_a_label() {
        assert_eq!(generate("web-").len(), 9);
        assert_eq!(dns_label(&generate(&"a".repeat(300))), Ok(()));
        assert!(generate(&"é".repeat(40)).len() <= 63);
    }
}
