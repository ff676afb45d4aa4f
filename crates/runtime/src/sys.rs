//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use tokio::io::unix::AsyncFd;

fn check(result: impl Into<i64>) -> io::Result<i32> {
    i32::try_from(result.into()).ok().filter(|value| *value >= 0).ok_or_else(io::Error::last_os_error)
}

/// Runs `body` in a child that has no open files but its standard streams and `files`, and that
/// handles signals in the default way. Only a process with one thread may call this.
pub fn fork(files: Vec<OwnedFd>, body: impl FnOnce(Vec<OwnedFd>)) -> io::Result<Pid> {
    // SAFETY: the callers have one thread, so the child inherits no lock that is held.
    if let Some(child) = Pid::from_raw(check(unsafe { libc::fork() })?) {
        return Ok(child);
    }
    close_all_but(&files);
    // SAFETY: the set is initialised by sigemptyset, and no handler is installed.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    let panicked = catch_unwind(AssertUnwindSafe(|| body(files))).is_err();
    // SAFETY: leaves at once, so that the parent's values are never dropped here.
    unsafe { libc::_exit(panicked.into()) }
}

/// For the start of a process: whatever owns the other files must never be used or dropped.
pub fn close_all_but(kept: &[OwnedFd]) {
    let mut kept: Vec<u32> = kept.iter().map(|file| file.as_raw_fd().unsigned_abs()).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.into_iter().chain([u32::MAX]) {
        if next > first {
            // SAFETY: takes no pointers, and the callers never touch the closed files again.
            unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) };
        }
        first = first.max(next.saturating_add(1));
    }
}

/// Ignoring SIGCHLD also makes the kernel reap children.
pub fn ignore_signal(signal: i32) {
    // SAFETY: installs no handler.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Unlike rustix's, this takes the real-time signals that some images stop on.
pub fn kill(pid: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: takes no pointers.
    check(unsafe { libc::kill(pid.as_raw_pid(), signal) }).map(drop)
}

/// A file that becomes readable when a child exits.
pub fn child_exits() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised by sigemptyset, and signalfd returns a file that nobody owns.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        Ok(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?))
    }
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the file table is unsafe, and that flag is taken out.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Runs `step` between fork and exec. Only a process with one thread may spawn the command.
pub fn before_exec(command: &mut Command, step: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: with one thread in the parent, the child may allocate and take locks.
    unsafe { command.pre_exec(step) };
}

/// Lets async code wait for the file.
pub fn register(file: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the file is owned, so it stays open and the same for as long as it is registered.
    Ok(unsafe { AsyncFd::register(file) }?)
}

/// Makes files as this user and group, and not as root, for the time of `work`.
pub fn as_file_owner<T>(id: u32, work: impl FnOnce() -> T) -> T {
    // SAFETY: these take no pointers, and affect only the calling thread.
    let set = |id: u32| unsafe { (libc::setfsgid(id), libc::setfsuid(id)) };
    set(id);
    let result = work();
    set(0);
    result
}

/// This program's file, through a read-only mount that is attached nowhere.
pub fn read_only_executable() -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let mount = open_tree(rustix::fs::CWD, "/proc/self/exe", flags)?;
    restrict_mount(mount.as_fd(), true, None)?;
    Ok(mount)
}

/// Makes a detached mount and all inside it read-only, or shows their files under the ids of a user namespace.
pub fn restrict_mount(mount: BorrowedFd, read_only: bool, users: Option<BorrowedFd>) -> io::Result<()> {
    let attr_set = if read_only { libc::MOUNT_ATTR_RDONLY } else { 0 } | users.map_or(0, |_| libc::MOUNT_ATTR_IDMAP);
    let userns_fd = users.map_or(0, |users| users.as_raw_fd().unsigned_abs().into());
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd };
    let (file, flags, size) = (mount.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the path and the structure outlive the call, and the size is the structure's.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, file, c"".as_ptr(), flags, &change, size) }).map(drop)
}

/// One eBPF instruction.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Instruction {
    pub code: u8,
    /// The source in the high half, the destination in the low one.
    pub registers: u8,
    pub offset: i16,
    pub value: i32,
}

/// Attaches a program that decides which devices a cgroup v2 group may use.
pub fn attach_device_filter(group: BorrowedFd, program: &[Instruction]) -> io::Result<()> {
    const PROG_LOAD: i32 = 5;
    const PROG_ATTACH: i32 = 8;
    const TYPE_CGROUP_DEVICE: u32 = 15;
    const HOOK_CGROUP_DEVICE: i32 = 6;
    const ALLOW_MULTI: i32 = 2;
    #[repr(C)]
    struct Load(u32, u32, u64, u64);

    let load = Load(TYPE_CGROUP_DEVICE, program.len() as u32, program.as_ptr() as u64, c"Apache".as_ptr() as u64);
    // SAFETY: `load` is the leading fields of bpf_attr and what it points to outlives the call,
    // which returns a file that nobody owns.
    let loaded =
        unsafe { OwnedFd::from_raw_fd(check(libc::syscall(libc::SYS_bpf, PROG_LOAD, &load, size_of_val(&load)))?) };
    let attach = [group.as_raw_fd(), loaded.as_fd().as_raw_fd(), HOOK_CGROUP_DEVICE, ALLOW_MULTI];
    // SAFETY: `attach` is the leading fields of bpf_attr, and the size is its own.
    check(unsafe { libc::syscall(libc::SYS_bpf, PROG_ATTACH, &attach, size_of_val(&attach)) }).map(drop)
}
