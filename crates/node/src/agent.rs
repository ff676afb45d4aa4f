//! Starts the agent, gives each pod a worker, and tells workers what concerns them.

use std::collections::{BTreeMap, HashMap};
use std::{fs, io, sync::Arc};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::core::v1::{ConfigMap, Pod, PodLogOptions, Secret, Service};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiResult, Served, Str};
use keelson_client::{Cache, Caches, Client, Recorder, Selection};
use keelson_runtime::{NetworkError, Runtime};
use keelson_volumes::{Reference, volume_references};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;

use crate::admission::Claims;
use crate::folders::{self, PodFolders};
use crate::node::{Machine, Registration, lease};
use crate::pod::{Inbox, Worker};
use crate::{Error, NodeConfig, config, logs};

/// What all parts of the agent share.
pub(crate) struct Context {
    pub config: NodeConfig,
    pub machine: Machine,
    pub runtime: Arc<dyn Runtime>,
    /// The scheme of container ids in a pod's status.
    pub runtime_name: String,
    pub client: Client,
    pub caches: Caches,
    pub services: Cache<Service>,
    pub recorder: Recorder,
    pub claims: Claims,
    inboxes: Mutex<HashMap<Str, Arc<Inbox>>>,
}

/// A handle on the node agent.
#[derive(Clone)]
pub struct Agent(Arc<Context>);

impl Agent {
    pub async fn new(
        config: NodeConfig,
        runtime: Arc<dyn Runtime>,
        client: Client,
        caches: Caches,
    ) -> Result<Self, Error> {
        let info = runtime.info().await?;
        let machine =
            Machine::inspect(&info).map_err(|cause| Error::Host { action: "measure this machine".into(), cause })?;
        fs::create_dir_all(&config.state_dir)
            .map_err(|cause| Error::Host { action: format!("create {}", config.state_dir.display()), cause })?;
        Ok(Self(Arc::new(Context {
            recorder: Recorder::new(client.clone(), "kubelet", &config.name),
            services: caches.of(),
            runtime_name: info.name,
            claims: Claims::default(),
            inboxes: Mutex::default(),
            config,
            machine,
            runtime,
            client,
            caches,
        })))
    }

    /// Registers the node, calls `start_network` with its pod CIDR, and then runs its pods. Ends only if it cannot.
    pub async fn run<F>(&self, start_network: impl FnOnce(Str) -> F) -> Result<std::convert::Infallible, Error>
    where
        F: Future<Output = Result<(), NetworkError>>,
    {
        let context = &self.0;
        let own = Selection { fields: format!("spec.nodeName={}", context.config.name), ..Selection::default() };
        let pods = context.caches.selected(own);
        let registration = Registration::new(context);
        let pod_cidr = registration.wait_for_pod_cidr().await?;
        start_network(pod_cidr.clone()).await.map_err(Error::Network)?;
        tokio::select! {
            error = registration.stay_ready(pod_cidr) => Err(error),
            never = lease::keep(&context.client, &context.config.name) => Ok(never),
            result = context.run_pods(pods) => result,
        }
    }

    /// The output of the container that `options` names.
    pub async fn logs(
        &self,
        pod: Arc<Pod>,
        options: PodLogOptions,
    ) -> ApiResult<BoxStream<'static, io::Result<Bytes>>> {
        logs::open(self.0.runtime.clone(), &pod, &options).await
    }
}

impl Context {
    async fn run_pods(self: &Arc<Self>, pods: Cache<Pod>) -> Result<std::convert::Infallible, Error> {
        let mut events = self.runtime.subscribe();
        pods.synced().await;
        let mut leftovers = self.leftovers().await?;
        // What ran before keeps its place, ahead of any newcomer.
        for pod in pods.all() {
            if (leftovers.contains_key(&pod.metadata.uid) || pod.status.start_time.is_some()) && !pod.is_finished() {
                self.claims.grant(&pod);
            }
        }
        let this = self.clone();
        pods.on_change(move |old, new| {
            if let Some(pod) = new.or(old) {
                this.deliver(pod.clone(), new.is_none());
            }
        });
        leftovers.retain(|uid, _| !self.inboxes.lock().contains_key(uid));
        for metadata in leftovers.into_values() {
            self.deliver(Arc::new(Pod { metadata, ..Pod::default() }), true);
        }
        self.follow::<ConfigMap>(Reference::ConfigMap);
        self.follow::<Secret>(Reference::Secret);
        loop {
            match events.recv().await {
                Ok(event) => self.inboxes.lock().get(event.pod_uid.as_str()).iter().for_each(|inbox| inbox.wake()),
                Err(RecvError::Lagged(_)) => self.inboxes.lock().values().for_each(|inbox| inbox.wake()),
                Err(RecvError::Closed) => return Err(keelson_runtime::Error::Failed("its events ended".into()).into()),
            }
        }
    }

    /// The pods of which an earlier run left something behind, by UID.
    async fn leftovers(&self) -> Result<BTreeMap<Str, ObjectMeta>, Error> {
        let ledger = &self.config.state_dir;
        let recorded = folders::recorded(ledger)
            .map_err(|cause| Error::Host { action: format!("list {}", ledger.display()), cause })?;
        let bare = recorded.into_iter().map(|uid| ObjectMeta { uid, ..ObjectMeta::default() });
        let named = self.runtime.list_sandboxes(None).await?.into_iter().map(|sandbox| ObjectMeta {
            uid: sandbox.metadata.uid.into(),
            ..ObjectMeta::named(&sandbox.metadata.namespace, &sandbox.metadata.name)
        });
        Ok(bare.chain(named).map(|meta| (meta.uid.clone(), meta)).collect())
    }

    fn deliver(self: &Arc<Self>, pod: Arc<Pod>, gone: bool) {
        let uid = pod.metadata.uid.clone();
        // The scheduler counts the room as free from this moment.
        if gone || pod.is_finished() {
            self.claims.release(&uid);
        }
        let mut inboxes = self.inboxes.lock();
        if let Some(inbox) = inboxes.get(&uid) {
            return inbox.deliver(pod, gone);
        }
        let Some(folders) = PodFolders::new(&self.config.state_dir, &pod.metadata) else {
            return tracing::warn!("cannot run pod {}: its UID {uid:?} cannot name a folder", pod.metadata.key());
        };
        let inbox = Arc::new(Inbox::new(pod, gone));
        inboxes.insert(uid.clone(), inbox.clone());
        let (this, worker) = (self.clone(), Worker::new(self.clone(), inbox, folders));
        tokio::spawn(async move {
            worker.run().await;
            this.claims.release(&uid);
            this.inboxes.lock().remove(&uid);
        });
    }

    /// Tells the pods that use an object of this kind when it changes.
    fn follow<T: Served>(self: &Arc<Self>, reference_to: fn(Str) -> Reference) {
        let this = self.clone();
        self.caches.of::<T>().on_change(move |old, new| {
            let Some(meta) = new.or(old).map(|object| object.meta()) else { return };
            let reference = reference_to(meta.name.clone());
            let uses = |pod: &Pod| {
                let of_volumes = pod.spec.volumes.iter().flat_map(volume_references);
                let of_variables = pod.spec.all_containers().flat_map(config::env::references);
                pod.metadata.namespace == meta.namespace && of_volumes.chain(of_variables).any(|used| used == reference)
            };
            this.inboxes.lock().values().filter(|inbox| uses(&inbox.pod())).for_each(|inbox| inbox.sources_changed());
        });
    }
}
