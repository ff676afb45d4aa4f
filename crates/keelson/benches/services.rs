//! What a connection and a change of endpoints cost, among ever more Services. It runs a node on a throwaway host.
#![allow(clippy::unwrap_used)]

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use keelson_api::core::v1::Service;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::yaml;
use keelson_client::{Client, remote::Connector};
use keelson_testbed::{Host, run, wait_for};

const OPEN_PORT: u16 = 8080;
const CLOSED_PORT: u16 = 8081;

fn slice(number: u32, port: u16) -> EndpointSlice {
    let metadata =
        format!("{{namespace: default, name: s{number}, labels: {{kubernetes.io/service-name: s{number}}}}}");
    let endpoints = format!("[{{addresses: [{}]}}]", Host::ADDRESS);
    yaml::parse(&format!(
        "{{metadata: {metadata}, addressType: IPv4, ports: [{{port: {port}}}], endpoints: {endpoints}}}"
    ))
    .unwrap()
}

async fn create(client: &Client, number: u32) -> SocketAddr {
    let service = format!("{{metadata: {{namespace: default, name: s{number}}}, spec: {{ports: [{{port: 80}}]}}}}");
    let service = client.create(yaml::parse::<Service>(&service).unwrap()).await.unwrap();
    client.create(slice(number, OPEN_PORT)).await.unwrap();
    SocketAddr::new(service.spec.cluster_ip.parse().unwrap(), 80)
}

fn is_open(address: SocketAddr) -> bool {
    TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

async fn measure(client: &Client, listener: &TcpListener) {
    let accept = || while listener.accept().is_ok() {};
    println!("{:>8} {:>12} {:>12}", "Services", "connection", "update");
    for (first, count) in [(1, 100), (100, 1000), (1000, 10_000)] {
        stream::iter(first + 1..count).for_each_concurrent(32, async |number| _ = create(client, number).await).await;
        let address = create(client, count).await;
        wait_for("the last Service", || is_open(address).then_some(()));
        let connect = |_| {
            let began = Instant::now();
            assert!(is_open(address));
            (began.elapsed(), accept()).0
        };
        let (connections, mut updates) = ((0..2000).map(connect).collect(), Vec::new());
        for port in [CLOSED_PORT, OPEN_PORT].repeat(20) {
            let began = Instant::now();
            client.update(slice(count, port)).await.unwrap();
            while is_open(address) != (port == OPEN_PORT) {
                accept();
                std::thread::sleep(Duration::from_micros(200));
            }
            updates.push(began.elapsed());
        }
        println!("{count:>8} {:>12.1?} {:>12.1?}", median(connections), median(updates));
    }
}

fn main() {
    if std::env::args().all(|word| word != "--inside") {
        return print!("{}", run(Host::start().command(std::env::current_exe().unwrap()).arg("--inside")));
    }
    let mut cluster = Command::new(env!("CARGO_BIN_EXE_keelson")).arg("up").stderr(Stdio::null()).spawn().unwrap();
    let connector = wait_for("the API", || Connector::load("/var/lib/keelson/kubeconfig".as_ref()).ok());
    let listener = TcpListener::bind((Host::ADDRESS, OPEN_PORT)).unwrap();
    listener.set_nonblocking(true).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(measure(&connector.client("bench"), &listener));
    cluster.kill().and_then(|()| cluster.wait()).unwrap();
}
