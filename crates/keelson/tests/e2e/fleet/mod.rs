//! Clusters of several hosts, which share a link inside the test's own host.

mod dns;
mod histories;
mod joining;
mod machine;
mod pods;
mod policies;
mod servers;
mod services;
mod storage;
mod upstream;

use std::collections::BTreeSet;
use std::io::Read;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use keelson_testbed::{Containerd, EtcdCluster, Lan, debian_package, run};

use self::machine::Machine;
use crate::harness::shorthand::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
const SERVICES: &str = "/api/v1/namespaces/default/services";
const IMAGE: &str = "localhost/tools:1";
const SOCAT: [&str; 2] = ["socat", "libwrap0"];
const DUAL_STACK: [&str; 2] =
    ["--cluster-cidr=10.42.0.0/16,fd42::/56", "--service-cluster-ip-range=10.43.0.0/16,fd43::/112"];
/// Answers on 8080, over TCP and UDP in both families, with the pod's name and the address that the caller came from.
const ECHO: &str = r#"for way in TCP4-LISTEN:8080 TCP6-LISTEN:8080,ipv6only=1; do
        socat $way,fork,reuseaddr SYSTEM:'echo $HOSTNAME $SOCAT_PEERADDR' & done
    for way in UDP4-RECVFROM:8080 UDP6-RECVFROM:8080,ipv6only=1; do
        socat $way,fork SYSTEM:'read -r line; echo $HOSTNAME $SOCAT_PEERADDR' & done
    trap 'exit 0' TERM; sleep 9999 & wait"#;

fn is_on_containerd() -> bool {
    std::env::var("TEST_RUNTIME").is_ok_and(|name| name == "containerd")
}

fn on_a_lan(test: impl FnOnce(Lan)) {
    SOCAT.iter().for_each(|name| drop(debian_package(name)));
    EtcdCluster::fetch();
    if is_on_containerd() {
        Containerd::fetch();
    }
    in_host(|| test(Lan::start()));
}

/// One server, which is `node-1`, and joined nodes up to `count`.
fn with_fleet(count: u8, flags: &[&str], test: impl FnOnce(&mut Fleet)) {
    on_a_lan(|lan| {
        let mut first = Machine::new(&lan, 1);
        first.up(flags);
        let mut fleet = Fleet { api: first.api(), lan, machines: vec![first] };
        (2..=count).for_each(|number| fleet.join(number));
        (1..=count).for_each(|number| fleet.wait_for_node(number, "True"));
        test(&mut fleet);
    });
}

struct Fleet {
    api: Api,
    lan: Lan,
    /// The first is a server.
    machines: Vec<Machine>,
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let listing = ["get", "nodes,pods,services,endpointslices,events", "-A", "-o=wide", "--request-timeout=5s"];
        if std::thread::panicking()
            && let Ok(listed) = self.machines[0].kubectl().args(listing).output()
        {
            println!("{}", String::from_utf8_lossy(&listed.stdout));
        }
    }
}

/// Who answered, and whom they saw.
#[derive(Debug, PartialEq)]
struct Answer {
    pod: String,
    caller: IpAddr,
}

fn parse_answer(line: &str) -> Option<Answer> {
    let (pod, caller) = line.trim().split_once(' ')?;
    Some(Answer { pod: pod.into(), caller: caller.trim_matches(['[', ']']).parse().ok()? })
}

/// Over TCP, from the network of the calling thread.
fn ask(address: impl Into<IpAddr>, port: u16) -> Option<Answer> {
    let (patience, mut line) = (Duration::from_secs(2), String::new());
    let mut stream = TcpStream::connect_timeout(&SocketAddr::new(address.into(), port), patience).ok()?;
    stream.set_read_timeout(Some(patience * 5)).and_then(|()| stream.read_to_string(&mut line)).ok()?;
    parse_answer(&line)
}

#[track_caller]
fn answer_of(address: impl Into<IpAddr> + Copy, port: u16) -> Answer {
    wait_for(&format!("an answer from {}", SocketAddr::new(address.into(), port)), || ask(address, port))
}

/// Waits until these pods have all answered, and no other has for a good many turns.
#[track_caller]
fn served_by(pods: &[&str], mut ask: impl FnMut() -> Option<Answer>) {
    let (mut seen, mut turns) = (BTreeSet::new(), 0);
    wait_until(&format!("answers from just {pods:?}"), || {
        (0..10).any(|_| {
            match ask().filter(|answer| pods.contains(&answer.pod.as_str())) {
                Some(answer) => (_, turns) = (seen.insert(answer.pod), turns + 1),
                None => (seen, turns) = (BTreeSet::new(), 0),
            }
            seen.len() == pods.len() && turns >= 10
        })
    });
}

