//! Services of every type, across nodes.

use std::io::{ErrorKind, Write};
use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::*;

fn http_get(address: impl Into<IpAddr>, port: u16) -> std::io::Result<String> {
    let (patience, mut answer) = (Duration::from_secs(20), String::new());
    let mut stream = TcpStream::connect_timeout(&SocketAddr::new(address.into(), port), patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).map(|_| answer)
}

#[test]
fn a_service_follows_its_pods_its_ports_and_its_type() {
    with_fleet(2, &[], |fleet| {
        let ports = "ports: [{name: a, port: 80, targetPort: echo}, {name: b, port: 80, protocol: UDP, targetPort: 8080}, \
                     {name: c, port: 81, targetPort: 8080}]";
        let (path, service) = (format!("{SERVICES}/web"), fleet.service("web", ports));
        let refused = || fleet.machines[1].host.in_network(|| http_get(ip(&service["spec"]["clusterIP"]), 80));
        wait_until("a refusal", || refused().is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused));

        fleet.run("web-1", 1, echo_spec("ports: [{name: echo, containerPort: 8080}]", ""));
        assert_eq!(fleet.answer_from("web-1", "TCP:web:80").pod, "web-1");
        fleet.echo("web-2", 2);
        served_by(&["web-1"], || fleet.ask_from("web-2", "TCP:web:80"));
        served_by(&["web-1", "web-2"], || fleet.ask_from("web-2", "TCP:web:81"));
        fleet.answer_from("web-2", "UDP:web:80");

        let renamed = json!({"spec": {"type": "ExternalName", "externalName": "kubernetes.default.svc.cluster.local"}});
        for type_ in ["NodePort", "ClusterIP"] {
            patch(&fleet.api, &path, renamed.clone());
            wait_until("the alias", || {
                fleet.exec("web-1", "nslookup web.default.svc.cluster.local").contains("10.43.0.1\n")
            });
            let service = patch(&fleet.api, &path, json!({"spec": {"type": type_, "externalName": null}}));
            fleet.answer_from("web-2", "TCP:web:80");
            for node in [1, 2].into_iter().filter(|_| type_ == "NodePort") {
                assert_eq!(answer_of(Lan::address(node), node_port(&service)).pod, "web-1");
            }
        }
    });
}

#[test]
fn session_affinity_holds_and_can_be_switched() {
    with_fleet(2, &[], |fleet| {
        let pods = [("web-1", 1), ("web-2", 2), ("web-3", 2)].map(|(name, node)| (fleet.echo(name, node), name).1);
        let (path, service) = (format!("{SERVICES}/web"), fleet.service("web", "type: NodePort"));
        let (address, port) = (ip(&service["spec"]["clusterIP"]), node_port(&service));
        let ways: [&dyn Fn() -> Option<Answer>; 2] =
            [&|| fleet.machines[1].ask(address, 80), &|| ask(Lan::address(1), port)];
        for affinity in ["ClientIP", "None"] {
            ways.iter().filter(|_| affinity == "ClientIP").for_each(|way| served_by(&pods, way));
            patch(&fleet.api, &path, json!({"spec": {"sessionAffinity": affinity, "sessionAffinityConfig": null}}));
            let is_steady = |way: &dyn Fn() -> Option<Answer>| {
                way().is_some_and(|first| (0..30).all(|_| way().is_some_and(|own| own.pod == first.pod)))
            };
            for way in ways {
                if affinity == "None" {
                    served_by(&pods, way)
                } else {
                    wait_until("one pod to get every call", || is_steady(way))
                }
            }
        }
    });
}

#[test]
fn traffic_policies_load_balancers_and_external_addresses() {
    with_fleet(3, &[], |fleet| {
        fleet.echo("web-2", 2);
        fleet.echo("web-3", 3);
        let outsider = IpAddr::from(Lan::address(Lan::OUTSIDE));
        let ingress =
            |name: &str| fleet.api.get(&format!("{SERVICES}/{name}"))["status"]["loadBalancer"]["ingress"].clone();
        let served_on = |name: &str, nodes: &[u8]| {
            let wanted: Value = nodes.iter().map(|&node| json!({"ip": Lan::address(node), "ipMode": "VIP"})).collect();
            wait_until(&format!("{name} to be served on {nodes:?}"), || ingress(name) == wanted);
        };
        fleet.service("spread", "type: LoadBalancer, externalIPs: [203.0.113.7]");
        served_on("spread", &[1, 2, 3]);
        served_by(&["web-2", "web-3"], || ask(Lan::address(1), 80));
        run(std::process::Command::new("ip").args(["route", "add", "203.0.113.7", "via", "192.168.77.2"]));
        served_by(&["web-2", "web-3"], || ask([203, 0, 113, 7], 80));
        patch(
            &fleet.api,
            &format!("{SERVICES}/spread"),
            json!({"spec": {"loadBalancerSourceRanges": ["198.51.100.0/24"]}}),
        );
        wait_until("the source ranges", || ask(Lan::address(1), 80).is_none());

        fleet.service("rival", "type: LoadBalancer");
        wait_until("the clash to be told", || {
            fleet.kubectl(&["get", "events"]).contains("80/TCP is in use by the Service default/spread")
        });
        fleet.kubectl(&["label", "node", "node-3", "node.kubernetes.io/exclude-from-external-load-balancers="]);
        fleet.api.must("DELETE", &format!("{SERVICES}/spread"), None);
        served_on("rival", &[1, 2]);

        let policies =
            "externalTrafficPolicy: Local, internalTrafficPolicy: Local, ports: [{port: 81, targetPort: 8080}]";
        let local = fleet.service("local", &format!("type: LoadBalancer, {policies}"));
        served_on("local", &[2]);
        assert_eq!(answer_of(Lan::address(2), 81), Answer { pod: "web-2".into(), caller: outsider });
        served_by(&["web-3"], || ask(Lan::address(3), node_port(&local)).filter(|answer| answer.caller == outsider));
        served_by(&["web-2"], || fleet.machines[1].ask(ip(&local["spec"]["clusterIP"]), 81));
        let health = local["spec"]["healthCheckNodePort"].as_u64().unwrap().try_into().unwrap();
        for (node, code) in [(1, " 503 "), (2, " 200 ")] {
            wait_until("the health check", || {
                http_get(Lan::address(node), health).is_ok_and(|answer| answer.contains(code))
            });
        }
        assert_eq!(ask(Lan::address(1), node_port(&local)), None);
    });
}

