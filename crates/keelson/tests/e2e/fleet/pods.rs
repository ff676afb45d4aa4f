//! From pod to pod, to the outside, and in through host ports.

use std::io::Write;
use std::net::{TcpListener, UdpSocket};

use super::*;

fn pods_reach_each_other_and_the_outside(routing: &str, mtu: &str) {
    with_fleet(3, &[&DUAL_STACK[..], &[routing]].concat(), |fleet| {
        let pods = [1, 2, 3].map(|node| fleet.echo(&format!("web-{node}"), node));
        let outside = TcpListener::bind("[::]:9000").unwrap();
        std::thread::spawn(move || {
            outside
                .incoming()
                .flatten()
                .try_for_each(|mut own| writeln!(own, "outside {}", own.peer_addr()?.ip().to_canonical()))
        });
        for family in [0, 1] {
            let address = |pod: &Value| ip(&pod["status"]["podIPs"][family]["ip"]);
            for (from, to) in [(0, 1), (1, 2), (2, 0)].map(|(from, to)| (&pods[from], &pods[to])) {
                for protocol in ["TCP", "UDP"] {
                    let answer =
                        fleet.answer_from(name(from), &format!("{protocol}:{}", SocketAddr::new(address(to), 8080)));
                    assert_eq!(answer, Answer { pod: name(to).into(), caller: address(from) });
                }
            }
            assert_eq!(
                wait_for("a pod to answer a node", || fleet.machines[2].ask(address(&pods[1]), 8080)).pod,
                "web-2"
            );
            let on_lan = |number| [Lan::address(number).into(), IpAddr::from(Lan::address_v6(number))][family];
            assert_eq!(
                fleet.answer_from("web-2", &format!("TCP:{}", SocketAddr::new(on_lan(Lan::OUTSIDE), 9000))).caller,
                on_lan(2)
            );
            assert_eq!(ip(&pods[1]["status"]["hostIPs"][family]["ip"]), on_lan(2));
        }

        assert_eq!(fleet.exec("web-1", "cat /sys/class/net/eth0/mtu").trim(), mtu);
        fleet.exec("web-3", "socat TCP-LISTEN:9001 SYSTEM:'head -c 3000000 /dev/zero' >/dev/null 2>&1 &");
        let download = format!("socat -U - TCP:{}:9001,retry=50,interval=0.2 | wc -c", address_of(&pods[2]));
        assert_eq!(fleet.exec("web-2", &download), "3000000\n");

        let service = fleet.service("web", "type: NodePort, ipFamilyPolicy: RequireDualStack");
        assert_eq!(service["spec"]["ipFamilies"], json!(["IPv4", "IPv6"]));
        for target in ["TCP4:web:80", "TCP6:web:80"] {
            served_by(&["web-1", "web-2", "web-3"], || fleet.ask_from("web-1", target));
        }
        served_by(&["web-1", "web-2", "web-3"], || ask(Lan::address_v6(2), node_port(&service)));
    });
}

#[test]
fn through_a_tunnel_in_both_families() {
    pods_reach_each_other_and_the_outside("--pod-routing=vxlan", "1450");
}

#[test]
fn by_direct_routes_in_both_families() {
    pods_reach_each_other_and_the_outside("--pod-routing=direct", "1500");
}

#[test]
fn one_host_port_serves_a_pod_for_each_address_and_protocol() {
    with_fleet(2, &[], |fleet| {
        let host = &fleet.machines[1];
        host.host.shell("ip address add 192.168.77.102/24 dev eth0");
        let mut wanted =
            vec![("first", "hostIP: 192.168.77.2"), ("second", "hostIP: 192.168.77.102"), ("third", "protocol: UDP")];
        wanted.extend((!is_on_containerd()).then_some(("local", "hostIP: 127.0.0.1")));
        for (name, more) in &wanted {
            fleet.run(name, 2, echo_spec(&format!("ports: [{{containerPort: 8080, hostPort: 7000, {more}}}]"), ""));
        }
        assert_eq!(
            answer_of(Lan::address(2), 7000),
            Answer { pod: "first".into(), caller: Lan::address(Lan::OUTSIDE).into() }
        );
        assert_eq!(answer_of(Lan::address(102), 7000).pod, "second");
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        assert_eq!(wait_for("a datagram", || ask_over_udp(&socket, Lan::address(2), 7000)).pod, "third");
        assert_eq!(fleet.answer_from("first", "TCP:192.168.77.2:7000").pod, "first");
        if !is_on_containerd() {
            assert_eq!(wait_for("loopback", || host.ask([127, 0, 0, 1], 7000)).pod, "local");
        }
        fleet.api.must("DELETE", &format!("{PODS}/first"), None);
        wait_until("the port to close", || ask(Lan::address(2), 7000).is_none());
    });
}

#[test]
fn a_firewall_that_drops_what_is_forwarded_or_comes_in_lets_pods_through() {
    with_fleet(2, &[], |fleet| {
        let (_, to) = (fleet.echo("client", 1), fleet.echo("web", 2));
        fleet.service("web", "");
        // What iptables makes of the policies that Docker and ufw set, with the ports that an administrator opens.
        let firewall = "nft -f - <<END
            table ip filter {
                chain FORWARD { type filter hook forward priority 0; policy drop; }
                chain INPUT {
                    type filter hook input priority 0; policy drop
                    ct state established,related accept; iif lo accept; tcp dport { 6443, 10250 } accept
                }
            }\nEND";
        for reload in ["", "nft flush ruleset; "] {
            fleet.machines.iter().for_each(|machine| drop(machine.host.shell(&format!("{reload}{firewall}"))));
            assert_eq!(fleet.answer_from("client", &format!("TCP:{}:8080", address_of(&to))).pod, "web");
            assert_eq!(fleet.answer_from("client", "TCP:web:80").pod, "web");
        }
    });
}
