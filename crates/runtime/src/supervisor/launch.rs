//! Starts a container, in a short-lived child of its supervisor.
//!
//! The child mounts the root in a mount namespace of its own, which the container's is copied
//! from. The host never sees these mounts, and they go when the container does.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::SystemTime;

use libcontainer::container::builder::ContainerBuilder;
use libcontainer::oci_spec::runtime::Spec;
use libcontainer::syscall::syscall::SyscallType;
use libcontainer::workload::{Executor, ExecutorError, ExecutorValidationError};
use rustix::fs::{CWD, FileType, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use super::protocol::{ContainerFiles, Launch, Start};
use super::{set_oom_score, users};
use crate::error::Context;
use crate::files::{Root, path_of, read_json, write_json};
use crate::{Error, ExitReason, Mount, Propagation, Result, sys};

const MAX_USER_TABLE_BYTES: u64 = 8 << 20;

/// Leaves the outcome in the container's records.
pub fn run(start: &Start, streams: Vec<OwnedFd>, pod_init: Option<Pid>) {
    if let Err(error) = launch(start, streams, pod_init) {
        let mut message = error.to_string();
        if start.cgroup.ran_out_of_memory() {
            message = format!("the memory limit is too low for the container to start: {message}");
        }
        let _ = start.files.record_exit(&start.files.ending_now(128, ExitReason::StartError, message));
    }
}

fn launch(start: &Start, streams: Vec<OwnedFd>, pod_init: Option<Pid>) -> Result<()> {
    let files = &start.files;
    let Launch { mut spec, user, layers, volumes, oom_score } = read_json(&files.launch())?;
    std::env::set_current_dir(&files.bundle).context_at("enter", &files.bundle)?;
    set_oom_score(oom_score);
    mount_volumes(files, &volumes)?;
    let root = mount_root(files, &layers).context("mount the container's root")?;

    let identity = users::resolve(&user, &read_table(&root, "etc/passwd"), &read_table(&root, "etc/group"))?;
    spec["process"]["user"] = json!({"uid": identity.uid, "gid": identity.gid, "additionalGids": identity.groups});
    if let Value::Array(env) = &mut spec["process"]["env"]
        && !env.iter().any(|entry| entry.as_str().is_some_and(|entry| entry.starts_with("HOME=")))
    {
        env.push(format!("HOME={}", identity.home.replace('\0', "")).into());
    }
    if let (Some(init), Value::Array(namespaces)) = (pod_init, &mut spec["linux"]["namespaces"]) {
        namespaces.push(json!({"type": "pid", "path": format!("/proc/{}/ns/pid", init.as_raw_pid())}));
    }
    let working_dir = Path::new(spec["process"]["cwd"].as_str().unwrap_or("/"));
    make_working_dir(files, &root, &volumes, working_dir).context_at("make the working directory", working_dir)?;
    write_json(&files.spec(), &spec)?;

    give_streams_to(identity.uid, &streams);
    let at = SystemTime::now();
    files.record_start(start_process(start, streams)?, at)
}

/// Lets a process that is not root open its own pipes again, as `/dev/stdout`.
pub fn give_streams_to(uid: u32, streams: &[OwnedFd]) {
    for stream in streams {
        if rustix::fs::fstat(stream).is_ok_and(|facts| FileType::from_raw_mode(facts.st_mode) == FileType::Fifo) {
            let _ = std::os::unix::fs::fchown(stream, Some(uid), None);
        }
    }
}

/// Enters a new mount namespace and binds each volume in the bundle with its propagation, which
/// libcontainer copies from the source but cannot set.
fn mount_volumes(files: &ContainerFiles, volumes: &[Mount]) -> Result<()> {
    // Copied while the host's mounts are still our own, so that the copies are their peers.
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let trees =
        volumes.iter().map(|v| rustix::mount::open_tree(CWD, &v.host_path, copy).context_at("mount", &v.host_path));
    let trees = trees.collect::<Result<Vec<_>>>()?;
    let change = |path: &Path, mode| rustix::mount::mount_change(path, mode | MountPropagationFlags::REC);
    sys::unshare(UnshareFlags::NEWNS).context("make a mount namespace")?;
    change("/".as_ref(), MountPropagationFlags::PRIVATE).context("make a mount namespace")?;

    for (index, (volume, tree)) in volumes.iter().zip(trees).enumerate() {
        let point = files.volume(index);
        let attach = || -> io::Result<()> {
            if path_of(&tree).is_dir() {
                fs::create_dir(&point)?
            } else {
                drop(File::create(&point)?)
            }
            rustix::mount::move_mount(&tree, "", CWD, &point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            match volume.propagation {
                Propagation::Private => Ok(change(&point, MountPropagationFlags::PRIVATE)?),
                Propagation::HostToContainer => Ok(change(&point, MountPropagationFlags::DOWNSTREAM)?),
                Propagation::Bidirectional => Ok(()),
            }
        };
        attach().context_at("mount", &volume.host_path)?;
    }
    Ok(())
}

/// Mounts the overlay at `rootfs` in the current folder.
fn mount_root(files: &ContainerFiles, layers: &[std::path::PathBuf]) -> io::Result<Root> {
    // The options must fit in a page and cannot hold every character, so they name short links.
    let mut lower = Vec::new();
    for (index, layer) in layers.iter().rev().enumerate() {
        // Overlayfs refuses a folder twice, and the higher of the two hides the lower.
        if !layers[layers.len() - index..].contains(layer) {
            symlink(layer, index.to_string())?;
            lower.push(index.to_string());
        }
    }
    for name in ["upper", "work"] {
        fs::create_dir(files.kept.join(name))?;
        symlink(files.kept.join(name), name)?;
    }
    fs::create_dir("rootfs")?;
    let lower = if lower.is_empty() { "rootfs".to_owned() } else { lower.join(":") };
    // No container runs twice, so its writable layer need not survive a crash. Without
    // `volatile`, every exit would flush the whole file system.
    let options = CString::new(format!("lowerdir={lower},upperdir=upper,workdir=work,index=off,volatile"))?;
    rustix::mount::mount("overlay", "rootfs", "overlay", MountFlags::empty(), &*options)?;
    Root::new("rootfs".as_ref())
}

/// Empty unless it is a regular file: an image could put a pipe or a device there.
fn read_table(root: &Root, path: &str) -> String {
    let mut bytes = Vec::new();
    if let Ok(handle) = root.open(path.as_ref(), OFlags::PATH)
        && path_of(&handle).is_file()
    {
        let _ = File::open(path_of(&handle)).and_then(|file| file.take(MAX_USER_TABLE_BYTES).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn make_working_dir(files: &ContainerFiles, root: &Root, volumes: &[Mount], path: &Path) -> io::Result<()> {
    let inside = |(index, volume): (usize, &Mount)| Some((index, path.strip_prefix(&volume.container_path).ok()?));
    match volumes.iter().enumerate().rev().find_map(inside) {
        Some((index, _)) if volumes[index].read_only => Ok(()),
        Some((index, rest)) => Root::new(&files.volume(index))?.make_dirs(rest).map(drop),
        None => root.make_dirs(path).map(drop),
    }
}

/// Returns the PID once the container's own program has replaced ours.
fn start_process(start: &Start, streams: Vec<OwnedFd>) -> Result<i32> {
    let doing = "start the container";
    let [stdin, stdout, stderr] = <[_; 3]>::try_from(streams).map_err(|_| "its streams are missing").context(doing)?;
    let (verdict, report) = io::pipe().context(doing)?;
    let mut container = ContainerBuilder::new("state".to_owned(), SyscallType::default())
        .with_root_path(&start.files.bundle)
        .context(doing)?
        .with_executor(Program { report: Arc::new(report) })
        .with_console_socket(start.tty.then(|| start.files.console()))
        .with_stdin(stdin)
        .with_stdout(stdout)
        .with_stderr(stderr)
        .as_init(&start.files.bundle)
        .with_systemd(false)
        .build()
        .context(doing)?;
    container.start().context(doing)?;
    match io::read_to_string(verdict).context(doing)? {
        failure if failure.is_empty() => container.pid().map(|pid| pid.as_raw()).ok_or("it has no PID").context(doing),
        failure => Err(Error::Failed(failure)),
    }
}

/// Runs the container's command, and reports why it could not. The report closes on success.
#[derive(Clone)]
struct Program {
    report: Arc<io::PipeWriter>,
}

impl Executor for Program {
    fn exec(&self, spec: &Spec) -> Result<(), ExecutorError> {
        let command = spec.process().as_ref().and_then(|process| process.args().as_ref()?.split_first());
        let (program, args) = command.ok_or(ExecutorError::InvalidArg)?;
        let error = Command::new(program).args(args).exec();
        let _ = (&*self.report).write_all(cannot_run(program, &error).as_bytes());
        Err(ExecutorError::Execution(error.into()))
    }

    /// The kernel is the judge. The default check refuses programs that only their owner may run.
    fn validate(&self, _: &Spec) -> Result<(), ExecutorValidationError> {
        Ok(())
    }
}

pub fn cannot_run(program: &str, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound if !program.contains('/') => format!("cannot run {program:?}: not found in $PATH"),
        _ => format!("cannot run {program:?}: {error}"),
    }
}
