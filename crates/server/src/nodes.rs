//! Reaches the API of a node: directly if it runs in this process, and otherwise over HTTPS.

use std::{collections::HashMap, io, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body_util::combinators::UnsyncBoxBody;
use keelson_api::addresses::node_server_name;
use keelson_api::core::v1::Node;
use keelson_api::user::MASTERS;
use keelson_api::{ApiError, ApiResult, Cluster, Served, Str, Time};
use keelson_auth::{Authority, Renewing};
use parking_lot::RwLock;

use crate::http::relay;
use crate::outbound::{Route, foreign_address};
use crate::pipeline::Pipeline;

const CLIENT_NAME: &str = "kube-apiserver-kubelet-client";

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The kubelet API of one node.
#[async_trait]
pub trait NodeAccess: Send + Sync {
    async fn serve(&self, head: &Parts) -> ApiResult<Response<Body>>;
}

pub(crate) struct Nodes {
    attached: RwLock<HashMap<Str, Arc<dyn NodeAccess>>>,
    identity: Renewing<String>,
}

impl Nodes {
    pub(crate) fn new(authority: Arc<Authority>, certificate_seconds: i64) -> Self {
        let issue = move |validity| Ok(authority.issue_client(CLIENT_NAME, MASTERS, validity)?.joined());
        Self { attached: RwLock::default(), identity: Renewing::new(certificate_seconds, issue) }
    }

    pub(crate) fn attach(&self, name: &str, access: Arc<dyn NodeAccess>) {
        self.attached.write().insert(name.into(), access);
    }
}

fn port_of(node: &Node) -> Option<u16> {
    node.status.daemon_endpoints.kubelet_endpoint.port.try_into().ok().filter(|&port| port != 0)
}

impl Pipeline {
    /// Those that are likely to answer.
    pub(crate) fn reachable_nodes(&self) -> Vec<Str> {
        let (cluster, attached): (&dyn Cluster, _) = (&self.catalog, self.nodes.attached.read());
        let others = cluster.list::<Node>("").filter(|node| node.is_ready() && port_of(node).is_some());
        let others = others.map(|node| node.metadata.name.clone()).filter(|name| !attached.contains_key(name));
        others.chain(attached.keys().cloned()).collect()
    }

    /// `target` is a path and a query. The node takes over the connection of `upgrading`.
    pub(crate) async fn ask_node(
        &self,
        name: &str,
        target: &str,
        upgrading: Option<&Parts>,
    ) -> ApiResult<Response<Body>> {
        let (mut head, ()) = Request::get(target).body(()).map_err(ApiError::bad_request)?.into_parts();
        if let Some(original) = upgrading {
            (head.headers, head.extensions) = (original.headers.clone(), original.extensions.clone());
        }
        let attached = self.nodes.attached.read().get(name).cloned();
        if let Some(node) = attached {
            return node.serve(&head).await;
        }
        let failed = |why: String| ApiError::unavailable(format_args!("cannot reach the node {name}: {why}"));
        let (origin, route) = self.route_to_node(name)?;
        let client = self.outbound.client(route).map_err(failed)?;
        relay(client.get(format!("https://{origin}{target}")), &head).await.map_err(failed)
    }

    fn route_to_node(&self, name: &str) -> ApiResult<(String, Route)> {
        let cluster: &dyn Cluster = &self.catalog;
        let node = cluster.get::<Node>("", name).ok_or_else(|| ApiError::not_found(Node::resource(), name))?;
        let closed =
            || ApiError::unavailable(format_args!("the node {name} has no API to reach into its pods through"));
        let address = foreign_address(node.internal_address(), Some(port_of(&node).ok_or_else(closed)?))?;
        let identity = String::clone(&*self.nodes.identity.at(Time::now()).map_err(ApiError::internal)?);
        let route = Route { identity, is_direct: true, ..Route::default() };
        if !node.runs_keelson() {
            // A kubelet signs its own certificate unless it is told otherwise, and Kubernetes accepts that too.
            return Ok((address.to_string(), Route { skips_verification: true, ..route }));
        }
        let (host, authorities) = (node_server_name(name), self.parts.authority.certificate_pem().into());
        Ok((format!("{host}:{}", address.port()), Route { pinned: Some((host, address)), authorities, ..route }))
    }
}
