//! Starts the agent, gives each pod a worker, and tells workers what concerns them.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{
    convert::Infallible,
    fs,
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use keelson_api::core::v1::{Node, Pod, Service};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::pod::ResourceList;
use keelson_api::{ObjectKey, Str};
use keelson_client::{Cache, Caches, Client, Recorder, Selection, contained};
use keelson_runtime::{Resources, Runtime, RuntimeInfo};
use keelson_volumes::persistent::{Storage, is_persistent};
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast::error::RecvError};

use crate::admission::Claims;
use crate::allotment::{Allotment, Allotments, Stock, list_cpus};
use crate::folders::{self, PodFolders};
use crate::node::{Findings, Machine, Registration, lease};
use crate::plugins::Plugins;
use crate::pod::{Inbox, Why, Worker};
use crate::static_pods::{StaticPods, is_mirror};
use crate::stats::CpuSamples;
use crate::tuning::Tuning;
use crate::{Connected, Error, Networking, NodeConfig, housekeeping, sources};

/// What all parts of the agent share.
pub(crate) struct Context {
    pub config: NodeConfig,
    pub machine: Machine,
    pub runtime: Arc<dyn Runtime>,
    pub runtime_info: RuntimeInfo,
    pub network: Arc<dyn Networking>,
    connected: OnceLock<Connected>,
    pub source_users: Mutex<sources::Users>,
    pub client: Client,
    pub caches: Caches,
    pub services: Cache<Service>,
    pub recorder: Recorder,
    pub claims: Claims,
    pub allotments: Allotments,
    pub plugins: Arc<Plugins>,
    pub storage: Arc<Storage>,
    pub findings: Mutex<Findings>,
    /// What the cgroups above the pods have been given.
    pub tiers: Mutex<[Resources; 3]>,
    pub cpu_samples: CpuSamples,
    pub images_changed: AtomicBool,
    pub is_room_awaited: AtomicBool,
    /// The Node object may need a write.
    pub node_changed: Arc<Notify>,
    /// A static pod or a mirror has changed.
    pub statics_changed: Notify,
    inboxes: Mutex<HashMap<Str, Arc<Inbox>>>,
}

/// A handle on the node agent.
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Context>);

impl Agent {
    pub async fn new(
        config: NodeConfig,
        runtime: Arc<dyn Runtime>,
        network: Arc<dyn Networking>,
        client: Client,
        caches: Caches,
    ) -> Result<Self, Error> {
        let (runtime_info, node_changed) = (runtime.info().await?, Arc::new(Notify::new()));
        let machine = Machine::inspect(&runtime_info, config.reserved_cpus.as_ref())
            .map_err(|cause| Error::Host { action: "measure this machine".into(), cause })?;
        fs::create_dir_all(&config.state_dir)
            .map_err(|cause| Error::Host { action: format!("create {}", config.state_dir.display()), cause })?;
        let recorder = Recorder::new(client.clone(), "kubelet", &config.name);
        let storage =
            Storage::open(&config.storage_dir, &config.name, client.clone(), recorder.clone(), node_changed.clone())?;
        Ok(Self(Arc::new(Context {
            recorder,
            storage,
            services: caches.of(),
            claims: Claims::default(),
            allotments: Allotments::default(),
            plugins: Plugins::new(node_changed.clone()),
            findings: Mutex::default(),
            tiers: Mutex::default(),
            cpu_samples: CpuSamples::default(),
            images_changed: AtomicBool::new(true),
            is_room_awaited: AtomicBool::new(false),
            statics_changed: Notify::new(),
            inboxes: Mutex::default(),
            connected: OnceLock::new(),
            source_users: Mutex::default(),
            network,
            node_changed,
            config,
            machine,
            runtime,
            runtime_info,
            client,
            caches,
        })))
    }

    /// Registers the node, starts its network, and then runs its pods. Ends only if it cannot.
    pub async fn run(&self) -> Result<Infallible, Error> {
        let context = &self.0;
        let own = Selection { fields: format!("spec.nodeName={}", context.config.name), ..Selection::default() };
        let pods = context.caches.selected(own);
        let registration = Registration::new(context);
        let node = registration.wait_for_pod_cidr().await?;
        let connected = context.network.start(&node, pods.clone()).await.map_err(Error::Network)?;
        context.connected.get_or_init(|| connected);
        tokio::spawn(context.plugins.clone().run(context.clone()));
        context.storage.report_strays(&node);
        context.storage.resume();
        tokio::select! {
            error = registration.stay_ready(&node) => Err(error),
            never = lease::keep(&context.client, &context.config.name) => Ok(never),
            never = contained("the node's housekeeping", || housekeeping::run(context)) => Ok(never),
            result = context.run_pods(pods) => result,
        }
    }
}

impl Context {
    pub fn addresses(&self) -> &[IpAddr] {
        self.connected.get().map_or(std::slice::from_ref(&self.config.address), |own| &own.addresses)
    }

    pub fn cluster_dns(&self) -> &[IpAddr] {
        self.connected.get().map_or(&[], |own| &own.cluster_dns)
    }

