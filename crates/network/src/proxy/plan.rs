//! Turns service ports into nftables transactions. No I/O.
//!
//! A new connection takes two hash lookups, however many Services there are:
//!
//! ```text
//! frontends:      address . protocol . port  -> goto pick-tcp-N    (N endpoints)
//! tcp-endpoints:  address . port . random<N  -> address . port
//! ```
//!
//! Ports share the `pick` chains, so an update changes map elements alone. Only a port with
//! session affinity has a chain of its own. A port with no endpoints is in neither map, and the
//! pod network's table refuses what is still addressed to the Service range.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use super::TABLE;
use super::ports::{Backends, Frontend, Ports, Protocol};
use crate::config::Ranges;
use crate::nft::remove_table;

const FRONTEND: &str = "ip daddr . meta l4proto . th dport";

/// The protocol and N of each `pick` chain in the table. They stay until the next rebuild.
pub type Pickers = BTreeSet<(Protocol, usize)>;

#[derive(Debug)]
pub struct Transaction {
    /// Empty if there is nothing to do.
    pub script: String,
    pub new_pickers: Pickers,
}

/// Replaces whatever the table holds.
pub fn rebuild(ranges: &Ranges, desired: &Ports) -> Transaction {
    let mut transaction = update(ranges, &Pickers::new(), &Ports::new(), desired);
    transaction.script.insert_str(0, &(remove_table(TABLE) + &empty_table(ranges)));
    transaction
}

/// Takes the table from `previous` to `desired`. Ports that do not change may be left out of both.
pub fn update(ranges: &Ranges, pickers: &Pickers, previous: &Ports, desired: &Ports) -> Transaction {
    let (old, new) = (Contents::of(ranges, previous), Contents::of(ranges, desired));
    let new_pickers = &new.pickers - pickers;
    let mut lines = Vec::new();

    // Whatever is referred to comes before its referrer and goes after it.
    lines.extend(new_pickers.iter().map(|&(protocol, count)| picker(protocol, count)));
    for set in new.client_sets.difference(&old.client_sets) {
        lines.push(format!("add set {TABLE} {set} {{ type ipv4_addr; flags dynamic,timeout; }}"));
    }
    for (chain, rules) in differing(&new.chains, &old.chains) {
        let verb = if old.chains.contains_key(chain) { "flush" } else { "add" };
        lines.push(format!("{verb} chain {TABLE} {chain}"));
        lines.extend(rules.iter().map(|rule| format!("add rule {TABLE} {chain} {rule}")));
    }
    for (map, old, new) in [
        ("tcp-endpoints", &old.tcp_endpoints, &new.tcp_endpoints),
        ("udp-endpoints", &old.udp_endpoints, &new.udp_endpoints),
        ("hairpins", &old.hairpins, &new.hairpins),
        ("served", &old.served, &new.served),
        ("frontends", &old.frontends, &new.frontends),
    ] {
        let deleted: Vec<_> = differing(old, new).map(|(key, _)| key.clone()).collect();
        let added: Vec<_> = differing(new, old).map(|(key, value)| format!("{key}{value}")).collect();
        for (verb, elements) in [("delete", deleted), ("add", added)] {
            if !elements.is_empty() {
                lines.push(format!("{verb} element {TABLE} {map} {{\n  {}\n}}", elements.join(",\n  ")));
            }
        }
    }
    for chain in old.chains.keys().filter(|chain| !new.chains.contains_key(*chain)) {
        lines.push(format!("delete chain {TABLE} {chain}"));
    }
    lines.extend(old.client_sets.difference(&new.client_sets).map(|set| format!("delete set {TABLE} {set}")));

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
fn empty_table(Ranges { cluster, services, .. }: &Ranges) -> String {
    let hairpin = "ct original ip daddr . meta l4proto . ct original proto-dst . ip saddr . ip daddr @hairpins";
    format!(
        "table {TABLE} {{
    map frontends {{ type ipv4_addr . inet_proto . inet_service : verdict; }}
    map tcp-endpoints {{ typeof ip daddr . tcp dport . numgen random mod 1 : ip daddr . tcp dport; }}
    map udp-endpoints {{ typeof ip daddr . udp dport . numgen random mod 1 : ip daddr . udp dport; }}
    set served {{ type ipv4_addr . inet_proto . inet_service; }}
    set hairpins {{ type ipv4_addr . inet_proto . inet_service . ipv4_addr . ipv4_addr; }}
    chain prerouting {{
        type nat hook prerouting priority -100;
        {FRONTEND} vmap @frontends
    }}
    chain output {{
        type nat hook output priority -100;
        {FRONTEND} vmap @frontends
    }}
    chain missed-forward {{
        type filter hook forward priority -20;
        ip daddr {services} {FRONTEND} @served drop
    }}
    chain missed-output {{
        type filter hook output priority -20;
        ip daddr {services} {FRONTEND} @served drop
    }}
    chain masquerading {{
        ip saddr != {cluster} oifname != \"lo\" masquerade fully-random
        meta l4proto tcp {hairpin} masquerade fully-random
        meta l4proto udp {hairpin} masquerade fully-random
    }}
    chain postrouting {{
        type nat hook postrouting priority 100;
        ct original ip daddr {services} goto masquerading
    }}
}}
"
    )
}

