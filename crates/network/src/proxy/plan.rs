//! Turns service ports into nftables transactions. No I/O.
//!
//! A new connection takes two hash lookups, however many Services there are:
//!
//! ```text
//! frontends:      address . protocol . port  -> goto pick-tcp-N    (N endpoints)
//! tcp-endpoints:  address . port . random<N  -> address . port
//! ```
//!
//! Ports share the `pick` chains, so an update changes map elements alone. Only a port that treats
//! clients differently has a chain of its own. A port with no endpoints is in neither map, and is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use keelson_api::addresses::Family;

use super::ports::{Backends, Frontend, Ports, Protocol};
use crate::config::Ranges;
use crate::nft::{self, remove_table};

/// The protocol and N of each `pick` chain in the table. They stay until the next rebuild.
pub type Pickers = BTreeSet<(Protocol, usize)>;

/// Each key, and the text that follows it.
type Elements = BTreeMap<String, String>;

/// The table's maps and sets:
///
/// - `hairpins`: a pod that is sent to itself must see the host as the source, or it would answer itself.
/// - `preserved`: the frontends whose endpoints on this node see an outside client's own address.
/// - `served`: the frontends that have endpoints.
/// - `refused`: those that have none. The pod network's table refuses the whole range of cluster IPs.
const MAPS: [&str; 8] =
    ["tcp-endpoints", "udp-endpoints", "sctp-endpoints", "hairpins", "preserved", "served", "refused", "frontends"];

#[derive(Debug)]
pub struct Transaction {
    /// Empty if there is nothing to do.
    pub script: String,
    pub new_pickers: Pickers,
}

/// Replaces whatever the table holds.
pub fn rebuild(ranges: &Ranges, desired: &Ports) -> Transaction {
    let mut transaction = update(ranges, &Pickers::new(), &Ports::new(), desired);
    transaction.script.insert_str(0, &(remove_table(&super::table(ranges.family())) + &empty_table(ranges)));
    transaction
}

/// Takes the table from `previous` to `desired`. Ports that do not change may be left out of both.
pub fn update(ranges: &Ranges, pickers: &Pickers, previous: &Ports, desired: &Ports) -> Transaction {
    let (old, new) = (Contents::of(ranges, previous), Contents::of(ranges, desired));
    let new_pickers = &new.pickers - pickers;
    let (table, address) = (super::table(ranges.family()), nft::address_type(ranges.family()));
    let mut lines = Vec::new();

    // Whatever is referred to comes before its referrer and goes after it.
    lines.extend(new_pickers.iter().map(|&(protocol, count)| picker(ranges.family(), protocol, count)));
    for set in new.client_sets.difference(&old.client_sets) {
        lines.push(format!("add set {table} {set} {{ type {address}; flags dynamic,timeout; }}"));
    }
    for (chain, rules) in differing(&new.chains, &old.chains) {
        let verb = if old.chains.contains_key(chain) { "flush" } else { "add" };
        lines.push(format!("{verb} chain {table} {chain}"));
        lines.extend(rules.iter().map(|rule| format!("add rule {table} {chain} {rule}")));
    }
    let none = Elements::new();
    for map in MAPS {
        let (old, new) = (old.elements.get(map).unwrap_or(&none), new.elements.get(map).unwrap_or(&none));
        let deleted: Vec<_> = differing(old, new).map(|(key, _)| key.clone()).collect();
        let added: Vec<_> = differing(new, old).map(|(key, value)| format!("{key}{value}")).collect();
        for (verb, elements) in [("delete", deleted), ("add", added)] {
            if !elements.is_empty() {
                lines.push(format!("{verb} element {table} {map} {{\n  {}\n}}", elements.join(",\n  ")));
            }
        }
    }
    for chain in old.chains.keys().filter(|chain| !new.chains.contains_key(*chain)) {
        lines.push(format!("delete chain {table} {chain}"));
    }
    lines.extend(old.client_sets.difference(&new.client_sets).map(|set| format!("delete set {table} {set}")));

    Transaction { script: lines.into_iter().map(|line| line + "\n").collect(), new_pickers }
}

