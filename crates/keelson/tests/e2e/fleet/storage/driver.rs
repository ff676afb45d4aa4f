//! A CSI driver whose volumes are folders, with what its sidecars would do.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use bytes::Bytes;
use keelson_grpc::{Replies, Status, decode, messages, reply};

use super::*;

pub const NAME: &str = "folders.test";
pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const LARGEST_BYTES: i64 = 4 << 30;

type Texts = BTreeMap<String, String>;

messages! {
    Info { 1 kind: String as (string), 2 name: String as (string), 4 versions: Vec<String> as (string, repeated) }
    Number { 1 value: i64 as (int64) }
    Capability { 1 rpc: Option<Number> as (message, optional) }
    Capabilities { 1 all: Vec<Capability> as (message, repeated) }
    Topology { 1 segments: Texts as (btree_map = "string, string") }
    NodeInfo { 1 id: String as (string), 2 most: i64 as (int64), 3 topology: Option<Topology> as (message, optional) }
    Mount { 1 fs_type: String as (string), 2 flags: Vec<String> as (string, repeated) }
    Access { 1 block: Option<Mount> as (message, optional), 2 mount: Option<Mount> as (message, optional), 3 mode: Option<Number> as (message, optional) }
    Stage {
        1 id: String as (string),
        2 publish_context: Texts as (btree_map = "string, string"),
        3 path: String as (string),
        4 access: Option<Access> as (message, optional),
        5 secrets: Texts as (btree_map = "string, string"),
    }
    Publish {
        1 id: String as (string),
        3 staging: String as (string),
        4 path: String as (string),
        5 access: Option<Access> as (message, optional),
        7 secrets: Texts as (btree_map = "string, string"),
        8 context: Texts as (btree_map = "string, string"),
    }
    At { 1 id: String as (string), 2 path: String as (string), 3 size: Option<Number> as (message, optional) }
}

#[derive(Default)]
pub struct Driver {
    pub calls: Mutex<Vec<String>>,
    /// The node that each volume is staged on.
    staged: Mutex<BTreeMap<String, u8>>,
    pub violations: Mutex<Vec<String>>,
    /// At which call to fail, and how.
    pub fault: Mutex<Option<(usize, &'static str)>>,
    /// Holds the volumes.
    pub root: PathBuf,
}

struct Plugin {
    driver: Arc<Driver>,
    node: u8,
    host_pid: String,
    keelson_pid: PathBuf,
}

impl Plugin {
    fn shell(&self, script: &str, arguments: &[&str]) {
        run(Command::new("nsenter")
            .args(["--mount", "--pid", "--target", &self.host_pid, "sh", "-ec", script])
            .args(arguments));
    }

