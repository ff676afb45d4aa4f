//! Keeps the kernel in step with the service ports.

use std::collections::BTreeSet;
use std::net::SocketAddrV4;

use super::plan::{self, Pickers};
use super::ports::{Changes, Frontend, Ports, Protocol};
use crate::config::Ranges;
use crate::error::{Context, Error};
use crate::netlink::conntrack::forget_udp_flows;
use crate::{NetworkConfig, nft};

/// The nftables table that serves cluster IPs. Dropping it leaves the rules at work.
pub struct ServiceTable {
    ranges: Ranges,
    ports: Ports,
    /// `None` while we do not know what the kernel holds: at first, and after a failure.
    pickers: Option<Pickers>,
}

impl ServiceTable {
    /// Touches nothing: an earlier run's rules serve until the first [`apply`](Self::apply).
    pub fn new(config: &NetworkConfig) -> Result<Self, Error> {
        Ok(Self { ranges: config.ranges()?, ports: Ports::new(), pickers: None })
    }

    /// Applies `changes` in one transaction, blocking until the kernel has them.
    ///
    /// The first call replaces the whole table, so it must name every port. Changes are remembered
    /// even on failure, and the next call, with or without more, tries again.
    pub fn apply(&mut self, changes: Changes) -> Result<(), Error> {
        let (mut previous, mut desired) = (Ports::new(), Ports::new());
        for (frontend, backends) in changes {
            if self.ports.get(&frontend) != backends.as_ref() {
                previous.extend(self.ports.remove_entry(&frontend));
                desired.extend(backends.map(|backends| (frontend, backends)));
            }
        }
        self.ports.extend(desired.clone());

        let Some(mut pickers) = self.pickers.take() else { return self.rebuild() };
        let transaction = plan::update(&self.ranges, &pickers, &previous, &desired);
        if !transaction.script.is_empty()
            && let Err(error) = nft::apply(&transaction.script)
        {
            tracing::warn!(%error, "rebuilding the Services' rules, which something else may have changed");
            return self.rebuild();
        }
        let shrunk = udp_ports_that_lost_endpoints(&previous, &desired);
        if !shrunk.is_empty() {
            self.forget_stale_flows(|address| shrunk.contains(&address))?;
        }
        pickers.extend(transaction.new_pickers);
        self.pickers = Some(pickers);
        Ok(())
    }

    fn rebuild(&mut self) -> Result<(), Error> {
        let transaction = plan::rebuild(&self.ranges, &self.ports);
        nft::apply(&transaction.script)?;
        self.forget_stale_flows(|address| self.ranges.services.contains(address.ip()))?;
        self.pickers = Some(transaction.new_pickers);
        Ok(())
    }

    /// UDP has no close, so a client that keeps sending would follow a departed endpoint for ever.
    fn forget_stale_flows(&self, concerns: impl Fn(SocketAddrV4) -> bool) -> Result<(), Error> {
        forget_udp_flows(|address, endpoint| {
            let backends = self.ports.get(&Frontend { address, protocol: Protocol::Udp });
            concerns(address) && !backends.is_some_and(|backends| backends.endpoints.contains(&endpoint))
        })
        .doing("clear stale UDP flows (this needs the kernel module nf_conntrack_netlink)")
    }
}

/// Gaining endpoints leaves nothing stale, because refused and dropped packets are never tracked.
fn udp_ports_that_lost_endpoints(previous: &Ports, desired: &Ports) -> BTreeSet<SocketAddrV4> {
    let lost = previous.iter().filter(|(frontend, old)| {
        let kept = |endpoint| desired.get(frontend).is_some_and(|new| new.endpoints.contains(endpoint));
        frontend.protocol == Protocol::Udp && !old.endpoints.iter().all(kept)
    });
    lost.map(|(frontend, _)| frontend.address).collect()
}
