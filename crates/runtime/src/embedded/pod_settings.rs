//! What a sandbox's configuration means for its namespaces and files.

use std::collections::BTreeMap;

use crate::supervisor::protocol::Namespaces;
use crate::{DnsConfig, Error, PidNamespace, Result, SandboxConfig};

/// Containers can use ports below 1024 and ping without a capability, as on other runtimes.
const NETWORK_DEFAULTS: [(&str, &str); 2] =
    [("net/ipv4/ip_unprivileged_port_start", "0"), ("net/ipv4/ping_group_range", "0 2147483647")];

/// The names under which RuntimeClasses ask for ordinary Linux containers.
const HANDLERS: [&str; 4] = ["", "keelson", "runc", "crun"];

pub fn hostname(config: &SandboxConfig) -> Option<&String> {
    Some(&config.hostname).filter(|name| !name.is_empty() && !config.host_network)
}

pub fn namespaces(config: &SandboxConfig) -> Result<Namespaces> {
    if !HANDLERS.contains(&config.handler.as_str()) {
        return Err(Error::Invalid(format!(
            "the embedded runtime has no handler {:?}; use --container-runtime-endpoint with a runtime that has it",
            config.handler
        )));
    }
    if config.first_host_id.is_some() && config.pid_namespace != PidNamespace::Container {
        return Err(Error::Invalid("a pod with its own users cannot share a process namespace yet".into()));
    }
    let (network, ipc) = (!config.host_network, !config.host_ipc);
    let defaults = NETWORK_DEFAULTS.iter().filter(|_| network);
    let mut sysctls: BTreeMap<_, _> = defaults.map(|(path, value)| (path.to_string(), value.to_string())).collect();
    for (name, value) in &config.sysctls {
        let path = sysctl_path(name);
        let of_ipc =
            ["kernel/shm", "kernel/msg", "kernel/sem", "fs/mqueue/"].iter().any(|start| path.starts_with(start));
        let own = network && (path.starts_with("net/") || path == "kernel/domainname") || ipc && of_ipc;
        if !own || path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(Error::Invalid(format!("the sysctl {name:?} is in none of the pod's own namespaces")));
        }
        sysctls.insert(path, value.clone());
    }
    let pid = config.pid_namespace == PidNamespace::Pod;
    Ok(Namespaces {
        network,
        ipc,
        pid,
        hostname: hostname(config).cloned(),
        sysctls,
        first_host_id: config.first_host_id,
    })
}

/// Whichever of `.` and `/` comes first separates the parts, and the other is a dot within one.
fn sysctl_path(name: &str) -> String {
    if name.chars().find(|c| matches!(c, '.' | '/')) == Some('/') {
        return name.to_owned();
    }
    name.split('.').map(|part| part.replace('/', ".")).collect::<Vec<_>>().join("/")
}

pub fn resolv_conf(dns: &DnsConfig) -> Result<String> {
    let mut words = dns.servers.iter().chain(&dns.searches).chain(&dns.options);
    if let Some(word) = words.find(|word| word.contains(char::is_whitespace)) {
        return Err(Error::Invalid(format!("the DNS setting {word:?} contains white space")));
    }
    let line = |key: &str, words: &[String]| {
        if words.is_empty() { String::new() } else { format!("{key} {}\n", words.join(" ")) }
    };
    let servers: String = dns.servers.chunks(1).map(|server| line("nameserver", server)).collect();
    Ok(line("search", &dns.searches) + &servers + &line("options", &dns.options))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sysctl_must_be_the_pod_s_own() {
        for (name, on_host, path) in [
            ("net.ipv4.conf.eth0/5.rp_filter", false, Some("net/ipv4/conf/eth0.5/rp_filter")),
            ("kernel/shm_rmid_forced", false, Some("kernel/shm_rmid_forced")),
            ("kernel.shm_rmid_forced", true, None),
            ("net.core.somaxconn", true, None),
            ("vm.swappiness", false, None),
            ("net/../vm/swappiness", false, None),
            ("net.//.vm.swappiness", false, None),
        ] {
            let sysctls = [(name.to_owned(), "7".to_owned())].into();
            let config = SandboxConfig { sysctls, host_network: on_host, host_ipc: on_host, ..Default::default() };
            let set =
                namespaces(&config).ok().and_then(|made| made.sysctls.into_iter().find(|(_, value)| value == "7"));
            assert_eq!(set.map(|(path, _)| path).as_deref(), path, "{name}");
        }
    }
}
