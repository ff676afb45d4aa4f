//! One host of a fleet, and what runs on it.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, sync::LazyLock};

use keelson_testbed::{Daemon, Host, TestImage};

use super::*;
use crate::harness::{KEELSON, client, keelson};

static ARCHIVE: LazyLock<Vec<u8>> =
    LazyLock::new(|| TestImage::busybox().program("usr/bin/socat", &SOCAT).docker_archive(IMAGE));

/// Dropping it is pulling its plug.
pub struct Machine {
    pub number: u8,
    pub keelson: Option<Daemon>,
    pub others: Vec<Daemon>,
    pub host: Host,
}

impl Machine {
    pub fn new(lan: &Lan, number: u8) -> Self {
        let machine = Self { number, keelson: None, others: Vec::new(), host: lan.add(number) };
        machine.write("resolv.conf", "nameserver 127.0.0.53\nsearch lan\n");
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.host.temp_dir().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    /// Keelson runs the script in place of the program.
    pub fn install(&self, program: &str, script: &str) {
        fs::create_dir_all(self.path("bin")).unwrap();
        // Written by another process, since one that has it open for writing while it forks makes it "busy".
        let text = self.write("script", format!("#!/bin/sh\n{script}\n"));
        run(Command::new("install").arg(text).arg(self.path("bin").join(program)));
    }

    pub fn url(&self) -> String {
        format!("https://{}:6443", Lan::address(self.number))
    }

    pub fn daemon(&mut self) -> &mut Daemon {
        self.keelson.as_mut().unwrap()
    }

    /// The words that run a subcommand on this machine's data folder.
    pub fn words(&self, command: &[&str], flags: &[&str]) -> Vec<String> {
        let data = format!("--data-dir={}", self.path("data").display());
        [&[KEELSON], command, &[&data], flags].concat().into_iter().map(String::from).collect()
    }

    pub fn command(&self, command: &[&str], flags: &[&str]) -> Command {
        let words = self.words(command, flags);
        let mut inside = self.host.command(&words[0]);
        inside.args(&words[1..]);
        inside
    }

    pub fn start_containerd(&mut self) {
        self.others.push(Containerd::start_on(&self.host, &ARCHIVE));
    }

    pub fn launch(&mut self, command: &str, flags: &[&str]) {
        let resolver = format!("--resolv-conf={}", self.path("resolv.conf").display());
        let mut flags = [flags, &[&resolver, "--eviction-hard=memory.available<10Mi"]].concat();
        match self.keelson.take() {
            Some(mut earlier) => earlier.kill(),
            None if is_on_containerd() => self.start_containerd(),
            None => drop(run(&mut self.command(&["image", "import"], &[&self.write("image.tar", &*ARCHIVE)]))),
        }
        if is_on_containerd() {
            flags.extend([
                "--container-runtime-endpoint",
                Containerd::SOCKET,
                "--cni-conf-dir",
                Containerd::CNI_FOLDER,
            ]);
        }
        let _ = fs::remove_file(self.path("data/kubeconfig"));
        // Tests put stand-ins for the host's programs there.
        let search = format!("PATH={}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        let words = [vec!["env".into(), search], self.words(&[command], &flags)].concat();
        self.keelson = Some(Daemon::start(&self.host, "keelson", &words));
    }

    pub fn up(&mut self, flags: &[&str]) {
        self.launch("up", flags);
        self.wait_for_api();
    }

    pub fn wait_for_api(&mut self) {
        let written = wait_for("the kubeconfig", || {
            assert!(self.daemon().is_running(), "keelson has ended");
            fs::read_to_string(self.path("data/kubeconfig")).ok()
        });
        self.write("kubeconfig", written.replace("https://127.0.0.1:6443", &self.url()));
        let (api, account) = (self.api(), "/api/v1/namespaces/default/serviceaccounts/default");
        wait_until("the default service account", || api.call("GET", account, None).0 == 200);
    }

    pub fn join(&mut self, server: &str, token: &str) {
        self.launch("join", &["--server", server, "--token", token]);
    }

    pub fn api(&self) -> Api {
        Api::from_kubeconfig(&self.path("kubeconfig"))
    }

    pub fn kubectl(&self) -> Command {
        client("kubectl", &self.path("kubeconfig"), &self.host.temp_dir())
    }

    pub fn token(&self, flags: &[&str]) -> String {
        run(keelson().args(["token", "create", "--kubeconfig"]).arg(self.path("kubeconfig")).args(flags)).trim().into()
    }

    pub fn ask(&self, address: impl Into<IpAddr> + Send, port: u16) -> Option<Answer> {
        self.host.in_network(|| ask(address, port))
    }
}