    pub fn tuning(&self) -> Arc<Tuning> {
        self.config.tuning.borrow().clone()
    }

    pub fn allocatable(&self) -> ResourceList {
        self.machine.allocatable(&self.tuning())
    }

    pub fn inboxes(&self) -> Vec<Arc<Inbox>> {
        self.inboxes.lock().values().cloned().collect()
    }

    /// A disk has been attached, or a driver has come.
    pub fn wake_users_of_storage(&self) {
        self.inboxes()
            .iter()
            .filter(|own| own.pod().spec.volumes.iter().any(is_persistent))
            .for_each(|own| own.sources_changed());
    }

    fn wake_all(&self) {
        self.inboxes.lock().values().for_each(|inbox| inbox.wake());
    }

    /// `None` without the static policy.
    pub fn shared_cpus(&self) -> Option<String> {
        self.config.reserved_cpus.as_ref().map(|_| list_cpus(&self.allotments.shared(&self.machine.cpus)))
    }

    pub fn allot(&self, pod: &Pod) -> Result<Option<Allotment>, Why> {
        let others = |reserved: &std::collections::BTreeSet<u32>| {
            self.machine.cpus.iter().copied().filter(|cpu| !reserved.contains(cpu)).collect()
        };
        let stock = Stock { cpus: self.config.reserved_cpus.as_ref().map(others), devices: self.plugins.healthy() };
        self.allotments.assign(pod, &stock).inspect(|new| self.share_out_anew(new.as_ref()))
    }

    pub fn release_allotment(&self, uid: &str) {
        self.share_out_anew(self.allotments.release(uid).as_ref());
    }

    fn share_out_anew(&self, changed: Option<&Allotment>) {
        if changed.is_some_and(|own| !own.cpus.is_empty()) {
            self.wake_all();
        }
    }

    async fn run_pods(self: &Arc<Self>, pods: Cache<Pod>) -> Result<Infallible, Error> {
        let events = self.runtime.subscribe();
        pods.synced().await;
        let (mut leftovers, statics) = (self.leftovers().await?, StaticPods::new(self.clone())?);
        // What ran before keeps its place, ahead of any newcomer.
        for pod in pods.all().into_iter().filter(|pod| !is_mirror(pod)).chain(statics.wanted()) {
            let ran = leftovers.remove(&pod.metadata.uid).is_some() || pod.status.start_time.is_some();
            if ran && !pod.is_finished() {
                self.claims.grant(&pod);
                let folders = PodFolders::new(&self.config.state_dir, &pod.metadata);
                folders
                    .and_then(|own| own.allotment())
                    .into_iter()
                    .for_each(|own| self.allotments.restore(pod.metadata.uid.clone(), own));
            }
        }
        let this = self.clone();
        pods.on_change(move |old, new| match new.or(old) {
            Some(pod) if !is_mirror(pod) => this.deliver(pod.clone(), new.is_none()),
            _ => this.statics_changed.notify_one(),
        });
        leftovers.retain(|uid, _| !self.inboxes.lock().contains_key(uid));
        for metadata in leftovers.into_values() {
            self.deliver(Arc::new(Pod { metadata, ..Pod::default() }), true);
        }
        let this = self.clone();
        self.caches.single::<Node>(&ObjectKey::new("", &self.config.name)).on_change(move |old, new| {
            if old.map(|node| &node.status.volumes_attached) != new.map(|node| &node.status.volumes_attached) {
                this.wake_users_of_storage();
            }
        });
        if self.config.sees_all_sources {
            self.follow_all_sources();
        }
        tokio::select! {
            never = statics.run(pods) => Ok(never),
            result = self.pass_on(events) => result,
        }
    }

    async fn pass_on(
        &self,
        mut events: tokio::sync::broadcast::Receiver<keelson_runtime::Event>,
    ) -> Result<Infallible, Error> {
        loop {
            match events.recv().await {
                Ok(event) => self.inboxes.lock().get(event.pod_uid.as_str()).iter().for_each(|inbox| inbox.wake()),
                Err(RecvError::Lagged(_)) => self.wake_all(),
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

    pub fn deliver(self: &Arc<Self>, pod: Arc<Pod>, gone: bool) {
        let uid = pod.metadata.uid.clone();
        // The scheduler counts the room as free from this moment.
        if gone || pod.is_finished() {
            self.claims.release(&uid);
            self.forget_sources_of(&uid);
        } else if !self.config.sees_all_sources {
            self.follow_sources_of(&pod);
        }
        // Any change may have made room. Those that still wait say so again.
        if self.is_room_awaited.swap(false, Ordering::Relaxed) {
            self.wake_all();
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
        let this = self.clone();
        tokio::spawn(async move {
            contained("a pod's worker", || Worker::new(this.clone(), inbox.clone(), folders.clone()).run()).await;
            this.claims.release(&uid);
            this.inboxes.lock().remove(&uid);
            this.statics_changed.notify_one();
        });
    }
}
