//! What a connection and a change of endpoints cost, among ever more Services.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::core::v1::Service;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::yaml;
use keelson_client::{Client, remote::Connector};
use keelson_testbed::{Host, wait_for, wait_until};

use crate::timings::percentile;

const OPEN_PORT: u16 = 8080;
const CLOSED_PORT: u16 = 8081;

#[derive(clap::Args)]
pub struct Settings {
    /// The binary to measure.
    keelson: PathBuf,
    #[arg(long, hide = true)]
    inside_host: bool,
}

fn slice(number: u32, port: u16) -> anyhow::Result<EndpointSlice> {
    let metadata =
        format!("{{namespace: default, name: s{number}, labels: {{kubernetes.io/service-name: s{number}}}}}");
    let endpoints = format!("[{{addresses: [{}]}}]", Host::ADDRESS);
    Ok(yaml::parse(&format!(
        "{{metadata: {metadata}, addressType: IPv4, ports: [{{port: {port}}}], endpoints: {endpoints}}}"
    ))?)
}

async fn create(client: &Client, number: u32) -> anyhow::Result<SocketAddr> {
    let service = format!("{{metadata: {{namespace: default, name: s{number}}}, spec: {{ports: [{{port: 80}}]}}}}");
    let service = client.create(yaml::parse::<Service>(&service)?).await?;
    client.create(slice(number, OPEN_PORT)?).await?;
    Ok(SocketAddr::new(service.spec.cluster_ip.parse()?, 80))
}

fn is_open(address: SocketAddr) -> bool {
    TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()
}

async fn measure(client: &Client) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Host::ADDRESS, OPEN_PORT))?;
    listener.set_nonblocking(true)?;
    let accept = || while listener.accept().is_ok() {};
    println!("{:>8} {:>12} {:>12}", "Services", "connection", "update");
    for (first, count) in [(0, 100), (100, 1000), (1000, 10_000)] {
        stream::iter(first + 1..count)
            .map(Ok)
            .try_for_each_concurrent(32, async |number| create(client, number).await.map(drop))
            .await?;
        let (address, mut connections, mut updates) = (create(client, count).await?, Vec::new(), Vec::new());
        wait_until("the last Service", || is_open(address));
        for _ in 0..2000 {
            let began = Instant::now();
            ensure!(is_open(address), "a connection failed");
            connections.push(began.elapsed());
            accept();
        }
        for port in [CLOSED_PORT, OPEN_PORT].repeat(20) {
            let began = Instant::now();
            client.update(slice(count, port)?).await?;
            while is_open(address) != (port == OPEN_PORT) {
                accept();
                std::thread::sleep(Duration::from_micros(200));
            }
            updates.push(began.elapsed());
        }
        println!("{count:>8} {:>12.1?} {:>12.1?}", percentile(&mut connections, 50), percentile(&mut updates, 50));
    }
    Ok(())
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    if !settings.inside_host {
        let host = Host::start();
        let ended = host
            .command(std::env::current_exe()?)
            .args(["services", "--inside-host"])
            .arg(settings.keelson)
            .status()?;
        ensure!(ended.success(), "the benchmark failed");
        return Ok(());
    }
    let mut cluster = Command::new(settings.keelson).arg("up").stderr(Stdio::null()).spawn()?;
    let connector = wait_for("the API", || Connector::load("/var/lib/keelson/kubeconfig".as_ref()).ok());
    let outcome = measure(&connector.client("keelson-bench")).await;
    cluster.kill().and_then(|()| cluster.wait())?;
    outcome
}
