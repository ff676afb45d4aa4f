//! The kernel's table of tracked connections.

use std::io;
use std::net::SocketAddr;

use keelson_api::addresses::Family;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_netfilter::conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Tuple};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use netlink_sys::protocols::NETLINK_NETFILTER;
use rustix::io::Errno;

use super::Socket;
use crate::error::allow;

/// Forgets each UDP flow for which `is_stale(address asked for, address that answers)` holds.
pub fn forget_udp_flows(family: Family, is_stale: impl Fn(SocketAddr, SocketAddr) -> bool) -> io::Result<()> {
    let socket = Socket::open(NETLINK_NETFILTER)?;
    let mut stale = Vec::new();
    socket.request(message(family, ConntrackMessage::Get(Vec::new())), NLM_F_DUMP, |flow| {
        let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = flow.inner else { return };
        let (mut original, mut reply) = (Vec::new(), Vec::new());
        for attribute in attributes {
            match attribute {
                ConntrackAttribute::CtaTupleOrig(tuple) => original = tuple,
                ConntrackAttribute::CtaTupleReply(tuple) => reply = tuple,
                _ => {}
            }
        }
        if let (Some((_, asked)), Some((answering, _))) = (udp_ends(&original), udp_ends(&reply))
            && is_stale(asked, answering)
        {
            stale.push(original);
        }
    })?;
    stale.into_iter().try_for_each(|tuple| {
        let delete = ConntrackMessage::Delete(vec![ConntrackAttribute::CtaTupleOrig(tuple)]);
        allow(Errno::NOENT, socket.request(message(family, delete), 0, drop))
    })
}

fn message(family: Family, inner: ConntrackMessage) -> NetfilterMessage {
    let family = if family == Family::V4 { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
    NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), inner)
}

/// The source and destination of a tuple, if it is UDP.
fn udp_ends(tuple: &[Tuple]) -> Option<(SocketAddr, SocketAddr)> {
    use {IPTuple::*, ProtoTuple::DestinationPort, ProtoTuple::SourcePort};
    let [Tuple::Ip(addresses), Tuple::Proto(ports), ..] = tuple else { return None };
    match (addresses.as_slice(), ports.as_slice()) {
        (
            [SourceAddress(from), DestinationAddress(to)],
            [ProtoTuple::Protocol(Protocol::Udp), SourcePort(from_port), DestinationPort(to_port)],
        ) => Some((SocketAddr::new(*from, *from_port), SocketAddr::new(*to, *to_port))),
        _ => None,
    }
}