/// Protocols have separate maps because nft 1.0 cannot add a rule for an existing map of `th dport`.
fn picker(protocol: Protocol, count: usize) -> String {
    let chain = format!("{TABLE} pick-{protocol}-{count}");
    let pick = |among| {
        let key = format!("ip daddr . {protocol} dport . numgen random mod {among}");
        format!("add rule {chain} meta l4proto {protocol} dnat ip to {key} map @{protocol}-endpoints")
    };
    // The second rule catches a packet that is between the two maps when its port loses endpoints.
    format!("add chain {chain}\n{}\n{}", pick(count), pick(1))
}

/// What some ports put in the table. Elements map a key to the text that follows it.
#[derive(Default)]
struct Contents {
    frontends: BTreeMap<String, String>,
    /// The frontends that have endpoints.
    served: BTreeMap<String, String>,
    tcp_endpoints: BTreeMap<String, String>,
    udp_endpoints: BTreeMap<String, String>,
    /// A pod that is sent to itself must see the host as the source, or it would answer itself.
    hairpins: BTreeMap<String, String>,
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

    fn add(&mut self, ranges: &Ranges, frontend: &Frontend, backends: &Backends) {
        let (cluster_ip, protocol, port) = (frontend.address.ip(), frontend.protocol, frontend.address.port());
        let key = format!("{cluster_ip} . {protocol} . {port}");
        let count = backends.endpoints.len();
        if count == 0 {
            if backends.drop_if_empty {
                self.frontends.insert(key, " : drop".to_owned());
            }
            return;
        }
        let endpoints = match protocol {
            Protocol::Tcp => &mut self.tcp_endpoints,
            Protocol::Udp => &mut self.udp_endpoints,
        };
        for (index, endpoint) in backends.endpoints.iter().enumerate() {
            let ip = endpoint.ip();
            endpoints.insert(format!("{cluster_ip} . {port} . {index}"), format!(" : {ip} . {}", endpoint.port()));
            if ranges.pods.contains(ip) {
                self.hairpins.insert(format!("{key} . {ip} . {ip}"), String::new());
            }
        }
        self.served.insert(key.clone(), String::new());
        self.pickers.insert((protocol, count));
        let chain = match backends.affinity_seconds {
            Some(seconds) => self.add_sticky_chain(frontend, &backends.endpoints, seconds),
            None => format!("pick-{protocol}-{count}"),
        };
        self.frontends.insert(key, format!(" : goto {chain}"));
    }

    /// Each endpoint has a set of its recent clients, which lasts as long as the endpoint does.
    fn add_sticky_chain(&mut self, frontend: &Frontend, endpoints: &BTreeSet<SocketAddrV4>, seconds: u32) -> String {
        let Frontend { address, protocol } = frontend;
        let chain = format!("sticky-{}-{protocol}-{}", address.ip(), address.port());
        let (mut returning, mut first_time) = (Vec::new(), Vec::new());
        for (index, endpoint) in endpoints.iter().enumerate() {
            let set = format!("{chain}-{}-{}", endpoint.ip(), endpoint.port());
            let send =
                format!("meta l4proto {protocol} update @{set} {{ ip saddr timeout {seconds}s }} dnat to {endpoint}");
            returning.push(format!("ip saddr @{set} {send}"));
            first_time.push(format!("numgen random mod {} 0 {send}", endpoints.len() - index));
            self.client_sets.insert(set);
        }
        // Reached when a set is full.
        let otherwise = vec![format!("goto pick-{protocol}-{}", endpoints.len())];
        self.chains.insert(chain.clone(), [returning, first_time, otherwise].concat());
        chain
    }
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
                add set ip keelson-services sticky-10.43.0.9-tcp-80-10.42.1.4-80 { type ipv4_addr; flags dynamic,timeout; }
                flush chain ip keelson-services sticky-10.43.0.9-tcp-80
                add rule ip keelson-services sticky-10.43.0.9-tcp-80 ip saddr @sticky-10.43.0.9-tcp-80-10.42.1.2-80 meta l4proto tcp update @sticky-10.43.0.9-tcp-80-10.42.1.2-80 { ip saddr timeout 60s } dnat to 10.42.1.2:80
                add rule ip keelson-services sticky-10.43.0.9-tcp-80 ip saddr @sticky-10.43.0.9-tcp-80-10.42.1.4-80 meta l4proto tcp update @sticky-10.43.0.9-tcp-80-10.42.1.4-80 { ip saddr timeout 60s } dnat to 10.42.1.4:80
                add rule ip keelson-services sticky-10.43.0.9-tcp-80 numgen random mod 2 0 meta l4proto tcp update @sticky-10.43.0.9-tcp-80-10.42.1.2-80 { ip saddr timeout 60s } dnat to 10.42.1.2:80
                add rule ip keelson-services sticky-10.43.0.9-tcp-80 numgen random mod 1 0 meta l4proto tcp update @sticky-10.43.0.9-tcp-80-10.42.1.4-80 { ip saddr timeout 60s } dnat to 10.42.1.4:80
                add rule ip keelson-services sticky-10.43.0.9-tcp-80 goto pick-tcp-2
                delete element ip keelson-services tcp-endpoints {
                  10.43.0.9 . 80 . 1
                }
                add element ip keelson-services tcp-endpoints {
                  10.43.0.9 . 80 . 1 : 10.42.1.4 . 80
                }
                delete set ip keelson-services sticky-10.43.0.9-tcp-80-10.42.1.3-80
            "#]],
        );
    }
}
