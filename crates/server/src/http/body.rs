//! Reads and decodes a request's body.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use keelson_api::json::Remarks;
use keelson_api::meta::v1::{DeleteOptions, TypeMeta};
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, DecodeError, Object, json, protobuf, yaml};
use serde_json::Value;

use super::media::{Encoding, header_text};
use super::query::Query;
use crate::pipeline::{Call, Edit, FieldValidation, invalid_options};

pub(super) const MAX_BYTES: usize = 3 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

pub(super) struct Payload<'a> {
    media_type: &'a str,
    bytes: Bytes,
}

impl<'a> Payload<'a> {
    pub(super) async fn read(headers: &'a HeaderMap, mut body: Incoming) -> ApiResult<Self> {
        let too_large = || ApiError::too_large(format_args!("Request entity too large: limit is {MAX_BYTES}"));
        if body.size_hint().lower() > MAX_BYTES as u64 {
            discard(body);
            return Err(too_large());
        }
        let collected = tokio::time::timeout(TIMEOUT, Limited::new(&mut body, MAX_BYTES).collect()).await;
        let bytes = match collected.map_err(|_| ApiError::new(408, "Timeout", "the request's body took too long"))? {
            Ok(collected) => collected.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                discard(body);
                return Err(too_large());
            }
            Err(error) => return Err(ApiError::bad_request(format_args!("cannot read the request's body: {error}"))),
        };
        let media_type = header_text(headers, header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim();
        Ok(Self { media_type, bytes })
    }

    pub(super) fn into_bytes(self) -> Bytes {
        self.bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    fn encoding(&self) -> ApiResult<Encoding> {
        Encoding::of(self.media_type)
            .or(self.media_type.is_empty().then_some(Encoding::Json))
            .ok_or_else(|| self.unsupported(&format!("application/json, application/yaml or {}", protobuf::MEDIA_TYPE)))
    }

    fn unsupported(&self, supported: &str) -> ApiError {
        ApiError::new(
            415,
            "UnsupportedMediaType",
            format_args!("cannot read {:?} here; send {supported}", self.media_type),
        )
    }

    /// YAML includes JSON, which is what most clients send under its name, and which reads much faster as such.
    fn yaml_as_json(&self) -> Result<Cow<'_, [u8]>, DecodeError> {
        if serde_json::from_slice::<serde::de::IgnoredAny>(&self.bytes).is_ok() {
            return Ok(Cow::Borrowed(&self.bytes));
        }
        Ok(Cow::Owned(yaml::to_json(&self.bytes)?.into_bytes()))
    }

    /// Also gives the type that a protobuf envelope names; in the other encodings it lands in the message.
    fn decode(&self, encoding: Encoding, message: &mut dyn Struct) -> Result<(Remarks, Option<TypeMeta>), DecodeError> {
        match encoding {
            Encoding::Json => Ok((json::read(message, &self.bytes)?, None)),
            Encoding::Yaml => Ok((json::read(message, &self.yaml_as_json()?)?, None)),
            Encoding::Protobuf => {
                let (type_meta, bytes) = protobuf::open_envelope(&self.bytes)?;
                protobuf::read_bounded(message, bytes).map(|()| (Remarks::new(), Some(type_meta)))
            }
        }
    }

    pub(super) fn object(&self, call: &Call) -> ApiResult<Box<dyn Object>> {
        let mut object = call.new_body();
        let TypeMeta { api_version, kind } = object.type_meta().clone();
        let refuse = |why: &dyn std::fmt::Display| {
            let version = api_version.rsplit('/').next().unwrap_or_default();
            ApiError::bad_request(format_args!("{kind} in version {version:?} cannot be handled as a {kind}: {why}"))
        };
        if call.is_only_json() && self.encoding()? == Encoding::Protobuf {
            return Err(self.unsupported("application/json or application/yaml"));
        }
        let (mut remarks, enveloped) = self.decode(self.encoding()?, &mut *object).map_err(|error| refuse(&error))?;
        let sent = enveloped.as_ref().unwrap_or(object.type_meta());
        // Clients still send evictions under the beta version, which has the same fields.
        let version_fits = sent.api_version.is_empty() || sent.api_version == api_version || kind == "Eviction";
        if !version_fits || (!sent.kind.is_empty() && sent.kind != kind) {
            return Err(refuse(&format_args!("the body says that it is a {} of {}", sent.kind, sent.api_version)));
        }
        remarks.extend(call.endpoint.remarks(&*object).map_err(|why| refuse(&why))?);
        call.heed(remarks).map_err(|why| refuse(&why))?;
        Ok(object)
    }

    pub(super) fn delete_options(&self) -> ApiResult<DeleteOptions> {
        let mut options = DeleteOptions::default();
        self.decode(self.encoding()?, &mut options)?;
        Ok(options)
    }

    pub(super) fn patch(&self, call: &Call, query: &Query<'_>) -> ApiResult<Edit> {
        let edit = match self.media_type {
            "application/json-patch+json" => Edit::Json,
            "application/merge-patch+json" => Edit::Merge,
            STRATEGIC if call.endpoint.custom().is_some() => {
                return Err(self.unsupported(&format!("a JSON patch, a merge patch or {APPLY}")));
            }
            STRATEGIC => Edit::Strategic,
            APPLY if query.text("fieldManager").is_empty() => {
                let message = "Required value: is required for apply patch";
                return Err(invalid_options("PatchOptions", "fieldManager", "FieldValueRequired", message));
            }
            APPLY => {
                let configuration = parse_patch(call, &self.yaml_as_json()?)?;
                return Ok(Edit::Apply { configuration, force: query.flag("force") == Some(true) });
            }
            _ => {
                return Err(
                    self.unsupported(&format!("a JSON patch, a merge patch, a strategic merge patch or {APPLY}"))
                );
            }
        };
        if query.flag("force").is_some() {
            let message = "Forbidden: may not be specified for non-apply patch";
            return Err(invalid_options("PatchOptions", "force", "FieldValueForbidden", message));
        }
        parse_patch(call, &self.bytes).map(edit)
    }
}

fn parse_patch(call: &Call, text: &[u8]) -> ApiResult<Value> {
    let patch =
        serde_json::from_slice(text).map_err(|why| ApiError::bad_request(format_args!("invalid patch: {why}")))?;
    // Parsing has dropped any repeated field. Unknown ones show once the patch is applied.
    let mut body = call.new_body();
    if call.options.validation != FieldValidation::Ignore
        && let Ok(mut remarks) = json::read(&mut *body, text)
    {
        remarks.extend(call.endpoint.remarks(&*body).unwrap_or_default());
        remarks.retain(|remark| remark.starts_with("duplicate"));
        call.heed(remarks).map_err(ApiError::bad_request)?;
    }
    Ok(patch)
}

/// Takes some more of a refused body, since many clients read no answer until they have sent it all.
fn discard(body: Incoming) {
    let mut rest = Limited::new(body, 8 * MAX_BYTES);
    tokio::spawn(tokio::time::timeout(TIMEOUT, async move { while let Some(Ok(_)) = rest.frame().await {} }));
}
