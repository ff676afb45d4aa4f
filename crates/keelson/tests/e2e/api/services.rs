//! The allocation of Service addresses and node ports.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use keelson_testbed::wait_until;

use super::*;

const SERVICES: &str = "/api/v1/namespaces/default/services";

/// An empty address and a zero port leave the choice to the server.
fn service(address: &str, node_port: u64) -> Value {
    let spec = json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": node_port}]});
    json!({"metadata": {"generateName": "s-"}, "spec": spec})
}

fn address(service: &Value) -> &str {
    text(&service["spec"]["clusterIP"])
}

fn node_port(service: &Value) -> Option<u64> {
    service["spec"]["ports"][0]["nodePort"].as_u64()
}

#[test]
fn addresses_and_ports_are_held_until_given_back() {
    with_cluster("api", &[], |cluster| {
        let first = cluster.api.create(SERVICES, service("10.43.0.50", 30050));
        cluster.restart();
        let api = &cluster.api;
        for (wanted, field) in [
            (service("10.43.0.50", 30051), "spec.clusterIPs"),
            (service("10.43.0.51", 30050), "spec.ports[0].nodePort"),
            (service("10.44.0.1", 0), "spec.clusterIPs"),
            (service("", 80), "spec.ports[0].nodePort"),
        ] {
            assert_refused(&api.call("POST", SERVICES, Some(wanted)).1, 422, field);
        }
        // Neither the refusals nor a dry run keep anything.
        api.create(&format!("{SERVICES}?dryRun=All"), service("10.43.0.51", 30051));
        api.create(SERVICES, service("10.43.0.51", 30051));

        let path = format!("{SERVICES}/{}", name(&first));
        assert_eq!(node_port(&patch(api, &path, json!({"spec": {"type": "ClusterIP"}}))), None);
        api.create(SERVICES, service("", 30050));
        api.must("DELETE", &path, None);
        api.create(SERVICES, service("10.43.0.50", 0));
    });
}

#[test]
fn sigkill_during_allocation_neither_leaks_nor_doubles() {
    with_cluster("api", &["--service-cluster-ip-range=10.43.0.0/26"], |cluster| {
        for _ in 0..3 {
            let (api, made) = (cluster.api.clone(), AtomicUsize::new(0));
            let create_until_killed = || {
                while api.request("POST", SERVICES).body(service("", 0).to_string()).send().is_ok() {
                    made.fetch_add(1, Ordering::Relaxed);
                }
            };
            thread::scope(|scope| {
                (0..4).for_each(|_| drop(scope.spawn(create_until_killed)));
                wait_until("some Services", || made.load(Ordering::Relaxed) >= 5);
                cluster.kill();
            });
            cluster.restart();
        }

        let answers = std::iter::repeat_with(|| cluster.api.call("POST", SERVICES, Some(service("", 0))));
        assert_refused(&answers.take(64).find(|answer| answer.0 != 201).unwrap().1, 500, "is in use");
        let list = cluster.api.get(SERVICES);
        let services = items(&list["items"]);
        assert_eq!((services.len(), BTreeSet::from_iter(services.iter().map(address)).len()), (62, 62));
        // The API's own Service has no node port.
        assert_eq!(BTreeSet::from_iter(services.iter().filter_map(node_port)).len(), 61);
    });
}

#[test]
fn a_dual_stack_service_gains_and_gives_back_its_second_address() {
    with_cluster("api", &[], |cluster| {
        let create = |api: &Api, spec: &str| {
            api.call(
                "POST",
                SERVICES,
                Some(yaml(&format!("{{metadata: {{generateName: s-}}, spec: {{ports: [{{port: 80}}], {spec}}}}}"))),
            )
            .1
        };
        assert_refused(&create(&cluster.api, "ipFamilyPolicy: RequireDualStack"), 422, "only IPv4");
        cluster.restart_with(&[
            "--cluster-cidr=10.42.0.0/16,fd42::/56",
            "--service-cluster-ip-range=10.43.0.0/16,fd43::/112",
        ]);
        let (api, families) = (&cluster.api, |service: &Value| {
            let of_address = |address: &Value| if text(address).contains(':') { "IPv6" } else { "IPv4" };
            assert_eq!(
                service["spec"]["ipFamilies"],
                items(&service["spec"]["clusterIPs"]).iter().map(of_address).collect::<Value>()
            );
            service["spec"]["ipFamilies"].clone()
        });
        for (spec, wanted) in [
            ("", json!(["IPv4"])),
            ("ipFamilies: [IPv6]", json!(["IPv6"])),
            ("ipFamilyPolicy: PreferDualStack", json!(["IPv4", "IPv6"])),
            ("ipFamilyPolicy: RequireDualStack, clusterIP: 'fd43::50'", json!(["IPv6", "IPv4"])),
        ] {
            assert_eq!(families(&create(api, spec)), wanted, "{spec}");
        }
        assert_refused(&create(api, "clusterIP: 'fd43::50'"), 422, "already allocated");
        assert_refused(&create(api, "clusterIP: 'fd44::50'"), 422, "fd43::/112");

        let path = format!("{SERVICES}/{}", name(&create(api, "")));
        let both = patch(api, &path, json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}));
        let [first, second] = [0, 1].map(|place| text(&both["spec"]["clusterIPs"][place]));
        assert_refused(
            &api.call("PATCH", &path, Some(json!({"spec": {"clusterIPs": [first, "fd43::51"]}}))).1,
            422,
            "may not change",
        );
        assert_eq!(families(&patch(api, &path, json!({"spec": {"ipFamilyPolicy": "SingleStack"}}))), json!(["IPv4"]));
        assert_eq!(create(api, &format!("clusterIP: '{second}'"))["spec"]["clusterIP"], second);
    });
}
