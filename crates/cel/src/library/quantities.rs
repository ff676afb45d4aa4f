//! Quantities and semantic versions, which share their methods of comparison.

use std::sync::Arc;

use keelson_api::QuantityFormat;
use semver::Version;

use super::{Outcome, UNIT, or_fail, parsed};
use crate::Value::*;
use crate::price::Price;

const NANOS: i128 = 1_000_000_000;
const RANKING: &str = "T.(T): bool for Quantity Semver";
const ARITHMETIC: &str = "Quantity.(T): Quantity for Quantity int";

functions! {
    "isLessThan" RANKING, UNIT, |_| { [one @ Quantity(_), other @ Quantity(_)] | [one @ Semver(_), other @ Semver(_)] => one < other, }
    "isGreaterThan" RANKING, UNIT, |_| {
        [one @ Quantity(_), other @ Quantity(_)] | [one @ Semver(_), other @ Semver(_)] => one > other,
    }
    "compareTo" "T.(T): int for Quantity Semver", UNIT, |_| {
        [one @ Quantity(_), other @ Quantity(_)] | [one @ Semver(_), other @ Semver(_)] => one.cmp(other) as i64,
    }

    "quantity" "(string): Quantity", Price::Scan(0), |_| { [Text(text)] => Quantity(quantity(text)?), }
    "isQuantity" "(string): bool", Price::Scan(0), |_| { [Text(text)] => quantity(text).is_ok(), }
    "sign" "(Quantity): int", UNIT, |_| { [Quantity(own)] => own.nanos().signum() as i64, }
    "isInteger" "Quantity.(): bool", UNIT, |_| { [Quantity(own)] => integer(own).is_some(), }
    "asInteger" "Quantity.(): int", UNIT, |_| {
        [Quantity(own)] => or_fail(integer(own), "the quantity is not a 64-bit integer")?,
    }
    "asApproximateFloat" "Quantity.(): double", UNIT, |_| { [Quantity(own)] => own.nanos() as f64 / NANOS as f64, }
    "add" ARITHMETIC, UNIT, |_| {
        [Quantity(own), Quantity(other)] => Quantity(*own + *other),
        [Quantity(own), Int(other)] => Quantity(*own + units(*other)),
    }
    "sub" ARITHMETIC, UNIT, |_| {
        [Quantity(own), Quantity(other)] => Quantity(*own - *other),
        [Quantity(own), Int(other)] => Quantity(*own - units(*other)),
    }

    "semver" "(string): Semver | (string, bool): Semver", Price::Scan(0), |_| {
        [Text(text)] => Semver(version(text, false)?),
        [Text(text), Bool(normalizes)] => Semver(version(text, *normalizes)?),
    }
    "isSemver" "(string): bool | (string, bool): bool", Price::Scan(0), |_| {
        [Text(text)] => version(text, false).is_ok(),
        [Text(text), Bool(normalizes)] => version(text, *normalizes).is_ok(),
    }
    "major" "Semver.(): int", UNIT, |_| { [Semver(own)] => own.major as i64, }
    "minor" "Semver.(): int", UNIT, |_| { [Semver(own)] => own.minor as i64, }
    "patch" "Semver.(): int", UNIT, |_| { [Semver(own)] => own.patch as i64, }
}

fn quantity(text: &str) -> Outcome<keelson_api::Quantity> {
    parsed(text.parse().ok(), text, "a quantity")
}

fn units(count: i64) -> keelson_api::Quantity {
    keelson_api::Quantity::from_units(count, QuantityFormat::Decimal)
}

fn integer(quantity: &keelson_api::Quantity) -> Option<i64> {
    (quantity.nanos() / NANOS).try_into().ok().filter(|_| quantity.is_whole())
}

/// Normalizing drops a `v` and leading zeros, and adds the numbers that are missing.
fn version(text: &str, normalizes: bool) -> Outcome<Arc<Version>> {
    let normal = || {
        let mut parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.');
        let parts = [(); 3].map(|()| parts.next().unwrap_or("0")).map(|part| {
            let digits = part.bytes().take_while(u8::is_ascii_digit).count();
            &part[part.bytes().take_while(|&digit| digit == b'0').count().min(digits.saturating_sub(1))..]
        });
        Version::parse(&parts.join("."))
    };
    parsed(if normalizes { normal() } else { Version::parse(text) }.ok().map(Arc::new), text, "a semantic version")
}
