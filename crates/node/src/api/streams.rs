//! `exec`, `attach` and `port-forward`.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{Response, request::Parts};
use keelson_api::core::v1::Pod;
use keelson_api::{ApiError, ApiResult};
use keelson_runtime::ContainerState;
use keelson_streams::command::{self, Wanted};
use keelson_streams::forward;

use super::{Body, Query};
use crate::agent::Context;
use crate::static_pods::real_uid;

async fn sandbox(context: &Context, pod: &Pod) -> ApiResult<String> {
    let sandboxes = context.runtime.list_sandboxes(Some(real_uid(pod))).await.map_err(ApiError::internal)?;
    let ready = sandboxes.into_iter().rfind(|sandbox| sandbox.ready).map(|sandbox| sandbox.id);
    ready.ok_or_else(|| ApiError::bad_request(format_args!("pod {} is not running", pod.metadata.name)))
}

pub async fn command(
    context: &Context,
    pod: &Pod,
    container: &str,
    is_exec: bool,
    head: &Parts,
    query: &Query<'_>,
) -> ApiResult<Response<Body>> {
    let [stdin, stdout, stderr, tty] = ["input", "output", "error", "tty"].map(|name| query.is_set(name));
    let (wanted, words): (_, Vec<String>) =
        (Wanted { stdin, stdout, stderr, tty }, query.all("command").map(String::from).collect());
    if !(stdin || stdout || stderr) {
        return Err(ApiError::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    } else if is_exec && words.is_empty() {
        return Err(ApiError::bad_request("name a command"));
    }
    let runtime = context.runtime.clone();
    let all = runtime.list_containers(Some(&sandbox(context, pod).await?)).await.map_err(ApiError::internal)?;
    let found =
        all.into_iter().rfind(|own| own.name == container && matches!(own.state, ContainerState::Running { .. }));
    let id =
        found.ok_or_else(|| ApiError::new(404, "NotFound", format_args!("container not found ({container:?})")))?.id;

    let (response, upgrade) = command::negotiate(head).map_err(ApiError::bad_request)?;
    tokio::spawn(command::serve(upgrade, wanted, move |console| async move {
        let code = if is_exec {
            runtime.exec(&id, words, console).await
        } else {
            runtime.attach(&id, console).await.map(|()| 0)
        };
        code.map_err(|error| error.to_string())
    }));
    Ok(response.map(|()| Body::default()))
}

pub async fn forward(context: &Context, pod: &Pod, head: &Parts, query: &Query<'_>) -> ApiResult<Response<Body>> {
    let ports: Result<Vec<u16>, _> = query.all("port").flat_map(|list| list.split(',')).map(str::parse).collect();
    let ports = ports.map_err(|why| ApiError::bad_request(format_args!("invalid port: {why}")))?;
    let (runtime, sandbox): (_, Arc<str>) = (context.runtime.clone(), sandbox(context, pod).await?.into());
    let (response, upgrade) = forward::negotiate(head, &ports).map_err(ApiError::bad_request)?;
    let connect = move |port, channel| {
        let (runtime, sandbox) = (runtime.clone(), sandbox.clone());
        async move { runtime.port_forward(&sandbox, port, channel).await.map_err(|error| error.to_string()) }.boxed()
    };
    tokio::spawn(forward::serve(upgrade, ports, Box::new(connect)));
    Ok(response.map(|()| Body::default()))
}
