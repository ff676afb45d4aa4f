//! Runs the parts of the network that follow the API, and repairs what others do to them.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use keelson_api::addresses::Family;
use keelson_api::core::v1::Pod;
use keelson_client::{Cache, Caches, Recorder};

use crate::error::{Context, Error};
use crate::netlink::monitor::{Monitor, rule_changes};
use crate::policy::Policies;
use crate::upkeep::{Causes, Surroundings, Upkeep};
use crate::{NetworkConfig, PodNetwork, blocking, firewall, nft, peers, pods, proxy};

/// Services, host ports, the ways to other nodes, and NetworkPolicies.
pub struct ClusterNetwork {
    around: Surroundings,
    policies: Arc<Policies>,
    mtu: u32,
}

impl ClusterNetwork {
    /// `pods` are those of this node.
    pub fn new(
        config: NetworkConfig,
        network: &PodNetwork,
        caches: Caches,
        pods: Cache<Pod>,
        recorder: Recorder,
    ) -> Result<Self, Error> {
        let around = Surroundings { stack: config.stack()?, config, caches, pods, recorder };
        Ok(Self { policies: Policies::new(&around), around, mtu: network.mtu() })
    }

    /// Returns once NetworkPolicies apply to the pod's addresses. Nothing may run in the pod before that.
    pub async fn cover(&self, pod: Arc<Pod>, addresses: &[IpAddr]) -> Result<(), Error> {
        self.policies.cover(pod, addresses).await
    }

    /// Returns only if the first set of rules cannot be installed. Later failures are logged and retried.
    pub async fn run(&self) -> Result<Infallible, Error> {
        let (stack, routing) = (self.around.stack, self.around.config.routing);
        let [services, routes, policies, basics, openings]: [Upkeep; 5] = Default::default();
        let host = Monitor::of_addresses_and_routes().doing("follow the host's addresses")?;
        let rules = Monitor::of_rules().doing("follow the host's rules")?;
        // `PodNetwork` has just installed them.
        let mut is_fresh = true;
        let restore_basics =
            move |_| if std::mem::take(&mut is_fresh) { Ok(()) } else { nft::apply(&pods::rules::script(&stack)) };
        let open_firewall = move |_| {
            // It is not ours, and may be beyond our nft or locked by its owner.
            firewall::open(&stack, routing)
                .inspect_err(|error| tracing::warn!("cannot open the host's firewall to pods: {error}"))
                .or(Ok(()))
        };
        let (on_host, on_rules) = ([&services, &routes], [&basics, &services, &routes, &policies]);
        tokio::select! {
            failure = proxy::run(&self.around, &services) => failure,
            failure = peers::run(&self.around, &routes, self.mtu) => failure,
            failure = self.policies.run(&policies) => failure,
            failure = basics.run("the pod network's rules", restore_basics) => failure,
            failure = openings.run("the host's firewall", open_firewall) => failure,
            failure = follow_host(host, &on_host) => failure,
            failure = follow_rules(rules, &on_rules, &openings) => failure,
        }
    }
}

async fn follow_host(monitor: Monitor, parts: &[&Upkeep]) -> Result<Infallible, Error> {
    loop {
        monitor.next().await.doing("follow the host's addresses")?;
        parts.iter().for_each(|part| part.wake_for(Causes { host_changed: true, ..Causes::default() }));
    }
}

async fn follow_rules(monitor: Monitor, parts: &[&Upkeep], firewall: &Upkeep) -> Result<Infallible, Error> {
    loop {
        let (is_foreign, is_damaged) = match monitor.next().await.doing("follow the host's rules")? {
            Some(datagram) => {
                let mut changes = rule_changes(&datagram);
                changes.retain(|change| !nft::was_run_by_us(change.sender));
                (!changes.is_empty(), changes.iter().any(|change| change.table.starts_with(nft::PREFIX.as_bytes())))
            }
            // Our own large transactions overflow the socket too, so rebuilding blindly would never end.
            None => (true, !blocking(|| Ok(services_have_rules())).await?),
        };
        if is_foreign {
            firewall.wake();
        }
        if is_damaged {
            tracing::debug!("another program has changed our nftables rules, which are being restored");
            parts.iter().for_each(|part| part.wake_for(Causes { rules_damaged: true, ..Causes::default() }));
        }
    }
}

fn services_have_rules() -> bool {
    let chain = nft::list(&format!("chain {} prerouting", proxy::table(Family::V4)));
    chain.is_ok_and(|json| String::from_utf8_lossy(&json).contains("@frontends"))
}
