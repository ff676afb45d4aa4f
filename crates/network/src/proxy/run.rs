//! Feeds the Service table from the API.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;

use ipnet::Ipv4Net;
use keelson_api::core::v1::Service;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{ApiError, ObjectKey, Str, format_str};
use keelson_client::{Cache, Caches, Client, Index, Recorder, WorkQueue};
use parking_lot::Mutex;

use super::ports::{Changes, Frontend, Ports};
use super::service::{self, Wanted};
use super::table::ServiceTable;
use crate::{Error, NetworkConfig, blocking};

const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// Serves cluster IPs for as long as it is polled. Expects a started [`PodNetwork`](crate::PodNetwork).
///
/// Returns only if the first set of rules cannot be installed. Later failures are logged and retried.
pub async fn run_proxy(client: Client, caches: Caches, config: NetworkConfig) -> Result<Infallible, Error> {
    let (services, slices) = (caches.of::<Service>(), caches.of::<EndpointSlice>());
    // One key stands for all Services, so whatever changes during a transaction shares the next.
    let queue = WorkQueue::<()>::default();
    let changed = Arc::<Mutex<BTreeSet<ObjectKey>>>::default();
    let mark = {
        let (queue, changed) = (queue.clone(), changed.clone());
        move |key| {
            changed.lock().insert(key);
            queue.add(());
        }
    };
    services.on_change({
        let mark = mark.clone();
        move |old, new| new.or(old).into_iter().for_each(|service| mark(service.metadata.key()))
    });
    slices.on_change(move |old, new| old.into_iter().chain(new).filter_map(|slice| owner(slice)).for_each(&mark));

    // A table built from half of the picture would cut off what an earlier run still serves.
    services.synced().await;
    slices.synced().await;
    let proxy = Arc::new(Mutex::new(Proxy {
        table: ServiceTable::new(&config)?,
        range: config.ranges()?.services,
        recorder: Recorder::new(client, "service-proxy", &config.node_name),
        node_name: config.node_name,
        slices: slices.index("proxied-service", |slice| owner(slice).iter().map(|key| format_str!("{key}")).collect()),
        services,
        changed,
        claims: Claims::default(),
        warned: HashMap::new(),
    }));
    let sync = || {
        let proxy = proxy.clone();
        blocking(move || proxy.lock().sync())
    };
    sync().await?;
    let reconcile = |()| {
        let sync = sync();
        async { sync.await.map_err(ApiError::internal) }
    };
    queue.run("the Service proxy", 1, reconcile).await;
    std::future::pending().await
}

fn owner(slice: &EndpointSlice) -> Option<ObjectKey> {
    slice.metadata.labels.get(SERVICE_NAME_LABEL).map(|name| ObjectKey::new(&slice.metadata.namespace, name))
}

struct Proxy {
    node_name: String,
    range: Ipv4Net,
    services: Cache<Service>,
    slices: Index<EndpointSlice>,
    changed: Arc<Mutex<BTreeSet<ObjectKey>>>,
    claims: Claims,
    table: ServiceTable,
    recorder: Recorder,
    /// The UID of each Service that has been warned, and about what.
    warned: HashMap<ObjectKey, (Str, Vec<&'static str>)>,
}

impl Proxy {
    fn sync(&mut self) -> Result<(), Error> {
        let changed = std::mem::take(&mut *self.changed.lock());
        let mut changes = Changes::new();
        for key in changed {
            let service = self.services.get(&key);
            let wanted = service.as_ref().map_or_else(Wanted::default, |service| {
                service::wanted(service, &self.slices.get(&key.to_string()), &self.node_name, self.range)
            });
            match service {
                Some(service) if !wanted.not_served.is_empty() => self.warn_once(&service, wanted.not_served),
                _ => drop(self.warned.remove(&key)),
            }
            self.claims.replace(key, wanted.ports, &mut changes);
        }
        self.table.apply(changes)
    }

    fn warn_once(&mut self, service: &Service, not_served: Vec<&'static str>) {
        let message = format!("Keelson does not serve these yet, so they have no effect: {}", not_served.join(", "));
        let warning = (service.metadata.uid.clone(), not_served);
        if self.warned.insert(service.metadata.key(), warning.clone()) != Some(warning) {
            self.recorder.warning(service, "NotServed", message);
        }
    }
}

/// Which Service each frontend belongs to. A cluster IP can pass to a new Service before we have
/// looked at the deletion of the old one, which must then not take the frontend away.
#[derive(Default)]
struct Claims {
    frontends: HashMap<ObjectKey, Vec<Frontend>>,
    owners: HashMap<Frontend, ObjectKey>,
}

impl Claims {
    fn replace(&mut self, service: ObjectKey, ports: Ports, changes: &mut Changes) {
        for frontend in self.frontends.remove(&service).unwrap_or_default() {
            if self.owners.get(&frontend) == Some(&service) {
                self.owners.remove(&frontend);
                changes.insert(frontend, None);
            }
        }
        if !ports.is_empty() {
            self.frontends.insert(service.clone(), ports.keys().copied().collect());
        }
        for (frontend, backends) in ports {
            self.owners.insert(frontend, service.clone());
            changes.insert(frontend, Some(backends));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::{Backends, Protocol};

    #[test]
    fn a_late_deletion_leaves_a_reused_cluster_ip_alone() {
        let frontend = Frontend { address: "10.43.0.9:80".parse().unwrap(), protocol: Protocol::Tcp };
        let mut claims = Claims::default();
        let mut step = |name, exists: bool| {
            let (ports, mut changes) = (exists.then(|| (frontend, Backends::default())), Changes::new());
            claims.replace(ObjectKey::new("default", name), ports.into_iter().collect(), &mut changes);
            changes.remove(&frontend).map(|backends| backends.is_some())
        };
        let steps = [step("old", true), step("new", true), step("old", false), step("new", false)];
        assert_eq!(steps, [Some(true), Some(true), None, Some(false)]);
    }
}
