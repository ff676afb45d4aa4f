//! A pod's host name, hosts file and resolver.

use std::net::IpAddr;

use keelson_api::addresses::CLUSTER_DOMAIN;
use keelson_api::core::v1::{Pod, PodSpec};
use keelson_runtime::DnsConfig;

use super::strings;

const LONGEST_LABEL: usize = 63;
const LONGEST_KERNEL_NAME: usize = 64;
const MOST_SERVERS: usize = 3;
const MOST_SEARCHES: usize = 32;

const STANDARD_HOSTS: &str = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n\
    ::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\n\
    fe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n";

/// The short name, and the full one of a pod that has a subdomain.
fn names(pod: &Pod) -> (&str, Option<String>) {
    let spec = &pod.spec;
    if let Some(name) = &spec.hostname_override {
        return (name, None);
    }
    let name = if spec.hostname.is_empty() { &pod.metadata.name } else { &spec.hostname };
    let short = name.get(..LONGEST_LABEL).unwrap_or(name).trim_end_matches(['-', '.']);
    let full = || format!("{short}.{}.{}.svc.{CLUSTER_DOMAIN}", spec.subdomain, pod.metadata.namespace);
    (short, (!spec.subdomain.is_empty()).then(full))
}

pub fn kernel_hostname(pod: &Pod) -> Result<String, String> {
    let (short, full) = names(pod);
    let name = full.filter(|_| pod.spec.set_hostname_as_fqdn == Some(true)).unwrap_or_else(|| short.into());
    if name.len() > LONGEST_KERNEL_NAME {
        return Err(format!(
            "the host name {name} is longer than {LONGEST_KERNEL_NAME} characters; shorten it or drop setHostnameAsFQDN"
        ));
    }
    Ok(name)
}

/// `of_host` is the host's own file, which a pod on the host's network shares.
pub fn hosts_file(pod: &Pod, addresses: &[IpAddr], of_host: &str) -> String {
    let mut text = String::new();
    if pod.spec.host_network {
        text += &format!("# Kubernetes-managed hosts file (host network).\n{of_host}");
    } else {
        let (short, full) = names(pod);
        let full = full.map(|full| full + "\t").unwrap_or_default();
        text += STANDARD_HOSTS;
        text.extend(addresses.iter().map(|address| format!("{address}\t{full}{short}\n")));
    }
    if !pod.spec.host_aliases.is_empty() {
        text += "\n# Entries added by HostAliases.\n";
        text.extend(
            pod.spec.host_aliases.iter().map(|alias| format!("{}\t{}\n", alias.ip, alias.hostnames.join("\t"))),
        );
    }
    text
}

fn wants_cluster_dns(spec: &PodSpec) -> bool {
    spec.dns_policy == "ClusterFirstWithHostNet" || (spec.dns_policy == "ClusterFirst" && !spec.host_network)
}

pub fn parse_resolver(text: &str) -> DnsConfig {
    let mut config = DnsConfig::default();
    for line in text.lines() {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with(['#', ';'])).map(String::from);
        match words.next().as_deref() {
            Some("nameserver") => config.servers.extend(words.next()),
            Some("search") => config.searches = words.filter(|domain| domain != ".").collect(),
            Some("options") => config.options.extend(words),
            _ => {}
        }
    }
    config
}

/// Whether a pod with a network of its own could reach none of the servers.
pub fn is_loopback_only(config: &DnsConfig) -> bool {
    config.servers.iter().all(|server| server.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()))
}

pub fn resolver(pod: &Pod, of_host: DnsConfig, cluster_dns: &[IpAddr]) -> DnsConfig {
    let spec = &pod.spec;
    let mut config = if spec.dns_policy == "None" { DnsConfig::default() } else { of_host };
    if wants_cluster_dns(spec) {
        let mut searches = vec![
            format!("{}.svc.{CLUSTER_DOMAIN}", pod.metadata.namespace),
            format!("svc.{CLUSTER_DOMAIN}"),
            CLUSTER_DOMAIN.into(),
        ];
        config.searches.retain(|domain| !searches.contains(domain));
        searches.append(&mut config.searches);
        config = DnsConfig {
            servers: cluster_dns.iter().map(IpAddr::to_string).collect(),
            searches,
            options: vec!["ndots:5".into()],
        };
    }
    if let Some(own) = &spec.dns_config {
        for (list, more) in [(&mut config.servers, &own.nameservers), (&mut config.searches, &own.searches)] {
            let new: Vec<String> = strings(more).into_iter().filter(|entry| !list.contains(entry)).collect();
            list.extend(new);
        }
        for option in &own.options {
            config.options.retain(|held| held.split(':').next() != Some(&option.name));
            config.options.push(match option.value.as_ref().filter(|value| !value.is_empty()) {
                Some(value) => format!("{}:{value}", option.name),
                None => option.name.to_string(),
            });
        }
    }
    config.servers.truncate(MOST_SERVERS);
    config.searches.truncate(MOST_SEARCHES);
    config
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;

    use super::*;

    #[test]
    fn a_subdomain_and_aliases_reach_the_hosts_file() {
        let mut pod: Pod = parse(
            "{metadata: {name: p, namespace: ns},
              spec: {hostname: db, subdomain: all, hostAliases: [{ip: 192.0.2.9, hostnames: [a, b]}]}}",
        )
        .unwrap();
        let text = hosts_file(&pod, &[[10, 42, 0, 2].into()], "");
        assert!(text.contains("10.42.0.2\tdb.all.ns.svc.cluster.local\tdb\n") && text.ends_with("192.0.2.9\ta\tb\n"));
        assert_eq!(kernel_hostname(&pod).unwrap(), "db");
        pod.spec.set_hostname_as_fqdn = Some(true);
        assert_eq!(kernel_hostname(&pod).unwrap(), "db.all.ns.svc.cluster.local");
        pod.spec.hostname = "x".repeat(60).into();
        assert!(kernel_hostname(&pod).is_err());
    }

    #[test]
    fn the_pods_resolver_settings_join_or_replace_the_hosts() {
        let host = parse_resolver("nameserver 192.0.2.1 # ours\nsearch old\nsearch lan\noptions ndots:1 edns0\n");
        let merged = |policy: &str| {
            let own = "{nameservers: [192.0.2.1, 192.0.2.2], options: [{name: ndots, value: '3'}]}";
            let pod =
                parse(&format!("{{metadata: {{namespace: ns}}, spec: {{dnsPolicy: {policy}, dnsConfig: {own}}}}}"));
            let config = resolver(&pod.unwrap(), host.clone(), &[[10, 43, 0, 10].into()]);
            [config.servers, config.searches, config.options].concat().join(" ")
        };
        assert_eq!(
            merged("ClusterFirst"),
            "10.43.0.10 192.0.2.1 192.0.2.2 ns.svc.cluster.local svc.cluster.local cluster.local lan ndots:3"
        );
        assert_eq!(merged("Default"), "192.0.2.1 192.0.2.2 lan edns0 ndots:3");
        assert_eq!(merged("None"), "192.0.2.1 192.0.2.2 ndots:3");
    }
}
