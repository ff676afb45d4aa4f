use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::{debian_package, run};

pub(crate) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";

/// A tar archive under construction. Names are not checked, so tests can make bad layers.
pub struct Layer(tar::Builder<Vec<u8>>);

impl Default for Layer {
    fn default() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }
}

impl Layer {
    pub fn file(self, path: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, mode, "", content.as_ref())
    }

    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, path, mode, "", &[])
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, 0o777, target, &[])
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, 0o644, target, &[])
    }

    /// Adds everything under `folder`, such as a [`debian_package`], at the root.
    pub fn tree(mut self, folder: &Path) -> Self {
        self.0.follow_symlinks(false);
        self.0.append_dir_all(".", folder).expect("archive a folder");
        self
    }

    pub fn into_tar(self) -> Vec<u8> {
        self.0.into_inner().expect("write to memory")
    }

    fn entry(mut self, kind: EntryType, path: &str, mode: u32, target: &str, content: &[u8]) -> Self {
        let names = [("path", path.as_bytes()), ("linkpath", target.as_bytes())];
        self.0.append_pax_extensions(names.into_iter().filter(|(_, name)| !name.is_empty())).expect("write to memory");
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(1_700_000_000);
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.0.append(&header, content).expect("write to memory");
        self
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn apply(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::None => bytes.to_vec(),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("write to memory")
            }
            Self::Zstd => ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Uncompressed),
        }
    }

    fn layer_type(self) -> &'static str {
        match self {
            Self::None => "application/vnd.oci.image.layer.v1.tar",
            Self::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
            Self::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
        }
    }
}

/// An image in memory, to be written as an archive or pushed to a [`Registry`](crate::Registry).
#[derive(Clone)]
pub struct TestImage {
    layers: Vec<Vec<u8>>,
    settings: Value,
    compression: Compression,
    pub(crate) architecture: String,
}

impl TestImage {
    pub fn empty() -> Self {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }.to_owned();
        let settings = json!({"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]});
        Self { layers: Vec::new(), settings, compression: Compression::Gzip, architecture }
    }

    /// Every BusyBox applet in `/bin`, `/tmp`, and the users `root` and `nobody`. It runs `sh`.
    pub fn busybox() -> Self {
        let package = debian_package("busybox-static");
        let binary = ["bin/busybox", "usr/bin/busybox"].map(|path| package.join(path)).into_iter().find(|p| p.exists());
        let binary = binary.expect("busybox in its package");
        let mut layer = Layer::default()
            .folder("bin", 0o755)
            .folder("etc", 0o755)
            .folder("root", 0o700)
            .folder("tmp", 0o1777)
            .file("bin/busybox", 0o755, fs::read(&binary).expect("read busybox"))
            .file("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/home:/bin/false\n")
            .file("etc/group", 0o644, "root:x:0:\nusers:x:100:nobody\nnogroup:x:65534:\n");
        for applet in run(Command::new(binary).arg("--list")).lines().filter(|applet| *applet != "busybox") {
            layer = layer.symlink(&format!("bin/{applet}"), "busybox");
        }
        Self::empty().layer(layer).setting("Cmd", json!(["sh"]))
    }

    /// Adds a program of the first Debian package, with the libraries that it needs from the others or from this machine.
    pub fn program(self, path: &str, packages: &[&str]) -> Self {
        let folders: Vec<_> = packages.iter().map(|name| debian_package(name)).collect();
        let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let search = std::env::join_paths(folders.iter().map(|folder| folder.join(&libraries))).expect("plain paths");
        let program = folders[0].join(path);
        let needed = run(Command::new("ldd").arg(&program).env("LD_LIBRARY_PATH", search));
        assert!(!needed.contains("not found"), "{path} needs more packages:\n{needed}");
        let mut layer = Layer::default().file(path, 0o755, fs::read(program).expect("read the program"));
        for library in needed.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new) {
            let place = folders.iter().find_map(|folder| library.strip_prefix(folder).ok()).unwrap_or(library);
            layer = layer.file(
                place.to_string_lossy().trim_start_matches('/'),
                0o755,
                fs::read(library).expect("read a library"),
            );
        }
        self.layer(layer)
    }

