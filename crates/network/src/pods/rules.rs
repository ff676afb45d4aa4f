//! The rules that do not change while a node runs.

use keelson_api::addresses::Family;

use super::bridge;
use crate::config::{Ranges, Stack};
use crate::nft;

pub fn table(family: Family) -> String {
    format!("{} keelson", nft::ip(family))
}

/// The transaction that sets up masquerading, and refuses what no Service has translated.
pub fn script(stack: &Stack) -> String {
    stack.iter().map(|ranges| nft::redefine_table(&table(ranges.family()), &chains(ranges))).collect()
}

fn chains(ranges @ Ranges { pods, cluster, services }: &Ranges) -> String {
    let (ip, bridge) = (nft::ip(ranges.family()), bridge::NAME);
    let multicast = if ranges.family() == Family::V4 { "224.0.0.0/4" } else { "ff00::/8" };
    let mut chains = format!(
        "    chain postrouting {{
        type nat hook postrouting priority 100;
        {ip} saddr {pods} {ip} daddr != {cluster} {ip} daddr != {multicast} oifname != \"lo\" masquerade fully-random
    }}
    chain refuse {{
        ct state invalid drop
        meta l4proto tcp reject with tcp reset
        reject
    }}
    chain forward {{
        type filter hook forward priority -10;
        {ip} daddr {services} goto refuse
        {ip} saddr {pods} ct state invalid drop
    }}
    chain output {{
        type filter hook output priority -10;
        {ip} daddr {services} goto refuse
    }}
"
    );
    if ranges.family() == Family::V4 {
        chains += &format!(
            "    chain loopback {{
        type filter hook prerouting priority -300;
        iifname \"{bridge}\" ip daddr 127.0.0.0/8 drop
        iifname \"{bridge}\" ip saddr 127.0.0.0/8 drop
    }}
"
        );
    }
    chains
}
