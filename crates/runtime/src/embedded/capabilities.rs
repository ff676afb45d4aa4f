use rustix::thread::CapabilitySet;

use crate::{Error, Result, Security};

const DEFAULT: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// A container's capabilities on a node that has `available`. `ALL` applies before single names.
pub fn granted(security: &Security, available: CapabilitySet) -> Result<CapabilitySet> {
    let is_all = |name: &String| name.eq_ignore_ascii_case("ALL");
    let named = |names: &[String]| names.iter().filter(|name| !is_all(name)).map(|name| parse(name)).collect();
    let (added, dropped): (Result<CapabilitySet>, Result<CapabilitySet>) =
        (named(&security.add_capabilities), named(&security.drop_capabilities));
    let base = if security.privileged {
        return Ok(available);
    } else if security.drop_capabilities.iter().any(is_all) {
        CapabilitySet::empty()
    } else if security.add_capabilities.iter().any(is_all) {
        available
    } else {
        DEFAULT & available
    };
    let granted = (base | added?) - dropped?;
    match names(granted - available).first() {
        Some(name) => Err(Error::Invalid(format!("cannot grant {name}, because this node does not have it itself"))),
        None => Ok(granted),
    }
}

pub fn names(set: CapabilitySet) -> Vec<String> {
    set.iter_names().map(|(name, _)| format!("CAP_{name}")).collect()
}

fn parse(name: &str) -> Result<CapabilitySet> {
    CapabilitySet::from_name(name.to_ascii_uppercase().trim_start_matches("CAP_"))
        .ok_or_else(|| Error::Invalid(format!("{name:?} is not a Linux capability")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_and_drops() {
        let node = DEFAULT | CapabilitySet::NET_ADMIN;
        for (add, drop, expected) in [
            ("", "", Some(DEFAULT)),
            ("net_admin", "ALL", Some(CapabilitySet::NET_ADMIN)),
            ("ALL", "CAP_KILL", Some(node - CapabilitySet::KILL)),
            ("SYS_RESOURCE", "", None),
            ("", "TYPO", None),
        ] {
            let list = |text: &str| text.split_whitespace().map(str::to_owned).collect();
            let security =
                Security { add_capabilities: list(add), drop_capabilities: list(drop), ..Default::default() };
            assert_eq!(granted(&security, node).ok(), expected, "+{add} -{drop}");
        }
    }
}
