use std::collections::BTreeSet;
use std::path::Path;

use futures_util::future::try_join_all;
use keelson_api::addresses::Family;
use keelson_network::proxy::{Changes, ServiceTable};
use keelson_network::{Error, NetworkConfig, PodNetwork, node_address, reset};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::world::*;

#[tokio::test]
async fn pods_reach_each_other_the_host_and_the_outside() {
    let host = Host::new().await;
    serve("host");
    let (a, _b) = (host.pod("a").await, host.pod("b").await);
    assert_eq!(a.tcp("10.42.0.3:8080").unwrap(), "b sees 10.42.0.2");
    assert_eq!(a.tcp("127.0.0.1:8080").unwrap(), "a sees 127.0.0.1");
    assert_eq!(a.tcp(&format!("{NODE}:8080")).unwrap(), "host sees 10.42.0.2");
    assert_eq!(a.tcp(&format!("{OUTSIDE}:8080")).unwrap(), format!("outside sees {NODE}"));
    assert_eq!(tcp("10.42.0.2:8080").unwrap(), "a sees 10.42.0.1");
    assert!(a.run(|| run("ip link show eth0")).contains("mtu 1400"));
    assert_eq!(node_address(Family::V4).unwrap().to_string(), NODE);
}

#[tokio::test]
async fn the_first_packet_is_not_lost() {
    let host = Host::new().await;
    serve("host");
    // Each round the bridge loses its carrier with its only pod.
    for round in 2..12 {
        let pod = Namespace::new();
        host.network.attach("pod", &pod.path).await.unwrap();
        // A lost ARP request is not repeated in time.
        pod.run(|| std::fs::write("/proc/sys/net/ipv4/neigh/eth0/retrans_time_ms", "60000")).unwrap();
        assert_eq!(ask(&pod.udp_client("10.42.0.1:8080")).unwrap(), format!("host sees 10.42.0.{round}"));
        host.network.detach("pod").await.unwrap();
    }
}

#[tokio::test]
async fn concurrent_pods_get_their_own_addresses_until_the_range_is_full() {
    let host = Host::with_pod_cidr("10.42.0.0/27").await;
    let pods: Vec<_> = (0..29).map(|index| (format!("pod-{index}"), Namespace::new())).collect();
    let addresses = try_join_all(pods.iter().map(|(id, pod)| host.network.attach(id, &pod.path))).await.unwrap();
    assert_eq!(addresses.iter().flatten().collect::<BTreeSet<_>>().len(), 29);

    let late = Namespace::new();
    assert_eq!(
        host.network.attach("default/late", &late.path).await.unwrap_err().to_string(),
        "cannot give pod default/late an address: 10.42.0.0/27 on node node-1 is full; \
         move pods elsewhere or re-register the node with a larger pod CIDR"
    );
    try_join_all(pods.iter().chain(&pods).map(|(id, _)| host.network.detach(id))).await.unwrap();
    assert_eq!(run("ip link show master keelson0"), "");
    host.network.attach("default/late", &late.path).await.unwrap();
}

#[tokio::test]
async fn a_failed_attach_leaves_nothing() {
    let host = Host::new().await;
    // This one fails at the last step, when the link exists.
    let routed = Namespace::new();
    routed.run(|| run("ip link set lo up; ip route add default dev lo"));
    for path in [Path::new("/no/such/namespace"), Path::new("/dev/null"), &routed.path] {
        host.network.attach("pod", path).await.unwrap_err();
        assert!(host.network.attached().is_empty());
        assert_eq!(run("ip link show master keelson0"), "");
    }
}

#[tokio::test]
async fn a_restart_adopts_pods_and_attaching_again_keeps_the_address() {
    let mut host = Host::new().await;
    let (a, _b, _c) = (host.pod("a").await, host.pod("b").await, host.pod("c").await);
    host.network.detach("c").await.unwrap();
    let before = run("ip route; nft list ruleset");

    host.network = PodNetwork::start(host.config.clone()).await.unwrap();
    assert_eq!(run("ip route; nft list ruleset"), before);
    assert_eq!(host.network.attached(), ["a", "b"]);
    assert_eq!(host.network.addresses("b")[0].to_string(), "10.42.0.3");
    assert_eq!(host.pod("d").await.tcp("10.42.0.2:8080").unwrap(), "a sees 10.42.0.5");
    let _new_b = host.pod("b").await;
    assert_eq!(a.tcp("10.42.0.3:8080").unwrap(), "b sees 10.42.0.2");
}

#[tokio::test]
async fn ranges_can_change_only_without_pods() {
    let host = Host::new().await;
    let _a = host.pod("a").await;
    let moved = NetworkConfig {
        pod_cidrs: ranges("10.42.7.0/24"),
        service_cidrs: ranges("10.96.0.0/12"),
        ..host.config.clone()
    };
    let refusal = PodNetwork::start(moved.clone()).await.err().unwrap().to_string();
    assert!(refusal.contains("a running pod has the address 10.42.0.2"), "{refusal}");

    host.network.detach("a").await.unwrap();
    PodNetwork::start(moved).await.unwrap();
    assert_eq!(run("ip route show dev keelson0 | cut -d' ' -f1"), "10.42.7.0/24\n10.96.0.0/12\n");
}

#[tokio::test]
async fn reset_removes_what_is_ours_and_nothing_else() {
    let host = Host::new().await;
    let a = host.pod("a").await;
    ServiceTable::new(host.config.stack().unwrap().v4).apply(Changes::new()).unwrap();
    run("nft add table ip other");
    for _ in 0..2 {
        reset(&host.config.state_dir).await.unwrap();
        assert_eq!(run("ip -br link | cut -d' ' -f1 | cut -d@ -f1"), "lo\neth0\n");
        assert_eq!(run("ip route | cut -d' ' -f1; nft list tables"), "192.168.77.0/24\ntable ip other\n");
        assert!(!a.run(|| run("ip link")).contains("eth0"));
        assert_eq!(std::fs::read_dir(&host.config.state_dir).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn our_own_address_is_not_the_nodes() {
    let _host = Host::new().await;
    run("ip link delete eth0");
    assert!(matches!(node_address(Family::V4), Err(Error::NoNodeAddress(_))));
}

#[tokio::test]
async fn missing_privilege_is_named() {
    let host = Host::new().await;
    let error = host.outside.run(move || {
        let none = CapabilitySet::empty();
        let none = CapabilitySets { effective: none, permitted: none, inheritable: none };
        rustix::thread::set_capabilities(None, none).unwrap();
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(PodNetwork::start(host.config)).err()
    });
    assert!(matches!(error, Some(Error::NotRoot)), "{error:?}");
}
