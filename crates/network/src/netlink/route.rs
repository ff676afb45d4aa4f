//! Links, IPv4 addresses and routes, as plain values.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::address::{AddressAttribute, AddressMessage, AddressScope};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::Socket;
use crate::error::{Context, Error};

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub group: u32,
    pub mtu: u32,
    /// Up, with a carrier that the kernel has acted on.
    pub running: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub link: u32,
    pub net: Ipv4Net,
    pub global: bool,
}

/// A unicast route of the main table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    pub to: Ipv4Net,
    pub link: u32,
    pub gateway: Option<Ipv4Addr>,
    pub source: Option<Ipv4Addr>,
    pub metric: u32,
}

pub struct Rtnetlink(Socket);

impl Rtnetlink {
    pub fn open() -> Result<Self, Error> {
        Socket::open(NETLINK_ROUTE).map(Self).doing("open a netlink socket")
    }

    fn send(&self, message: Message, flags: u16) -> io::Result<()> {
        self.0.request(message, flags, drop)
    }

    fn query<T>(&self, message: Message, flags: u16, read: fn(Message) -> Option<T>) -> io::Result<Vec<T>> {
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
        let mut all = AddressMessage::default();
        all.header.family = AddressFamily::Inet;
        self.query(Message::GetAddress(all), NLM_F_DUMP, read_address)
    }

    pub fn add_address(&self, link: u32, net: Ipv4Net) -> io::Result<()> {
        self.send(Message::NewAddress(address_message(link, net)), NLM_F_CREATE | NLM_F_REPLACE)
    }

    pub fn delete_address(&self, link: u32, net: Ipv4Net) -> io::Result<()> {
        self.send(Message::DelAddress(address_message(link, net)), 0)
    }

    pub fn routes(&self) -> io::Result<Vec<Route>> {
        let mut all = RouteMessage::default();
        all.header.address_family = AddressFamily::Inet;
        self.query(Message::GetRoute(all), NLM_F_DUMP, read_route)
    }

    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        self.send(Message::NewRoute(route_message(route)), NLM_F_CREATE | NLM_F_EXCL)
    }

    pub fn delete_route(&self, route: &Route) -> io::Result<()> {
        self.send(Message::DelRoute(route_message(route)), 0)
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

fn address_message(link: u32, net: Ipv4Net) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = AddressFamily::Inet;
    message.header.index = link;
    message.header.prefix_len = net.prefix_len();
    message.attributes = vec![AddressAttribute::Local(net.addr().into()), AddressAttribute::Address(net.addr().into())];
    message
}

fn route_message(route: &Route) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = AddressFamily::Inet;
    message.header.destination_prefix_length = route.to.prefix_len();
    message.header.table = RouteHeader::RT_TABLE_MAIN;
    message.header.protocol = RouteProtocol::Static;
    message.header.kind = RouteType::Unicast;
    message.attributes = vec![
        RouteAttribute::Destination(RouteAddress::Inet(route.to.addr())),
        RouteAttribute::Oif(route.link),
        RouteAttribute::Priority(route.metric),
    ];
    message.attributes.extend(route.source.map(|source| RouteAttribute::PrefSource(RouteAddress::Inet(source))));
    match route.gateway {
        Some(gateway) => {
            message.header.flags = RouteFlags::Onlink;
            message.attributes.push(RouteAttribute::Gateway(RouteAddress::Inet(gateway)));
        }
        None => message.header.scope = RouteScope::Link,
    }
    message
}

fn read_link(message: Message) -> Option<Link> {
    let Message::NewLink(message) = message else { return None };
    let running = message.header.flags.contains(LinkFlags::Running);
    let mut link = Link { index: message.header.index, running, ..Link::default() };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Group(group) => link.group = group,
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            _ => {}
        }
    }
    Some(link)
}

fn read_address(message: Message) -> Option<Address> {
    let Message::NewAddress(AddressMessage { header, attributes, .. }) = message else { return None };
    let net = attributes.into_iter().find_map(|attribute| match attribute {
        AddressAttribute::Local(IpAddr::V4(address)) => Ipv4Net::new(address, header.prefix_len).ok(),
        _ => None,
    })?;
    Some(Address { link: header.index, net, global: header.scope == AddressScope::Universe })
}

fn read_route(message: Message) -> Option<Route> {
    let Message::NewRoute(RouteMessage { header, attributes, .. }) = message else { return None };
    if header.table != RouteHeader::RT_TABLE_MAIN || header.kind != RouteType::Unicast {
        return None;
    }
    let mut route = Route::default();
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(to)) => {
                route.to = Ipv4Net::new(to, header.destination_prefix_length).ok()?;
            }
            RouteAttribute::Oif(link) => route.link = link,
            RouteAttribute::MultiPath(hops) => route.link = hops.first()?.interface_index,
            RouteAttribute::Gateway(RouteAddress::Inet(gateway)) => route.gateway = Some(gateway),
            RouteAttribute::PrefSource(RouteAddress::Inet(source)) => route.source = Some(source),
            RouteAttribute::Priority(metric) => route.metric = metric,
            _ => {}
        }
    }
    Some(route)
}
