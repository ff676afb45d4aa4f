//! The `log` subresource of a pod, which its node answers.

use std::{collections::HashMap, io, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::core::v1::{Pod, PodLogOptions};
use keelson_api::meta::v1::StatusCause;
use keelson_api::{ApiError, ApiResult, Str};
use parking_lot::RwLock;

use super::Front;
use super::query::Query;
use super::response::{self, Response};
use crate::pipeline::Call;

/// The way into one node's pods.
#[async_trait]
pub trait NodeAccess: Send + Sync {
    /// `options.container` is one of the pod's.
    async fn logs(&self, pod: Arc<Pod>, options: PodLogOptions) -> ApiResult<BoxStream<'static, io::Result<Bytes>>>;
}

pub(crate) type Nodes = RwLock<HashMap<Str, Arc<dyn NodeAccess>>>;

impl Front {
    pub(super) async fn serve_logs(&self, call: &Call, query: &Query<'_>) -> ApiResult<Response> {
        let pod =
            self.server.pipeline.existing(call).await?.downcast_arc::<Pod>().ok_or_else(ApiError::no_such_path)?;
        let options = PodLogOptions { container: container(&pod, query.text("container"))?, ..options(call, query)? };
        let node_name = &pod.spec.node_name;
        if node_name.is_empty() {
            return Ok(response::text(204, ""));
        }
        let node = self.server.nodes.read().get(node_name).cloned().ok_or_else(|| {
            ApiError::unavailable(format_args!(
                "logs come only from the server's own node so far, and not from {node_name}"
            ))
        })?;
        Ok(response::streamed("text/plain", node.logs(pod, options).await?))
    }
}

fn options(call: &Call, query: &Query<'_>) -> ApiResult<PodLogOptions> {
    let options = PodLogOptions {
        follow: query.flag("follow") == Some(true),
        previous: query.flag("previous") == Some(true),
        timestamps: query.flag("timestamps") == Some(true),
        since_seconds: query.value("sinceSeconds")?,
        since_time: query.value("sinceTime")?,
        tail_lines: query.value("tailLines")?,
        limit_bytes: query.value("limitBytes")?,
        ..PodLogOptions::default()
    };
    let faults = [
        ("tailLines", options.tail_lines.is_some_and(|lines| lines < 0), "may not be negative"),
        ("limitBytes", options.limit_bytes.is_some_and(|bytes| bytes < 1), "must be greater than 0"),
        ("sinceSeconds", options.since_seconds.is_some_and(|seconds| seconds < 1), "must be greater than 0"),
        ("sinceSeconds", options.since_seconds.and(options.since_time).is_some(), "cannot go with sinceTime"),
    ];
    let cause = |(field, _, why): (&str, bool, &str)| StatusCause {
        reason: "FieldValueInvalid".into(),
        field: field.into(),
        message: format!("Invalid value: {why}").into(),
    };
    let causes: Vec<_> = faults.into_iter().filter(|fault| fault.1).map(cause).collect();
    if causes.is_empty() { Ok(options) } else { Err(ApiError::invalid("", "PodLogOptions", &call.key.name, causes)) }
}

fn container(pod: &Pod, asked: &str) -> ApiResult<Str> {
    let ephemeral = pod.spec.ephemeral_containers.iter().map(|container| &container.ephemeral_container_common.name);
    let names: Vec<&str> =
        pod.spec.all_containers().map(|container| &container.name).chain(ephemeral).map(Str::as_str).collect();
    let pod_name = &pod.metadata.name;
    match (asked, pod.spec.containers.as_slice()) {
        ("", [only]) => Ok(only.name.clone()),
        ("", _) => Err(ApiError::bad_request(format_args!(
            "a container name must be specified for pod {pod_name}, choose one of: [{}]",
            names.join(" ")
        ))),
        _ if names.contains(&asked) => Ok(asked.into()),
        _ => Err(ApiError::bad_request(format_args!("container {asked} is not valid for pod {pod_name}"))),
    }
}
