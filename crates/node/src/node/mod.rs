//! Keeps the Node object true.

mod describe;
pub mod lease;
pub mod machine;

use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Node;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiResult, Str, Time};
use keelson_client::Selection;

use crate::Error;
use crate::agent::Context;
pub use describe::{Findings, PRESSURES};
pub use machine::Machine;

const RETRY: Duration = Duration::from_secs(1);

pub struct Registration<'a> {
    context: &'a Context,
    /// The range that the pod network runs on, once it does.
    pod_cidr: Option<Str>,
}

impl<'a> Registration<'a> {
    pub fn new(context: &'a Context) -> Self {
        let signal = context.node_changed.clone();
        let own = Selection { fields: format!("metadata.name={}", context.config.name), ..Selection::default() };
        context.caches.selected::<Node>(own).on_change(move |_, _| signal.notify_one());
        Self { context, pod_cidr: None }
    }

    pub async fn wait_for_pod_cidr(&self) -> Result<Str, Error> {
        loop {
            let node = self.publish().await?;
            if !node.spec.pod_cidr.is_empty() {
                return Ok(node.spec.pod_cidr.clone());
            }
            self.context.node_changed.notified().await;
        }
    }

    /// Reports the node ready, and again whenever somebody says otherwise.
    pub async fn stay_ready(mut self, pod_cidr: Str) -> Error {
        self.pod_cidr = Some(pod_cidr);
        loop {
            if let Err(error) = self.publish().await {
                return error;
            }
            self.context.node_changed.notified().await;
        }
    }

    async fn publish(&self) -> Result<Arc<Node>, Error> {
        loop {
            match self.try_to_publish().await {
                Ok(node) => return Ok(node),
                Err(error) if error.is_conflict() || error.is_already_exists() => {}
                Err(cause) if cause.code() == 422 => {
                    return Err(Error::Refused { name: self.context.config.name.clone(), cause });
                }
                Err(error) => {
                    tracing::warn!("cannot report the node's state, and will try again: {error}");
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    async fn try_to_publish(&self) -> ApiResult<Arc<Node>> {
        let Context { client, config, machine, .. } = self.context;
        let (ready, labels) = (self.pod_cidr.is_some(), describe::labels(config, machine));
        let mut node = match client.get::<Node>("", &config.name).await {
            Err(error) if error.is_not_found() => {
                let metadata = ObjectMeta { labels, ..ObjectMeta::named("", &config.name) };
                let mut node = Node { metadata, ..Node::default() };
                // Pods that still run have addresses from this range.
                node.spec.pod_cidr = self.pod_cidr.clone().unwrap_or_default();
                node.spec.pod_cidrs.extend(self.pod_cidr.clone());
                node.status = describe::status(&node, self.context, ready, Time::now());
                return client.create(node).await;
            }
            found => found?,
        };
        if !node.metadata.labels.includes(&labels) {
            let mut labelled = Node::clone(&node);
            labelled.metadata.labels.extend(labels);
            node = client.update(labelled).await?;
        }
        let status = describe::status(&node, self.context, ready, Time::now());
        // The network is about to start, so a restart need not take the node out of service.
        let starting = !ready && !node.spec.pod_cidr.is_empty();
        if starting || status == node.status {
            return Ok(node);
        }
        let node = client.update_status(Node { status, ..Node::clone(&node) }).await?;
        if ready {
            tracing::info!("node {} is ready", config.name);
        }
        Ok(node)
    }
}
