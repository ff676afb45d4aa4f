use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelson_network::PodNetwork;
use keelson_network::proxy::{Backends, Changes, Frontend, Protocol, ServiceTable};

use crate::world::*;

const WEB: &str = "10.43.0.9:80";
const A: &str = "10.42.0.2";
const B: &str = "10.42.0.3";

fn backends(endpoints: &[&str]) -> Backends {
    let endpoints = endpoints.iter().map(|ip| format!("{ip}:8080").parse().expect("an address")).collect();
    Backends { endpoints, ..Backends::default() }
}

/// Sets both protocols of [`WEB`].
fn web(backends: impl Into<Option<Backends>>) -> Changes {
    let (address, backends) = (WEB.parse().expect("an address"), backends.into());
    [Protocol::Tcp, Protocol::Udp].map(|protocol| (Frontend { address, protocol }, backends.clone())).into()
}

fn table(host: &Host, changes: Changes) -> ServiceTable {
    let mut table = ServiceTable::new(host.config.stack().expect("good ranges").v4);
    table.apply(changes).expect("nft accepts the rules");
    table
}

/// The names of the pods that answer many connections from the host.
fn answering() -> Vec<String> {
    let name = |_| tcp(WEB).expect("an answer")[..1].to_owned();
    (0..64).map(name).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Changes whenever the table is rebuilt.
fn table_handle() -> String {
    run("nft -a list table ip keelson-services | sed -n 1p")
}

async fn every_path_works(bridge_netfilter: u8) {
    let host = Host::new().await;
    run(&format!("f=/proc/sys/net/bridge/bridge-nf-call-iptables; [ ! -e $f ] || echo {bridge_netfilter} >$f"));
    serve("host");
    // Before any pod gives the bridge a carrier.
    let mut table = table(&host, web(backends(&[NODE])));
    assert_eq!(tcp(WEB).expect("an answer"), "host sees 10.42.0.1");

    let (a, b) = (host.pod("a").await, host.pod("b").await);
    host.outside.run(|| run(&format!("ip route add 10.43.0.0/16 via {NODE}")));
    let on_host = None;
    for (client, endpoint, answer) in [
        (on_host, A, "a sees 10.42.0.1"),
        (Some(&b), A, "a sees 10.42.0.3"),
        (Some(&a), A, "a sees 10.42.0.1"),
        (Some(&host.outside), A, "a sees 10.42.0.1"),
        (Some(&a), "10.42.0.1", "host sees 10.42.0.2"),
        (Some(&a), OUTSIDE, "outside sees 192.168.77.1"),
        (on_host, OUTSIDE, "outside sees 192.168.77.1"),
    ] {
        table.apply(web(backends(&[endpoint]))).expect("nft accepts the rules");
        let ask_both = || [tcp(WEB), ask(&udp_client(WEB))].map(|answer| answer.unwrap_or_else(|e| e.to_string()));
        assert_eq!(client.map_or_else(ask_both, |client| client.run(ask_both)), [answer, answer]);
    }
    table.apply(web(backends(&[NODE]))).expect("nft accepts the rules");
    assert_eq!(a.tcp(WEB).expect("an answer"), "host sees 10.42.0.2");

    for nothing in [Some(backends(&[])), None] {
        table.apply(web(nothing)).expect("nft accepts the rules");
        for refused in [tcp(WEB), a.tcp(WEB), ask(&a.udp_client(WEB))] {
            assert_eq!(refused.map_err(|error| error.kind()), Err(ErrorKind::ConnectionRefused));
        }
    }
}

#[tokio::test]
async fn every_path_works_with_bridge_netfilter() {
    every_path_works(1).await;
}

#[tokio::test]
async fn every_path_works_without_bridge_netfilter() {
    every_path_works(0).await;
}

#[tokio::test]
async fn updates_move_connections_without_a_rebuild() {
    let host = Host::new().await;
    let _pods = (host.pod("a").await, host.pod("b").await);
    let mut table = table(&host, web(backends(&[A])));
    let handle = table_handle();
    for (endpoints, names) in [(&[A, B][..], &["a", "b"][..]), (&[B], &["b"]), (&[A], &["a"])] {
        table.apply(web(backends(endpoints))).unwrap();
        assert_eq!(answering(), names);
    }
    table.apply(web(Backends { drop_if_empty: true, ..backends(&[]) })).unwrap();
    let unanswered = TcpStream::connect_timeout(&WEB.parse().unwrap(), Duration::from_millis(50));
    assert_eq!(unanswered.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(table_handle(), handle);
}

#[tokio::test]
async fn a_udp_flow_leaves_a_departed_endpoint() {
    let host = Host::new().await;
    let (_a, _b, c) = (host.pod("a").await, host.pod("b").await, host.pod("c").await);
    let flow = c.udp_client(WEB);
    let mut running = table(&host, web(backends(&[])));
    ask(&flow).unwrap_err();
    for (endpoints, answer) in [(&[A][..], "a"), (&[A, B], "a"), (&[B], "b")] {
        running.apply(web(backends(endpoints))).unwrap();
        assert_eq!(ask(&flow).unwrap(), format!("{answer} sees 10.42.0.4"));
    }
    // The endpoint changed while the proxy was down.
    table(&host, web(backends(&[A])));
    assert_eq!(ask(&flow).unwrap(), "a sees 10.42.0.4");
}

#[tokio::test]
async fn a_sticky_client_stays_until_its_endpoint_goes() {
    let host = Host::new().await;
    let _pods = (host.pod("a").await, host.pod("b").await);
    let sticky = |endpoints| web(Backends { affinity_seconds: Some(86400), ..backends(endpoints) });
    let mut table = table(&host, sticky(&[B]));
    let handle = table_handle();
    assert_eq!(answering(), ["b"]);
    for (endpoints, name) in [(&[A, B][..], "b"), (&[A], "a"), (&[A, B], "a")] {
        table.apply(sticky(endpoints)).unwrap();
        assert_eq!(answering(), [name]);
    }
    table.apply(web(backends(&[A, B]))).unwrap();
    assert_eq!(answering(), ["a", "b"]);
    assert!(!run("nft list ruleset").contains("sticky"));
    assert_eq!(table_handle(), handle);
}

#[tokio::test]
async fn a_failed_update_rebuilds_the_table() {
    let host = Host::new().await;
    let _pods = (host.pod("a").await, host.pod("b").await);
    let mut table = table(&host, web(backends(&[A])));
    run("nft delete table ip keelson-services");
    table.apply(web(backends(&[B]))).unwrap();
    assert_eq!(answering(), ["b"]);
}

#[tokio::test]
async fn traffic_continues_across_restarts_and_updates() {
    let host = Host::new().await;
    let (_a, _b, client) = (host.pod("a").await, host.pod("b").await, host.pod("c").await);
    table(&host, web(backends(&[A])));
    static DONE: AtomicBool = AtomicBool::new(false);
    let load = client.run(|| {
        std::thread::spawn(|| {
            loop {
                tcp(WEB).unwrap();
                if DONE.load(Ordering::Relaxed) {
                    break;
                }
            }
        })
    });
    for _ in 0..5 {
        PodNetwork::start(host.config.clone()).await.unwrap();
        table(&host, web(backends(&[A, B]))).apply(web(backends(&[B]))).unwrap();
    }
    DONE.store(true, Ordering::Relaxed);
    load.join().unwrap();
}

#[tokio::test]
async fn any_series_of_updates_ends_like_a_rebuild() {
    let host = Host::new().await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut updated = table(&host, Changes::new());
    let (handle, mut all) = (table_handle(), Changes::new());
    for _ in 0..25 {
        let mut changes = Changes::new();
        for _ in 0..3 {
            let address = format!("10.{}.0.9:{}", random.u8(43..45), random.u8(1..3)).parse().unwrap();
            let protocol = Protocol::ALL[random.usize(..3)];
            let endpoints: Vec<_> = [A, B, OUTSIDE].into_iter().filter(|_| random.bool()).collect();
            let affinity_seconds = random.bool().then(|| random.u32(1..3));
            let for_outside = random.bool().then(|| backends(&endpoints[..endpoints.len() / 2]).endpoints);
            let sources = random.bool().then(|| ranges("10.0.0.0/8 192.0.2.0/24")[random.usize(..3)..].to_vec());
            let port = Backends {
                affinity_seconds,
                drop_if_empty: random.bool(),
                for_outside,
                sources,
                ..backends(&endpoints)
            };
            changes.insert(Frontend { address, protocol }, (random.u8(..5) > 0).then_some(port));
        }
        all.extend(changes.clone());
        updated.apply(changes).unwrap();
    }
    assert_eq!(table_handle(), handle);

    // Order differs, and unused `pick` chains linger.
    let contents = || run("nft list table ip keelson-services | sed '/chain pick/,/^.}/d' | tr -s ' \t,' '\n' | sort");
    let after_updates = contents();
    table(&host, all);
    assert_eq!(after_updates, contents());
}

#[tokio::test]
async fn a_port_on_the_host_treats_outside_clients_as_its_policy_says() {
    let host = Host::new().await;
    let (_a, b, address) = (host.pod("a").await, host.pod("b").await, format!("{NODE}:30080"));
    let port = |backends| {
        Changes::from([(Frontend { address: address.parse().unwrap(), protocol: Protocol::Tcp }, Some(backends))])
    };
    let mut table = table(&host, port(backends(&[])));
    let _squatter = std::net::TcpListener::bind(&address).unwrap();
    assert_eq!(host.outside.tcp(&address).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    table.apply(port(backends(&[A]))).unwrap();
    assert_eq!(host.outside.tcp(&address).unwrap(), "a sees 10.42.0.1");
    assert_eq!(b.tcp(&address).unwrap(), "a sees 10.42.0.3");

    table.apply(port(Backends { for_outside: Some(backends(&[A]).endpoints), ..backends(&[A, B]) })).unwrap();
    (0..16).for_each(|_| assert_eq!(host.outside.tcp(&address).unwrap(), format!("a sees {OUTSIDE}")));

    let is_dropped = || {
        let address = address.parse().unwrap();
        let attempt = host.outside.run(move || TcpStream::connect_timeout(&address, Duration::from_millis(50)));
        attempt.is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    };
    table.apply(port(Backends { for_outside: Some(BTreeSet::new()), ..backends(&[A]) })).unwrap();
    assert!(is_dropped() && tcp(&address).is_ok() && b.tcp(&address).is_ok());
    table.apply(port(Backends { sources: Some(ranges("10.42.0.3/32")), ..backends(&[A]) })).unwrap();
    assert!(is_dropped() && b.tcp(&address).is_ok());
}

#[tokio::test]
async fn ipv6_pods_reach_each_other_and_services() {
    let host = Host::with_pod_cidr("10.42.0.0/24 fd42::/64").await;
    let (a, b) = (host.pod("a").await, host.pod("b").await);
    assert_eq!(b.tcp("[fd42::2]:8080").unwrap(), "a sees fd42::3");
    let mut table = ServiceTable::new(host.config.stack().unwrap().v6.unwrap());
    let web = "[fd43::9]:80";
    for affinity_seconds in [None, Some(60)] {
        let to_a = Backends { affinity_seconds, ..backends(&["[fd42::2]"]) };
        let port = |protocol| (Frontend { address: web.parse().unwrap(), protocol }, Some(to_a.clone()));
        table.apply(Protocol::ALL.map(port).into()).unwrap();
        let answers = [b.tcp(web), ask(&b.udp_client(web)), a.tcp(web), tcp(web)].map(Result::unwrap);
        assert_eq!(answers, ["a sees fd42::3", "a sees fd42::3", "a sees fd42::1", "a sees fd42::1"]);
    }
}