/// The entries of `these` that `those` lacks or holds with another value.
fn differing<'a, V: PartialEq>(
    these: &'a BTreeMap<String, V>,
    those: &'a BTreeMap<String, V>,
) -> impl Iterator<Item = (&'a String, &'a V)> {
    these.iter().filter(|(key, value)| those.get(*key) != Some(value))
}

/// A packet in flight at the instant of a rebuild can miss both the old rules and the new. The
/// `missed` chains drop it before it is refused, so that the client sends it again.
fn empty_table(ranges @ Ranges { pods, cluster, services }: &Ranges) -> String {
    let (table, ip, address) =
        (super::table(ranges.family()), nft::ip(ranges.family()), nft::address_type(ranges.family()));
    let (frontend, key) =
        (format!("{ip} daddr . meta l4proto . th dport"), format!("{address} . inet_proto . inet_service"));
    let asked = format!("ct original {ip} daddr . meta l4proto . ct original proto-dst");
    let each = |line: &dyn Fn(Protocol) -> String| Protocol::ALL.map(line).join("\n        ");
    let endpoints = each(&|it| {
        format!(
            "map {it}-endpoints {{ typeof {ip} daddr . {it} dport . numgen random mod 1 : {ip} daddr . {it} dport; }}"
        )
    });
    let hairpins =
        each(&|it| format!("meta l4proto {it} {asked} . {ip} saddr . {ip} daddr @hairpins masquerade fully-random"));
    let preserved = each(&|it| format!("{ip} daddr {pods} meta l4proto {it} {asked} @preserved return"));
    let served = each(&|it| format!("meta l4proto {it} {asked} @served goto masquerading"));
    let loopback = if ranges.family() == Family::V4 { "127.0.0.0/8" } else { "::1" };
    format!(
        "table {table} {{
    map frontends {{ type {key} : verdict; }}
    {endpoints}
    set served {{ type {key}; }}
    set refused {{ type {key}; }}
    set preserved {{ type {key}; }}
    set hairpins {{ type {key} . {address} . {address}; }}
    chain prerouting {{
        type nat hook prerouting priority -100;
        {ip} daddr != {loopback} {frontend} vmap @frontends
    }}
    chain output {{
        type nat hook output priority -100;
        {frontend} vmap @frontends
    }}
    chain refuse {{
        meta l4proto tcp reject with tcp reset
        reject
    }}
    chain missed-input {{
        type filter hook input priority -20;
        ct state new {frontend} @refused goto refuse
    }}
    chain missed-forward {{
        type filter hook forward priority -20;
        {ip} daddr {services} {frontend} @served drop
        ct state new {frontend} @refused goto refuse
    }}
    chain missed-output {{
        type filter hook output priority -20;
        {ip} daddr {services} {frontend} @served drop
        ct state new {frontend} @refused goto refuse
    }}
    chain masquerading {{
        oifname \"lo\" return
        {hairpins}
        {ip} saddr {cluster} return
        {ip} saddr {loopback} masquerade fully-random
        {preserved}
        masquerade fully-random
    }}
    chain translated {{
        ct original {ip} daddr {services} goto masquerading
        {served}
    }}
    chain postrouting {{
        type nat hook postrouting priority 100;
        ct status dnat goto translated
    }}
}}
"
    )
}

/// Protocols have separate maps because nft 1.0 cannot add a rule for an existing map of `th dport`.
fn picker(family: Family, protocol: Protocol, count: usize) -> String {
    let (chain, ip) = (format!("{} pick-{protocol}-{count}", super::table(family)), nft::ip(family));
    let pick = |among| {
        let key = format!("{ip} daddr . {protocol} dport . numgen random mod {among}");
        format!("add rule {chain} meta l4proto {protocol} dnat {ip} to {key} map @{protocol}-endpoints")
    };
    // The second rule catches a packet that is between the two maps when its port loses endpoints.
    format!("add chain {chain}\n{}\n{}", pick(count), pick(1))
}

