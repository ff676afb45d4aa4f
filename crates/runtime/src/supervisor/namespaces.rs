//! The namespaces that a pod's containers share. The supervisor lives in them, which keeps them
//! alive and passes them on to all that it forks.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{DumpableBehavior, Gid, Pid, Signal, Uid};
use rustix::thread::UnshareFlags;

use super::protocol::Namespaces;
use crate::error::Context;
use crate::{IDS_PER_POD, Result, sys};

const NOBODY: u32 = 65535;

/// The namespaces that the supervisor holds without living in them.
#[derive(Default)]
pub struct Held {
    /// PID 1 of a pod whose containers see each other's processes.
    pub init: Option<Pid>,
    pub users: Option<Users>,
}

pub struct Users {
    /// Leads through the supervisor's files, so its children can use it after closing their own.
    pub path: PathBuf,
    pub first_host_id: u32,
    _namespace: File,
}

pub fn enter(wanted: &Namespaces) -> Result<Held> {
    let mut flags = UnshareFlags::empty();
    flags.set(UnshareFlags::NEWNET | UnshareFlags::NEWUTS, wanted.network);
    flags.set(UnshareFlags::NEWIPC, wanted.ipc);
    let users = match wanted.first_host_id {
        Some(first) => Some(enter_with_users(flags, first).context("make the pod's user namespace")?),
        None => sys::unshare(flags).map(|()| None).context("make the pod's namespaces")?,
    };
    if let Some(hostname) = wanted.hostname.as_ref().filter(|_| wanted.network) {
        rustix::system::sethostname(hostname.as_bytes()).context_with(|| format!("set the host name {hostname:?}"))?;
    }
    for (path, value) in &wanted.sysctls {
        let doing = || format!("set the sysctl {} to {value:?}", path.replace('/', "."));
        fs::write(format!("/proc/sys/{path}"), value).context_with(doing)?;
    }
    Ok(Held { init: wanted.pid.then(start_init).transpose().context("make the pod's PID namespace")?, users })
}

/// A child makes the namespaces, so that they belong to the pod's users while the supervisor stays the host's root.
fn enter_with_users(others: UnshareFlags, first_host_id: u32) -> io::Result<Users> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let child = sys::fork(vec![theirs.into()], |mut files| {
        let Some(mut parent) = files.pop().map(UnixStream::from) else { return };
        let outcome = sys::unshare(others | UnshareFlags::NEWUSER).err().and_then(|error| error.raw_os_error());
        let _ = parent.write_all(&outcome.unwrap_or(0).to_ne_bytes()).and_then(|()| parent.read(&mut [0]));
    })?;
    let (mut outcome, folder) = ([0; 4], format!("/proc/{}", child.as_raw_pid()));
    ours.read_exact(&mut outcome)?;
    if outcome != [0; 4] {
        return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(outcome)));
    }
    for map in ["uid_map", "gid_map"] {
        fs::write(format!("{folder}/{map}"), format!("0 {first_host_id} {IDS_PER_POD}"))?;
    }
    for name in ["net", "uts", "ipc"] {
        rustix::thread::move_into_link_name_space(File::open(format!("{folder}/ns/{name}"))?.as_fd(), None)?;
    }
    let namespace = File::open(format!("{folder}/ns/user"))?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd()).into();
    Ok(Users { path, first_host_id, _namespace: namespace })
}

fn start_init() -> io::Result<Pid> {
    let own = File::open("/proc/self/ns/pid")?;
    let (mut verdict, report) = io::pipe()?;
    sys::unshare(UnshareFlags::NEWPID)?;
    let forked = sys::fork(vec![report.into()], |mut files| {
        let Some(mut report) = files.pop().map(File::from) else { return };
        if let Err(error) = disarm() {
            let _ = write!(report, "{error}");
            return;
        }
        drop(report);
        sys::ignore_signal(libc::SIGCHLD);
        loop {
            rustix::event::pause();
        }
    });
    rustix::thread::move_into_link_name_space(own.as_fd(), None)?;
    let mut failure = String::new();
    verdict.read_to_string(&mut failure)?;
    if failure.is_empty() { forked } else { Err(io::Error::other(failure)) }
}

/// Containers can see this process, and may be allowed to trace it: it gives up the host's files
/// and every privilege.
fn disarm() -> io::Result<()> {
    rustix::thread::set_name(c"pause")?;
    sys::unshare(UnshareFlags::NEWNS)?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    rustix::mount::mount("tmpfs", "/proc", "tmpfs", MountFlags::RDONLY, None)?;
    rustix::process::chdir("/proc")?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_gid(Gid::from_raw(NOBODY))?;
    rustix::thread::set_thread_uid(Uid::from_raw(NOBODY))?;
    rustix::thread::set_no_new_privs(true)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Last, because changing user clears it.
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}
