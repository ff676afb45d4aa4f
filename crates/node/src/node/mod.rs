//! Keeps the Node object true.

mod describe;
pub mod lease;
pub mod machine;

use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Node;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiResult, ObjectKey, Str, Time};

use crate::Error;
use crate::agent::Context;
pub use describe::{Findings, PRESSURES};
pub use machine::Machine;

const RETRY: Duration = Duration::from_secs(1);

pub struct Registration<'a> {
    context: &'a Context,
    /// The ranges that the pod network runs on, once it does.
    pod_cidrs: Vec<Str>,
}

impl<'a> Registration<'a> {
    pub fn new(context: &'a Context) -> Self {
        let signal = context.node_changed.clone();
        context
            .caches
            .single::<Node>(&ObjectKey::new("", &context.config.name))
            .on_change(move |_, _| signal.notify_one());
        Self { context, pod_cidrs: Vec::new() }
    }

    pub async fn wait_for_pod_cidr(&self) -> Result<Arc<Node>, Error> {
        loop {
            let node = self.publish().await?;
            if !node.spec.pod_cidr.is_empty() {
                return Ok(node);
            }
            self.context.node_changed.notified().await;
        }
    }

    /// Reports the node ready, and again whenever somebody says otherwise.
    pub async fn stay_ready(mut self, node: &Node) -> Error {
        self.pod_cidrs.clone_from(&node.spec.pod_cidrs);
        loop {
            if let Err(error) = self.publish().await {
                return error;
            }
            self.context.node_changed.notified().await;
        }
    }

    async fn publish(&self) -> Result<Arc<Node>, Error> {
        let mut has_complained = false;
        loop {
            match self.try_to_publish().await {
                Ok(node) => return Ok(node),
                Err(error) if error.is_conflict() || error.is_already_exists() => {}
                Err(cause) if cause.code() == 422 => {
                    return Err(Error::Refused { name: self.context.config.name.clone(), cause });
                }
                Err(error) => {
                    if !std::mem::replace(&mut has_complained, true) {
                        tracing::warn!("cannot report the node's state, and will keep trying: {error}");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    async fn try_to_publish(&self) -> ApiResult<Arc<Node>> {
        let Context { client, config, machine, storage, .. } = self.context;
        let _alone = storage.node_writes.lock().await;
        let (ready, labels) = (!self.pod_cidrs.is_empty(), describe::labels(config, machine));
        let mut node = match client.get::<Node>("", &config.name).await {
            Err(error) if error.is_not_found() => {
                let metadata = ObjectMeta { labels, ..ObjectMeta::named("", &config.name) };
                let mut node = Node { metadata, ..Node::default() };
                // Pods that still run have addresses from these ranges.
                node.spec.pod_cidr = self.pod_cidrs.first().cloned().unwrap_or_default();
                node.spec.pod_cidrs.clone_from(&self.pod_cidrs);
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
        if let Some(answered) = storage.discard_due(&node).await {
            node = client.update(answered).await?;
        }
        let status = describe::status(&node, self.context, ready, Time::now());
        // The network is about to start, so a restart need not take the node out of service.
        let starting = !ready && !node.spec.pod_cidr.is_empty();
        if starting || status == node.status {
            return Ok(node);
        }
        let (was_ready, node) = (node.is_ready(), client.update_status(Node { status, ..Node::clone(&node) }).await?);
        if node.is_ready() && !was_ready {
            tracing::info!("node {} is ready", config.name);
        }
        Ok(node)
    }
}
