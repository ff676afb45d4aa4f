//! Chooses the form of an answer from the `Accept` header.

use http::{HeaderMap, HeaderName, header};
use keelson_api::{ApiError, ApiResult, protobuf};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Encoding {
    #[default]
    Json,
    Yaml,
    Protobuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Form {
    #[default]
    Whole,
    Metadata,
    Table,
    AggregatedDiscovery,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Media {
    pub encoding: Encoding,
    pub form: Form,
    pub gzip: bool,
    pub pretty: bool,
}

pub(super) fn header_text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(super) fn accepts_gzip(headers: &HeaderMap) -> bool {
    header_text(headers, header::ACCEPT_ENCODING).split(',').any(|coding| coding.trim() == "gzip")
}

impl Encoding {
    pub(super) fn of(media_type: &str) -> Option<Self> {
        match media_type {
            "application/json" => Some(Self::Json),
            "application/yaml" => Some(Self::Yaml),
            protobuf::MEDIA_TYPE => Some(Self::Protobuf),
            _ => None,
        }
    }

    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Yaml => "application/yaml",
            Self::Protobuf => protobuf::MEDIA_TYPE,
        }
    }
}

impl Media {
    /// The client's most wanted form among the plain one and those `offered`.
    pub(super) fn negotiate(accept: &str, offered: &[Form]) -> ApiResult<Self> {
        Self::negotiate_among(accept, offered, |_| true)
    }

    pub(super) fn negotiate_among(
        accept: &str,
        offered: &[Form],
        is_possible: impl Fn(Self) -> bool,
    ) -> ApiResult<Self> {
        if accept.is_empty() {
            return Ok(Self::default());
        }
        let usable = accept
            .split(',')
            .filter_map(clause)
            .filter(|&(media, _)| (media.form == Form::Whole || offered.contains(&media.form)) && is_possible(media));
        let best = usable.reduce(|best, next| if next.1 > best.1 { next } else { best });
        best.map(|(media, _)| media).ok_or_else(|| {
            let message =
                format!("accept application/json, application/yaml or, for a built-in kind, {}", protobuf::MEDIA_TYPE);
            ApiError::new(406, "NotAcceptable", message)
        })
    }
}

/// One alternative, with its weight.
fn clause(text: &str) -> Option<(Media, f32)> {
    let mut parts = text.split(';').map(str::trim);
    let encoding = match parts.next()? {
        "*/*" | "application/*" => Encoding::Json,
        named => Encoding::of(named)?,
    };
    let parameter =
        |name: &str| parts.clone().find_map(|part| part.strip_prefix(name)?.strip_prefix('=')).unwrap_or("");
    let form = match (parameter("as"), parameter("g"), parameter("v")) {
        ("", ..) => Form::Whole,
        ("Table", "meta.k8s.io", "v1") if encoding != Encoding::Protobuf => Form::Table,
        ("PartialObjectMetadata" | "PartialObjectMetadataList", "meta.k8s.io", "v1") => Form::Metadata,
        ("APIGroupDiscoveryList", "apidiscovery.k8s.io", "v2") => Form::AggregatedDiscovery,
        _ => return None,
    };
    Some((Media { encoding, form, ..Media::default() }, parameter("q").parse().unwrap_or(1.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_usable_clause_of_the_highest_weight_wins() {
        let choose = |accept| Media::negotiate(accept, &[Form::Table]).map(|media| (media.encoding, media.form)).ok();
        let table = "application/json;as=Table;v=v9;g=meta.k8s.io, application/json;as=Table;v=v1;g=meta.k8s.io, */*";
        assert_eq!(choose(table), Some((Encoding::Json, Form::Table)));
        assert_eq!(choose("application/json;q=0.5, application/yaml"), Some((Encoding::Yaml, Form::Whole)));
        assert_eq!(choose("application/vnd.kubernetes.protobuf, */*"), Some((Encoding::Protobuf, Form::Whole)));
        assert_eq!(choose("text/html, application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io"), None);
    }
}
