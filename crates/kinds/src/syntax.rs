//! Syntaxes of strings, beyond the names in [`keelson_api::names`]. Each rule is worded to follow the value.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use keelson_api::names::{self, Verdict};

pub fn holds(condition: bool, rule: &'static str) -> Verdict {
    if condition { Ok(()) } else { Err(rule) }
}

fn consists_of(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn anything(_: &str) -> Verdict {
    Ok(())
}

pub fn printable(text: &str) -> Verdict {
    holds(!text.contains(char::is_control), "must have only printable characters")
}

pub fn trimmed(text: &str) -> Verdict {
    holds(text.trim() == text, "must not start or end with white space")
}

/// A key of a ConfigMap or Secret, which may become a file's name.
pub fn data_key(text: &str) -> Verdict {
    holds(text.len() <= 253, "must be no more than 253 characters")?;
    holds(consists_of(text, b"-_."), "must be letters, digits, '-', '_' and '.'")?;
    holds(text != "." && !text.starts_with(".."), "must not be '.' or start with '..'")
}

pub fn variable_name(text: &str) -> Verdict {
    let allowed = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'=';
    holds(!text.is_empty() && text.bytes().all(allowed), "must be printable ASCII characters other than '='")
}

pub fn identifier(text: &str) -> Verdict {
    let starts_well = !text.starts_with(|first: char| first.is_ascii_digit());
    holds(starts_well && consists_of(text, b"_"), "must be letters, digits and '_', and not start with a digit")
}

pub fn port_name(text: &str) -> Verdict {
    holds(text.len() <= 15, "must be no more than 15 characters")?;
    names::dns_label(text)?;
    holds(text.contains(|letter: char| letter.is_ascii_lowercase()), "must contain a letter")?;
    holds(!text.contains("--"), "must not contain '--'")
}

pub fn header_name(text: &str) -> Verdict {
    holds(consists_of(text, b"-"), "must be letters, digits and '-'")
}

pub fn condition_reason(text: &str) -> Verdict {
    let framed = text.starts_with(|first: char| first.is_ascii_alphabetic()) && !text.ends_with([',', ':']);
    holds(framed && consists_of(text, b"_,:"), "must be a word such as NotReady: a letter, then letters, digits or '_'")
}

pub fn no_backsteps(path: &str) -> Verdict {
    holds(path.split('/').all(|part| part != ".."), "must not contain '..'")
}

pub fn descending_path(path: &str) -> Verdict {
    holds(!path.starts_with('/'), "must be a relative path")?;
    no_backsteps(path)
}

/// A file in a volume filled from the API, where names that start with `..` are the node's own.
pub fn projected_path(path: &str) -> Verdict {
    descending_path(path)?;
    holds(!path.starts_with(".."), "must not start with '..'")
}

pub fn driver_name(text: &str) -> Verdict {
    names::dns_subdomain(text).or_else(|_| names::dns_subdomain(&text.to_ascii_lowercase()))
}

/// A subdomain of at least two labels, perhaps with a final dot.
pub fn domain_name(text: &str) -> Verdict {
    let name = text.strip_suffix('.').unwrap_or(text);
    names::dns_subdomain(name)?;
    holds(name.contains('.'), "must have at least two parts, as in example.com")?;
    name.split('.').try_for_each(names::dns_label)
}

/// A name such as `example.com/controller`.
pub fn domain_prefixed_path(text: &str) -> Verdict {
    let (domain, path) = text.split_once('/').ok_or("must be a domain and a path, as in example.com/name")?;
    names::dns_subdomain(domain)?;
    holds(consists_of(path, b"/-._~%!$&'()*+,;=:"), "must have only the characters of a URL's path after the domain")
}

/// Splits an `apiVersion`. The core group is empty.
pub fn group_and_version(api_version: &str) -> Option<(&str, &str)> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    (!version.contains('/')).then_some((group, version))
}

/// Reads an address as Kubernetes' older fields do, where the parts of an IPv4 address may have leading zeros.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    let padded = || {
        let mut parts = text.split('.').map(|part| part.parse::<u8>().ok().filter(|_| is_digits(part)));
        let address = Ipv4Addr::new(parts.next()??, parts.next()??, parts.next()??, parts.next()??);
        parts.next().is_none().then_some(address.into())
    };
    text.parse::<IpAddr>().ok().or_else(padded).map(|address| address.to_canonical())
}

pub fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/').filter(|(_, length)| is_digits(length))?;
    IpNet::new(parse_ip(address)?, length.parse().ok()?).ok()
}

pub fn ip(text: &str) -> Verdict {
    holds(parse_ip(text).is_some(), "must be an IP address, such as 10.9.8.7 or 2001:db8::ffff")
}

pub fn cidr(text: &str) -> Verdict {
    holds(parse_cidr(text).is_some(), "must be a range in CIDR notation, such as 10.9.8.0/24 or 2001:db8::/64")
}

/// An address that traffic from elsewhere in the cluster can be sent to.
pub fn routable_ip(text: &str) -> Verdict {
    ip(text)?;
    let local = parse_ip(text).is_some_and(|address| match address {
        _ if address.is_unspecified() || address.is_loopback() => true,
        IpAddr::V4(address) => address.is_link_local() || matches!(address.octets(), [224, 0, 0, _]),
        IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[0] & 0xff0f == 0xff02,
    });
    holds(!local, "may not be an unspecified, loopback or link-local address")
}

pub fn not_ip(text: &str) -> Verdict {
    holds(parse_ip(text).is_none(), "must be a DNS name, not an IP address")
}

pub fn host_name(text: &str) -> Verdict {
    not_ip(text)?;
    names::dns_subdomain(text)
}

/// Whether a list of at most one address of each family is that. Malformed entries are reported elsewhere.
pub fn is_one_per_family(mut addresses: impl Iterator<Item = Option<IpAddr>>) -> bool {
    match (addresses.next(), addresses.next(), addresses.next()) {
        (_, None, _) => true,
        (Some(Some(first)), Some(Some(second)), None) => first.is_ipv4() != second.is_ipv4(),
        _ => false,
    }
}

/// The name of a kind, which may have capitals.
pub fn kind(text: &str) -> Verdict {
    names::dns_1035_label(&text.to_lowercase())
}
