//! One HTTP request, as data.

use bytes::Bytes;
use http::Method;
use keelson_api::{ApiError, ApiResult, names};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Selection, Target};

pub const JSON: &str = "application/json";
const TYPED: &str = "application/vnd.kubernetes.protobuf,application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    /// With the query.
    pub path: String,
    pub accept: &'static str,
    pub body: Option<(&'static str, Bytes)>,
}

impl Call {
    /// Empty segments are left out.
    pub fn at(method: Method, segments: &[&str]) -> ApiResult<Self> {
        let mut path = String::new();
        for segment in segments.iter().filter(|segment| !segment.is_empty()) {
            names::path_segment(segment)
                .map_err(|rule| ApiError::bad_request(format_args!("the name {segment:?} {rule}")))?;
            path.push('/');
            path.extend(utf8_percent_encode(segment, ESCAPED));
        }
        Ok(Self { method, path, accept: JSON, body: None })
    }

    pub fn on(method: Method, target: Target<'_>) -> ApiResult<Self> {
        let Target { resource, namespace, name, subresource } = target;
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let (scope, namespace) =
            if resource.namespaced && !namespace.is_empty() { ("namespaces", namespace) } else { ("", "") };
        let segments =
            [root, &resource.group, &resource.version, scope, namespace, &resource.plural, name, subresource];
        let accept = match resource.built_in() {
            Some(_) => TYPED,
            None if subresource == "scale" => JSON,
            None => METADATA,
        };
        Ok(Self { accept, ..Self::at(method, &segments)? })
    }

    /// Without a name, a deletion would reach the whole collection.
    pub fn on_object(method: Method, target: Target<'_>) -> ApiResult<Self> {
        if target.name.is_empty() {
            return Err(ApiError::bad_request(format_args!("the name of one of the {} is required", target.resource)));
        }
        Self::on(method, target)
    }

    /// One of Keelson's own questions about an object, such as `why`.
    pub fn about(question: &str, method: Method, target: Target<'_>) -> ApiResult<Self> {
        let plain = Self::on_object(method, target)?;
        Ok(Self { path: format!("/keelson/v1/{question}{}", plain.path), accept: JSON, ..plain })
    }

    pub fn listing(target: Target<'_>) -> ApiResult<Self> {
        let call = Self::on(Method::GET, target)?;
        Ok(if call.accept == METADATA { Self { accept: METADATA_LIST, ..call } } else { call })
    }

    /// An empty value is left out.
    pub fn query(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.path.push(if self.path.contains('?') { '&' } else { '?' });
            self.path.extend([name, "="].into_iter().chain(utf8_percent_encode(value, ESCAPED)));
        }
        self
    }

    pub fn selecting(self, selection: &Selection) -> Self {
        self.query("labelSelector", &selection.labels).query("fieldSelector", &selection.fields)
    }

    pub fn body(self, media_type: &'static str, body: Vec<u8>) -> Self {
        Self { body: Some((media_type, body.into())), ..self }
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::{Served, apps::v1::Deployment, core::v1::Node};

    use super::*;

    #[test]
    fn names_and_selectors_stay_text() {
        let deployments = Target::collection(Deployment::resource(), "ns");
        let path = |target| Call::on_object(Method::GET, target).map(|call| call.path).map_err(|error| error.code());
        assert_eq!(
            path(deployments.named("a?b").subresource("scale")).unwrap(),
            "/apis/apps/v1/namespaces/ns/deployments/a%3Fb/scale"
        );
        assert_eq!(path(Target::collection(Node::resource(), "ns").named("n")).unwrap(), "/api/v1/nodes/n");
        for name in ["", "..", "a/b"] {
            assert_eq!(path(deployments.named(name)), Err(400));
        }
        let selection = Selection { labels: "a=b&c".into(), fields: String::new() };
        let listing = Call::listing(deployments).unwrap().selecting(&selection).query("limit", "1");
        assert_eq!(listing.path, "/apis/apps/v1/namespaces/ns/deployments?labelSelector=a%3Db%26c&limit=1");
    }
}