fn ip(text: &Value) -> IpAddr {
    self::text(text).parse().unwrap()
}

fn address_of(pod: &Value) -> IpAddr {
    ip(&pod["status"]["podIP"])
}

fn node_port(service: &Value) -> u16 {
    service["spec"]["ports"][0]["nodePort"].as_u64().unwrap().try_into().unwrap()
}

fn merge(into: &mut Value, more: &str) {
    into.as_object_mut().unwrap().extend(yaml(&format!("{{{more}}}")).as_object().unwrap().clone());
}

/// `container` and `spec` hold further fields, as the inside of a YAML flow mapping.
fn echo_spec(container: &str, spec: &str) -> Value {
    let mut app = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", ECHO]});
    merge(&mut app, container);
    let mut whole = json!({"containers": [app]});
    merge(&mut whole, spec);
    whole
}

impl Fleet {
    fn machine(&mut self, number: u8) -> &mut Machine {
        self.machines.iter_mut().find(|machine| machine.number == number).unwrap()
    }

    fn join(&mut self, number: u8) {
        let mut machine = Machine::new(&self.lan, number);
        machine.join(&self.machines[0].url(), &self.machines[0].token(&[]));
        self.machines.push(machine);
    }

    #[track_caller]
    fn wait_for_node(&self, number: u8, ready: &str) {
        let node = || self.api.call("GET", &format!("/api/v1/nodes/node-{number}"), None).1;
        wait_until(&format!("node-{number} to be Ready={ready}"), || condition(&node(), "Ready")["status"] == ready);
    }

    #[track_caller]
    fn kubectl(&self, arguments: &[&str]) -> String {
        run(self.machines[0].kubectl().args(arguments))
    }

    fn pod(&self, name: &str) -> Value {
        self.api.get(&format!("{PODS}/{name}"))
    }

    /// Its label `app` is its name up to any dash.
    fn create(&self, name: &str, node: u8, mut spec: Value) {
        spec["nodeName"] = json!(format!("node-{node}"));
        self.api
            .create(PODS, json!({"metadata": {"name": name, "labels": {"app": name.split('-').next()}}, "spec": spec}));
    }

    #[track_caller]
    fn run(&self, name: &str, node: u8, spec: Value) -> Value {
        self.create(name, node, spec);
        wait_for(&format!("pod {name}"), || {
            Some(self.pod(name)).filter(|pod| condition(pod, "Ready")["status"] == "True")
        })
    }

    #[track_caller]
    fn echo(&self, name: &str, node: u8) -> Value {
        self.run(name, node, echo_spec("", ""))
    }

    /// It selects the pods whose `app` is `web`, and leads from port 80 to theirs, unless `more` says otherwise.
    fn service(&self, name: &str, more: &str) -> Value {
        let mut spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]});
        merge(&mut spec, more);
        self.api.create(SERVICES, json!({"metadata": {"name": name}, "spec": spec}))
    }

    /// What the script printed, however it ended.
    #[track_caller]
    fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl(&["exec", pod, "--", "sh", "-c", &format!("{script}\ntrue")])
    }

    /// `target` is in socat's words, such as `TCP:web:80`.
    fn ask_from(&self, pod: &str, target: &str) -> Option<Answer> {
        let call = if target.starts_with("UDP") { "echo | socat -t1 -" } else { "timeout 2 socat -U -" };
        parse_answer(&self.exec(pod, &format!("{call} '{target}'")))
    }

    #[track_caller]
    fn answer_from(&self, pod: &str, target: &str) -> Answer {
        wait_for(&format!("an answer from {target} to {pod}"), || self.ask_from(pod, target))
    }

    fn deploy(&self, name: &str, replicas: u8, spec: Value) {
        let mut deployment = workload(name);
        (deployment["spec"]["replicas"], deployment["spec"]["template"]["spec"]) = (json!(replicas), spec);
        self.api.create(DEPLOYMENTS, deployment);
    }
}

fn has_rolled_out(api: &Api, name: &str) -> bool {
    let Ok(response) = api.request("GET", &format!("{DEPLOYMENTS}/{name}")).send() else { return false };
    let deployment = body(response);
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    wanted.is_number()
        && status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
}

fn ask_over_udp(socket: &std::net::UdpSocket, address: impl Into<IpAddr>, port: u16) -> Option<Answer> {
    let mut buffer = [0; 200];
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    let length = socket.send_to(b"\n", (address.into(), port)).and_then(|_| socket.recv(&mut buffer)).ok()?;
    parse_answer(str::from_utf8(&buffer[..length]).ok()?)
}
