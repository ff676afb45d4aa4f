//! The namespaces that a pod's containers share. The supervisor lives in them, which keeps them
//! alive and passes them on to all that it forks.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{DumpableBehavior, Gid, Pid, Signal, Uid};
use rustix::thread::UnshareFlags;

use super::protocol::Namespaces;
use crate::error::Context;
use crate::{Result, sys};

const NOBODY: u32 = 65535;

/// PID 1 of a pod whose containers see each other's processes.
pub struct PodInit {
    pub pid: Pid,
}

pub fn enter(wanted: &Namespaces) -> Result<Option<PodInit>> {
    let mut flags = UnshareFlags::empty();
    flags.set(UnshareFlags::NEWNET | UnshareFlags::NEWUTS, wanted.network);
    flags.set(UnshareFlags::NEWIPC, wanted.ipc);
    sys::unshare(flags).context("make the pod's namespaces")?;
    if let Some(hostname) = wanted.hostname.as_ref().filter(|_| wanted.network) {
        rustix::system::sethostname(hostname.as_bytes()).context_with(|| format!("set the host name {hostname:?}"))?;
    }
    for (path, value) in &wanted.sysctls {
        let doing = || format!("set the sysctl {} to {value:?}", path.replace('/', "."));
        fs::write(format!("/proc/sys/{path}"), value).context_with(doing)?;
    }
    wanted.pid.then(start_init).transpose().context("make the pod's PID namespace")
}

fn start_init() -> io::Result<PodInit> {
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
    if failure.is_empty() { Ok(PodInit { pid: forked? }) } else { Err(io::Error::other(failure)) }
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
