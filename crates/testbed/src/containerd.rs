//! Debian's containerd, with runc and the CNI plugins.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::host::inside_host;
use crate::{Daemon, Host, TestImage, debian_package, run, wait_until};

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

    /// The program and its arguments, with its settings written into `folder`.
    fn words(folder: &Path) -> Vec<String> {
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
        let file = folder.join("containerd.toml");
        fs::write(&file, config).expect("write containerd's settings");
        let path =
            format!("PATH={0}/usr/bin:{1}/usr/sbin:{1}/usr/bin:/usr/sbin:/usr/bin", own.display(), runc.display());
        vec!["env".into(), path, "containerd".into(), format!("--config={}", file.display())]
    }

    fn pause_archive() -> Vec<u8> {
        let command = ["sh", "-c", "trap exit TERM; while :; do sleep 9999 & wait; done"];
        TestImage::busybox().setting("Cmd", command.as_slice()).docker_archive(PAUSE)
    }

    pub fn start() -> Self {
        assert!(inside_host(), "containerd runs inside in_host");
        let (words, log) =
            (Self::words("/run".as_ref()), File::create("/var/log/containerd.log").expect("make containerd's log"));
        let this = Self(
            Command::new(&words[0])
                .args(&words[1..])
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
                .expect("start containerd"),
        );
        wait_until("containerd to listen", || Path::new(Self::SOCKET).exists());
        this.import(&Self::pause_archive());
        this
    }

    /// On another host, with one image.
    pub fn start_on(host: &Host, archive: &[u8]) -> Daemon {
        let daemon = Daemon::start(host, "containerd", &Self::words(&host.temp_dir()));
        wait_until("containerd to listen", || {
            host.command("test").args(["-S", Self::SOCKET]).status().is_ok_and(|own| own.success())
        });
        [&Self::pause_archive(), archive].iter().for_each(|archive| import(host.command(ctr()), archive));
        daemon
    }

    pub fn import(&self, archive: &[u8]) {
        import(Command::new(ctr()), archive);
    }
}

fn ctr() -> PathBuf {
    debian_package("containerd").join("usr/bin/ctr")
}

fn import(mut ctr: Command, archive: &[u8]) {
    let file = tempfile::NamedTempFile::new().expect("a file for the archive");
    fs::write(&file, archive).expect("write the archive");
    run(ctr.args(["--namespace=k8s.io", "images", "import"]).arg(file.path()));
}

impl Drop for Containerd {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