    fn answer(&self, method: &str, question: Bytes) -> Result<Replies, Status> {
        let name = method.rsplit('/').next().unwrap();
        match name {
            "GetInfo" => {
                return Ok(reply(Info { kind: "CSIPlugin".into(), name: NAME.into(), versions: vec!["1.0.0".into()] }));
            }
            "NotifyRegistrationStatus" => return Ok(reply(())),
            "NodeGetCapabilities" => {
                return Ok(reply(Capabilities {
                    all: [1, 3].map(|value| Capability { rpc: Some(Number { value }) }).into(),
                }));
            }
            "NodeGetInfo" => {
                let segments = [(format!("{NAME}/rack"), format!("r{}", self.node))].into();
                return Ok(reply(NodeInfo {
                    id: format!("id-{}", self.node),
                    most: 2,
                    topology: Some(Topology { segments }),
                }));
            }
            _ => {}
        }
        let count = self.driver.calls.lock().unwrap().len() + 1;
        let fault = self.driver.fault.lock().unwrap().take_if(|(at, _)| *at == count).map_or("", |(_, fault)| fault);
        let call = if fault.ends_with("before") { fault.into() } else { self.act(name, question)? };
        self.driver.calls.lock().unwrap().push(format!("{name} {call}"));
        if fault.starts_with("crash") {
            self.shell(r#"kill -KILL "$(cat "$0")""#, &[self.keelson_pid.to_str().unwrap()]);
        }
        if fault.is_empty() { Ok(reply(())) } else { Err(Status::internal("it was told to fail")) }
    }

    fn act(&self, name: &str, question: Bytes) -> Result<String, Status> {
        let bind = |from: &str, to: &str| {
            self.shell(
                r#"mkdir -p "$0"; [ -e "$1" ] || mkdir "$1"; mountpoint -q "$1" || mount --bind "$0" "$1""#,
                &[from, to],
            )
        };
        let folder = |id: &str| self.driver.root.join(id).display().to_string();
        let unmount = r#"! mountpoint -q "$0" || umount "$0""#;
        Ok(match name {
            "NodeStageVolume" => {
                let Stage { id, publish_context, path, access, secrets } = decode(question)?;
                let other = self
                    .driver
                    .staged
                    .lock()
                    .unwrap()
                    .insert(id.clone(), self.node)
                    .filter(|other| *other != self.node);
                self.driver
                    .violations
                    .lock()
                    .unwrap()
                    .extend(other.map(|other| format!("{id} is on {other} and {}", self.node)));
                bind(&folder(&id), &path);
                format!("{id} {publish_context:?} {secrets:?} {access:?}")
            }
            "NodePublishVolume" => {
                let Publish { id, staging, path, access, secrets, context } = decode(question)?;
                if access.unwrap().block.is_some() {
                    self.shell(r#"[ -e "$0" ] || mknod "$0" c 1 5"#, &[&path]);
                } else {
                    bind(&if staging.is_empty() { folder(&id) } else { staging }, &path);
                }
                format!("{id} {secrets:?} {context:?}")
            }
            _ => {
                let At { id, path, size } = decode(question)?;
                match name {
                    "NodeUnpublishVolume" => self.shell(&format!(r#"{unmount}; rm -df "$0""#), &[&path]),
                    "NodeUnstageVolume" => {
                        self.shell(unmount, &[&path]);
                        self.driver.staged.lock().unwrap().retain(|own, node| (own, *node) != (&id, self.node));
                    }
                    _ if size.as_ref().is_some_and(|size| size.value > LARGEST_BYTES) => {
                        self.driver.calls.lock().unwrap().push(format!("Refused {name}"));
                        return Err(Status::out_of_range("no volume is that large"));
                    }
                    _ => assert_eq!(name, "NodeExpandVolume"),
                }
                format!("{id} {size:?}")
            }
        })
    }
}

impl Driver {
    /// On every node. `spec` is that of its CSIDriver.
    pub fn start(fleet: &Fleet, spec: &str) -> Arc<Self> {
        fleet.api.create("/apis/storage.k8s.io/v1/csidrivers", object(NAME, &format!("spec: {{{spec}}}")));
        let this = Arc::new(Self { root: std::env::temp_dir().join("csi"), ..Self::default() });
        for machine in &fleet.machines {
            let plugin = Plugin {
                driver: this.clone(),
                node: machine.number,
                host_pid: machine.host.init_pid.to_string(),
                keelson_pid: machine.path("keelson.pid"),
            };
            let (socket, plugin) =
                (Self::socket(machine), Arc::new(move |method: &str, question| plugin.answer(method, question)));
            thread::spawn(move || {
                tokio::runtime::Runtime::new().unwrap().block_on(async {
                    fs::create_dir_all(socket.parent().unwrap()).unwrap();
                    let listener = tokio::net::UnixListener::bind(socket).unwrap();
                    while let Ok((connection, _)) = listener.accept().await {
                        tokio::spawn(keelson_grpc::serve(connection, plugin.clone()));
                    }
                })
            });
            let path = format!("/apis/storage.k8s.io/v1/csinodes/node-{}", machine.number);
            wait_until("the driver to register", || {
                fleet.api.call("GET", &path, None).1["spec"]["drivers"][0]["name"] == NAME
            });
        }
        let (api, driver) = (fleet.api.clone(), this.clone());
        thread::spawn(move || {
            loop {
                driver.attach_and_detach(&api);
                thread::sleep(Duration::from_millis(50));
            }
        });
        this
    }

    pub fn socket(machine: &Machine) -> PathBuf {
        machine.host.temp_dir().with_file_name("lib/kubelet/plugins_registry/csi.sock")
    }

    /// One round of an external attacher. The server may be down.
    fn attach_and_detach(&self, api: &Api) -> Option<()> {
        let all: Value = serde_json::from_slice(&api.request("GET", ATTACHMENTS).send().ok()?.bytes().ok()?).ok()?;
        for attachment in all["items"].as_array()? {
            let (path, node) = (format!("{ATTACHMENTS}/{}", name(attachment)), &attachment["spec"]["nodeName"]);
            let change = |path: &str, patch: Value| {
                api.request("PATCH", path)
                    .header("content-type", "application/merge-patch+json")
                    .body(patch.to_string())
                    .send()
                    .ok()
            };
            if !attachment["metadata"]["deletionTimestamp"].is_null() {
                let staged = self
                    .staged
                    .lock()
                    .unwrap()
                    .get(text(&attachment["spec"]["source"]["persistentVolumeName"]))
                    .copied();
                let too_early = staged.filter(|own| *node == format!("node-{own}"));
                self.violations.lock().unwrap().extend(too_early.map(|own| format!("detached while staged on {own}")));
                change(&path, json!({"metadata": {"uid": attachment["metadata"]["uid"], "finalizers": null}}))?;
            } else if attachment["status"]["attached"] != true {
                change(&path, json!({"metadata": {"finalizers": ["external-attacher/folders-test"]}}))?;
                change(
                    &format!("{path}/status"),
                    json!({"status": {"attached": true, "attachmentMetadata": {"at": node}}}),
                )?;
            }
        }
        Some(())
    }

    /// The last call that starts so.
    #[track_caller]
    pub fn call(&self, start: &str) -> String {
        wait_for(start, || self.calls.lock().unwrap().iter().rfind(|call| call.starts_with(start)).cloned())
    }
}
