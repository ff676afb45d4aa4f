//! Decodes what the server sends, in either encoding.

use http::StatusCode;
use keelson_api::meta::v1::{ListMeta, PartialObjectMetadata, Status, TypeMeta};
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, DecodeError, Kind, Object, Shared, Str, format_str, json, protobuf};
use keelson_api::{authentication::v1::TokenRequest, autoscaling::v1::Scale};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Target;

const QUOTED_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Protobuf,
}

impl Format {
    pub fn of(content_type: &str) -> Self {
        if content_type.starts_with(protobuf::MEDIA_TYPE) { Self::Protobuf } else { Self::Json }
    }

    /// The kind that a body names, and the bare message.
    fn open(self, body: &[u8]) -> ApiResult<(TypeMeta, &[u8])> {
        match self {
            Self::Json => json::parse(body).map(|named| (named, body)),
            Self::Protobuf => protobuf::open_envelope(body),
        }
        .map_err(garbled)
    }

    fn read(self, message: &mut dyn Struct, bare: &[u8]) -> ApiResult<()> {
        match self {
            Self::Json => json::read(message, bare).map(drop),
            Self::Protobuf => protobuf::read(message, bare),
        }
        .map_err(garbled)
    }
}

pub fn garbled(error: impl Into<DecodeError>) -> ApiError {
    ApiError::internal(format_args!("cannot read the server's answer: {}", error.into()))
}

/// The kind that is sent to the target and comes back from it.
pub fn type_meta(target: Target<'_>) -> TypeMeta {
    let mut subresources = target.resource.built_in().into_iter().flat_map(|built_in| built_in.subresources);
    match subresources.find(|subresource| subresource.name == target.subresource) {
        Some(own) if !own.group.is_empty() => TypeMeta::new(&format_str!("{}/{}", own.group, own.version), own.kind),
        Some(own) => TypeMeta::new(&target.resource.api_version(), own.kind),
        None if target.subresource == "scale" => Scale::own_type_meta(),
        None => target.resource.type_meta(),
    }
}

fn decode(target: Target<'_>, format: Format, bare: &[u8]) -> ApiResult<Shared> {
    let named = type_meta(target);
    let mut object: Box<dyn Object> = match target.resource.built_in() {
        Some(built_in) if built_in.resource.kind == named.kind => (built_in.create)(),
        _ if target.subresource == "scale" => Box::<Scale>::default(),
        Some(_) if named.kind == TokenRequest::KIND => Box::<TokenRequest>::default(),
        _ => Box::<PartialObjectMetadata>::default(),
    };
    format.read(&mut *object, bare)?;
    *object.type_meta_mut() = named;
    Ok(object.into())
}

fn is_status(named: &TypeMeta) -> bool {
    named.kind == "Status" && matches!(named.api_version.as_str(), "v1" | "meta.k8s.io/v1")
}

/// `None` for a bare status.
pub fn object(target: Target<'_>, format: Format, body: &[u8]) -> ApiResult<Option<Shared>> {
    let (named, bare) = format.open(body)?;
    (!is_status(&named)).then(|| decode(target, format, bare)).transpose()
}

/// Appends one page to `items`.
pub fn list(target: Target<'_>, format: Format, body: &[u8], items: &mut Vec<Shared>) -> ApiResult<ListMeta> {
    #[derive(Deserialize)]
    struct Page<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
        items: Option<Vec<&'a RawValue>>,
    }
    let (metadata, bare_items) = match format {
        Format::Protobuf => protobuf::split_list(format.open(body)?.1).map_err(garbled)?,
        Format::Json => {
            let Page { metadata, items } = serde_json::from_slice(body).map_err(garbled)?;
            (metadata.get().as_bytes(), items.into_iter().flatten().map(|item| item.get().as_bytes()).collect())
        }
    };
    for bare in bare_items {
        items.push(decode(target, format, bare)?);
    }
    let mut page = ListMeta::default();
    format.read(&mut page, metadata).map(|()| page)
}

/// The type of a watch event, and its object.
pub fn event(format: Format, frame: &[u8]) -> ApiResult<(Str, &[u8])> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: Str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    match format {
        Format::Protobuf => protobuf::read_watch_event(frame).map_err(garbled),
        Format::Json => {
            let event: Event = serde_json::from_slice(frame).map_err(garbled)?;
            Ok((event.r#type, event.object.get().as_bytes()))
        }
    }
}

/// The server's status, or else whatever a proxy put in its place.
pub fn refusal(code: StatusCode, format: Format, body: &[u8]) -> ApiError {
    let mut status = Status::default();
    if format.open(body).is_ok_and(|(named, bare)| is_status(&named) && format.read(&mut status, bare).is_ok()) {
        let code = if status.code == 0 { code.as_u16().into() } else { status.code };
        return ApiError(Box::new(Status { type_meta: TypeMeta::new("v1", "Status"), code, ..status }));
    }
    let quoted = String::from_utf8_lossy(&body[..body.len().min(QUOTED_BYTES)]);
    ApiError::new(code.as_u16(), "", format_args!("the server answered {code}: {}", quoted.trim()))
}

#[cfg(test)]
mod tests {
    use keelson_api::core::v1::{Pod, PodList};
    use keelson_api::{Resource, Served, yaml};

    use super::*;

    #[test]
    fn lists_read_alike_in_both_encodings() {
        let sent: PodList =
            yaml::parse("{metadata: {continue: more}, items: [{metadata: {name: a}}, {spec: {nodeName: b}}]}").unwrap();
        let envelope = protobuf::to_envelope(&PodList::own_type_meta(), &sent);
        for (format, body) in [(Format::Json, json::to_vec(&sent)), (Format::Protobuf, envelope)] {
            let mut items = Vec::new();
            let page = list(Target::collection(Pod::resource(), ""), format, &body, &mut items).unwrap();
            let pods: Vec<&Pod> = items.iter().map(|item| item.downcast_ref().unwrap()).collect();
            assert_eq!([&page.continue_, &pods[0].metadata.name, &pods[1].spec.node_name], ["more", "a", "b"]);
        }
    }

    #[test]
    fn an_unknown_kind_is_read_as_metadata_and_a_status_as_nothing() {
        let widgets = Resource::of_static("example.com", "v1", "widgets", "Widget", true);
        let read = |body: &str| object(Target::collection(&widgets, ""), Format::Json, body.as_bytes()).unwrap();
        let widget =
            read(r#"{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": 1}"#);
        assert_eq!(widget.unwrap().downcast_ref::<PartialObjectMetadata>().unwrap().metadata.name, "w");
        assert!(read(r#"{"apiVersion": "v1", "kind": "Status", "status": "Success"}"#).is_none());
    }

    #[test]
    fn a_refusal_keeps_its_status_or_quotes_the_body() {
        let sent = ApiError::not_found(Pod::resource(), "a");
        let envelope = protobuf::to_envelope(&sent.0.type_meta, &*sent.0);
        assert_eq!(refusal(StatusCode::NOT_FOUND, Format::Protobuf, &envelope), sent);
        let proxied = refusal(StatusCode::BAD_GATEWAY, Format::Json, b"<html>\n");
        assert_eq!(proxied.to_string(), "the server answered 502 Bad Gateway: <html>");
    }
}
