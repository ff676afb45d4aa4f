//! Runs a further command in a container, from a short-lived child of its supervisor.
//!
//! libcontainer's own way of doing this leaves out the container's seccomp filter.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use libcontainer::oci_spec::runtime::{LinuxSeccomp, Process, Spec};
use libcontainer::syscall::syscall::create_syscall;
use libcontainer::{apparmor, capabilities, seccomp};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{DumpableBehavior, Gid, Pid, PidfdFlags, Signal};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};

use super::launch::{cannot_run, give_streams_to};
use super::protocol::{self, Launch, Start};
use super::{exit_code, set_oom_score};
use crate::error::Context;
use crate::files::read_json;
use crate::{Error, Result, sys};

/// `files` are the command's three streams, a pidfd of the container, and the caller's connection.
pub fn run(start: &Start, command: &[String], first_host_id: Option<u32>, files: Vec<OwnedFd>) {
    let Ok([stdin, stdout, stderr, container, caller]) = <[_; 5]>::try_from(files) else { return };
    let caller = UnixStream::from(caller);
    let code = run_to_end(start, command, first_host_id, [stdin, stdout, stderr], container, &caller);
    protocol::send_reply(&caller, &code.map_err(|error| error.to_string()));
}

fn run_to_end(
    start: &Start,
    words: &[String],
    first_host_id: Option<u32>,
    streams: [OwnedFd; 3],
    container: OwnedFd,
    caller: &UnixStream,
) -> Result<i32> {
    let doing = "enter the container";
    let (program, args) = words.split_first().ok_or("it is empty").context("run the command")?;
    let spec: Spec = read_json(&start.files.spec())?;
    let process = spec.process().clone().ok_or("it has no process").context(doing)?;
    let filter = spec.linux().as_ref().and_then(|linux| linux.seccomp().clone());
    let oom_score = read_json::<Launch>(&start.files.launch())?.oom_score;
    give_streams_to(first_host_id.unwrap_or(0).saturating_add(process.user().uid()), &streams);
    let has_terminal = rustix::termios::isatty(&streams[0]);

    // The container sees the child before it has dropped its privileges, but cannot touch it.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).context(doing)?;
    move_into_thread_name_spaces(container.as_fd(), ThreadNameSpaceType::PROCESS_ID).context(doing)?;
    let [stdin, stdout, stderr] = streams;
    let mut command = Command::new(program);
    command
        .args(args)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .env_clear()
        .envs(has_terminal.then_some(("TERM", "xterm")));
    command.envs(process.env().iter().flatten().filter_map(|entry| entry.split_once('=')));
    let cgroup = start.cgroup.clone();
    sys::before_exec(&mut command, move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        set_oom_score(oom_score);
        apparmor::apply_profile(process.apparmor_profile().as_deref().unwrap_or_default()).map_err(io::Error::other)?;
        cgroup.enter()?;
        let mut namespaces = ThreadNameSpaceType::MOUNT | ThreadNameSpaceType::CONTROL_GROUP;
        namespaces.set(ThreadNameSpaceType::USER, first_host_id.is_some());
        move_into_thread_name_spaces(container.as_fd(), namespaces)?;
        std::env::set_current_dir(process.cwd())?;
        confine(&process, filter.as_ref())
    });
    let mut child = command.spawn().map_err(|error| Error::Failed(cannot_run(program, &error)))?;
    drop(command);

    let pid = Pid::from_child(&child);
    let exited = rustix::process::pidfd_open(pid, PidfdFlags::empty()).context(doing)?;
    let mut polled = [PollFd::new(&exited, PollFlags::IN), PollFd::new(caller, PollFlags::IN)];
    let _ = rustix::io::retry_on_intr(|| poll(&mut polled, None));
    if polled[0].revents().is_empty() {
        let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    }
    let status = child.wait().context("wait for the command")?;
    Ok(exit_code(status.code(), status.signal()))
}

/// Takes on the user, capabilities and filter of the container's first process.
fn confine(process: &Process, filter: Option<&LinuxSeccomp>) -> io::Result<()> {
    let (system, user) = (create_syscall(), process.user());
    let load_filter = || filter.map(seccomp::initialize_seccomp).transpose().map_err(io::Error::other);
    let groups: Vec<_> = user.additional_gids().iter().flatten().map(|gid| Gid::from_raw_unchecked(*gid)).collect();
    rustix::thread::set_thread_groups(&groups)?;
    system.set_id(user.uid().into(), user.gid().into()).map_err(io::Error::other)?;
    // A filter is best loaded last, but without this flag loading it takes CAP_SYS_ADMIN.
    let no_new_privileges = process.no_new_privileges() == Some(true);
    if no_new_privileges {
        rustix::thread::set_no_new_privs(true)?;
    } else {
        load_filter()?;
    }
    if let Some(kept) = process.capabilities() {
        capabilities::drop_privileges(kept, &*system).map_err(io::Error::other)?;
    }
    if no_new_privileges {
        load_filter()?;
    }
    Ok(())
}