/// As part of a chain's or a set's name.
fn label(address: &SocketAddr) -> String {
    format!("{}-{}", address.ip(), address.port()).replace(':', "_")
}

/// What some ports put in the table.
#[derive(Default)]
struct Contents {
    elements: BTreeMap<&'static str, Elements>,
    pickers: Pickers,
    chains: BTreeMap<String, Vec<String>>,
    client_sets: BTreeSet<String>,
}

impl Contents {
    fn of(ranges: &Ranges, ports: &Ports) -> Self {
        let mut contents = Self::default();
        for (frontend, backends) in ports {
            contents.add(ranges, frontend, backends);
        }
        contents
    }

    fn put(&mut self, map: &'static str, key: &str, value: String) {
        self.elements.entry(map).or_default().insert(key.to_owned(), value);
    }

    fn add(&mut self, ranges: &Ranges, frontend: &Frontend, backends: &Backends) {
        let (address, protocol, port) = (frontend.address.ip(), frontend.protocol, frontend.address.port());
        let key = format!("{address} . {protocol} . {port}");
        let count = backends.endpoints.len();
        if count == 0 {
            if backends.drop_if_empty {
                self.put("frontends", &key, " : drop".into());
            } else if !ranges.services.contains(&address) {
                self.put("refused", &key, String::new());
            }
            return;
        }
        for (index, endpoint) in backends.endpoints.iter().enumerate() {
            let to = format!(" : {} . {}", endpoint.ip(), endpoint.port());
            self.put(MAPS[protocol as usize], &format!("{address} . {port} . {index}"), to);
            if ranges.pods.contains(&endpoint.ip()) {
                self.put("hairpins", &format!("{key} . {0} . {0}", endpoint.ip()), String::new());
            }
        }
        self.put("served", &key, String::new());
        if backends.for_outside.is_some() {
            self.put("preserved", &key, String::new());
        }
        self.pickers.insert((protocol, count));
        let (mut chain, mut rules) = (format!("pick-{protocol}-{count}"), self.own_rules(ranges, frontend, backends));
        if !rules.is_empty() {
            rules.push(format!("goto {chain}"));
            chain = format!("{protocol}-{}", label(&frontend.address));
            self.chains.insert(chain.clone(), rules);
        }
        self.put("frontends", &key, format!(" : goto {chain}"));
    }

    /// What happens to a connection before, or in place of, the pick among all endpoints.
    fn own_rules(&mut self, ranges: &Ranges, frontend: &Frontend, backends: &Backends) -> Vec<String> {
        let (ip, mut rules) = (nft::ip(ranges.family()), Vec::new());
        if let Some(sources) = &backends.sources {
            rules.push(
                nft::set(sources).map_or_else(|| "drop".into(), |allowed| format!("{ip} saddr != {allowed} drop")),
            );
        }
        if let Some(local) = backends.for_outside.as_ref().filter(|local| **local != backends.endpoints) {
            // The host's own packets come in on no link.
            let outside = format!("meta iif != 0 {ip} saddr != {}", ranges.cluster);
            let sticky = self.sticky_rules(frontend, local, backends.affinity_seconds);
            let plain =
                pick_by_rule(local, |endpoint| format!("meta l4proto {} dnat to {endpoint}", frontend.protocol));
            let all = sticky.into_iter().chain(plain).chain(["drop".to_owned()]);
            rules.extend(all.map(|rule| format!("{outside} {rule}")));
        }
        rules.extend(self.sticky_rules(frontend, &backends.endpoints, backends.affinity_seconds));
        rules
    }

