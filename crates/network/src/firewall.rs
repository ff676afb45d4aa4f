//! Lets the cluster's packets through a host firewall that drops by default, as Docker's and ufw's do.
//!
//! A packet must be accepted by every base chain on its way, so an accept in our own table is not enough. We append
//! to the foreign chain, which leaves its explicit rules in charge and changes only what its policy would have done.

use std::fmt::Write;

use serde::Deserialize;

use crate::config::Stack;
use crate::error::{Context, Error};
use crate::peers::TUNNEL_PORT;
use crate::{Routing, nft};

/// A rule's comment is this and the rule, which is how we know it again.
const MARK: &str = "keelson: ";

#[derive(Deserialize)]
struct Listing {
    nftables: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    chain: Option<Chain>,
    rule: Option<Rule>,
}

#[derive(Deserialize)]
struct Chain {
    family: String,
    table: String,
    name: String,
    hook: Option<String>,
    policy: Option<String>,
}

#[derive(Deserialize)]
struct Rule {
    handle: u64,
    comment: Option<String>,
}

fn list(what: &str) -> Result<Vec<Item>, Error> {
    serde_json::from_slice::<Listing>(&nft::list(what)?).map(|all| all.nftables).doing("read the host's firewall")
}

impl Chain {
    /// Only plain names can be written in a script.
    fn path(&self) -> Option<String> {
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        let is_concerned = matches!(self.hook.as_deref(), Some("input" | "forward"))
            && matches!(self.family.as_str(), "ip" | "ip6" | "inet")
            && !self.table.starts_with(nft::PREFIX);
        (is_concerned && is_plain(&self.table) && is_plain(&self.name))
            .then(|| format!("{} {} {}", self.family, self.table, self.name))
    }

    /// Nothing but what iptables can show too, or it would refuse to touch its own table.
    fn openings(&self, stack: &Stack, routing: Routing) -> Vec<String> {
        let (forwards, mut rules) = (self.hook.as_deref() == Some("forward"), Vec::new());
        for ranges in stack.iter().filter(|own| self.family == "inet" || self.family == nft::ip(own.family())) {
            let (ip, cluster) = (nft::ip(ranges.family()), ranges.cluster);
            rules.push(format!("{ip} saddr {cluster}"));
            rules.extend(forwards.then(|| format!("{ip} daddr {cluster}")));
        }
        if !forwards && routing == Routing::Vxlan && self.family != "ip6" {
            rules.push(format!("udp dport {TUNNEL_PORT}"));
        }
        rules
    }
}

pub fn open(stack: &Stack, routing: Routing) -> Result<(), Error> {
    adjust(|chain| (chain.policy.as_deref() == Some("drop")).then(|| chain.openings(stack, routing)))
}

pub fn close() -> Result<(), Error> {
    adjust(|_| Some(Vec::new()))
}

/// Gives each chain the rules that `wanted` names, and no other of ours. `None` leaves a chain unread.
fn adjust(wanted: impl Fn(&Chain) -> Option<Vec<String>>) -> Result<(), Error> {
    let mut script = String::new();
    for chain in list("chains")?.into_iter().filter_map(|item| item.chain) {
        let Some((path, mut missing)) = chain.path().zip(wanted(&chain)) else { continue };
        for rule in list(&format!("chain {path}"))?.into_iter().filter_map(|item| item.rule) {
            let Some(text) = rule.comment.as_deref().and_then(|comment| comment.strip_prefix(MARK)) else { continue };
            match missing.iter().position(|wanted| wanted == text) {
                Some(place) => drop(missing.remove(place)),
                None => drop(writeln!(script, "delete rule {path} handle {}", rule.handle)),
            }
        }
        for rule in missing {
            tracing::info!("the firewall chain {path} drops by default, so it now accepts `{rule}`");
            let _ = writeln!(script, "add rule {path} {rule} counter accept comment \"{MARK}{rule}\"");
        }
    }
    if script.is_empty() { Ok(()) } else { nft::apply(&script) }
}
