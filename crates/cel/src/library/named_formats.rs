//! Syntaxes that strings can be checked against.

use keelson_api::names::{self, Verdict};

use super::UNIT;
use crate::Value::{self, *};
use crate::formats;
use crate::price::Price;

macro_rules! named_formats {
    ($($name:literal $function:literal => $check:expr,)*) => {
        static FORMATS: &[(&str, fn(&str) -> Verdict)] = &[$(($name, $check)),*];

        functions! {
            $($function "(): Format", UNIT, |_| { [] => Format($name), })*
            "format.named" "(string): optional<Format>", UNIT, |_| {
                [Text(wanted)] => FORMATS.iter().find(|(name, _)| *name == &**wanted).map(|(name, _)| Format(name)),
            }
            "validate" "Format.(string): optional<list<string>>", Price::Validate, |_| {
                [Format(wanted), Text(text)] => {
                    let broken = FORMATS.iter().find(|(name, _)| name == wanted).and_then(|(_, own)| own(text).err());
                    broken.map(|rule| Value::from(vec![Value::from(rule)]))
                },
            }
        }
    };
}

named_formats! {
    "dns1123Label" "format.dns1123Label" => names::dns_label,
    "dns1123Subdomain" "format.dns1123Subdomain" => names::dns_subdomain,
    "dns1035Label" "format.dns1035Label" => names::dns_1035_label,
    "dns1123LabelPrefix" "format.dns1123LabelPrefix" => |text| names::dns_label(&completed(text)),
    "dns1123SubdomainPrefix" "format.dns1123SubdomainPrefix" => |text| names::dns_subdomain(&completed(text)),
    "dns1035LabelPrefix" "format.dns1035LabelPrefix" => |text| names::dns_1035_label(&completed(text)),
    "qualifiedName" "format.qualifiedName" => names::qualified_name,
    "labelValue" "format.labelValue" => names::label_value,
    "uri" "format.uri" => |text| formats::Url::parse(text).map(drop).ok_or("must be an absolute URL or path"),
    "uuid" "format.uuid" => |text| formats::uuid(text).map(drop).ok_or("must be a UUID"),
    "byte" "format.byte" => |text| formats::base64(text).map(drop).ok_or("must be base64"),
    "date" "format.date" => |text| formats::date(text).map(drop).ok_or("must be a date such as 2006-01-02"),
    "datetime" "format.datetime" => |text| formats::date_time(text).map(drop).ok_or("must be an RFC 3339 time"),
}

/// A prefix may end in a dash, since more follows.
fn completed(prefix: &str) -> String {
    prefix.strip_suffix('-').filter(|stem| !stem.is_empty()).map_or(prefix.into(), |stem| format!("{stem}a"))
}
