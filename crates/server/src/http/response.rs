//! Builds answers.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use keelson_api::meta::v1::{PartialObjectMetadata, Status, StatusDetails, TypeMeta};
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, Kind, Object, json, protobuf, yaml};
use serde_json::Value;

use super::media::{Encoding, Media};

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Smaller answers go in one piece, and uncompressed.
const LARGE_BYTES: usize = 128 * 1024;
const MAX_WARNING_CHARACTERS: usize = 1024;

fn with_body(code: u16, media_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
    response
}

pub(super) fn whole(code: u16, media_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    with_body(code, media_type, Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync())
}

pub(super) fn text(code: u16, text: impl Into<Bytes>) -> Response {
    let mut response = whole(code, "text/plain; charset=utf-8", text);
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(super) fn streamed(
    media_type: &'static str,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Response {
    with_body(200, media_type, StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync())
}

/// Keeps `guard` alive until the body has been sent, or its client has left.
pub(super) fn holding(response: Response, guard: impl Send + 'static) -> Response {
    let keep = move |frame| {
        let _ = &guard;
        frame
    };
    response.map(|body| body.map_frame(keep).boxed_unsync())
}

pub(super) fn mark_gzipped(response: &mut Response) {
    response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    response.headers_mut().append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
}

/// Sends chunks of JSON or protobuf, each made only when the client is ready for it.
pub(super) fn encoded(
    code: u16,
    media: Media,
    mut chunks: impl Iterator<Item = Vec<u8>> + Send + 'static,
) -> ApiResult<Response> {
    let media_type = media.encoding.media_type();
    if media.encoding == Encoding::Yaml || (media.pretty && media.encoding == Encoding::Json) {
        let value: Value = serde_json::from_slice(&chunks.collect::<Vec<_>>().concat()).map_err(ApiError::internal)?;
        let text = if media.encoding == Encoding::Yaml { yaml::from_value(&value)? } else { format!("{value:#}\n") };
        return Ok(whole(code, media_type, text));
    }
    let mut start = chunks.next().unwrap_or_default();
    while start.len() < LARGE_BYTES {
        let Some(chunk) = chunks.next() else { return Ok(whole(code, media_type, start)) };
        start.extend(chunk);
    }
    let chunks = std::iter::once(start).chain(chunks);
    let mut response = if media.gzip {
        let mut response = streamed(media_type, stream::iter(compressed(chunks)));
        mark_gzipped(&mut response);
        response
    } else {
        streamed(media_type, stream::iter(chunks.map(|chunk| Ok(chunk.into()))))
    };
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or_default();
    Ok(response)
}

fn compressed(chunks: impl Iterator<Item = Vec<u8>>) -> impl Iterator<Item = io::Result<Bytes>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    chunks.map(Some).chain([None]).map(move |chunk| {
        match chunk {
            Some(chunk) => encoder.write_all(&chunk)?,
            None => encoder.try_finish()?,
        }
        Ok(std::mem::take(encoder.get_mut()).into())
    })
}

/// One message in JSON or protobuf. YAML is made from the JSON.
pub(super) fn encode(encoding: Encoding, type_meta: &TypeMeta, message: &dyn Struct) -> Vec<u8> {
    if encoding == Encoding::Protobuf {
        return protobuf::to_envelope(type_meta, message);
    }
    let mut text = Vec::with_capacity(4096);
    json::write(&mut text, message);
    text.push(b'\n');
    text
}

pub(super) fn message(code: u16, media: Media, type_meta: &TypeMeta, message: &dyn Struct) -> ApiResult<Response> {
    encoded(code, media, std::iter::once(encode(media.encoding, type_meta, message)))
}

pub(super) fn metadata_of(object: &dyn Object) -> PartialObjectMetadata {
    PartialObjectMetadata { type_meta: PartialObjectMetadata::own_type_meta(), metadata: object.meta().clone() }
}

pub(super) fn success(code: i32, details: Option<StatusDetails>) -> Status {
    let (type_meta, details) = (TypeMeta::new("v1", "Status"), details.map(Box::new));
    Status { type_meta, status: "Success".into(), code, details, ..Status::default() }
}

/// Every client reads a refusal in JSON, whatever it asked for.
pub(super) fn refusal(error: &ApiError) -> Response {
    let mut response = whole(error.code(), "application/json", encode(Encoding::Json, &error.0.type_meta, &*error.0));
    if let Some(seconds) = error.0.details.as_ref().map(|details| details.retry_after_seconds).filter(|&wait| wait > 0)
    {
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    // For the audit log.
    response.extensions_mut().insert(error.clone());
    response
}

/// A warning may quote the user, so it is escaped into one quoted string.
pub(super) fn add_warning(response: &mut Response, warning: &str) {
    let printable: String =
        warning.chars().filter(|letter| !letter.is_control()).take(MAX_WARNING_CHARACTERS).collect();
    let quoted = format!("299 - \"{}\"", printable.replace('\\', "\\\\").replace('"', "\\\""));
    if let Ok(value) = HeaderValue::from_bytes(quoted.as_bytes()) {
        response.headers_mut().append(header::WARNING, value);
    }
}
