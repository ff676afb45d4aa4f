//! Calls to the runtime, and the changes that it does not announce.

use std::collections::HashMap;
use std::time::Duration;

use keelson_grpc::{Code, Peer};
use prost::Message;
use tokio::sync::broadcast;

use super::answers::{CREATED, READY, RUNNING};
use super::{POD, messages as cri};
use crate::{Error, Event, EventKind, Labels, Result};

pub const PATIENCE: Duration = Duration::from_secs(120);
const RELIST: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Socket(pub Peer);

impl Socket {
    pub async fn call<A: Message + Default>(&self, method: &str, question: impl Message) -> Result<A> {
        self.call_within(method, question, PATIENCE).await
    }

    pub async fn call_within<A: Message + Default>(
        &self,
        method: &str,
        question: impl Message,
        patience: Duration,
    ) -> Result<A> {
        let service = if method.contains("Image") { "ImageService" } else { "RuntimeService" };
        let answer = self.0.call(&format!("/runtime.v1.{service}/{method}"), question, patience).await;
        answer.map_err(|status| match status.code() {
            Code::NotFound if service == "RuntimeService" => Error::NotFound("the container or its sandbox".into()),
            Code::DeadlineExceeded => Error::Timeout(patience),
            _ => Error::Failed(status.message().into()),
        })
    }

    /// For what has nothing to do once its object is gone.
    pub async fn finish(&self, method: &str, question: impl Message, patience: Duration) -> Result<()> {
        match self.call_within(method, question, patience).await {
            Ok(cri::Nothing {}) | Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Only ours: a kubelet may use the same runtime.
    pub async fn sandboxes(&self, pod_uid: Option<&str>) -> Result<Vec<cri::ListedSandbox>> {
        let labels = Labels::from_iter(pod_uid.map(|uid| (POD.into(), uid.into())));
        let question = cri::ListSandboxes { filter: Some(cri::SandboxFilter { labels }) };
        let cri::Sandboxes { items } = self.call("ListPodSandbox", question).await?;
        Ok(items.into_iter().filter(|own| own.labels.contains_key(POD)).collect())
    }

    pub async fn containers(&self, sandbox_id: Option<&str>) -> Result<Vec<cri::ListedContainer>> {
        let filter = cri::ContainerFilter { sandbox_id: sandbox_id.unwrap_or_default().into(), labels: Labels::new() };
        let cri::Containers { items } =
            self.call("ListContainers", cri::ListContainers { filter: Some(filter) }).await?;
        Ok(items.into_iter().filter(|own| own.labels.contains_key(POD)).collect())
    }

    /// The last event that each sandbox and container would have had, by id.
    async fn states(&self) -> Result<HashMap<String, Event>> {
        let uid = |mut labels: Labels| labels.remove(POD).unwrap_or_default();
        let sandboxes = self.sandboxes(None).await?.into_iter().map(|own| {
            let kind = if own.state == READY { EventKind::Started } else { EventKind::Stopped };
            (own.id.clone(), Event { pod_uid: uid(own.labels), sandbox_id: own.id, container_id: None, kind })
        });
        let containers = self.containers(None).await?.into_iter().map(|own| {
            let kind = match own.state {
                CREATED => EventKind::Created,
                RUNNING => EventKind::Started,
                _ => EventKind::Stopped,
            };
            (
                own.id.clone(),
                Event { pod_uid: uid(own.labels), sandbox_id: own.sandbox_id, container_id: Some(own.id), kind },
            )
        });
        Ok(sandboxes.chain(containers).collect())
    }

    /// Not every runtime has a stream of events, so this compares lists, as the kubelet does.
    pub async fn announce_changes(self, events: broadcast::Sender<Event>) {
        let mut known = HashMap::<String, Event>::new();
        loop {
            // A runtime that is down shows in the calls of whoever needs it.
            if let Ok(current) = self.states().await {
                let changed = current.iter().filter(|&(id, state)| known.remove(id).as_ref() != Some(state));
                let mut changes: Vec<Event> = changed.map(|(_, state)| state.clone()).collect();
                changes.extend(known.into_values().map(|last| Event { kind: EventKind::Removed, ..last }));
                changes.into_iter().for_each(|change| drop(events.send(change)));
                known = current;
            }
            tokio::time::sleep(RELIST).await;
        }
    }
}
