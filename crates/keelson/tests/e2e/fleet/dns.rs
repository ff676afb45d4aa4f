//! The cluster's DNS, as pods see it.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

/// Stands where systemd-resolved's stub does, and gives every name one address. It counts what it is asked.
fn start_resolver(machine: &Machine) -> Arc<AtomicUsize> {
    let (socket, asked) =
        (machine.host.in_network(|| UdpSocket::bind("127.0.0.53:53").unwrap()), Arc::new(AtomicUsize::new(0)));
    let counter = asked.clone();
    std::thread::spawn(move || {
        let mut buffer = [0; 1500];
        while let Ok((_, client)) = socket.recv_from(&mut buffer) {
            let end_of_question = 12 + buffer[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
            let (counts, record) =
                ([0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 203, 0, 113, 5]);
            counter.fetch_add(1, Ordering::SeqCst);
            socket.send_to(&[&buffer[..2], &counts, &buffer[12..end_of_question], &record].concat(), client).unwrap();
        }
    });
    asked
}

#[test]
fn pods_find_services_pods_and_the_world_by_name() {
    with_fleet(2, &DUAL_STACK, |fleet| {
        let asked = start_resolver(&fleet.machines[1]);
        let pod = fleet.run("web-1", 1, echo_spec("", "hostname: first, subdomain: all"));
        fleet.echo("client", 2);
        let ports = "ports: [{name: http, port: 80, targetPort: 8080}], ipFamilyPolicy: PreferDualStack";
        let service = fleet.service("web", ports);
        fleet.service("all", &format!("clusterIP: None, {ports}"));
        fleet.service("alias", "type: ExternalName, externalName: example.test");
        let (own, [v4, v6]) =
            (address_of(&pod).to_string(), [0, 1].map(|family| text(&service["spec"]["clusterIPs"][family])));
        let reversed = |address: &str| address.rsplit('.').chain(["in-addr.arpa"]).collect::<Vec<_>>().join(".");
        for (type_, name, wanted) in [
            ("a", "kubernetes.default.svc.cluster.local", "10.43.0.1"),
            ("a", "kube-dns.kube-system.svc.cluster.local", "10.43.0.10"),
            ("a", "web.default.svc.cluster.local", v4),
            ("aaaa", "web.default.svc.cluster.local", v6),
            ("srv", "_http._tcp.web.default.svc.cluster.local", "80 web.default.svc.cluster.local"),
            ("ptr", &reversed(v4), "web.default.svc.cluster.local"),
            ("a", "all.default.svc.cluster.local", &own),
            ("a", "first.all.default.svc.cluster.local", &own),
            ("srv", "_http._tcp.all.default.svc.cluster.local", "8080 first.all.default.svc.cluster.local"),
            ("ptr", &reversed(&own), "first.all.default.svc.cluster.local"),
            ("a", &format!("{}.default.pod.cluster.local", own.replace('.', "-")), &own),
            ("cname", "alias.default.svc.cluster.local", "example.test"),
            ("a", "alias.default.svc.cluster.local", "203.0.113.5"),
            ("a", "absent.default.svc.cluster.local", "NXDOMAIN"),
        ] {
            let look_up = || fleet.exec("client", &format!("nslookup -type={type_} {name} | tail -n +3"));
            wait_until(&format!("{wanted} for {name}"), || look_up().lines().any(|line| line.ends_with(wanted)));
        }
        for partial in ["web", "web.default", "web.default.svc"] {
            assert_eq!(fleet.answer_from("client", &format!("TCP4:{partial}:80")).pod, "first");
        }
        assert_eq!(fleet.exec("web-1", "hostname -f"), "first.all.default.svc.cluster.local\n");
        // The C library then asks over TCP.
        let over_tcp = "RES_OPTIONS=use-vc socat -U - TCP4:web:80";
        assert!(fleet.exec("client", over_tcp).starts_with("first "));

        let before = asked.load(Ordering::SeqCst);
        let answers = fleet.exec("client", "for turn in 1 2 3; do nslookup -type=a outside.test.; done");
        assert_eq!((answers.matches("203.0.113.5").count(), asked.load(Ordering::SeqCst) - before), (3, 1));

        let gateway = text(&fleet.api.get("/api/v1/nodes/node-2")["spec"]["podCIDR"]).replace(".0/24", ".1");
        run(std::process::Command::new("ip").args(["route", "add", &gateway, "via", "192.168.77.2"]));
        let (stranger, mut reply) = (UdpSocket::bind("0.0.0.0:0").unwrap(), [0; 512]);
        stranger.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        stranger.send_to(b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x07outside\x04test\0\0\x01\0\x01", (gateway, 10053)).unwrap();
        assert!(stranger.recv(&mut reply).is_err() || reply[6..8] == [0, 0], "a stranger got an answer");
    });
}

#[test]
fn each_dns_policy_gives_its_resolver() {
    with_fleet(1, &[], |fleet| {
        let cluster = "search default.svc.cluster.local svc.cluster.local cluster.local lan";
        for (name, spec, lines) in [
            ("usual", "", vec!["nameserver 10.43.0.10", "options ndots:5", cluster]),
            (
                "host",
                "hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet",
                vec!["nameserver 10.43.0.10", "options ndots:5", cluster],
            ),
            ("node", "dnsPolicy: Default", vec!["nameserver 127.0.0.53", "search lan"]),
            (
                "own",
                "dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.1], searches: [mine]}",
                vec!["nameserver 192.0.2.1", "search mine"],
            ),
        ] {
            fleet.run(name, 1, echo_spec("", spec));
            assert_eq!(fleet.exec(name, "sort /etc/resolv.conf").lines().collect::<Vec<_>>(), lines, "{name}");
        }
        wait_until("an answer to the host's network", || {
            fleet.exec("host", "nslookup kubernetes.default.svc.cluster.local").contains("10.43.0.1\n")
        });
    });
}