    /// Each endpoint has a set of its recent clients, which lasts as long as the endpoint does. A client falls
    /// through these rules when a set is full.
    fn sticky_rules(
        &mut self,
        frontend: &Frontend,
        endpoints: &BTreeSet<SocketAddr>,
        seconds: Option<u32>,
    ) -> Vec<String> {
        let Some(seconds) = seconds else { return Vec::new() };
        let (ip, protocol) = (nft::ip(Family::of(frontend.address.ip())), frontend.protocol);
        let set = |endpoint: &SocketAddr| format!("sticky-{protocol}-{}-{}", label(&frontend.address), label(endpoint));
        let send = |endpoint: &SocketAddr| {
            let remember = format!("update @{} {{ {ip} saddr timeout {seconds}s }}", set(endpoint));
            format!("meta l4proto {protocol} {remember} dnat to {endpoint}")
        };
        self.client_sets.extend(endpoints.iter().map(set));
        let returning = endpoints.iter().map(|endpoint| format!("{ip} saddr @{} {}", set(endpoint), send(endpoint)));
        returning.chain(pick_by_rule(endpoints, send)).collect()
    }
}

/// A rule for each endpoint, which together give each the same chance.
fn pick_by_rule(endpoints: &BTreeSet<SocketAddr>, send: impl Fn(&SocketAddr) -> String) -> Vec<String> {
    let rule = |(index, endpoint)| format!("numgen random mod {} 0 {}", endpoints.len() - index, send(endpoint));
    endpoints.iter().enumerate().map(rule).collect()
}

#[cfg(test)]
mod tests {
    use expect_test::{Expect, expect};

    use super::*;
    use crate::config::tests::ranges;

