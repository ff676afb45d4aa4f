//! Hears of changes that others make, so that nothing has to poll.

use std::io;

use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};
use netlink_sys::{AsyncSocket, AsyncSocketExt, TokioSocket};
use rustix::io::Errno;

use super::DATAGRAM;

/// `RTNLGRP_IPV4_IFADDR`, `RTNLGRP_IPV4_ROUTE`, and the same of IPv6.
const ADDRESSES_AND_ROUTES: [u32; 4] = [5, 7, 9, 11];
/// `NFNLGRP_NFTABLES`.
const NFTABLES: u32 = 7;
/// The low byte of a message's type: `NFT_MSG_DELTABLE`, `DELCHAIN`, `DELRULE`, `DELSET` and `DELSETELEM`.
const DELETIONS: [u8; 5] = [2, 5, 8, 11, 14];
/// `NFT_MSG_NEWCHAIN`, which also tells of a chain's new policy.
const NEW_CHAIN: u8 = 3;
const HEADER: usize = 16;

pub struct Monitor(TokioSocket);

/// A change to nftables that can stop packets.
#[derive(Debug, PartialEq)]
pub struct RuleChange<'a> {
    /// The process id, for a program that lets the kernel name its socket.
    pub sender: u32,
    pub table: &'a [u8],
}

impl Monitor {
    pub fn of_addresses_and_routes() -> io::Result<Self> {
        Self::open(NETLINK_ROUTE, &ADDRESSES_AND_ROUTES)
    }

    pub fn of_rules() -> io::Result<Self> {
        Self::open(NETLINK_NETFILTER, &[NFTABLES])
    }

    fn open(protocol: isize, groups: &[u32]) -> io::Result<Self> {
        let mut socket = TokioSocket::new(protocol)?;
        socket.socket_mut().bind_auto()?;
        groups.iter().try_for_each(|group| socket.socket_ref().add_membership(*group))?;
        Ok(Self(socket))
    }

    /// One datagram, or `None` if the kernel had no room for some.
    pub async fn next(&self) -> io::Result<Option<Vec<u8>>> {
        let mut datagram = Vec::with_capacity(DATAGRAM);
        match self.0.recv(&mut datagram).await {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => Ok(None),
            outcome => outcome.map(|()| Some(datagram)),
        }
    }
}

/// Each of these messages has four bytes of its own header, and then the table's name as its first attribute.
pub fn rule_changes(mut datagram: &[u8]) -> Vec<RuleChange<'_>> {
    let mut changes = Vec::new();
    while let Some(&[l0, l1, l2, l3, k0, k1, .., s0, s1, s2, s3]) = datagram.first_chunk::<HEADER>() {
        let length = (u32::from_ne_bytes([l0, l1, l2, l3]) as usize).max(HEADER);
        let [kind, _] = u16::from_ne_bytes([k0, k1]).to_le_bytes();
        let name = datagram.get(HEADER + 8..length).and_then(|rest| rest.split(|byte| *byte == 0).next());
        if let Some(table) = name.filter(|_| DELETIONS.contains(&kind) || kind == NEW_CHAIN) {
            changes.push(RuleChange { sender: u32::from_ne_bytes([s0, s1, s2, s3]), table });
        }
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    changes
}