#[test]
fn a_terminating_pod_serves_until_another_is_ready_and_a_udp_flow_then_moves() {
    with_fleet(2, &[], |fleet| {
        let service = fleet.service("web", "type: NodePort, ports: [{port: 80, targetPort: 8080, protocol: UDP}]");
        let (socket, port) = (UdpSocket::bind("0.0.0.0:0").unwrap(), node_port(&service));
        let ask = || ask_over_udp(&socket, Lan::address(1), port);
        assert_eq!(ask(), None);
        fleet.run(
            "web-old",
            2,
            echo_spec("lifecycle: {preStop: {sleep: {seconds: 600}}}", "terminationGracePeriodSeconds: 600"),
        );
        served_by(&["web-old"], ask);
        fleet.api.must("DELETE", &format!("{PODS}/web-old"), None);
        let slices = || fleet.api.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices");
        wait_until("a terminating endpoint", || slices().to_string().contains(r#""terminating":true"#));
        served_by(&["web-old"], || ask_over_udp(&UdpSocket::bind("0.0.0.0:0").unwrap(), Lan::address(1), port));
        fleet.echo("web-new", 1);
        fleet.api.must("DELETE", &format!("{PODS}/web-old?gracePeriodSeconds=0"), None);
        served_by(&["web-new"], ask);
    });
}

#[test]
fn a_rolling_update_under_load_drops_no_request() {
    with_fleet(3, &[], |fleet| {
        let script = "echo $VERSION >/tmp/index.html; httpd -p 8080 -h /tmp; trap 'exit 0' TERM; sleep 9999 & wait";
        let fields = format!(
            "command: {}, env: [{{name: VERSION, value: v0}}], lifecycle: {{preStop: {{sleep: {{seconds: 5}}}}}}, \
             readinessProbe: {{httpGet: {{port: 8080}}, periodSeconds: 1, timeoutSeconds: 10}}",
            json!(["sh", "-c", script])
        );
        fleet.deploy("web", 4, echo_spec(&fields, ""));
        let service = fleet.service("web", "type: NodePort");
        let (address, port) = (ip(&service["spec"]["clusterIP"]), node_port(&service));
        wait_until("the first version", || has_rolled_out(&fleet.api, "web"));
        (1..=3).for_each(|node| wait_until("the Service", || http_get(Lan::address(node), port).is_ok()));

        let (is_over, served) = (AtomicBool::new(false), AtomicUsize::new(0));
        let load = |address: IpAddr, port| {
            let mut last = String::new();
            while !is_over.load(Ordering::Relaxed) {
                last = http_get(address, port).unwrap();
                assert!(last.contains(" 200 "), "{last:?}");
                served.fetch_add(1, Ordering::Relaxed);
                std::thread::sleep(Duration::from_millis(10));
            }
            assert!(last.ends_with("v2\n"), "{last}");
        };
        let inside = &fleet.machines[2].host;
        std::thread::scope(|scope| {
            let _ = [1, 2].map(|node| scope.spawn(move || load(Lan::address(node).into(), port)));
            scope.spawn(|| inside.in_network(|| load(address, 80)));
            let rollouts = scope.spawn(|| {
                for version in ["VERSION=v1", "VERSION=v2"] {
                    fleet.kubectl(&["set", "env", "deployment/web", version]);
                    wait_until("the rollout", || {
                        has_rolled_out(&fleet.api, "web") && names(&fleet.api.get(PODS)).len() == 4
                    });
                }
            });
            let outcome = rollouts.join();
            is_over.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        println!("{served:?} requests were served");
    });
}

#[test]
#[ignore = "needs a kernel with SCTP: make test-vm"]
fn sctp_reaches_a_pod_through_services_and_policies() {
    with_fleet(2, &[], |fleet| {
        let listen = json!(["socat", "SCTP-LISTEN:8080,fork,reuseaddr", "SYSTEM:echo $HOSTNAME $SOCAT_PEERADDR"]);
        fleet.run(
            "web",
            1,
            echo_spec(
                &format!("command: {listen}, ports: [{{containerPort: 8080, hostPort: 7000, protocol: SCTP}}]"),
                "",
            ),
        );
        fleet.echo("client", 2);
        let port =
            node_port(&fleet.service("web", "type: NodePort, ports: [{port: 80, targetPort: 8080, protocol: SCTP}]"));
        let ask = |target: &str| parse_answer(&fleet.exec("client", &format!("timeout 10 socat -U - SCTP:{target}")));
        for target in ["web:80", &format!("192.168.77.1:{port}"), "192.168.77.1:7000"] {
            assert_eq!(wait_for(target, || ask(target)).pod, "web");
        }
        for (port, is_open) in [(1, false), (8080, true)] {
            let spec = json!({"podSelector": {}, "ingress": [{"ports": [{"protocol": "SCTP", "port": port}]}]});
            fleet.api.create(policies::POLICIES, json!({"metadata": {"generateName": "sctp-"}, "spec": spec}));
            wait_until("the policy", || ask("web:80").is_some() == is_open);
        }
    });
}
