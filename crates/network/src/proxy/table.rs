//! Keeps the kernel in step with the service ports.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::plan::{self, Pickers};
use super::ports::{Changes, Frontend, Ports, Protocol};
use crate::config::Ranges;
use crate::error::{Context, Error};
use crate::netlink::conntrack::forget_udp_flows;
use crate::nft;

/// The nftables table that serves the frontends of one family. Dropping it leaves the rules at work.
pub struct ServiceTable {
    ranges: Ranges,
    ports: Ports,
    /// `None` while we do not know what the kernel holds: at first, and after a failure.
    pickers: Option<Pickers>,
}

impl ServiceTable {
    /// Touches nothing: an earlier run's rules serve until the first [`apply`](Self::apply).
    pub fn new(ranges: Ranges) -> Self {
        Self { ranges, ports: Ports::new(), pickers: None }
    }

    /// Makes the next [`apply`](Self::apply) replace the whole table.
    pub fn distrust(&mut self) {
        self.pickers = None;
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
        let suspect = self.udp_ports_with_stale_flows(&previous, &desired);
        if !suspect.is_empty() {
            self.forget_stale_flows(|address| suspect.contains(&address))?;
        }
        pickers.extend(transaction.new_pickers);
        self.pickers = Some(pickers);
        Ok(())
    }

    fn rebuild(&mut self) -> Result<(), Error> {
        let transaction = plan::rebuild(&self.ranges, &self.ports);
        nft::apply(&transaction.script)?;
        let is_served = |address| self.ports.contains_key(&Frontend { address, protocol: Protocol::Udp });
        self.forget_stale_flows(|address| self.ranges.services.contains(&address.ip()) || is_served(address))?;
        self.pickers = Some(transaction.new_pickers);
        Ok(())
    }

    /// UDP has no close, so a client that keeps sending would follow a departed endpoint for ever.
    fn forget_stale_flows(&self, concerns: impl Fn(SocketAddr) -> bool) -> Result<(), Error> {
        forget_udp_flows(self.ranges.family(), |address, endpoint| {
            let backends = self.ports.get(&Frontend { address, protocol: Protocol::Udp });
            concerns(address) && !backends.is_some_and(|backends| backends.leads_to(&endpoint))
        })
        .doing("clear stale UDP flows (this needs the kernel module nf_conntrack_netlink)")
    }

    /// Those that lost an endpoint, and new ones whose flows went to the host itself until now. Packets that were
    /// refused or dropped are never tracked, which covers all cluster IPs.
    fn udp_ports_with_stale_flows(&self, previous: &Ports, desired: &Ports) -> BTreeSet<SocketAddr> {
        let kept = |frontend, endpoint| desired.get(frontend).is_some_and(|new| new.leads_to(endpoint));
        let shrunk = previous.iter().filter(|(frontend, old)| !old.all().all(|endpoint| kept(*frontend, endpoint)));
        let taken_over = desired
            .iter()
            .filter(|(new, _)| !previous.contains_key(new) && !self.ranges.services.contains(&new.address.ip()));
        let all = shrunk.chain(taken_over).map(|(frontend, _)| frontend);
        all.filter(|frontend| frontend.protocol == Protocol::Udp).map(|frontend| frontend.address).collect()
    }
}
