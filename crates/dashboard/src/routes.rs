//! What the browser may ask for.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderValue, Method, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use keelson_api::{ApiError, ApiResult, Quantity};
use keelson_client::{Target, remote::Call};
use serde_json::{Map, Value, json};
use subtle::ConstantTimeEq;

use crate::Dashboard;

type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const LOG_LINES: &str = "200";
const LOG_BYTES: &str = "262144";

macro_rules! assets {
    ($($name:literal: $media_type:expr),* $(,)?) => {
        &[$(($name, $media_type, include_str!(concat!("../page/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str, &str)] = assets! {
    "index.html": "text/html; charset=utf-8",
    "style.css": "text/css; charset=utf-8",
    "icon.svg": "image/svg+xml",
    "detail.js": SCRIPT,
    "dom.js": SCRIPT,
    "history.js": SCRIPT,
    "list.js": SCRIPT,
    "log.js": SCRIPT,
    "main.js": SCRIPT,
    "map.js": SCRIPT,
    "model.js": SCRIPT,
    "plot.js": SCRIPT,
    "server.js": SCRIPT,
    "why.js": SCRIPT,
};

/// Should somebody's text ever be taken for markup, it can still run nothing, and reach nobody.
const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

fn response(media_type: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Response {
    let mut response = Response::new(body);
    let headers = HEADERS.into_iter().chain([(header::CONTENT_TYPE, media_type)]);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn whole(media_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    response(media_type, Full::new(bytes.into()).boxed_unsync())
}

impl Dashboard {
    pub(crate) async fn respond(&self, head: &Parts) -> Response {
        self.route(head).await.unwrap_or_else(|error| {
            let mut refusal = whole(TEXT, error.to_string());
            *refusal.status_mut() = StatusCode::from_u16(error.code()).unwrap_or(StatusCode::BAD_GATEWAY);
            refusal
        })
    }

    async fn route(&self, head: &Parts) -> ApiResult<Response> {
        // Another site can have its own name resolve to this machine.
        let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let (token, rest) = head.uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
        if !matches!(host.split(':').next(), Some("127.0.0.1" | "localhost"))
            || !bool::from(token.as_bytes().ct_eq(self.token.as_bytes()))
        {
            return Err(ApiError::new(403, "Forbidden", "Use the whole address that `keelson dashboard` has printed."));
        } else if head.method != Method::GET {
            return Err(ApiError::method_not_allowed("The dashboard only reads."));
        }
        match rest.split('/').collect::<Vec<_>>()[..] {
            ["updates"] => {
                let events = self.board.clone().updates().map(|event| Ok(Frame::data(event)));
                Ok(response("text/event-stream", StreamBody::new(events).boxed_unsync()))
            }
            ["usage"] => Ok(whole(JSON, self.usage().await?.to_string())),
            [question @ ("why" | "history"), id] => {
                Ok(whole(JSON, self.ask_about(id, |target| Call::about(question, Method::GET, target)).await?))
            }
            ["log", id, container] => {
                let call = |target: Target<'_>| {
                    let call = Call::on_object(Method::GET, target.subresource("log"))?.query("container", container);
                    Ok(call.query("tailLines", LOG_LINES).query("limitBytes", LOG_BYTES))
                };
                Ok(whole(TEXT, self.ask_about(id, call).await?))
            }
            _ => {
                let asset =
                    ASSETS.iter().find(|(name, ..)| *name == rest || (rest.is_empty() && *name == "index.html"));
                asset.map(|&(_, media_type, text)| whole(media_type, text)).ok_or_else(ApiError::no_such_path)
            }
        }
    }

    /// The page names an object by its UID, and so can steer no request anywhere else.
    async fn ask_about(&self, id: &str, call: impl FnOnce(Target<'_>) -> ApiResult<Call>) -> ApiResult<Bytes> {
        let (resource, key) = self.board.find(id).ok_or_else(|| ApiError::new(404, "NotFound", "It is gone."))?;
        self.connector.fetch(&call(Target::collection(resource, &key.namespace).named(&key.name))?).await
    }

    /// Each pod's cores and bytes, by `NAMESPACE/NAME`.
    async fn usage(&self) -> ApiResult<Value> {
        let (namespace, scope) =
            (&*self.board.namespace, if self.board.namespace.is_empty() { "" } else { "namespaces" });
        let call = Call::at(Method::GET, &["apis", "metrics.k8s.io", "v1beta1", scope, namespace, "pods"])?;
        let list = self.connector.fetch(&call).await.map_err(|error| match error.code() {
            404 => ApiError::new(404, "NotFound", "This cluster does not serve metrics.k8s.io."),
            _ => error,
        })?;
        let list: Value = serde_json::from_slice(&list).map_err(ApiError::internal)?;
        let of_pod = |pod: &Value| {
            let sum = |resource: &str| {
                let amounts = pod["containers"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|own| own["usage"][resource].as_str()?.parse().ok());
                amounts.map(|amount: Quantity| amount.nanos() as f64 / 1e9).sum::<f64>()
            };
            let meta = &pod["metadata"];
            Some((
                format!("{}/{}", meta["namespace"].as_str()?, meta["name"].as_str()?),
                json!([sum("cpu"), sum("memory")]),
            ))
        };
        Ok(Map::from_iter(list["items"].as_array().into_iter().flatten().filter_map(of_pod)).into())
    }
}
