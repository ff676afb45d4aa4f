//! Pods that files describe. Each has a mirror in the API, which shows it and decides nothing.

mod files;

use std::collections::BTreeMap;
use std::{convert::Infallible, fs, path::PathBuf, sync::Arc, time::Duration};

use keelson_api::core::v1::{Node, Pod};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference};
use keelson_api::{ApiResult, Str, Time};
use keelson_client::Cache;

use crate::agent::Context;
use crate::{Changes, Error};

const HASH: &str = "kubernetes.io/config.hash";
const MIRROR: &str = "kubernetes.io/config.mirror";
const RETRY: Duration = Duration::from_secs(5);

/// Whatever comes from the API has a version.
pub fn is_static(pod: &Pod) -> bool {
    pod.metadata.resource_version.is_empty()
}

pub fn is_mirror(pod: &Pod) -> bool {
    pod.metadata.annotations.contains_key(MIRROR)
}

/// The UID by which the runtime knows the pod, or the one that it mirrors.
pub fn real_uid(pod: &Pod) -> &Str {
    pod.metadata.annotations.get(MIRROR).unwrap_or(&pod.metadata.uid)
}

pub struct StaticPods {
    context: Arc<Context>,
    changes: Option<Changes>,
    /// The last good pod of each file.
    by_file: BTreeMap<PathBuf, Arc<Pod>>,
}

impl StaticPods {
    pub fn new(context: Arc<Context>) -> Result<Self, Error> {
        let watch = |folder: &PathBuf| {
            let changes = fs::create_dir_all(folder).and_then(|()| Changes::in_folder(folder));
            changes.map_err(|cause| Error::Host { action: format!("watch the folder {}", folder.display()), cause })
        };
        let changes = context.config.static_pods.as_ref().map(watch).transpose()?;
        let mut this = Self { context, changes, by_file: BTreeMap::new() };
        this.read();
        Ok(this)
    }

    pub fn wanted(&self) -> Vec<Arc<Pod>> {
        self.by_file.values().cloned().collect()
    }

    fn read(&mut self) {
        let (config, mut earlier) = (&self.context.config, std::mem::take(&mut self.by_file));
        let entries = config.static_pods.iter().flat_map(fs::read_dir).flatten().flatten();
        for path in
            entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
        {
            if !path.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known)) {
                continue;
            }
            let read = fs::read(&path)
                .map_err(|why| why.to_string())
                .and_then(|text| files::parse(&text, &config.name, &config.gates));
            let read =
                read.inspect_err(|why| tracing::error!("cannot use the static pod in {}: {why}", path.display()));
            // A file is also empty for a moment while it is written.
            let pod = read.ok().flatten().map(Arc::new).or_else(|| earlier.remove(&path));
            self.by_file.extend(pod.map(|pod| (path, pod)));
        }
    }

    pub async fn run(mut self, in_api: Cache<Pod>) -> Infallible {
        loop {
            let reflected = self.reflect(self.start_and_stop(), &in_api).await;
            let failed = reflected.inspect_err(|error| tracing::warn!("cannot mirror a static pod: {error}")).is_err();
            let has_changed = tokio::select! {
                Some(()) = async { self.changes.as_mut()?.next().await; Some(()) } => true,
                () = self.context.statics_changed.notified() => false,
                () = tokio::time::sleep(RETRY), if failed => false,
            };
            if has_changed {
                self.read();
            }
        }
    }

    /// A pod starts only when its predecessor of the same name has gone. Gives those that are under way.
    fn start_and_stop(&self) -> Vec<Arc<Pod>> {
        let mut running = Vec::new();
        for inbox in self.context.inboxes() {
            let pod = inbox.pod();
            if is_static(&pod)
                && !pod.metadata.is_deleting()
                && self.by_file.values().all(|own| own.metadata.uid != pod.metadata.uid)
            {
                inbox.amend(|pod| pod.metadata.deletion_timestamp = Some(Time::now()));
            }
            running.extend(is_static(&pod).then_some(pod));
        }
        for pod in self.by_file.values() {
            if running.iter().all(|own| own.metadata.key() != pod.metadata.key()) {
                self.context.deliver(pod.clone(), false);
                running.push(pod.clone());
            }
        }
        running.retain(|pod| !pod.spec.containers.is_empty());
        running
    }

    async fn reflect(&self, mut running: Vec<Arc<Pod>>, in_api: &Cache<Pod>) -> ApiResult<()> {
        let (client, mut outcome) = (&self.context.client, Ok(()));
        for mirror in in_api.all().into_iter().filter(|pod| is_mirror(pod)) {
            let original = running.extract_if(.., |pod| pod.metadata.key() == mirror.metadata.key()).next();
            let written =
                match original.filter(|pod| pod.metadata.uid == real_uid(&mirror) && !mirror.metadata.is_deleting()) {
                    Some(pod) if pod.status == mirror.status => Ok(()),
                    Some(pod) => {
                        client.update_status(Pod { status: pod.status.clone(), ..Pod::clone(&mirror) }).await.map(drop)
                    }
                    None => {
                        let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
                        client.delete::<Pod>(&mirror.metadata, at_once).await.map(drop)
                    }
                };
            outcome = outcome.and(written);
        }
        for pod in running.into_iter().filter(|pod| !pod.metadata.is_deleting()) {
            outcome = outcome.and(self.create_mirror(&pod).await);
        }
        // The cache is behind, and will wake us.
        outcome.or_else(|error| if error.code() == 409 { Ok(()) } else { Err(error) })
    }

    async fn create_mirror(&self, pod: &Pod) -> ApiResult<()> {
        let (client, meta) = (&self.context.client, &pod.metadata);
        let owner = OwnerReference::to_controller(&*client.get::<Node>("", &pod.spec.node_name).await?);
        let mut metadata = ObjectMeta {
            labels: meta.labels.clone(),
            annotations: meta.annotations.clone(),
            owner_references: vec![OwnerReference { block_owner_deletion: None, ..owner }],
            ..ObjectMeta::named(&meta.namespace, &meta.name)
        };
        metadata.annotations.insert(MIRROR, meta.uid.clone());
        client.create(Pod { metadata, spec: pod.spec.clone(), ..Pod::default() }).await.map(drop)
    }
}