    /// One port a line: protocol, frontend, then endpoints and the words `sticky` and `drop`.
    fn ports(text: &str) -> Ports {
        let port = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let protocol = if words[0] == "udp" { Protocol::Udp } else { Protocol::Tcp };
            let backends = Backends {
                endpoints: words[2..].iter().filter_map(|word| word.parse().ok()).collect(),
                affinity_seconds: words.contains(&"sticky").then_some(60),
                drop_if_empty: words.contains(&"drop"),
                ..Backends::default()
            };
            (Frontend { address: words[1].parse().unwrap(), protocol }, backends)
        };
        text.lines().map(port).collect()
    }

    fn check(previous: &str, desired: &str, script: Expect) {
        let pickers = rebuild(&ranges(), &ports(previous)).new_pickers;
        script.assert_eq(&update(&ranges(), &pickers, &ports(previous), &ports(desired)).script);
    }

    #[test]
    fn no_change_is_no_transaction() {
        let same = "tcp 10.43.0.9:80 10.42.0.2:8080 sticky\nudp 10.43.0.9:53 10.42.0.2:53";
        check(same, same, expect![""]);
    }

    #[test]
    fn a_new_port_shares_a_chain_and_leaves_others_alone() {
        check(
            "tcp 10.43.0.9:80 10.42.0.2:8080",
            "tcp 10.43.0.9:80 10.42.0.2:8080\ntcp 10.43.0.1:443 192.168.1.5:6443",
            expect![[r#"
                add element ip keelson-services tcp-endpoints {
                  10.43.0.1 . 443 . 0 : 192.168.1.5 . 6443
                }
                add element ip keelson-services served {
                  10.43.0.1 . tcp . 443
                }
                add element ip keelson-services frontends {
                  10.43.0.1 . tcp . 443 : goto pick-tcp-1
                }
            "#]],
        );
    }

    #[test]
    fn a_new_number_of_endpoints_gets_a_chain() {
        check(
            "udp 10.43.0.9:53 10.42.0.2:53",
            "udp 10.43.0.9:53 10.42.0.2:53 10.42.1.3:53",
            expect![[r#"
            add chain ip keelson-services pick-udp-2
            add rule ip keelson-services pick-udp-2 meta l4proto udp dnat ip to ip daddr . udp dport . numgen random mod 2 map @udp-endpoints
            add rule ip keelson-services pick-udp-2 meta l4proto udp dnat ip to ip daddr . udp dport . numgen random mod 1 map @udp-endpoints
            add element ip keelson-services udp-endpoints {
              10.43.0.9 . 53 . 1 : 10.42.1.3 . 53
            }
            delete element ip keelson-services frontends {
              10.43.0.9 . udp . 53
            }
            add element ip keelson-services frontends {
              10.43.0.9 . udp . 53 : goto pick-udp-2
            }
        "#]],
        );
    }

    #[test]
    fn a_port_without_endpoints_is_refused_or_dropped() {
        check(
            "tcp 10.43.0.9:80 10.42.0.2:80\ntcp 10.43.0.9:81 10.42.1.2:81",
            "tcp 10.43.0.9:80\ntcp 10.43.0.9:81 drop",
            expect![[r#"
                delete element ip keelson-services tcp-endpoints {
                  10.43.0.9 . 80 . 0,
                  10.43.0.9 . 81 . 0
                }
                delete element ip keelson-services hairpins {
                  10.43.0.9 . tcp . 80 . 10.42.0.2 . 10.42.0.2
                }
                delete element ip keelson-services served {
                  10.43.0.9 . tcp . 80,
                  10.43.0.9 . tcp . 81
                }
                delete element ip keelson-services frontends {
                  10.43.0.9 . tcp . 80,
                  10.43.0.9 . tcp . 81
                }
                add element ip keelson-services frontends {
                  10.43.0.9 . tcp . 81 : drop
                }
            "#]],
        );
    }

    #[test]
    fn affinity_keeps_the_clients_of_remaining_endpoints() {
        check(
            "tcp 10.43.0.9:80 10.42.1.2:80 10.42.1.3:80 sticky",
            "tcp 10.43.0.9:80 10.42.1.2:80 10.42.1.4:80 sticky",
            expect![[r#"
                add set ip keelson-services sticky-tcp-10.43.0.9-80-10.42.1.4-80 { type ipv4_addr; flags dynamic,timeout; }
                flush chain ip keelson-services tcp-10.43.0.9-80
                add rule ip keelson-services tcp-10.43.0.9-80 ip saddr @sticky-tcp-10.43.0.9-80-10.42.1.2-80 meta l4proto tcp update @sticky-tcp-10.43.0.9-80-10.42.1.2-80 { ip saddr timeout 60s } dnat to 10.42.1.2:80
                add rule ip keelson-services tcp-10.43.0.9-80 ip saddr @sticky-tcp-10.43.0.9-80-10.42.1.4-80 meta l4proto tcp update @sticky-tcp-10.43.0.9-80-10.42.1.4-80 { ip saddr timeout 60s } dnat to 10.42.1.4:80
                add rule ip keelson-services tcp-10.43.0.9-80 numgen random mod 2 0 meta l4proto tcp update @sticky-tcp-10.43.0.9-80-10.42.1.2-80 { ip saddr timeout 60s } dnat to 10.42.1.2:80
                add rule ip keelson-services tcp-10.43.0.9-80 numgen random mod 1 0 meta l4proto tcp update @sticky-tcp-10.43.0.9-80-10.42.1.4-80 { ip saddr timeout 60s } dnat to 10.42.1.4:80
                add rule ip keelson-services tcp-10.43.0.9-80 goto pick-tcp-2
                delete element ip keelson-services tcp-endpoints {
                  10.43.0.9 . 80 . 1
                }
                add element ip keelson-services tcp-endpoints {
                  10.43.0.9 . 80 . 1 : 10.42.1.4 . 80
                }
                delete set ip keelson-services sticky-tcp-10.43.0.9-80-10.42.1.3-80
            "#]],
        );
    }
}
