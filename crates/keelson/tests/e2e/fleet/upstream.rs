//! Kubernetes' own kubelet and kube-proxy, as a node of our cluster.

use keelson_testbed::Daemon;

use super::*;

#[test]
#[ignore = "needs the kubelet and kube-proxy: make test-swap"]
fn a_kubelet_and_kube_proxy_join_with_a_token() {
    Containerd::fetch();
    with_fleet(1, &["--pod-routing=direct"], |fleet| {
        let (server, mut machine) = (&fleet.machines[0], Machine::new(&fleet.lan, 2));
        machine.start_containerd();
        let program = |name: &str| {
            format!("{}/.cache/keelson-testbed/upstream/bin/{name}", std::env::home_dir().unwrap().display())
        };
        let authority =
            machine.write("ca.pem", text(&fleet.api.get(&format!("{CONFIG_MAPS}/kube-root-ca.crt"))["data"]["ca.crt"]));
        let kubeconfig = |name: &str, token: &str| {
            let config = json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "a",
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "clusters": [{"name": "a", "cluster": {"server": server.url(), "certificate-authority": authority}}],
                "users": [{"name": "a", "user": {"token": token.trim()}}],
            });
            machine.write(name, config.to_string())
        };
        let settings = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": authority}},
            "containerRuntimeEndpoint": format!("unix://{}", Containerd::SOCKET),
            "clusterDNS": ["10.43.0.10"], "clusterDomain": "cluster.local", "resolvConf": "",
            "failSwapOn": false, "evictionHard": {"memory.available": "10Mi"}, "imageGCHighThresholdPercent": 100,
            "makeIPTablesUtilChains": false,
        });
        fleet.kubectl(&["create", "serviceaccount", "kube-proxy"]);
        fleet.kubectl(&[
            "create",
            "clusterrolebinding",
            "proxy",
            "--clusterrole=system:node-proxier",
            "--serviceaccount=default:kube-proxy",
        ]);
        let kubelet = [
            program("kubelet"),
            format!("--config={}", machine.write("kubelet.json", settings.to_string())),
            format!(
                "--bootstrap-kubeconfig={}",
                kubeconfig("bootstrap", server.token(&[]).split_once("::").unwrap().1)
            ),
            "--kubeconfig=/var/lib/kubelet/kubeconfig".into(),
        ];
        let proxy = [
            program("kube-proxy"),
            format!("--kubeconfig={}", kubeconfig("proxy", &fleet.kubectl(&["create", "token", "kube-proxy"]))),
            "--proxy-mode=nftables".into(),
            "--conntrack-max-per-core=0".into(),
        ];
        // The kubelet sets these, and they belong to the whole machine: it gets copies.
        machine.host.shell(
            "for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
                 kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
                copy=$(mktemp); cat /proc/sys/$name >$copy; mount --bind $copy /proc/sys/$name
            done",
        );
        machine.others.push(Daemon::start(&machine.host, "kubelet", &kubelet));

        let range = |number: u8| {
            wait_for("a range", || {
                fleet.api.call("GET", &format!("/api/v1/nodes/node-{number}"), None).1["spec"]["podCIDR"]
                    .as_str()
                    .map(String::from)
            })
        };
        let addresses = json!({"type": "host-local", "subnet": range(2), "routes": [{"dst": "0.0.0.0/0"}]});
        let network = json!({"cniVersion": "0.4.0", "name": "own", "plugins": [{"type": "ptp", "ipam": addresses}]});
        let (file, folder) = (machine.write("own.conflist", network.to_string()), Containerd::CNI_FOLDER);
        machine
            .host
            .shell(&format!("mkdir -p {folder}; cp {file} {folder}; ip route add {} via 192.168.77.1", range(1)));
        machine.others.push(Daemon::start(&machine.host, "kube-proxy", &proxy));
        fleet.machines.push(machine);
        fleet.wait_for_node(2, "True");

        fleet.echo("web-1", 1);
        fleet.echo("web-2", 2);
        let port = node_port(&fleet.service("web", "type: NodePort"));
        for pod in ["web-1", "web-2"] {
            served_by(&["web-1", "web-2"], || fleet.ask_from(pod, "TCP:web:80"));
        }
        answer_of(Lan::address(2), port);
        fleet.exec("web-2", "echo hello >/proc/1/fd/1");
        wait_until("the log", || fleet.kubectl(&["logs", "web-2"]).contains("hello"));
    });
}
