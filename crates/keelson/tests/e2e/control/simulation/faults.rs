//! The controllers and the scheduler as a process that sees the API late, loses requests and answers, and crashes.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use keelson_api::gates::FeatureGates;
use keelson_api::meta::v1::DeleteOptions;
use keelson_api::network_settings::{NetworkSettings, Routing};
use keelson_api::{ApiError, ApiResult, Object, Shared};
use keelson_client::remote::Connector;
use keelson_client::{Caches, Client, Discovered, Listing, Patch, Selection, Target, Transport, Watch, WatchEvent};
use keelson_scheduler::{Configuration, Registry};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::RwLock;
use tokio::time::sleep;

/// Each watch is late by up to one of these, so that the caches of different kinds disagree.
const LAGS_IN_MILLISECONDS: [u64; 4] = [0, 10, 60, 200];

/// It ends when this is dropped.
pub struct Process {
    faults: Arc<Faults>,
    runtime: Option<Runtime>,
}

struct Faults {
    rng: Mutex<Rng>,
    writes_left: AtomicI64,
    /// A crash waits for the writes that have been sent. Nothing could guard against one that lands after a restart.
    sending: RwLock<()>,
}

impl Process {
    pub fn start(kubeconfig: &Path, rng: Rng) -> Self {
        let faults = Arc::new(Faults { rng: rng.into(), writes_left: i64::MAX.into(), sending: RwLock::default() });
        let (server, shared) = (Connector::load(kubeconfig).unwrap(), faults.clone());
        let connect =
            move |name: &str| Client::new(Arc::new(Faulty { sound: server.client(name), faults: shared.clone() }));
        let config = keelson_controllers::Config {
            network: NetworkSettings {
                cluster_cidrs: vec!["10.42.0.0/16".parse().unwrap()],
                service_cidrs: vec!["10.43.0.0/16".parse().unwrap()],
                routing: Routing::Vxlan,
                other_dns: Vec::new(),
            },
            load_balancer: None,
            has_local_class: false,
            root_ca_pem: "unused".into(),
            signer: None,
            sign_token: Arc::new(|_, _| Err("unused".into())),
            node_monitor_grace_period: Duration::from_hours(24),
        };
        let setup = Registry::built_in(&FeatureGates::default()).build(&Configuration::default()).unwrap();
        let (runtime, caches) = (one_thread(), Caches::new(connect("caches")));
        runtime.spawn(keelson_scheduler::run(setup, Default::default(), connect("scheduler"), caches.clone()));
        runtime.spawn(keelson_controllers::run(config, connect, caches));
        Self { faults, runtime: Some(runtime) }
    }

    pub fn crash_after(&self, writes: i64) {
        self.faults.writes_left.store(writes, Ordering::Relaxed);
    }

    pub fn has_crashed(&self) -> bool {
        self.faults.writes_left.load(Ordering::Relaxed) < 0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _nothing_in_flight = self.faults.sending.blocking_write();
        drop(self.runtime.take());
    }
}

pub fn one_thread() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

struct Faulty {
    sound: Client,
    faults: Arc<Faults>,
}

impl Faulty {
    async fn write<T>(&self, target: Target<'_>, send: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
        let lost = |what| Err(ApiError::unavailable(format_args!("the {what} was lost")));
        // Events would be most of the writes, and nothing depends on them.
        if target.resource.kind == "Event" {
            return lost("event");
        }
        let mut rng = self.faults.rng.lock().unwrap().fork();
        sleep(Duration::from_millis(rng.u64(..10))).await;
        if self.faults.writes_left.fetch_sub(1, Ordering::Relaxed) <= 0 {
            return std::future::pending().await;
        }
        let _in_flight = self.faults.sending.read().await;
        match rng.u8(..100) {
            0..7 => lost("request"),
            7..14 => send.await.and(lost("answer")),
            _ => send.await,
        }
    }
}

#[async_trait]
impl Transport for Faulty {
    async fn get(&self, target: Target<'_>) -> ApiResult<Shared> {
        self.sound.transport().get(target).await
    }

    async fn list(&self, target: Target<'_>, selection: &Selection) -> ApiResult<Listing> {
        self.sound.transport().list(target, selection).await
    }

    async fn watch(&self, target: Target<'_>, selection: &Selection, revision: u64) -> ApiResult<Box<dyn Watch>> {
        let mut rng = self.faults.rng.lock().unwrap().fork();
        let sound = self.sound.transport().watch(target, selection, revision).await?;
        Ok(Box::new(Late { sound, held: VecDeque::new(), lag: rng.choice(LAGS_IN_MILLISECONDS).unwrap(), rng }))
    }

    async fn create(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        self.write(target, self.sound.transport().create(target, object)).await
    }

    async fn update(&self, target: Target<'_>, object: Box<dyn Object>) -> ApiResult<Shared> {
        self.write(target, self.sound.transport().update(target, object)).await
    }

    async fn patch(&self, target: Target<'_>, patch: Patch) -> ApiResult<Shared> {
        self.write(target, self.sound.transport().patch(target, patch)).await
    }

    async fn delete(&self, target: Target<'_>, options: DeleteOptions) -> ApiResult<Option<Shared>> {
        self.write(target, self.sound.transport().delete(target, options)).await
    }

    async fn discover(&self) -> ApiResult<Vec<Discovered>> {
        self.sound.transport().discover().await
    }
}

struct Late {
    sound: Box<dyn Watch>,
    held: VecDeque<WatchEvent>,
    lag: u64,
    rng: Rng,
}

#[async_trait]
impl Watch for Late {
    async fn next(&mut self) -> ApiResult<Vec<WatchEvent>> {
        if self.held.is_empty() {
            self.held.extend(self.sound.next().await?);
        }
        sleep(Duration::from_millis(self.rng.u64(..=self.lag))).await;
        if self.rng.u8(..25) == 0 {
            return Err(ApiError::new(410, "Expired", "the watch must start from a new list"));
        }
        Ok(self.held.drain(..self.rng.usize(1..16).min(self.held.len())).collect())
    }
}
