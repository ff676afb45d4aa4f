//! What the host's own network looks like.

use std::collections::BTreeSet;
use std::net::IpAddr;

use keelson_api::addresses::Family;
use rustix::thread::CapabilitySet;

use crate::config::{Ranges, Stack};
use crate::error::{Context, Error};
use crate::netlink::route::{Address, Link, Route, Rtnetlink};

/// Every link that we make is in this group ("keel" in ASCII), which is how we know them again.
pub const LINK_GROUP: u32 = 0x6b65_656c;

const ETHERNET_MTU: u32 = 1500;

/// The host's address: that of the default route, or else the first global one that is not on a
/// link of ours. Needs no privilege and does not wait.
pub fn node_address(family: Family) -> Result<IpAddr, Error> {
    let (_, address) = Host::read(&Rtnetlink::open()?)?.uplink(family).ok_or(Error::NoNodeAddress(family))?;
    Ok(address)
}

pub fn require_privilege() -> Result<(), Error> {
    let held = rustix::thread::capabilities(None).doing("read this process's capabilities")?.effective;
    if held.contains(CapabilitySet::NET_ADMIN | CapabilitySet::SYS_ADMIN) { Ok(()) } else { Err(Error::NotRoot) }
}

/// Sets `/proc/sys/net/{name}`, which belongs to the calling thread's network namespace.
pub fn set_sysctl(name: &str, value: &str) -> Result<(), Error> {
    let path = format!("/proc/sys/net/{name}");
    if std::fs::read_to_string(&path).is_ok_and(|current| current.trim() == value) {
        return Ok(());
    }
    std::fs::write(&path, value).doing(format_args!("set {path} to {value}"))
}

#[derive(Debug, Default)]
pub struct Host {
    pub links: Vec<Link>,
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
}

impl Host {
    pub fn read(netlink: &Rtnetlink) -> Result<Self, Error> {
        Ok(Self {
            links: netlink.links().doing("list the host's links")?,
            addresses: netlink.addresses().doing("list the host's addresses")?,
            routes: netlink.routes().doing("list the host's routes")?,
        })
    }

