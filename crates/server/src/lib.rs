//! The API server. One pipeline serves every kind, to callers over HTTPS and in this process alike.

mod aggregation;
mod audit;
mod bootstrap;
mod catalog;
mod codec;
mod custom;
mod default_policy;
mod fairness;
mod http;
mod insight;
mod local;
mod nodes;
mod outbound;
mod pipeline;
mod policy_status;
mod presence;
mod resource_metrics;
mod schema;
mod tokens;

use std::sync::Arc;

use keelson_api::user::User;
use keelson_client::Client;

pub use self::audit::{AuditPolicy, Auditor, LogSettings};
pub use self::bootstrap::Bootstrap;
pub use self::codec::StoredProtobuf;
pub use self::http::Tls;
pub use self::insight::{Insight, RECORDED};
pub use self::nodes::{Body, NodeAccess};
pub use self::pipeline::Parts;
use self::pipeline::Pipeline;
pub use self::tokens::IdentityProvider;

#[derive(Clone)]
pub struct Server {
    pipeline: Arc<Pipeline>,
}

impl Server {
    pub fn new(parts: Parts) -> Self {
        Self { pipeline: Pipeline::new(parts) }
    }

    /// A client in this process. It shares objects with the store, and passes every check that any caller does.
    pub fn client(&self, user: User, field_manager: &str) -> Client {
        Client::new(Arc::new(local::Local::new(self.pipeline.clone(), user, field_manager)))
    }

    /// Lets the server reach into the pods of a node.
    pub fn attach_node(&self, name: &str, access: Arc<dyn NodeAccess>) {
        self.pipeline.nodes.attach(name, access);
    }
}
