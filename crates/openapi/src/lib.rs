//! OpenAPI documents made on each call, from the descriptors of built-in types and the schemas of custom ones.
//!
//! A document runs to megabytes, so it is never held as a tree: each path and each definition is built as a small JSON
//! value, encoded and dropped.

mod custom;
mod descriptions;
mod gnostic;
mod operations;
mod parameters;
mod routes;
mod schemas;
#[cfg(test)]
mod tests;

use keelson_api::{KUBERNETES_VERSION, Resource, Subresource};
use serde_json::{Value, json};

pub use crate::custom::CustomKind;
use crate::descriptions::Descriptions;
use crate::routes::Route;
use crate::schemas::Definitions;

/// A resource to describe.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    pub resource: &'a Resource,
    pub verbs: &'static [&'static str],
    pub subresources: &'static [Subresource],
    pub custom: Option<CustomKind<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    V2,
    V3,
}

/// The OpenAPI 3 document, as JSON, for the resources of one group version.
pub fn v3_document(resources: &[Api<'_>]) -> Vec<u8> {
    let contents = Contents::new(resources, Dialect::V3);
    let mut out = format!(r#"{{"openapi":"3.0.0","info":{},"paths":"#, info()).into_bytes();
    write_object(&mut out, contents.paths());
    out.extend(br#","components":{"schemas":"#);
    write_object(&mut out, contents.definitions());
    out.extend(format!(r#","securitySchemes":{}}}}}"#, security_schemes()).bytes());
    out
}

/// The OpenAPI 2 document, as JSON.
pub fn v2_json(resources: &[Api<'_>]) -> Vec<u8> {
    let contents = Contents::new(resources, Dialect::V2);
    let mut out = format!(r#"{{"swagger":"2.0","info":{},"paths":"#, info()).into_bytes();
    write_object(&mut out, contents.paths());
    out.extend(br#","definitions":"#);
    write_object(&mut out, contents.definitions());
    let schemes = security_schemes();
    out.extend(format!(r#","securityDefinitions":{schemes},"security":[{{"BearerToken":[]}}]}}"#).bytes());
    out
}

/// The OpenAPI 2 document, as gnostic's `openapi.v2.Document` message.
pub fn v2_protobuf(resources: &[Api<'_>]) -> Vec<u8> {
    let contents = Contents::new(resources, Dialect::V2);
    gnostic::document(&info(), contents.paths(), contents.definitions())
}

struct Contents<'a> {
    dialect: Dialect,
    routes: Vec<Route<'a>>,
    definitions: Definitions<'a>,
}

impl<'a> Contents<'a> {
    fn new(resources: &[Api<'a>], dialect: Dialect) -> Self {
        let routes: Vec<Route> = resources.iter().copied().flat_map(routes::of).collect();
        let mut definitions = Definitions::default();
        for operation in routes.iter().flat_map(|route| &route.operations) {
            definitions.include(operation.request);
            definitions.include(operation.response);
        }
        for route in &routes {
            definitions.name_kind(route.subject);
        }
        Self { dialect, routes, definitions }
    }

    fn paths(&self) -> impl Iterator<Item = (String, Value)> {
        self.routes.iter().map(|route| (route.path.clone(), operations::path_item(route, self.dialect)))
    }

    fn definitions(&self) -> impl Iterator<Item = (String, Value)> {
        self.definitions.schemas(self.dialect, Descriptions::inflate())
    }
}

fn info() -> Value {
    json!({"title": "Kubernetes", "version": KUBERNETES_VERSION})
}

fn security_schemes() -> Value {
    json!({"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}})
}

fn write_object(out: &mut Vec<u8>, members: impl Iterator<Item = (String, Value)>) {
    out.push(b'{');
    for (index, (name, value)) in members.enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend(Value::String(name).to_string().bytes());
        out.push(b':');
        out.extend(value.to_string().bytes());
    }
    out.push(b'}');
}
