//! The subresources of a pod that its node answers: `log`, `exec`, `attach` and `portforward`.

use std::sync::Arc;

use futures_util::StreamExt;
use http::request::Parts;
use http_body_util::BodyExt;
use keelson_api::core::v1::{Pod, PodAttachOptions, PodExecOptions, PodLogOptions, PodPortForwardOptions};
use keelson_api::meta::v1::StatusCause;
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, Str};
use keelson_streams::{is_web_socket, output};

use super::Front;
use super::query::Query;
use super::response::{self, Response};
use crate::pipeline::Call;

/// The node's path and query. Names of pods and containers need no escaping.
fn target(action: &str, pod: &Pod, container: &str, pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("/{action}/{}/{}/{container}?{query}", pod.metadata.namespace, pod.metadata.name)
}

fn flags<const N: usize>(all: [(&'static str, bool); N]) -> impl Iterator<Item = (&'static str, String)> {
    all.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| (name, "1".into()))
}

impl Front {
    async fn pod(&self, call: &Call) -> ApiResult<Arc<Pod>> {
        self.server.pipeline.existing(call).await?.downcast_arc::<Pod>().ok_or_else(ApiError::no_such_path)
    }

    pub(super) async fn serve_logs(&self, call: &Call, head: &Parts, query: &Query<'_>) -> ApiResult<Response> {
        let pod = self.pod(call).await?;
        let (container, own) = (container(&pod, query.text("container"))?, options(call, query)?);
        if pod.spec.node_name.is_empty() {
            return Ok(response::text(204, ""));
        }
        let numbers =
            [("sinceSeconds", own.since_seconds), ("tailLines", own.tail_lines), ("limitBytes", own.limit_bytes)];
        let pairs = flags([("follow", own.follow), ("previous", own.previous), ("timestamps", own.timestamps)])
            .chain(numbers.into_iter().filter_map(|(name, number)| Some((name, number?.to_string()))))
            .chain(own.since_time.map(|time| ("sinceTime", time.to_string())));
        let target = target("containerLogs", &pod, &container, pairs);
        let logs = self.server.pipeline.ask_node(&pod.spec.node_name, &target, None).await?;
        if !is_web_socket(&head.headers) || !logs.status().is_success() {
            return Ok(logs);
        }
        let (response, upgrade) = output::negotiate(head).map_err(ApiError::bad_request)?;
        tokio::spawn(output::serve(upgrade, logs.into_body().into_data_stream().boxed()));
        Ok(response.map(|()| Default::default()))
    }

    pub(super) async fn serve_stream(&self, call: &Call, head: &Parts, query: &Query<'_>) -> ApiResult<Response> {
        let (pipeline, pod, action) = (&self.server.pipeline, self.pod(call).await?, call.subresource.as_str());
        let [stdin, stdout, stderr, tty] =
            ["stdin", "stdout", "stderr", "tty"].map(|name| query.flag(name) == Some(true));
        let streams = flags([("input", stdin), ("output", stdout), ("error", stderr), ("tty", tty)]);
        let (options, target): (Box<dyn Struct>, _) = if action == "portforward" {
            let ports: Result<Vec<i32>, _> =
                query.all("ports").flat_map(|list| list.split(',')).map(str::parse).collect();
            let ports = ports.map_err(|why| ApiError::bad_request(format_args!("invalid ports: {why}")))?;
            let target = target("portForward", &pod, "", ports.iter().map(|port| ("port", port.to_string())));
            (Box::new(PodPortForwardOptions { ports, ..Default::default() }), target)
        } else {
            let (container, command): (_, Vec<Str>) =
                (container(&pod, query.text("container"))?, query.all("command").map(Str::from).collect());
            let target = target(
                action,
                &pod,
                &container,
                streams.chain(command.iter().map(|word| ("command", word.to_string()))),
            );
            match action {
                "exec" => (
                    Box::new(PodExecOptions { stdin, stdout, stderr, tty, container, command, ..Default::default() }),
                    target,
                ),
                _ => {
                    (Box::new(PodAttachOptions { stdin, stdout, stderr, tty, container, ..Default::default() }), target)
                }
            }
        };
        pipeline.admit_connection(call, &*pod, &*options).await?;
        if pod.spec.node_name.is_empty() {
            return Err(ApiError::bad_request(format_args!("pod {} does not have a host assigned", pod.metadata.name)));
        }
        pipeline.ask_node(&pod.spec.node_name, &target, Some(head)).await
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