    fn link(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    fn foreign_addresses(&self) -> impl Iterator<Item = (&Link, &Address)> {
        let all = self.addresses.iter().filter_map(|address| Some((self.link(address.link)?, address)));
        all.filter(|(link, address)| address.global && !address.temporary && link.group != LINK_GROUP)
    }

    /// The link and address through which the host faces the world.
    fn uplink(&self, family: Family) -> Option<(u32, IpAddr)> {
        let defaults = self.routes.iter().filter(|route| route.to.prefix_len() == 0);
        let default = defaults.filter(|route| Family::of(route.to.addr()) == family).min_by_key(|route| route.metric);
        if let Some(&Route { link, source: Some(source), .. }) = default {
            return Some((link, source));
        }
        let candidates = self.foreign_addresses().filter(|(_, address)| Family::of(address.net.addr()) == family);
        let (link, address) = candidates.min_by_key(|(link, address)| {
            let route = default.filter(|route| route.link == link.index);
            let beside_gateway = route.and_then(|route| route.gateway).is_some_and(|ip| address.net.contains(&ip));
            (route.is_none(), !beside_gateway, !link.running)
        })?;
        Some((link.index, address.net.addr()))
    }

    /// Where node ports are served. CNI plugins put the gateway's address on links of their own, which does not count.
    pub fn outer_addresses(&self, stack: &Stack) -> BTreeSet<IpAddr> {
        let all = self.foreign_addresses().map(|(_, address)| address.net.addr());
        all.filter(|address| !stack.iter().any(|ranges| ranges.cluster.contains(address))).collect()
    }

    /// The smaller MTU of the way out and of the link with the node's address, so that pods' packets leave whole.
    pub fn mtu(&self, node_addresses: &[IpAddr]) -> u32 {
        let to_nodes = self.addresses.iter().filter(|own| node_addresses.contains(&own.net.addr())).map(|own| own.link);
        let links =
            to_nodes.chain(self.uplink(Family::V4).map(|(index, _)| index)).filter_map(|index| self.link(index));
        links.filter(|link| link.name != "lo").map(|link| link.mtu.min(u16::MAX.into())).min().unwrap_or(ETHERNET_MTU)
    }

    /// Refuses ranges that would take over a network that the host is on.
    pub fn check_free(&self, ranges: &Ranges) -> Result<(), Error> {
        let is_ours = |address: &Address| self.link(address.link).is_some_and(|link| link.group == LINK_GROUP);
        // Once the pod range is ours, CNI plugins give addresses from it to links of their own.
        let is_taken = self.addresses.iter().any(|own| is_ours(own) && own.net.addr() == ranges.gateway());
        let wanted = [(ranges.pods, "--cluster-cidr"), (ranges.services, "--service-cluster-ip-range")];
        for (range, flag) in wanted.into_iter().skip(is_taken.into()) {
            if let Some((link, address)) = self.foreign_addresses().find(|(_, own)| range.contains(&own.net.addr())) {
                return Err(Error::Config(format!(
                    "cannot use {range}: this host has the address {} on {}; choose another range with {flag}",
                    address.net, link.name
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Links: 1 is ours, 2 has no carrier, 3 and 4 are ordinary.
    fn host(addresses: &[(u32, &str)], routes: &[Route]) -> Host {
        let link = |index| Link {
            index,
            name: format!("eth{index}"),
            group: if index == 1 { LINK_GROUP } else { 0 },
            mtu: 1400 + index,
            running: index != 2,
            ..Link::default()
        };
        let address =
            |&(link, net): &(u32, &str)| Address { link, net: net.parse().unwrap(), global: true, temporary: false };
        Host {
            links: (1..=4).map(link).collect(),
            addresses: addresses.iter().map(address).collect(),
            routes: routes.into(),
        }
    }

    #[test]
    fn the_node_address_follows_the_best_default_route() {
        let addresses =
            [(1, "10.42.0.1/24"), (2, "172.17.0.1/16"), (3, "10.3.0.5/24"), (4, "10.4.0.5/24"), (4, "10.5.0.5/24")];
        let via =
            |link, gateway: &str, metric| Route { link, gateway: gateway.parse().ok(), metric, ..Route::default() };
        for (routes, address, mtu) in [
            (vec![], "10.3.0.5", 1403),
            (vec![via(4, "", 0)], "10.4.0.5", 1404),
            (vec![via(3, "10.3.0.1", 600), via(4, "10.5.0.1", 100)], "10.5.0.5", 1404),
            (vec![Route { source: "10.3.0.5".parse().ok(), ..via(4, "10.4.0.1", 0) }], "10.3.0.5", 1404),
        ] {
            let host = host(&addresses, &routes);
            assert_eq!((host.uplink(Family::V4).unwrap().1.to_string().as_str(), host.mtu(&[])), (address, mtu));
        }
        assert_eq!(host(&addresses[..1], &[]).uplink(Family::V4), None);
    }

    #[test]
    fn a_range_that_the_host_uses_is_refused() {
        let ranges = crate::config::tests::ranges();
        host(&[(1, "10.42.0.1/24"), (3, "10.0.0.5/8")], &[]).check_free(&ranges).unwrap();
        host(&[(1, "10.42.0.1/24"), (3, "10.42.0.1/32")], &[]).check_free(&ranges).unwrap();
        host(&[(3, "10.42.0.1/24")], &[]).check_free(&ranges).unwrap_err();
        let message = host(&[(3, "10.43.7.7/24")], &[]).check_free(&ranges).unwrap_err().to_string();
        assert!(
            message.contains("10.43.7.7/24 on eth3") && message.contains("--service-cluster-ip-range"),
            "{message}"
        );
    }
}
