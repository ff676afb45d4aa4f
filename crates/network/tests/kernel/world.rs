//! A throwaway host and its pods, each a network namespace held by a thread.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use keelson_network::{NetworkConfig, PodNetwork, Routing};
use rustix::thread::{UnshareFlags, gettid};

pub const NODE: &str = "192.168.77.1";
pub const OUTSIDE: &str = "192.168.77.2";
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Moves this thread, and the threads and processes that it starts, into an empty network.
#[allow(unsafe_code)]
pub fn unshare_network() {
    // SAFETY: only unsharing the file table is unsound, and that flag is not set.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.expect("these tests need root");
}

pub fn run(command: &str) -> String {
    let output = Command::new("sh").args(["-ec", command]).output().expect("sh runs");
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn ranges(text: &str) -> Vec<ipnet::IpNet> {
    text.split(' ').map(|range| range.parse().expect("a range")).collect()
}

pub struct Namespace {
    pub path: PathBuf,
    thread_id: i32,
    jobs: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

impl Namespace {
    pub fn new() -> Self {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(move || queue.into_iter().for_each(|job| job()));
        let mut namespace = Self { path: PathBuf::new(), thread_id: 0, jobs };
        namespace.run(unshare_network);
        namespace.thread_id = namespace.run(|| gettid().as_raw_pid());
        namespace.path = format!("/proc/self/task/{}/ns/net", namespace.thread_id).into();
        namespace
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = mpsc::channel();
        self.jobs.send(Box::new(move || drop(done.send(job())))).expect("the thread lives");
        result.recv().expect("the job succeeds")
    }

    pub fn tcp(&self, address: &str) -> io::Result<String> {
        let address = address.to_owned();
        self.run(move || tcp(&address))
    }

    pub fn udp_client(&self, address: &'static str) -> UdpSocket {
        self.run(move || udp_client(address))
    }
}

/// The calling thread becomes a host with no default route and one neighbour.
pub struct Host {
    pub config: NetworkConfig,
    pub network: PodNetwork,
    pub outside: Namespace,
    _state: tempfile::TempDir,
}

impl Host {
    pub async fn new() -> Self {
        Self::with_pod_cidr("10.42.0.0/24").await
    }

    pub async fn with_pod_cidr(pod_cidr: &str) -> Self {
        unshare_network();
        let outside = Namespace::new();
        run(&format!(
            "ip link set lo up
             ip link add eth0 mtu 1400 up type veth peer name eth0 mtu 1400 netns {}
             ip address add {NODE}/24 dev eth0",
            outside.thread_id
        ));
        outside.run(|| run(&format!("ip link set eth0 up; ip address add {OUTSIDE}/24 dev eth0")));
        outside.run(|| serve("outside"));
        let state = tempfile::tempdir().expect("a folder");
        let config = NetworkConfig {
            node_name: "node-1".into(),
            node_addresses: vec![NODE.parse().expect("an address")],
            pod_cidrs: ranges(pod_cidr),
            cluster_cidrs: ranges("10.42.0.0/16 fd42::/56"),
            service_cidrs: ranges("10.43.0.0/16 fd43::/112"),
            routing: Routing::Direct,
            serves_dns: false,
            state_dir: state.path().into(),
        };
        let network = PodNetwork::start(config.clone()).await.expect("the network starts");
        Self { config, network, outside, _state: state }
    }

    /// A pod that runs [`serve`]. They get 10.42.0.2, .3 and so on.
    pub async fn pod(&self, name: &'static str) -> Namespace {
        let pod = Namespace::new();
        pod.run(move || serve(name));
        self.network.attach(name, &pod.path).await.expect("the pod attaches");
        pod
    }
}

/// Answers TCP and UDP on port 8080 with "`name` sees CLIENT".
pub fn serve(name: &'static str) {
    let answer = move |client: IpAddr| format!("{name} sees {}", client.to_canonical());
    let listener = TcpListener::bind("[::]:8080").expect("a free port");
    thread::spawn(move || {
        while let Ok((mut stream, client)) = listener.accept() {
            let _ = stream.write_all(answer(client.ip()).as_bytes());
        }
    });
    let socket = UdpSocket::bind("[::]:8080").expect("a free port");
    thread::spawn(move || {
        while let Ok((_, client)) = socket.recv_from(&mut [0; 8]) {
            let _ = socket.send_to(answer(client.ip()).as_bytes(), client);
        }
    });
}

pub fn tcp(address: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address.parse::<SocketAddr>().expect("an address"), PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).map(|_| answer)
}

pub fn udp_client(address: &str) -> UdpSocket {
    let socket = UdpSocket::bind(if address.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" }).expect("a free port");
    socket.connect(address).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).expect("a route");
    socket
}

/// Sends one datagram, with no second try.
pub fn ask(socket: &UdpSocket) -> io::Result<String> {
    socket.send(b"?")?;
    let mut answer = [0; 64];
    let length = socket.recv(&mut answer)?;
    Ok(String::from_utf8_lossy(&answer[..length]).into_owned())
}
