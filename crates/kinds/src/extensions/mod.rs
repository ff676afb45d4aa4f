//! The kinds that extend the API server: webhooks, admission policies, custom resources and aggregated APIs.

mod api_service;
mod definition;
mod policy;
mod schema;
mod schema_rules;
mod structural;
mod webhook;

use http::Uri;

use crate::prelude::*;

/// A webhook's Service. Two groups have a type for it, with the same fields.
struct ServiceTarget<'a> {
    namespace: &'a str,
    name: &'a str,
    path: Option<&'a str>,
    port: Option<i32>,
}

/// Checks either group's `WebhookClientConfig`.
macro_rules! client_config {
    ($at:expr, $config:expr) => {
        $crate::extensions::destination(
            $at,
            &$config.url,
            $config.service.as_ref().map(|own| $crate::extensions::ServiceTarget {
                namespace: &own.namespace,
                name: &own.name,
                path: own.path.as_deref(),
                port: own.port,
            }),
        )
    };
}
use client_config;

fn destination(at: At<'_>, url: &Option<Str>, service: Option<ServiceTarget<'_>>) {
    match (url, service) {
        (Some(url), None) => _ = at.syntax("url", url, webhook_url),
        (None, Some(service)) => {
            let at = at.field("service");
            // Kubernetes blames each of the two for the other's absence.
            for (blamed, other) in [("name", service.namespace), ("namespace", service.name)] {
                if other.is_empty() {
                    at.required(blamed, "the Service needs both a namespace and a name");
                }
            }
            at.port("port", service.port);
            at.optional("path", service.path.unwrap_or_default(), webhook_path);
        }
        _ => at.required("", "must have exactly one of url and service"),
    }
}

fn webhook_url(text: &str) -> names::Verdict {
    let url = text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    syntax::holds(url.is_some(), "must be a URL of the form https://HOST/PATH")?;
    let has_user = url.as_ref().and_then(Uri::authority).is_some_and(|authority| authority.as_str().contains('@'));
    syntax::holds(!has_user && !text.contains(['?', '#']), "may not have a user, a query or a fragment")
}

fn webhook_path(path: &str) -> names::Verdict {
    let parts = path.strip_prefix('/').ok_or("must start with '/'")?;
    parts.split_terminator('/').try_for_each(names::dns_subdomain)
}

/// The versions of a review that a webhook understands, of which the server must know one.
fn review_versions(at: At<'_>, versions: &[Str]) {
    let mut seen = Seen::new();
    for (at, version) in at.each("", versions) {
        if seen.insert(version) {
            _ = at.syntax("", version, names::dns_1035_label)
        } else {
            at.invalid("", version, "is listed twice")
        }
    }
    if at.not_empty("", versions) && !versions.iter().any(|version| version == "v1" || version == "v1beta1") {
        at.invalid("", versions, "must include v1 or v1beta1");
    }
}
