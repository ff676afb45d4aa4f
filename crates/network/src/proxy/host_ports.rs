//! Reads the host ports that a pod asks for. No I/O.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use keelson_api::core::v1::Pod;

use super::claims::{Claim, Right};
use super::ports::{Backends, Frontend, Protocol, port_number};

pub fn has_any(pod: &Pod) -> bool {
    pod.spec.all_containers().flat_map(|container| &container.ports).any(|port| port.host_port != 0)
}

pub fn claims(pod: &Pod, host: &BTreeSet<IpAddr>) -> Vec<Claim> {
    let (own, mut claims) = (pod.own_addresses(), Vec::new());
    for port in pod.spec.all_containers().flat_map(|container| &container.ports) {
        let (Some(outer), Some(inner), Some(protocol)) =
            (port_number(port.host_port), port_number(port.container_port), Protocol::named(&port.protocol))
        else {
            continue;
        };
        let asked = port.host_ip.parse::<IpAddr>().ok();
        // Only the host's own addresses: otherwise a pod could take over any address that its neighbours use.
        let loopback = asked.filter(|ip| ip.is_ipv4() && ip.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let is_asked =
            |ip: &IpAddr| asked.is_none_or(|it| it == *ip || it.is_unspecified() && it.is_ipv4() == ip.is_ipv4());
        for address in host.iter().copied().chain([loopback]).filter(is_asked) {
            let Some(&inside) = own.iter().find(|own| own.is_ipv4() == address.is_ipv4()) else { continue };
            let endpoints = BTreeSet::from([SocketAddr::new(inside, inner)]);
            claims.push(Claim {
                frontend: Frontend { address: SocketAddr::new(address, outer), protocol },
                right: Right::HostPort,
                backends: Backends { for_outside: Some(endpoints.clone()), endpoints, ..Backends::default() },
            });
        }
    }
    claims
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_port_is_on_the_addresses_that_it_names() {
        let host = ["192.0.2.1", "2001:db8::1"].map(|ip| ip.parse().unwrap()).into();
        for (host_ip, phase, expected) in [
            ("", "Running", "192.0.2.1:81 [2001:db8::1]:81 127.0.0.1:81"),
            ("0.0.0.0", "Running", "192.0.2.1:81 127.0.0.1:81"),
            ("127.0.0.2", "Running", "127.0.0.2:81"),
            ("2001:db8::1", "Running", "[2001:db8::1]:81"),
            ("10.43.0.1", "Running", ""),
            ("", "Succeeded", ""),
        ] {
            let pod = format!(
                "{{spec: {{containers: [{{ports: [{{containerPort: 80, hostPort: 81, hostIP: '{host_ip}'}}]}}]}}, \
                  status: {{phase: {phase}, podIPs: [{{ip: 10.42.0.2}}, {{ip: 'fd42::2'}}]}}}}"
            );
            let claims = claims(&keelson_api::yaml::parse(&pod).unwrap(), &host);
            let addresses: Vec<_> = claims.iter().map(|claim| claim.frontend.address.to_string()).collect();
            assert_eq!(addresses.join(" "), expected);
        }
    }
}
