//! A runtime with an image in it, and short ways to use it.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keelson_runtime::*;
use keelson_testbed::{TestImage, in_host};
use parking_lot::Mutex;

pub const POD_ADDRESS: [u8; 4] = [10, 42, 0, 2];

/// Brings up `lo`, and remembers which sandboxes are attached.
#[derive(Default)]
pub struct Loopback(pub Mutex<Vec<String>>);

#[async_trait]
impl SandboxNetwork for Loopback {
    async fn attach(&self, id: &str, netns: &Path) -> Result<Vec<IpAddr>, NetworkError> {
        keelson_testbed::run(
            Command::new("nsenter").arg(format!("--net={}", netns.display())).args(["ip", "link", "set", "lo", "up"]),
        );
        self.0.lock().push(id.to_owned());
        Ok(vec![POD_ADDRESS.into()])
    }

    async fn detach(&self, id: &str) -> Result<(), NetworkError> {
        self.0.lock().retain(|attached| attached != id);
        Ok(())
    }
}

pub struct Node {
    runtime: EmbeddedRuntime,
    pub network: Arc<Loopback>,
}

impl std::ops::Deref for Node {
    type Target = EmbeddedRuntime;

    fn deref(&self) -> &EmbeddedRuntime {
        &self.runtime
    }
}

/// Too long for a socket's path, and with the characters that separate overlay options.
pub fn data_dir() -> PathBuf {
    format!("/var/lib/a,b:c {}", "long".repeat(40)).into()
}

pub fn block_on(test: impl Future<Output = ()>) {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio.block_on(async { tokio::time::timeout(Duration::from_secs(90), test).await }).expect("the test hung");
}

/// Runs a test against a runtime that has the image `busybox`.
pub fn on_node(test: impl AsyncFnOnce(Node)) {
    in_host(|| {
        import("busybox", &TestImage::busybox());
        block_on(async { test(Node::open().await).await });
    });
}

pub fn import(name: &str, image: &TestImage) {
    ImageStore::open(&data_dir()).unwrap().import(&image.docker_archive(name)[..]).unwrap();
}

pub fn pod() -> SandboxConfig {
    let uid = fastrand::u64(..).to_string();
    SandboxConfig {
        hostname: "web".into(),
        log_directory: format!("/var/log/pods/{uid}").into(),
        cgroup_parent: format!("/kubepods/burstable/pod{uid}"),
        metadata: SandboxMetadata { uid, name: "web".into(), namespace: "default".into(), attempt: 0 },
        ..Default::default()
    }
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

pub fn sh(script: &str) -> ContainerConfig {
    ContainerConfig {
        name: "main".into(),
        image: "busybox".into(),
        command: words(&["sh", "-c", script]),
        log_path: format!("main/{}.log", fastrand::u64(..)).into(),
        ..Default::default()
    }
}

pub fn mount(host_path: &str, container_path: &str) -> Mount {
    fs::create_dir_all(host_path).unwrap();
    Mount { host_path: host_path.into(), container_path: container_path.into(), ..Default::default() }
}

/// The host's processes that have this name and have not exited.
pub fn processes(name: &str) -> Vec<i32> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_it = |stat: String| stat.contains(&format!("({name}) ")) && !stat.contains(") Z ");
    pids.filter(|pid: &i32| fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(is_it)).collect()
}

impl Node {
    pub async fn open() -> Self {
        let network = Arc::new(Loopback::default());
        Self { runtime: EmbeddedRuntime::open(&data_dir(), network.clone()).await.unwrap(), network }
    }

    pub async fn start_in(&self, sandbox: &str, config: ContainerConfig) -> String {
        let id = self.create_container(sandbox, config).await.unwrap();
        self.start_container(&id).await.unwrap();
        id
    }

    /// Starts a container in a pod of its own.
    pub async fn start(&self, config: ContainerConfig) -> String {
        let sandbox =
            self.run_sandbox(SandboxConfig { privileged: config.security.privileged, ..pod() }).await.unwrap();
        self.start_in(&sandbox, config).await
    }

    /// Waits on events alone, so a missing event fails the test.
    pub async fn exit_of(&self, id: &str) -> Exit {
        let mut events = self.subscribe();
        loop {
            if let ContainerState::Exited(exit) = self.container_status(id).await.unwrap().state {
                return exit;
            }
            let _ = events.recv().await;
        }
    }

    /// The text of the log's records.
    pub async fn log_of(&self, id: &str) -> Vec<String> {
        let log = fs::read_to_string(self.container_status(id).await.unwrap().log_path).unwrap();
        log.lines().filter_map(|record| Some(record.splitn(4, ' ').nth(3)?.to_owned())).collect()
    }

    pub async fn wait_for_log(&self, id: &str, line: &str) {
        while !self.log_of(id).await.iter().any(|logged| logged == line) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub async fn output_in(&self, sandbox: &str, config: ContainerConfig) -> Vec<String> {
        let id = self.start_in(sandbox, config).await;
        self.exit_of(&id).await;
        self.log_of(&id).await
    }

    pub async fn output(&self, config: ContainerConfig) -> Vec<String> {
        let id = self.start(config).await;
        self.exit_of(&id).await;
        self.log_of(&id).await
    }

    pub async fn exec(&self, id: &str, script: &str) -> String {
        let output = self.exec_sync(id, words(&["sh", "-c", script]), None).await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}
