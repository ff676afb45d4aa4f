//! Debian's containerd, with runc and the CNI plugins.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::host::inside_host;
use crate::{TestImage, debian_package, run, wait_until};

const PACKAGES: [&str; 3] = ["containerd", "runc", "containernetworking-plugins"];
const PAUSE: &str = "localhost/pause:1";

pub struct Containerd(Child);

impl Containerd {
    pub const SOCKET: &str = "/run/containerd/containerd.sock";
    pub const CNI_FOLDER: &str = "/run/cni-config";

    /// Call it before entering a host.
    pub fn fetch() {
        PACKAGES.iter().for_each(|name| drop(debian_package(name)));
    }

    pub fn start() -> Self {
        assert!(inside_host(), "containerd runs inside in_host");
        let [own, runc, plugins] = PACKAGES.map(debian_package);
        let config = format!(
            r#"version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            restrict_oom_score_adj = true
            cni = {{ bin_dir = {:?}, conf_dir = {:?} }}"#,
            plugins.join("usr/lib/cni"),
            Self::CNI_FOLDER
        );
        fs::write("/run/containerd.toml", config).expect("write containerd's settings");
        let path = format!("{0}/usr/bin:{1}/usr/sbin:{1}/usr/bin:/usr/sbin:/usr/bin", own.display(), runc.display());
        let mut command = Command::new(own.join("usr/bin/containerd"));
        command.args(["--config", "/run/containerd.toml"]).env("PATH", path).stdout(Stdio::null());
        let log = File::create("/var/log/containerd.log").expect("make containerd's log");
        let this = Self(command.stderr(log).spawn().expect("start containerd"));
        wait_until("containerd to listen", || Path::new(Self::SOCKET).exists());
        let pause = TestImage::busybox()
            .setting("Cmd", ["sh", "-c", "trap exit TERM; while :; do sleep 9999 & wait; done"].as_slice());
        this.import(&pause.docker_archive(PAUSE));
        this
    }

    pub fn import(&self, archive: &[u8]) {
        let file = tempfile::NamedTempFile::new().expect("a file for the archive");
        fs::write(&file, archive).expect("write the archive");
        let mut command = Command::new(debian_package("containerd").join("usr/bin/ctr"));
        run(command.args(["--namespace=k8s.io", "images", "import"]).arg(file.path()));
    }
}

impl Drop for Containerd {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
