//! The kubelet's API. The API server in this process calls it directly, and others come through the [`Door`].

mod door;
mod streams;

use std::{borrow::Cow, io, str::FromStr, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderValue, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use keelson_api::core::v1::{Pod, PodList, PodLogOptions};
use keelson_api::{ApiError, ApiResult, Kind, json};

pub use self::door::Door;
use crate::{Agent, logs, stats};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Query<'_> {
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == name).map(|pair| &*pair.1)
    }

    fn is_set(&self, name: &str) -> bool {
        self.all(name).any(|value| matches!(value, "1" | "true"))
    }

    fn value<T: FromStr>(&self, name: &str) -> ApiResult<Option<T>> {
        let parse =
            |text: &str| text.parse().map_err(|_| ApiError::bad_request(format_args!("invalid {name} {text:?}")));
        self.all(name).next().map(parse).transpose()
    }
}

fn respond(media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn whole(media_type: &'static str, bytes: impl Into<Bytes>) -> Response<Body> {
    respond(media_type, Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync())
}

fn refusal(error: &ApiError) -> Response<Body> {
    let mut response = whole("text/plain; charset=utf-8", error.to_string());
    *response.status_mut() = StatusCode::from_u16(error.code()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response
}

impl Agent {
    /// The request must have been authorized.
    pub async fn serve(&self, head: &Parts) -> ApiResult<Response<Body>> {
        let (context, segments): (_, Vec<&str>) = (&*self.0, head.uri.path().trim_matches('/').split('/').collect());
        let query = Query(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect());
        match segments[..] {
            ["healthz"] => Ok(whole("text/plain", "ok")),
            ["pods"] => {
                let items = context.inboxes().iter().map(|inbox| Pod::clone(&inbox.pod())).collect();
                Ok(whole(
                    "application/json",
                    json::to_vec(&PodList { type_meta: PodList::own_type_meta(), items, ..PodList::default() }),
                ))
            }
            ["stats", "summary"] => Ok(whole(
                "application/json",
                stats::summary(context, !query.is_set("only_cpu_and_memory")).await.to_string(),
            )),
            ["metrics", "resource"] => Ok(whole("text/plain; version=0.0.4", stats::resource_metrics(context).await)),
            ["containerLogs", namespace, name, container] => {
                self.logs(&*self.pod(namespace, name).await?, container, &query).await
            }
            [action @ ("exec" | "attach"), namespace, name, container] => {
                streams::command(context, &*self.pod(namespace, name).await?, container, action == "exec", head, &query)
                    .await
            }
            ["portForward", namespace, name] => {
                streams::forward(context, &*self.pod(namespace, name).await?, head, &query).await
            }
            _ => Err(ApiError::no_such_path()),
        }
    }

    /// From the API, since whoever has just seen a container's status there expects to find that container.
    async fn pod(&self, namespace: &str, name: &str) -> ApiResult<Arc<Pod>> {
        let pod =
            self.0.client.get::<Pod>(namespace, name).await.ok().filter(|pod| pod.spec.node_name == self.0.config.name);
        pod.ok_or_else(|| ApiError::new(404, "NotFound", format_args!("this node has no pod {namespace}/{name}")))
    }

    async fn logs(&self, pod: &Pod, container: &str, query: &Query<'_>) -> ApiResult<Response<Body>> {
        let options = PodLogOptions {
            container: container.into(),
            follow: query.is_set("follow"),
            previous: query.is_set("previous"),
            timestamps: query.is_set("timestamps"),
            since_seconds: query.value("sinceSeconds")?,
            since_time: query.value("sinceTime")?,
            tail_lines: query.value("tailLines")?,
            limit_bytes: query.value("limitBytes")?,
            ..PodLogOptions::default()
        };
        let chunks = logs::open(self.0.runtime.clone(), pod, &options).await?;
        Ok(respond("text/plain", StreamBody::new(chunks.map_ok(Frame::data).boxed()).boxed_unsync()))
    }
}
