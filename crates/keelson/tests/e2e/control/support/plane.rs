//! The control plane under test. `UPSTREAM_ROLES` hands either half of it to Kubernetes' own programs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use keelson_auth::{Authority, Validity};
use keelson_testbed::{Host, debian_package, in_host, wait_until};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Api, CONTROL_PLANE, Cluster, keelson};

const GRACE: &str = "--node-monitor-grace-period";

pub struct Plane {
    pub api: Api,
    kubeconfig: PathBuf,
    daemons: Vec<Daemon>,
    /// After the daemons, which read their logs from it when they are dropped.
    folder: TempDir,
    _cluster: Option<Cluster>,
}

/// It is killed when this is dropped, and a failing test prints the end of its log.
struct Daemon(Child, PathBuf);

impl Daemon {
    fn start(command: &mut Command, folder: &Path) -> Self {
        let log = folder.join(Path::new(command.get_program()).file_name().unwrap()).with_extension("log");
        Self(command.current_dir(folder).stderr(File::create(&log).unwrap()).spawn().unwrap(), log)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.1).unwrap();
            println!("--- {}\n{}", self.1.display(), &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]);
        }
    }
}

fn fetched(set: &str, program: &str) -> Command {
    Command::new(std::env::home_dir().unwrap().join(".cache/keelson-testbed").join(set).join("bin").join(program))
}

impl Plane {
    /// `flags` are for the controllers and the scheduler, each as `--name=value`.
    pub fn with(flags: &[&str], test: impl FnOnce(&Self)) {
        // The nodes send no heartbeats.
        let patient = (!flags.iter().any(|flag| flag.starts_with(GRACE))).then_some("--node-monitor-grace-period=1h");
        let flags: Vec<&str> = flags.iter().copied().chain(patient).collect();
        match std::env::var("UPSTREAM_ROLES").unwrap_or_default().as_str() {
            "" => in_host(|| test(&Self::of(Cluster::start(CONTROL_PLANE, &flags)))),
            "controllers,scheduler" => in_host(|| test(&Self::with_upstream_controllers(&flags))),
            "api" => {
                let etcd = debian_package("etcd-server").join("usr/bin/etcd");
                in_host(|| test(&Self::with_upstream_api(&etcd, &flags)));
            }
            other => panic!("UPSTREAM_ROLES is {other:?}, and must be api or controllers,scheduler"),
        }
    }

    fn of(cluster: Cluster) -> Self {
        let (api, kubeconfig) = (cluster.api.clone(), cluster.data_dir().join("kubeconfig"));
        Self { api, kubeconfig, folder: TempDir::new().unwrap(), daemons: Vec::new(), _cluster: Some(cluster) }
    }

    fn with_upstream_controllers(flags: &[&str]) -> Self {
        let mut plane = Self::of(Cluster::start("api", &[]));
        for (program, flags) in [("kube-controller-manager", flags), ("kube-scheduler", &[])] {
            let mut command = fetched("upstream", program);
            command.args(flags).args(["--secure-port=0", "--kube-api-qps=1000", "--kubeconfig"]).arg(&plane.kubeconfig);
            plane.daemons.push(Daemon::start(&mut command, plane.folder.path()));
        }
        plane
    }

    fn with_upstream_api(etcd: &Path, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let kubeconfig = issue_credentials(folder.path());
        let mut server = fetched("upstream", "kube-apiserver");
        server.arg(format!("--advertise-address={}", Host::ADDRESS)).args([
            "--etcd-servers=http://127.0.0.1:2379",
            "--service-cluster-ip-range=10.43.0.0/16",
            "--client-ca-file=ca.pem",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=server.pem",
            "--service-account-signing-key-file=server.pem",
        ]);
        let mut daemons =
            vec![Daemon::start(&mut Command::new(etcd), folder.path()), Daemon::start(&mut server, folder.path())];
        let api = Api::from_kubeconfig(&kubeconfig);
        wait_until("kube-apiserver", || {
            api.request("GET", "/readyz").send().is_ok_and(|answer| answer.status() == 200)
        });
        let mut ours = keelson();
        ours.args(["up", "--data-dir=data", "--roles=controllers,scheduler", "--kubeconfig=kubeconfig"]).args(flags);
        daemons.push(Daemon::start(&mut ours, folder.path()));
        Self { api, kubeconfig, folder, daemons, _cluster: None }
    }

    pub fn kubectl(&self) -> Command {
        let mut command = fetched("clients", "kubectl");
        command.env("KUBECONFIG", &self.kubeconfig).env("HOME", self.folder.path());
        command
    }
}

/// Gives the administrator's kubeconfig.
fn issue_credentials(folder: &Path) -> PathBuf {
    let (authority, validity) =
        (Authority::from_pem(&Authority::generate().unwrap()).unwrap(), Validity::starting_now(3600));
    let admin = authority.issue_client("admin", "system:masters", validity).unwrap();
    let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority-data": BASE64.encode(authority.certificate_pem())});
    let user = json!({"client-certificate-data": BASE64.encode(admin.certificate), "client-key-data": BASE64.encode(admin.key)});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    });
    let serving = authority.issue_server(vec!["127.0.0.1".into()], validity).unwrap().joined();
    for (file, content) in
        [("ca.pem", authority.certificate_pem()), ("server.pem", &serving), ("kubeconfig", &kubeconfig.to_string())]
    {
        fs::write(folder.join(file), content).unwrap();
    }
    folder.join("kubeconfig")
}
