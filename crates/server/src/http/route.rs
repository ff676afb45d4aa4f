//! What a method and a path ask for.

use std::borrow::Cow;

use http::{Method, request::Parts};
use keelson_api::FieldSelector;
use keelson_api::user::User;
use keelson_auth::{Access, Subject};

use crate::pipeline::Address;

#[derive(Debug, PartialEq)]
pub(super) enum Route<'a> {
    Resource { verb: &'static str, address: Address<'a> },
    Path(Vec<&'a str>),
}

pub(super) fn segments(path: &str) -> Vec<Cow<'_, str>> {
    let parts = path.trim_matches('/').split('/').filter(|_| path != "/");
    parts.map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy()).collect()
}

impl<'a> Route<'a> {
    pub(super) fn of(method: &Method, segments: &'a [Cow<'a, str>], mut watch: bool) -> Self {
        let parts: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let (group, version, mut rest) = match parts[..] {
            // An empty part would shift the meaning of the others.
            _ if parts.contains(&"") => return Self::Path(parts),
            ["api", version, ref rest @ ..] if !rest.is_empty() => ("", version, rest),
            ["apis", group, version, ref rest @ ..] if !rest.is_empty() => (group, version, rest),
            _ => return Self::Path(parts),
        };
        let watch_path = rest.len() > 1 && rest[0] == "watch";
        if watch_path {
            (watch, rest) = (true, &rest[1..]);
        }
        let (namespace, rest) = match *rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, ref rest @ ..] => (namespace, rest),
            _ => ("", rest),
        };
        let has_tail = rest.len() > 3;
        let (plural, name, subresource) = match *rest {
            [plural] => (plural, "", ""),
            [plural, name] => (plural, name, ""),
            [plural, name, subresource, ..] => (plural, name, subresource),
            _ => return Self::Path(parts),
        };
        let verb = match *method {
            Method::GET | Method::HEAD if watch && (watch_path || name.is_empty()) => "watch",
            Method::GET | Method::HEAD if name.is_empty() => "list",
            Method::GET | Method::HEAD => "get",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE if name.is_empty() => "deletecollection",
            Method::DELETE => "delete",
            _ => "unknown",
        };
        let address = Address { group, version, plural, namespace, name, subresource, has_tail, fields: None };
        Self::Resource { verb, address }
    }

    /// Only a list or a watch is authorized by its field selector.
    pub(super) fn narrowed_by(mut self, fields: Option<&'a FieldSelector>) -> Self {
        if let Self::Resource { verb: "list" | "watch", address } = &mut self {
            address.fields = fields;
        }
        self
    }

    pub(super) fn access<'b>(&'b self, user: &'b User, head: &'b Parts) -> Access<'b> {
        match self {
            Self::Resource { verb, address } => Access { user, verb, subject: address.subject() },
            Self::Path(_) => {
                let method = if head.method == Method::HEAD { "get" } else { head.method.as_str() };
                let known = ["get", "post", "put", "patch", "delete", "options"]
                    .into_iter()
                    .find(|verb| verb.eq_ignore_ascii_case(method));
                Access { user, verb: known.unwrap_or("unknown"), subject: Subject::Path(head.uri.path()) }
            }
        }
    }

    pub(super) fn version(&self) -> &str {
        if let Self::Resource { address, .. } = self { address.version } else { "" }
    }

    /// Whether it leads into a node.
    pub(super) fn is_stream(&self) -> bool {
        let streams = ["log", "exec", "attach", "portforward", "proxy"];
        matches!(self, Self::Resource { address, .. } if address.group.is_empty() && streams.contains(&address.subresource))
    }

    pub(super) fn is_long_running(&self) -> bool {
        self.is_stream() || matches!(self, Self::Resource { verb: "watch", .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_become_verbs_and_addresses() {
        for (request, expected) in [
            ("GET /api/v1/pods", "list |v1||pods||"),
            ("GET /api/v1/watch/namespaces/a/pods/b", "watch |v1|a|pods|b|"),
            ("PUT /api/v1/namespaces/a/finalize", "update |v1||namespaces|a|finalize"),
            ("DELETE /api/v1/namespaces/a/secrets/", "deletecollection |v1|a|secrets||"),
            ("PATCH /apis/apps/v1/namespaces/a/deployments/b%3Ac/scale", "patch apps|v1|a|deployments|b:c|scale"),
            ("GET /api/v1/nodes/n/proxy/logs/x", "get |v1||nodes|n|proxy"),
            ("GET /api/v1/namespaces//secrets", "api,v1,namespaces,,secrets"),
            ("GET /apis/apps/v1", "apis,apps,v1"),
            ("GET /", ""),
        ] {
            let (method, path) = request.split_once(' ').unwrap();
            let described = match Route::of(&method.parse().unwrap(), &segments(path), false) {
                Route::Path(parts) => parts.join(","),
                Route::Resource {
                    verb,
                    address: Address { group, version, plural, namespace, name, subresource, .. },
                } => {
                    format!("{verb} {}", [group, version, namespace, plural, name, subresource].join("|"))
                }
            };
            assert_eq!(described, expected, "{request}");
        }
    }
}