    pub fn layer(mut self, layer: Layer) -> Self {
        self.layers.push(layer.into_tar());
        self
    }

    /// Sets a field of the image's `config`, such as `Entrypoint`, `User` or `StopSignal`.
    pub fn setting(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings[name] = value.into();
        self
    }

    /// How layers are stored in OCI archives and registries; gzip by default.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    pub fn architecture(self, architecture: &str) -> Self {
        Self { architecture: architecture.to_owned(), ..self }
    }

    pub fn id(&self) -> String {
        digest(&self.config())
    }

    /// What `docker save` wrote before Docker 25.
    pub fn docker_archive(&self, name: &str) -> Vec<u8> {
        let paths: Vec<_> = (0..self.layers.len()).map(|n| format!("{n}/layer.tar")).collect();
        let mut archive = Layer::default().file("config.json", 0o644, self.config());
        for (path, layer) in paths.iter().zip(&self.layers) {
            archive = archive.file(path, 0o644, layer);
        }
        let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": paths}]);
        archive.file("manifest.json", 0o644, manifest.to_string()).into_tar()
    }

    /// What `docker save` writes today: an OCI archive that also has `manifest.json`.
    pub fn docker_oci_archive(&self, name: &str) -> Vec<u8> {
        let paths: Vec<_> = self.manifest_and_blobs().1.iter().map(|blob| blob_path(blob)).collect();
        let manifest = json!([{"Config": paths[0], "RepoTags": [name], "Layers": paths[1..]}]);
        self.oci_layout(name).file("manifest.json", 0o644, manifest.to_string()).into_tar()
    }

    pub fn oci_archive(&self, name: &str) -> Vec<u8> {
        self.oci_layout(name).into_tar()
    }

    fn oci_layout(&self, name: &str) -> Layer {
        let (manifest, blobs) = self.manifest_and_blobs();
        let mut entry = descriptor(MANIFEST_TYPE, &manifest);
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
        let archive = Layer::default().file("oci-layout", 0o644, r#"{"imageLayoutVersion":"1.0.0"}"#).file(
            "index.json",
            0o644,
            json!({"schemaVersion": 2, "manifests": [entry]}).to_string(),
        );
        blobs.iter().chain([&manifest]).fold(archive, |archive, blob| archive.file(&blob_path(blob), 0o644, blob))
    }

    fn config(&self) -> Vec<u8> {
        let diff_ids: Vec<_> = self.layers.iter().map(|layer| digest(layer)).collect();
        let rootfs = json!({"type": "layers", "diff_ids": diff_ids});
        json!({"architecture": self.architecture, "os": "linux", "config": self.settings, "rootfs": rootfs})
            .to_string()
            .into_bytes()
    }

    /// The manifest, and the blobs that it names: the configuration first, then the layers.
    pub(crate) fn manifest_and_blobs(&self) -> (Vec<u8>, Vec<Vec<u8>>) {
        let mut blobs = vec![self.config()];
        blobs.extend(self.layers.iter().map(|layer| self.compression.apply(layer)));
        let layers: Vec<_> = blobs[1..].iter().map(|blob| descriptor(self.compression.layer_type(), blob)).collect();
        let config = descriptor("application/vnd.oci.image.config.v1+json", &blobs[0]);
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        (manifest.to_string().into_bytes(), blobs)
    }
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().iter().fold("sha256:".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}

pub(crate) fn descriptor(media_type: &str, blob: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": digest(blob), "size": blob.len()})
}

fn blob_path(blob: &[u8]) -> String {
    format!("blobs/{}", digest(blob).replace(':', "/"))
}
