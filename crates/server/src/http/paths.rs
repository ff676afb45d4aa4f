//! Requests for anything but a resource: health, version, metrics, discovery and OpenAPI.

use http::{Method, request::Parts};
use keelson_api::{ApiError, ApiResult, KUBERNETES_VERSION};
use keelson_auth::ISSUER;
use serde_json::json;

use super::query::Query;
use super::response::{self, Response};
use super::{Front, discovery};
use crate::catalog::versions;

/// Kubernetes' names for the checks. Connections are accepted only once the built-in objects exist.
const CHECKS: [&str; 2] = ["ping", "etcd"];

impl Front {
    pub(super) async fn serve_path(&self, head: &Parts, segments: &[&str], query: &Query<'_>) -> ApiResult<Response> {
        let pipeline = &self.server.pipeline;
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        match *segments {
            ["api" | "apis", _, _, _, ..] => Err(ApiError::no_such_path()),
            _ if !reads => Err(ApiError::method_not_allowed("this path can only be read")),
            [] => Ok(self.index()),
            ["version"] => Ok(version()),
            [name @ ("healthz" | "livez" | "readyz")] => Ok(self.health(name, &CHECKS, query).await),
            [name @ ("healthz" | "livez" | "readyz"), check] if CHECKS.contains(&check) => {
                Ok(self.health(name, &[check], query).await)
            }
            [".well-known", "openid-configuration"] => Ok(issuer_metadata()),
            ["openid", "v1", "jwks"] => {
                Ok(response::whole(200, "application/jwk-set+json", pipeline.parts.tokens.key_set().to_string()))
            }
            ["metrics"] => self.metrics.respond(pipeline),
            ["openapi", ref rest @ ..] => self.openapi.respond(pipeline, head, rest, query).await,
            ["api" | "apis", ..] => discovery::respond(pipeline, head, segments),
            _ => Err(ApiError::no_such_path()),
        }
    }

    fn index(&self) -> Response {
        let fixed =
            ["/api", "/apis", "/healthz", "/livez", "/metrics", "/openapi/v2", "/openapi/v3", "/readyz", "/version"];
        let endpoints = self.server.pipeline.catalog.endpoints();
        let groups = versions(&endpoints).map(|version| version[0].resource.path_prefix());
        let mut paths: Vec<String> = fixed.map(String::from).into_iter().chain(groups).collect();
        paths.sort();
        response::whole(200, "application/json", format!("{:#}\n", json!({"paths": paths})))
    }

    async fn health(&self, name: &str, checks: &[&str], query: &Query<'_>) -> Response {
        let (mut report, mut healthy) = (String::new(), true);
        for &check in checks {
            report += &if query.all("exclude").any(|excluded| excluded == check) {
                format!("[+]{check} excluded: ok\n")
            } else if check == "etcd" && self.server.pipeline.parts.store.barrier().await.is_err() {
                healthy = false;
                format!("[-]{check} failed: the store does not answer\n")
            } else {
                format!("[+]{check} ok\n")
            };
        }
        match (healthy, query.flag("verbose")) {
            (true, None) => response::text(200, "ok"),
            (true, _) => response::text(200, format!("{report}{name} check passed\n")),
            (false, _) => response::text(500, format!("{report}{name} check failed\n")),
        }
    }
}

fn issuer_metadata() -> Response {
    let metadata = json!({
        "issuer": ISSUER, "jwks_uri": format!("{ISSUER}/openid/v1/jwks"), "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"], "id_token_signing_alg_values_supported": ["ES256"],
    });
    response::whole(200, "application/json", metadata.to_string())
}

fn version() -> Response {
    let mut numbers = KUBERNETES_VERSION.split('.');
    let (major, minor) = (numbers.next(), numbers.next());
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let info = json!({
        "major": major, "minor": minor, "emulationMajor": major, "emulationMinor": minor,
        "gitVersion": format!("v{KUBERNETES_VERSION}+keelson"), "gitCommit": "", "gitTreeState": "", "buildDate": "",
        "goVersion": "", "compiler": "rustc", "platform": format!("linux/{architecture}"),
    });
    response::whole(200, "application/json", format!("{info:#}\n"))
}
