//! Lets the cluster's packets through a host firewall that drops by default, as Docker's and ufw's do.
//!
//! A packet must be accepted by every base chain on its way, so an accept in our own table is not enough. We append
//! to the foreign chain, which leaves its explicit rules in charge and changes only what its policy would have done.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::Value;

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
    family: String,
    table: String,
    chain: String,
    handle: u64,
    comment: Option<String>,
    #[serde(default)]
    expr: Vec<Value>,
}

impl Rule {
    fn has(&self, statement: &str) -> bool {
        self.expr.iter().any(|own| {
            own.get(statement).is_some()
                || own["xt"]["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(statement))
        })
    }

    /// Our rules come after it, and so never apply.
    fn refuses_everything(&self) -> bool {
        let is_selective =
            self.has("match") || self.has("limit") || self.expr.iter().any(|own| own["xt"]["type"] == "match");
        (self.has("drop") || self.has("reject")) && !is_selective
    }

    fn accepts_port(&self, port: u16) -> bool {
        fn covers(ports: &Value, port: u64) -> bool {
            let [low, high] = [0, 1].map(|end| ports["range"][end].as_u64());
            *ports == port
                || low.zip(high).is_some_and(|(low, high)| (low..=high).contains(&port))
                || ports["set"].as_array().is_some_and(|all| all.iter().any(|own| covers(own, port)))
        }
        let mut conditions = self.expr.iter().map(|own| &own["match"]);
        self.has("accept")
            && conditions.any(|own| own["left"]["payload"]["field"] == "dport" && covers(&own["right"], port.into()))
    }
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

/// What in the host's firewall would keep others from these TCP ports, or pods from each other, each with its remedy.
pub fn obstacles(ports: &[u16]) -> Result<Vec<String>, Error> {
    let (items, mut found) = (list("ruleset")?, Vec::new());
    for (chain, path) in items.iter().filter_map(|item| item.chain.as_ref()).filter_map(|own| Some((own, own.path()?)))
    {
        let all = items.iter().filter_map(|item| item.rule.as_ref());
        let in_table = all.filter(|rule| rule.family == chain.family && rule.table == chain.table);
        let refuses = in_table.clone().any(|rule| rule.chain == chain.name && rule.refuses_everything());
        let has_ranges = in_table
            .clone()
            .any(|rule| rule.has("accept") && rule.expr.iter().any(|own| own["match"]["right"]["prefix"].is_object()));
        if refuses && !has_ranges {
            found.push(format!(
                "the chain {path} ends in a rule that refuses everything, pods' packets too; accept the pods' range \
                 first, as in `nft insert rule {path} ip saddr 10.42.0.0/16 accept`"
            ));
        }
        if chain.hook.as_deref() == Some("input")
            && chain.family != "ip6"
            && (refuses || chain.policy.as_deref() == Some("drop"))
        {
            let closed = ports.iter().filter(|&&port| !in_table.clone().any(|rule| rule.accepts_port(port)));
            found.extend(closed.map(|port| {
                format!(
                    "the chain {path} keeps other machines from port {port}; open it in your firewall, as in \
                     `nft insert rule {path} tcp dport {port} accept`"
                )
            }));
        }
    }
    Ok(found)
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
