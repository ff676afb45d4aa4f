//! The nodes that this server can reach into.

use std::{collections::HashMap, io, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response, request::Parts};
use http_body_util::combinators::UnsyncBoxBody;
use keelson_api::{ApiError, ApiResult, Str};
use parking_lot::RwLock;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The kubelet API of one node.
#[async_trait]
pub trait NodeAccess: Send + Sync {
    async fn serve(&self, head: &Parts) -> ApiResult<Response<Body>>;
}

#[derive(Default)]
pub(crate) struct Nodes(RwLock<HashMap<Str, Arc<dyn NodeAccess>>>);

impl Nodes {
    pub(crate) fn attach(&self, name: &str, access: Arc<dyn NodeAccess>) {
        self.0.write().insert(name.into(), access);
    }

    pub(crate) fn names(&self) -> Vec<Str> {
        self.0.read().keys().cloned().collect()
    }

    /// `target` is a path and a query. The node takes over the connection of `upgrading`.
    pub(crate) async fn ask(&self, name: &str, target: &str, upgrading: Option<&Parts>) -> ApiResult<Response<Body>> {
        let unreachable =
            || ApiError::unavailable(format_args!("the server reaches only its own node so far, and not {name}"));
        let node = self.0.read().get(name).cloned().ok_or_else(unreachable)?;
        let (mut head, ()) = Request::get(target).body(()).map_err(ApiError::bad_request)?.into_parts();
        if let Some(original) = upgrading {
            (head.headers, head.extensions) = (original.headers.clone(), original.extensions.clone());
        }
        node.serve(&head).await
    }
}
