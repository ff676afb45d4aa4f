//! What the proxy serves. Addresses and numbers only, so that no user's text can reach nftables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    /// From the API's name for it.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "" | "TCP" => Some(Self::Tcp),
            "UDP" => Some(Self::Udp),
            "SCTP" => Some(Self::Sctp),
            _ => None,
        }
    }
}

pub fn port_number(port: i32) -> Option<u16> {
    u16::try_from(port).ok().filter(|port| *port != 0)
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

/// What a client connects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frontend {
    pub address: SocketAddr,
    pub protocol: Protocol,
}

/// Where a frontend's new connections go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backends {
    pub endpoints: BTreeSet<SocketAddr>,
    /// For how long a client keeps its endpoint after its latest connection.
    pub affinity_seconds: Option<u32>,
    /// With no endpoints, drop packets instead of refusing them.
    pub drop_if_empty: bool,
    /// In place of `endpoints`, for clients outside the cluster. They are on this node and see the client's address.
    pub for_outside: Option<BTreeSet<SocketAddr>>,
    /// The only clients that are served.
    pub sources: Option<Vec<IpNet>>,
}

impl Backends {
    pub fn leads_to(&self, endpoint: &SocketAddr) -> bool {
        self.all().any(|own| own == endpoint)
    }

    pub fn all(&self) -> impl Iterator<Item = &SocketAddr> {
        self.endpoints.iter().chain(self.for_outside.iter().flatten())
    }
}

pub type Ports = BTreeMap<Frontend, Backends>;

/// The new state of some frontends: `None` for one that is gone.
pub type Changes = BTreeMap<Frontend, Option<Backends>>;
