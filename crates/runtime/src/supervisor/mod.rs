//! The processes that outlive Keelson. None of them has a second thread or an async runtime.
//!
//! The spawner is this program run again. It forks one supervisor for each pod, so that they all
//! share its pages. A supervisor forks a short-lived child for every start and every exec, so
//! that its own heap stays small.

mod container;
mod exec;
mod launch;
mod log;
mod mounts;
mod namespaces;
mod pod;
pub(crate) mod protocol;
mod users;

use std::os::fd::AsFd;

use rustix::process::{Resource, Rlimit};

use crate::sys;

pub(crate) const SPAWNER_VARIABLE: &str = "KEELSON_SUPERVISOR_SPAWNER";
/// Ending a supervisor frees next to nothing and ends its pod.
const OOM_SCORE: i32 = -999;
const MAX_OPEN_FILES: u64 = 1 << 20;

/// Must be the first thing that `main` does. The runtime runs this same program to supervise
/// pods, and in that process this call does not return.
pub fn run_helper_if_invoked() {
    if std::env::var_os(SPAWNER_VARIABLE).is_some() {
        spawn_supervisors();
        std::process::exit(0);
    }
}

/// Forks a supervisor for each listening socket that arrives on standard input, until that closes.
fn spawn_supervisors() {
    sys::close_all_but(&[]);
    sys::ignore_signal(libc::SIGPIPE);
    sys::ignore_signal(libc::SIGCHLD);
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"keelson-spawner");
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    set_oom_score(OOM_SCORE);
    // Containers inherit this, and servers expect more than a shell's 1024.
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.unwrap_or(MAX_OPEN_FILES).min(MAX_OPEN_FILES));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });

    while let Ok((1, listener)) = protocol::receive_with_files(rustix::stdio::stdin().as_fd(), &mut [0]) {
        // If the fork fails, the socket closes and whoever waits on it hears of it.
        let _ = sys::fork(listener, |mut listener| {
            if let Some(listener) = listener.pop() {
                let _ = pod::supervise(listener.into());
            }
        });
    }
}

/// Lowering the score needs CAP_SYS_RESOURCE; without it the inherited score stays.
fn set_oom_score(score: i32) {
    let _ = std::fs::write("/proc/self/oom_score_adj", score.to_string());
}

/// A shell's way to tell how a process ended.
fn exit_code(code: Option<i32>, signal: Option<i32>) -> i32 {
    code.unwrap_or(128 + signal.unwrap_or(0))
}
