//! Addresses, ranges and URLs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Outcome, UNIT, parsed};
use crate::Value::{self, *};
use crate::formats;
use crate::meter::Meter;
use crate::price::Price;

const NOT_IN_PATHS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

functions! {
    "ip" "(string): IP | CIDR.(): IP", Price::Scan(0), |_| {
        [Text(text)] => Ip(address(text)?),
        [Cidr(range)] => Ip(range.addr()),
    }
    "isIP" "(string): bool", Price::Scan(0), |_| { [Text(text)] => address(text).is_ok(), }
    "ip.isCanonical" "(string): bool", Price::Split, |_| { [Text(text)] => address(text)?.to_string() == **text, }
    "family" "IP.(): int", UNIT, |_| { [Ip(own)] => Int(if own.is_ipv4() { 4 } else { 6 }), }
    "isUnspecified" "IP.(): bool", UNIT, |_| { [Ip(own)] => own.is_unspecified(), }
    "isLoopback" "IP.(): bool", UNIT, |_| { [Ip(own)] => own.is_loopback(), }
    "isLinkLocalUnicast" "IP.(): bool", UNIT, |_| { [Ip(own)] => is_link_local(own), }
    "isLinkLocalMulticast" "IP.(): bool", UNIT, |_| {
        [Ip(IpAddr::V4(own))] => matches!(own.octets(), [224, 0, 0, _]),
        [Ip(IpAddr::V6(own))] => own.segments()[0] & 0xff0f == 0xff02,
    }
    "isGlobalUnicast" "IP.(): bool", UNIT, |_| {
        [Ip(IpAddr::V4(own))] if own.is_broadcast() => false,
        [Ip(own)] => !(own.is_unspecified() || own.is_loopback() || own.is_multicast() || is_link_local(own)),
    }

    "cidr" "(string): CIDR", Price::Scan(0), |_| { [Text(text)] => Cidr(range(text)?), }
    "isCIDR" "(string): bool", Price::Scan(0), |_| { [Text(text)] => range(text).is_ok(), }
    "masked" "CIDR.(): CIDR", UNIT, |_| { [Cidr(own)] => Cidr(own.trunc()), }
    "prefixLength" "CIDR.(): int", UNIT, |_| { [Cidr(own)] => Int(own.prefix_len().into()), }
    "containsIP" "CIDR.(T): bool for IP string", Price::Network(4), |_| {
        [Cidr(own), Ip(other)] => own.contains(other),
        [Cidr(own), Text(text)] => own.contains(&address(text)?),
    }
    "containsCIDR" "CIDR.(T): bool for CIDR string", Price::Network(7), |_| {
        [Cidr(own), Cidr(other)] => own.contains(other),
        [Cidr(own), Text(text)] => own.contains(&range(text)?),
    }

    "url" "(string): URL", Price::Rewrite, |_| { [Text(text)] => url(text).map(|_| Url(text.clone()))?, }
    "isURL" "(string): bool", UNIT, |_| { [Text(text)] => url(text).is_ok(), }
    "getScheme" "URL.(): string", UNIT, |_| { [Url(text)] => url(text)?.scheme.to_ascii_lowercase(), }
    "getHost" "URL.(): string", UNIT, |_| { [Url(text)] => url(text)?.host, }
    "getHostname" "URL.(): string", UNIT, |_| { [Url(text)] => url(text)?.host_and_port().0, }
    "getPort" "URL.(): string", UNIT, |_| { [Url(text)] => url(text)?.host_and_port().1, }
    "getEscapedPath" "URL.(): string", UNIT, |meter| {
        [Url(text)] => {
            meter.charge_for(text.len())?;
            utf8_percent_encode(url(text)?.path, NOT_IN_PATHS).to_string()
        },
    }
    "getQuery" "URL.(): map<string, list<string>>", UNIT, |meter| { [Url(text)] => query(url(text)?.query, meter)?, }
}

/// An IPv4 address in the form of an IPv6 one is refused, since programs disagree on what it means.
fn address(text: &str) -> Outcome<IpAddr> {
    parsed(text.parse().ok().filter(|own: &IpAddr| own.to_canonical() == *own), text, "an IP address")
}

fn range(text: &str) -> Outcome<IpNet> {
    let range = text.split_once('/').and_then(|(first, bits)| {
        let length = bits.parse().ok().filter(|length: &u8| length.to_string() == bits)?;
        IpNet::new(address(first).ok()?, length).ok()
    });
    parsed(range, text, "a range in CIDR notation")
}

fn is_link_local(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(own) => own.is_link_local(),
        IpAddr::V6(own) => own.is_unicast_link_local(),
    }
}

fn url(text: &str) -> Outcome<formats::Url<'_>> {
    parsed(formats::Url::parse(text), text, "an absolute URL or path")
}

fn query(text: &str, meter: &mut Meter<'_>) -> Outcome {
    meter.charge_for(2 * text.len())?;
    let mut values: BTreeMap<Value, Vec<Value>> = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(text.as_bytes()) {
        values.entry((*name).into()).or_default().push((*value).into());
    }
    Ok(Value::map(values.into_iter().map(|(name, values)| (name, values.into())).collect()))
}
