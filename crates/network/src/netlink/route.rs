//! Links, addresses, routes and neighbours, as plain values.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::Socket;
use crate::error::{Context, Error};

/// Marks the routes that we make ("k" in ASCII), so that we know them again on any link.
const OUR_PROTOCOL: RouteProtocol = RouteProtocol::Other(107);

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub alias: String,
    pub group: u32,
    pub mtu: u32,
    /// Up, with a carrier that the kernel has acted on.
    pub running: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub link: u32,
    pub net: IpNet,
    pub global: bool,
    /// An IPv6 address that the host will drop for privacy.
    pub temporary: bool,
}

/// A unicast route of the main table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    pub to: IpNet,
    /// 0 leaves it to the kernel to find the gateway's link.
    pub link: u32,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub metric: u32,
    /// Set on a route that was read and that we made.
    pub ours: bool,
}

/// An entry that never expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Neighbour {
    /// The MAC address of a next hop.
    Hop(IpAddr, [u8; 6]),
    /// The host at the far end of a tunnel, behind which a MAC address is.
    TunnelEnd(IpAddr, [u8; 6]),
}

pub struct Rtnetlink(Socket);

impl Rtnetlink {
    pub fn open() -> Result<Self, Error> {
        Socket::open(NETLINK_ROUTE).map(Self).doing("open a netlink socket")
    }

    fn send(&self, message: Message, flags: u16) -> io::Result<()> {
        self.0.request(message, flags, drop)
    }

    fn query<T>(&self, message: Message, flags: u16, read: impl Fn(Message) -> Option<T>) -> io::Result<Vec<T>> {
        let mut found = Vec::new();
        self.0.request(message, flags, |reply| found.extend(read(reply)))?;
        Ok(found)
    }

    pub fn links(&self) -> io::Result<Vec<Link>> {
        self.query(Message::GetLink(LinkMessage::default()), NLM_F_DUMP, read_link)
    }

    pub fn link(&self, name: &str) -> io::Result<Link> {
        let mut found = self.query(Message::GetLink(named(name, [])), 0, read_link)?;
        found.pop().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn add_link(&self, link: LinkMessage) -> io::Result<()> {
        self.send(Message::NewLink(link), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn change_link(&self, link: LinkMessage) -> io::Result<()> {
        self.send(Message::NewLink(link), 0)
    }

    /// Waits for RCU: tens of milliseconds.
    pub fn delete_link(&self, name: &str) -> io::Result<()> {
        self.send(Message::DelLink(named(name, [])), 0)
    }

    /// Waits for RCU once, however many links the group has.
    pub fn delete_link_group(&self, group: u32) -> io::Result<()> {
        let mut links = LinkMessage::default();
        links.attributes.push(LinkAttribute::Group(group));
        self.send(Message::DelLink(links), 0)
    }

    pub fn addresses(&self) -> io::Result<Vec<Address>> {
        self.query(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP, read_address)
    }

    pub fn add_address(&self, link: u32, net: IpNet) -> io::Result<()> {
        self.send(Message::NewAddress(address_message(link, net)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn delete_address(&self, link: u32, net: IpNet) -> io::Result<()> {
        self.send(Message::DelAddress(address_message(link, net)), 0)
    }

    pub fn routes(&self) -> io::Result<Vec<Route>> {
        self.query(Message::GetRoute(RouteMessage::default()), NLM_F_DUMP, read_route)
    }

    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        self.send(Message::NewRoute(route_message(route)), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn delete_route(&self, route: &Route) -> io::Result<()> {
        self.send(Message::DelRoute(route_message(route)), 0)
    }

    pub fn neighbours(&self, link: u32) -> io::Result<Vec<Neighbour>> {
        let mut found = Vec::new();
        for family in [AddressFamily::Unspec, AddressFamily::Bridge] {
            let mut all = NeighbourMessage::default();
            all.header.family = family;
            found.extend(self.query(Message::GetNeighbour(all), NLM_F_DUMP, |reply| read_neighbour(reply, link))?);
        }
        Ok(found)
    }

    pub fn add_neighbour(&self, link: u32, neighbour: Neighbour) -> io::Result<()> {
        self.send(Message::NewNeighbour(neighbour_message(link, neighbour)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn delete_neighbour(&self, link: u32, neighbour: Neighbour) -> io::Result<()> {
        self.send(Message::DelNeighbour(neighbour_message(link, neighbour)), 0)
    }
}

/// A message about the link called `name`.
pub fn named(name: &str, attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.to_owned()));
    link.attributes.extend(attributes);
    link
}

/// Makes the message also bring its link up.
pub fn up(mut link: LinkMessage) -> LinkMessage {
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    link
}

fn family_of(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn address_message(link: u32, net: IpNet) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = family_of(net.addr());
    message.header.index = link;
    message.header.prefix_len = net.prefix_len();
    if net.addr().is_ipv6() {
        // We know that it is free, and asking the link would take a second.
        message.header.flags = AddressHeaderFlags::Nodad;
    }
    message.attributes = vec![AddressAttribute::Local(net.addr()), AddressAttribute::Address(net.addr())];
    message
}

fn route_message(route: &Route) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = family_of(route.to.addr());
    message.header.destination_prefix_length = route.to.prefix_len();
    message.header.table = RouteHeader::RT_TABLE_MAIN;
    message.header.protocol = OUR_PROTOCOL;
    message.header.kind = RouteType::Unicast;
    message.attributes = vec![
        RouteAttribute::Destination(route.to.addr().into()),
        RouteAttribute::Oif(route.link),
        RouteAttribute::Priority(route.metric),
    ];
    message.attributes.extend(route.source.map(|source| RouteAttribute::PrefSource(source.into())));
    message.attributes.extend(route.gateway.map(|gateway| RouteAttribute::Gateway(gateway.into())));
    match route.gateway {
        Some(IpAddr::V4(_)) if route.link != 0 => message.header.flags = RouteFlags::Onlink,
        Some(_) => {}
        None => message.header.scope = RouteScope::Link,
    }
    message
}

fn neighbour_message(link: u32, neighbour: Neighbour) -> NeighbourMessage {
    let mut message = NeighbourMessage::default();
    let (Neighbour::Hop(address, mac) | Neighbour::TunnelEnd(address, mac)) = neighbour;
    (message.header.family, message.header.flags) = match neighbour {
        Neighbour::Hop(..) => (family_of(address), NeighbourFlags::empty()),
        Neighbour::TunnelEnd(..) => (AddressFamily::Bridge, NeighbourFlags::Own),
    };
    message.header.ifindex = link;
    message.header.state = NeighbourState::Permanent;
    let address = match address {
        IpAddr::V4(address) => NeighbourAddress::Inet(address),
        IpAddr::V6(address) => NeighbourAddress::Inet6(address),
    };
    message.attributes =
        vec![NeighbourAttribute::Destination(address), NeighbourAttribute::LinkLayerAddress(mac.into())];
    message
}

fn read_neighbour(message: Message, link: u32) -> Option<Neighbour> {
    let Message::NewNeighbour(NeighbourMessage { header, attributes, .. }) = message else { return None };
    if header.ifindex != link || header.state != NeighbourState::Permanent {
        return None;
    }
    let (mut address, mut mac): (Option<IpAddr>, Option<[u8; 6]>) = (None, None);
    for attribute in attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(to)) => address = Some(to.into()),
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(to)) => address = Some(to.into()),
            NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                address = <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from);
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.try_into().ok(),
            _ => {}
        }
    }
    let kind = if header.family == AddressFamily::Bridge { Neighbour::TunnelEnd } else { Neighbour::Hop };
    Some(kind(address?, mac?))
}

fn read_link(message: Message) -> Option<Link> {
    let Message::NewLink(message) = message else { return None };
    let running = message.header.flags.contains(LinkFlags::Running);
    let mut link = Link { index: message.header.index, running, ..Link::default() };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::IfAlias(alias) => link.alias = alias,
            LinkAttribute::Group(group) => link.group = group,
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            _ => {}
        }
    }
    Some(link)
}

