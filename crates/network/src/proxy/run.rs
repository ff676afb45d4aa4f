//! Feeds the Service tables from the API.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use keelson_api::addresses::{Family, NODE_DNS_PORT, cluster_dns};
use keelson_api::core::v1::{Node, Pod, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{ObjectKey, Str};
use keelson_client::{Cache, Index, Recorder};
use parking_lot::Mutex;

use super::claims::{Claim, Claimant, Claims, Right};
use super::health::HealthChecks;
use super::host_ports;
use super::ports::{Backends, Changes, Frontend, Protocol};
use super::service::{self, Here, Wanted};
use super::table::ServiceTable;
use crate::Error;
use crate::host::Host;
use crate::netlink::route::Rtnetlink;
use crate::upkeep::{Causes, Surroundings, Upkeep};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

pub async fn run(around: &Surroundings, upkeep: &Upkeep) -> Result<Infallible, Error> {
    let (services, slices) = (around.caches.of::<Service>(), around.caches.of::<EndpointSlice>());
    let (pods, nodes) = (around.pods.clone(), around.caches.of::<Node>());
    let changed = Arc::<Mutex<BTreeSet<Claimant>>>::default();
    let mark = {
        let (upkeep, changed) = (upkeep.clone(), changed.clone());
        move |claimant| {
            changed.lock().insert(claimant);
            upkeep.wake();
        }
    };
    services.on_change({
        let mark = mark.clone();
        move |old, new| new.or(old).into_iter().for_each(|service| mark(Claimant::Service(service.metadata.key())))
    });
    pods.on_change({
        let mark = mark.clone();
        move |old, new| {
            new.or(old)
                .filter(|pod| host_ports::has_any(pod))
                .into_iter()
                .for_each(|pod| mark(Claimant::Pod(pod.metadata.key())))
        }
    });
    nodes.on_change({
        let upkeep = upkeep.clone();
        move |old, new| {
            if old.and_then(|node| zone(node)) != new.and_then(|node| zone(node)) {
                upkeep.wake();
            }
        }
    });
    if around.config.serves_dns {
        mark(Claimant::Dns);
    }
    slices.on_change(move |old, new| {
        old.into_iter().chain(new).filter_map(|slice| slice.service()).map(Claimant::Service).for_each(&mark);
    });

    // A table built from half of the picture would cut off what an earlier run still serves.
    tokio::join!(services.synced(), slices.synced(), pods.synced(), nodes.synced());
    let stack = around.stack;
    let mut proxy = Proxy {
        tables: stack.iter().map(|ranges| (ranges.family(), ServiceTable::new(*ranges))).collect(),
        here: Here { node: around.config.node_name.as_str().into(), zone: None, addresses: BTreeSet::new(), stack },
        recorder: around.recorder.clone(),
        slices: slices.index("service", EndpointSlice::service_index),
        services,
        pods,
        nodes,
        changed,
        claims: Claims::default(),
        health: HealthChecks::new(stack.v6.is_some()),
        warned: HashMap::new(),
    };
    upkeep.run("the Service proxy", move |causes| proxy.sync(causes)).await
}

fn zone(node: &Node) -> Option<Str> {
    node.metadata.labels.get(ZONE_LABEL).cloned()
}

struct Proxy {
    here: Here,
    services: Cache<Service>,
    slices: Index<EndpointSlice>,
    pods: Cache<Pod>,
    nodes: Cache<Node>,
    changed: Arc<Mutex<BTreeSet<Claimant>>>,
    claims: Claims,
    tables: Vec<(Family, ServiceTable)>,
    health: HealthChecks,
    recorder: Recorder,
    /// The UID of each Service that has been warned, and about what.
    warned: HashMap<ObjectKey, (Str, String)>,
}

impl Proxy {
    fn sync(&mut self, causes: Causes) -> Result<(), Error> {
        self.look_around(causes)?;
        let changed = std::mem::take(&mut *self.changed.lock());
        let mut changes = Changes::new();
        for claimant in changed {
            let claims = match &claimant {
                Claimant::Dns => self.dns_claims(),
                Claimant::Service(key) => self.service_claims(key),
                Claimant::Pod(key) => {
                    self.pods.get(key).map(|pod| host_ports::claims(&pod, &self.here.addresses)).unwrap_or_default()
                }
            };
            self.claims.replace(&claimant, claims, &mut changes);
        }
        let mut outcome = Ok(());
        for (family, table) in &mut self.tables {
            if causes.rules_damaged {
                table.distrust();
            }
            let own = changes.extract_if(.., |frontend, _| Family::of(frontend.address.ip()) == *family);
            outcome = outcome.and(table.apply(own.collect()));
        }
        outcome
    }

    /// Any claim may depend on the host's addresses or on its zone.
    fn look_around(&mut self, causes: Causes) -> Result<(), Error> {
        let zone = self.nodes.get(&ObjectKey::new("", &self.here.node)).and_then(|node| zone(&node));
        let addresses = match causes.host_changed {
            true => Host::read(&Rtnetlink::open()?)?.outer_addresses(&self.here.stack),
            false => self.here.addresses.clone(),
        };
        if (&zone, &addresses) != (&self.here.zone, &self.here.addresses) {
            (self.here.zone, self.here.addresses) = (zone, addresses);
            let services = self.services.all().into_iter().map(|service| Claimant::Service(service.metadata.key()));
            let pods = self.pods.all().into_iter().map(|pod| Claimant::Pod(pod.metadata.key()));
            self.changed.lock().extend(services.chain(pods));
        }
        Ok(())
    }

    fn dns_claims(&self) -> Vec<Claim> {
        let ranges = self.here.stack.v4;
        let endpoints = BTreeSet::from([SocketAddr::new(ranges.gateway(), NODE_DNS_PORT)]);
        let claim = |protocol| Claim {
            frontend: Frontend { address: SocketAddr::new(cluster_dns(ranges.services), 53), protocol },
            right: Right::BuiltIn,
            backends: Backends { endpoints: endpoints.clone(), ..Backends::default() },
        };
        vec![claim(Protocol::Tcp), claim(Protocol::Udp)]
    }

    fn service_claims(&mut self, key: &ObjectKey) -> Vec<Claim> {
        let service = self.services.get(key);
        let wanted = service.as_ref().map_or_else(Wanted::default, |service| {
            service::wanted(service, &self.slices.get(&key.to_string()), &self.here)
        });
        let fault = match (self.health.set(key, wanted.health_check), wanted.stray_cluster_ips.first()) {
            (_, Some(ip)) => {
                Some(format!("its cluster IP {ip} is outside the ranges of Services that the node serves"))
            }
            (Err(error), _) => Some(format!("the node cannot listen on its health check port: {error}")),
            _ => None,
        };
        match service.zip(fault) {
            Some((service, fault)) => self.warn_once(&service, fault),
            None => drop(self.warned.remove(key)),
        }
        wanted.claims
    }

    fn warn_once(&mut self, service: &Service, fault: String) {
        let message = format!("Node {} does not serve all of this Service: {fault}", self.here.node);
        let warning = (service.metadata.uid.clone(), fault);
        if self.warned.insert(service.metadata.key(), warning.clone()) != Some(warning) {
            self.recorder.warning(service, "NotServed", message);
        }
    }
}
