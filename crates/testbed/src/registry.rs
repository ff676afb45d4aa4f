use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::host::inside_host;
use crate::image::{INDEX_TYPE, MANIFEST_TYPE, descriptor, digest};
use crate::{TestImage, debian_package, wait_until};

/// Debian's `docker-registry`, serving plain HTTP on the loopback of a throwaway host.
pub struct Registry {
    servers: Vec<Child>,
    address: String,
    folder: TempDir,
}

impl Registry {
    /// Starts an empty registry. Call it inside [`in_host`](crate::in_host).
    pub fn start() -> Self {
        assert!(inside_host(), "a registry runs inside in_host");
        let folder = tempfile::tempdir().expect("a folder for the registry");
        let mut registry = Self { servers: Vec::new(), address: String::new(), folder };
        registry.address = registry.also_at("127.0.0.1", json!({}));
        registry
    }

    /// Serves the same images on another address, with further settings such as `auth`. Returns `HOST:PORT`.
    pub fn also_at(&mut self, host: &str, mut config: serde_json::Value) -> String {
        let free_port = TcpListener::bind((host, 0)).and_then(|listener| listener.local_addr());
        let address = free_port.expect("a free port").to_string();
        (config["version"], config["http"]["addr"]) = (json!("0.1"), json!(address));
        config["storage"] = json!({"filesystem": {"rootdirectory": self.folder.path()}});
        let config_path = self.folder.path().join(format!("config-{}.yml", self.servers.len()));
        fs::write(&config_path, config.to_string()).expect("write the registry's settings");
        let mut server = Command::new(debian_package("docker-registry").join("usr/bin/docker-registry"));
        server.arg("serve").arg(config_path).stdout(Stdio::null()).stderr(Stdio::null());
        self.servers.push(server.spawn().expect("start the registry"));
        wait_until("the registry to listen", || TcpStream::connect(&address).is_ok());
        address
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Pushes an image and returns the name to pull it by.
    pub fn push(&self, repository: &str, tag: &str, image: &TestImage) -> String {
        let manifest = self.push_blobs(repository, image);
        self.put_manifest(repository, tag, MANIFEST_TYPE, &manifest)
    }

    /// Pushes images for several architectures under one name, and returns that name.
    pub fn push_index(&self, repository: &str, tag: &str, images: &[TestImage]) -> String {
        let entries = images.iter().map(|image| {
            let manifest = self.push_blobs(repository, image);
            self.put_manifest(repository, &digest(&manifest), MANIFEST_TYPE, &manifest);
            let mut entry = descriptor(MANIFEST_TYPE, &manifest);
            entry["platform"] = json!({"os": "linux", "architecture": image.architecture});
            entry
        });
        let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries.collect::<Vec<_>>()});
        self.put_manifest(repository, tag, INDEX_TYPE, index.to_string().as_bytes())
    }

    /// The file that a pushed image's top layer is served from, for tests that damage it.
    pub fn top_layer_file(&self, image: &TestImage) -> PathBuf {
        let digest = digest(image.manifest_and_blobs().1.last().expect("a layer"));
        let hex = digest.trim_start_matches("sha256:");
        self.folder.path().join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    fn push_blobs(&self, repository: &str, image: &TestImage) -> Vec<u8> {
        let (manifest, blobs) = image.manifest_and_blobs();
        for blob in blobs {
            let uploads = format!("http://{}/v2/{repository}/blobs/uploads/", self.address);
            let begun = ureq::post(uploads).send_empty().expect("begin an upload");
            let location = begun.headers()["location"].to_str().expect("an upload address");
            ureq::put(format!("{location}&digest={}", digest(&blob))).send(&blob).expect("upload a blob");
        }
        manifest
    }

    fn put_manifest(&self, repository: &str, tag: &str, media_type: &str, manifest: &[u8]) -> String {
        let url = format!("http://{}/v2/{repository}/manifests/{tag}", self.address);
        ureq::put(url).content_type(media_type).send(manifest).expect("upload a manifest");
        format!("{}/{repository}:{tag}", self.address)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}