fn read_address(message: Message) -> Option<Address> {
    let Message::NewAddress(AddressMessage { header, attributes, .. }) = message else { return None };
    // Where an address has a peer, `Address` is the peer's and `Local` is ours.
    let (mut local, mut address) = (None, None);
    for attribute in attributes {
        match attribute {
            AddressAttribute::Local(ip) => local = Some(ip),
            AddressAttribute::Address(ip) => address = Some(ip),
            _ => {}
        }
    }
    let net = IpNet::new(local.or(address)?, header.prefix_len).ok()?;
    let temporary = net.addr().is_ipv6() && header.flags.contains(AddressHeaderFlags::Secondary);
    Some(Address { link: header.index, net, global: header.scope == AddressScope::Universe, temporary })
}

fn read_route(message: Message) -> Option<Route> {
    let Message::NewRoute(RouteMessage { header, attributes, .. }) = message else { return None };
    if header.table != RouteHeader::RT_TABLE_MAIN || header.kind != RouteType::Unicast {
        return None;
    }
    let everywhere = match header.address_family {
        AddressFamily::Inet => IpNet::V4(Default::default()),
        AddressFamily::Inet6 => IpNet::V6(Default::default()),
        _ => return None,
    };
    let ip = |address| match address {
        RouteAddress::Inet(address) => Some(IpAddr::V4(address)),
        RouteAddress::Inet6(address) => Some(IpAddr::V6(address)),
        _ => None,
    };
    let mut route = Route { to: everywhere, ours: header.protocol == OUR_PROTOCOL, ..Route::default() };
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(to) => route.to = IpNet::new(ip(to)?, header.destination_prefix_length).ok()?,
            RouteAttribute::Oif(link) => route.link = link,
            RouteAttribute::MultiPath(hops) => route.link = hops.first()?.interface_index,
            RouteAttribute::Gateway(gateway) => route.gateway = ip(gateway),
            RouteAttribute::PrefSource(source) => route.source = ip(source),
            RouteAttribute::Priority(metric) => route.metric = metric,
            _ => {}
        }
    }
    Some(route)
}
