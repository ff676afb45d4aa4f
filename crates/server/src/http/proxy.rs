//! The `proxy` subresource of pods, Services and nodes.

use std::net::SocketAddr;

use http::{HeaderValue, Method, header, request::Parts};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use keelson_api::core::v1::{Node, NodeProxyOptions, Pod, PodProxyOptions, Service, ServiceProxyOptions};
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, Cluster, Object, Str};

use super::Front;
use super::media::header_text;
use super::relay::relay;
use super::response::{self, Response};
use crate::outbound::{Route, foreign_address, ready_endpoints};
use crate::pipeline::Call;

const LARGEST_REWRITTEN_PAGE: u64 = 4 << 20;

/// `NAME`, `NAME:PORT` or `SCHEME:NAME:PORT`.
fn split_name(given: &str) -> ApiResult<[&str; 3]> {
    match given.split(':').collect::<Vec<_>>()[..] {
        [name] => Ok(["http", name, ""]),
        [name, port] => Ok(["http", name, port]),
        [scheme @ ("http" | "https"), name, port] => Ok([scheme, name, port]),
        _ => Err(ApiError::bad_request(format_args!("{given:?} must be NAME, NAME:PORT or SCHEME:NAME:PORT"))),
    }
}

fn of_pod(pod: &Pod, port: &str) -> ApiResult<SocketAddr> {
    let mut declared = pod.spec.containers.iter().flat_map(|container| &container.ports);
    let found =
        declared.find(|own| port.is_empty() || own.name == port).and_then(|own| own.container_port.try_into().ok());
    foreign_address(&pod.status.pod_ip, port.parse().ok().or(found).or(port.is_empty().then_some(80)))
}

/// Only endpoints that are pods count, since others could be any address that the server can reach.
fn of_service(service: &Service, port: &str, cluster: &dyn Cluster) -> ApiResult<SocketAddr> {
    let (meta, ports) = (&service.metadata, &service.spec.ports);
    let named = ports.iter().find(|own| own.name == port || own.port.to_string() == port);
    let named =
        named.ok_or_else(|| ApiError::unavailable(format_args!("the Service {} has no port {port:?}", meta.name)))?;
    let is_a_pods = |(address, pod): &(SocketAddr, Str)| {
        let pod = cluster.get::<Pod>(&meta.namespace, pod);
        pod.is_some_and(|pod| pod.status.pod_ips.iter().any(|own| own.ip.parse() == Ok(address.ip())))
    };
    let candidates: Vec<_> = ready_endpoints(cluster, meta, &named.name).into_iter().filter(is_a_pods).collect();
    let none = || ApiError::unavailable(format_args!("no endpoints available for service {:?}", meta.name));
    let (chosen, _) = fastrand::choice(candidates).ok_or_else(none)?;
    foreign_address(&chosen.ip().to_string(), Some(chosen.port()))
}

fn options(object: &dyn Object, path: Str) -> Box<dyn Struct> {
    match object.type_meta().kind.as_str() {
        "Pod" => Box::new(PodProxyOptions { path, ..Default::default() }),
        "Service" => Box::new(ServiceProxyOptions { path, ..Default::default() }),
        _ => Box::new(NodeProxyOptions { path, ..Default::default() }),
    }
}

impl Front {
    pub(super) async fn serve_proxy(&self, call: &mut Call, head: &Parts, body: Incoming) -> ApiResult<Response> {
        let (pipeline, given, path) = (&self.server.pipeline, call.key.name.clone(), head.uri.path());
        let [scheme, name, port] = split_name(&given)?;
        let depth = if call.key.namespace.is_empty() { 5 } else { 7 };
        let (prefix, tail) = path.split_at(path.match_indices('/').nth(depth).map_or(path.len(), |(at, _)| at));
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        call.key.name = name.into();
        let object = pipeline.existing(call).await?;
        pipeline.admit_connection(call, &*object, &*options(&*object, tail.into())).await?;
        // Relative links in the page need the slash.
        if tail.is_empty()
            && matches!(head.method, Method::GET | Method::HEAD)
            && !head.headers.contains_key(header::UPGRADE)
        {
            let mut moved = response::text(301, "");
            moved
                .headers_mut()
                .insert(header::LOCATION, format!("{prefix}/{query}").parse().map_err(ApiError::bad_request)?);
            return Ok(moved);
        }

        let destination = if let Some(pod) = object.downcast_ref() {
            of_pod(pod, port)?
        } else if let Some(service) = object.downcast_ref() {
            of_service(service, port, &pipeline.catalog)?
        } else {
            let node = object.downcast_ref::<Node>().ok_or_else(ApiError::no_such_path)?;
            if port.is_empty() || port == node.status.daemon_endpoints.kubelet_endpoint.port.to_string() {
                return pipeline.ask_node(name, &format!("/{}{query}", tail.trim_start_matches('/')), None).await;
            }
            foreign_address(node.internal_address(), port.parse().ok())?
        };
        let failed = |why: String| ApiError::unavailable(format_args!("error trying to reach service: {why}"));
        let client = pipeline
            .outbound
            .client(Route { is_direct: true, skips_verification: true, ..Route::default() })
            .map_err(failed)?;
        let request = client.request(head.method.clone(), format!("{scheme}://{destination}{tail}{query}"));
        let request = request.header("x-forwarded-uri", path).body(reqwest::Body::wrap(body));
        lead_back_through(prefix, relay(request, head).await.map_err(failed)?).await
    }
}

/// Makes the redirects and links that start at the other server's root start at the proxy's.
async fn lead_back_through(prefix: &str, response: Response) -> ApiResult<Response> {
    let (mut head, body) = response.into_parts();
    let location = header_text(&head.headers, header::LOCATION);
    if location.starts_with('/') && !location.starts_with("//") {
        let moved = HeaderValue::try_from(format!("{prefix}{location}")).map_err(ApiError::internal)?;
        head.headers.insert(header::LOCATION, moved);
    }
    let is_page = header_text(&head.headers, header::CONTENT_TYPE).starts_with("text/html")
        && !head.headers.contains_key(header::CONTENT_ENCODING);
    if !is_page
        || !header_text(&head.headers, header::CONTENT_LENGTH)
            .parse()
            .is_ok_and(|length: u64| length <= LARGEST_REWRITTEN_PAGE)
    {
        return Ok(Response::from_parts(head, body));
    }
    let page = body.collect().await.map_err(ApiError::unavailable)?.to_bytes();
    head.headers.remove(header::CONTENT_LENGTH);
    Ok(Response::from_parts(head, response::whole(200, "text/html", prefix_links(&page, prefix)).into_body()))
}

fn prefix_links(page: &[u8], prefix: &str) -> Vec<u8> {
    let (mut rewritten, prefix) = (Vec::with_capacity(page.len()), prefix.replace('"', "%22"));
    for (at, &byte) in page.iter().enumerate() {
        let begins_link =
            || [&b"href=\""[..], b"src=\"", b"action=\""].iter().any(|attribute| page[..at].ends_with(attribute));
        if byte == b'/' && page.get(at + 1) != Some(&b'/') && begins_link() {
            rewritten.extend(prefix.as_bytes());
        }
        rewritten.push(byte);
    }
    rewritten
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_links_from_the_root_get_the_prefix() {
        let page = br#"<a href="/a">/b</a><img src="//other/c"><a href="d/e">"#;
        assert_eq!(prefix_links(page, "/p"), br#"<a href="/p/a">/b</a><img src="//other/c"><a href="d/e">"#);
    }
}
