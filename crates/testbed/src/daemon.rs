//! A program that stays running on a [`Host`].

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Host, run, wait_until};

/// Of the start of a log, and of its end.
const SHOWN_LINES: usize = 80;

/// It ends with its host at the latest. A failing test prints its log.
pub struct Daemon {
    title: String,
    launcher: Command,
    killer: Command,
    pid_file: PathBuf,
    log: PathBuf,
    wrapper: Option<Child>,
}

impl Daemon {
    /// `name` tells it from the host's other daemons, and `words` are the program and its arguments.
    pub fn start(host: &Host, name: &str, words: &[String]) -> Self {
        let [pid_file, log] = ["pid", "log"].map(|ending| host.temp_dir().join(format!("{name}.{ending}")));
        let (mut launcher, mut killer) = (host.command("sh"), host.command("sh"));
        launcher.args(["-c", r#"echo $$ >"$0"; exec "$@""#]).arg(&pid_file).args(words).stdin(Stdio::null());
        killer.args(["-c", r#"kill -"$SIGNAL" "$(cat "$0")""#]).arg(&pid_file);
        let title = format!("{name} on {}", host.shell("hostname").trim());
        let mut daemon = Self { title, launcher, killer, pid_file, log, wrapper: None };
        daemon.restart();
        daemon
    }

    pub fn is_running(&mut self) -> bool {
        self.wrapper.as_mut().is_some_and(|wrapper| matches!(wrapper.try_wait(), Ok(None)))
    }

    /// By its name, such as `STOP`.
    pub fn signal(&mut self, name: &str) {
        run(self.killer.env("SIGNAL", name));
        // nsenter stops when its child does, and does not wake with it.
        if let Some(wrapper) = self.wrapper.as_ref().filter(|_| name != "STOP") {
            let _ = kill_process(Pid::from_child(wrapper), Signal::CONT);
        }
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        if self.is_running() {
            self.signal("KILL");
        }
        self.wrapper.take().map(|mut wrapper| wrapper.wait());
    }

    pub fn restart(&mut self) {
        self.kill();
        let _ = fs::remove_file(&self.pid_file);
        let log = || File::options().create(true).append(true).open(&self.log).expect("open the daemon's log");
        self.wrapper = Some(self.launcher.stdout(log()).stderr(log()).spawn().expect("start the daemon"));
        wait_until("the daemon's process", || fs::read(&self.pid_file).is_ok_and(|pid| pid.ends_with(b"\n")));
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let (first, rest) = lines.split_at(lines.len().min(SHOWN_LINES));
            let last = &rest[rest.len().saturating_sub(SHOWN_LINES)..];
            println!("--- {}\n{}", self.title, [first, last].concat().join("\n"));
        }
    }
}
