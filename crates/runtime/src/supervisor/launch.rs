//! Starts a container, in a short-lived child of its supervisor.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::SystemTime;

use libcontainer::container::builder::ContainerBuilder;
use libcontainer::oci_spec::runtime::Spec;
use libcontainer::syscall::syscall::SyscallType;
use libcontainer::workload::{Executor, ExecutorError, ExecutorValidationError};
use rustix::fs::{FileType, OFlags};
use serde_json::{Value, json};

use super::mounts::Mounter;
use super::namespaces::Held;
use super::protocol::{ContainerFiles, Launch, Start};
use super::{set_oom_score, users};
use crate::error::Context;
use crate::files::{Root, path_of, read_json, write_json};
use crate::{Error, ExitReason, Mount, Result, sys};

const MAX_USER_TABLE_BYTES: u64 = 8 << 20;

/// Leaves the outcome in the container's records.
pub fn run(start: &Start, streams: Vec<OwnedFd>, pod: &Held) {
    if let Err(error) = launch(start, streams, pod) {
        let mut message = error.to_string();
        if start.cgroup.ran_out_of_memory() {
            message = format!("the memory limit is too low for the container to start: {message}");
        }
        let _ = start.files.record_exit(&start.files.ending_now(128, ExitReason::StartError, message));
    }
}

fn launch(start: &Start, streams: Vec<OwnedFd>, pod: &Held) -> Result<()> {
    let files = &start.files;
    let Launch { mut spec, user, layers, volumes, volume_layers, oom_score } = read_json(&files.launch())?;
    std::env::set_current_dir(&files.bundle).context_at("enter", &files.bundle)?;
    set_oom_score(oom_score);
    let mounter = Mounter::new(files, pod.users.as_ref()).context("prepare for the pod's users")?;
    mounter.mount_volumes(&volumes, &volume_layers)?;
    let root = mounter.mount_root(&layers).context("mount the container's root")?;

    let identity = users::resolve(&user, &read_table(&root, "etc/passwd"), &read_table(&root, "etc/group"))?;
    spec["process"]["user"] = json!({"uid": identity.uid, "gid": identity.gid, "additionalGids": identity.groups});
    if let Value::Array(env) = &mut spec["process"]["env"]
        && !env.iter().any(|entry| entry.as_str().is_some_and(|entry| entry.starts_with("HOME=")))
    {
        env.push(format!("HOME={}", identity.home.replace('\0', "")).into());
    }
    if let Value::Array(namespaces) = &mut spec["linux"]["namespaces"] {
        namespaces
            .extend(pod.init.map(|init| json!({"type": "pid", "path": format!("/proc/{}/ns/pid", init.as_raw_pid())})));
        namespaces.extend(pod.users.as_ref().map(|users| json!({"type": "user", "path": users.path})));
    }
    let working_dir = Path::new(spec["process"]["cwd"].as_str().unwrap_or("/"));
    let first_host_id = pod.users.as_ref().map_or(0, |users| users.first_host_id);
    let made = sys::as_file_owner(first_host_id, || make_working_dir(files, &root, &volumes, working_dir));
    made.context_at("make the working directory", working_dir)?;
    write_json(&files.spec(), &spec)?;

    give_streams_to(first_host_id.saturating_add(identity.uid), &streams);
    let at = SystemTime::now();
    files.record_start(start_process(start, streams)?, at)
}

/// Lets a process that is not root open its own pipes or terminal again, as `/dev/stdout`.
pub fn give_streams_to(uid: u32, streams: &[OwnedFd]) {
    for stream in streams {
        let is_pipe = rustix::fs::fstat(stream).is_ok_and(|facts| FileType::from_raw_mode(facts.st_mode).is_fifo());
        if is_pipe || rustix::termios::isatty(stream) {
            let _ = std::os::unix::fs::fchown(stream, Some(uid), None);
        }
    }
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
