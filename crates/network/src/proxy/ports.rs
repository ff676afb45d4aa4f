//! What the proxy serves. Addresses and numbers only, so that no user's text can reach nftables.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddrV4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}

/// What a client connects to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frontend {
    pub address: SocketAddrV4,
    pub protocol: Protocol,
}

/// Where a frontend's new connections go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backends {
    pub endpoints: BTreeSet<SocketAddrV4>,
    /// For how long a client keeps its endpoint after its latest connection.
    pub affinity_seconds: Option<u32>,
    /// With no endpoints, drop packets instead of refusing them.
    pub drop_if_empty: bool,
}

pub type Ports = BTreeMap<Frontend, Backends>;

/// The new state of some frontends: `None` for one that is gone.
pub type Changes = BTreeMap<Frontend, Option<Backends>>;
