//! Keelson's end of the connection to supervisors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::unix::pipe;

use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::files::path_of;
use crate::supervisor::SPAWNER_VARIABLE;
use crate::supervisor::protocol::{self, Reply, Request};
use crate::{Error, ExecOutput, Result, blocking, sys};

const MAX_EXEC_OUTPUT_BYTES: usize = 1 << 20;
/// How long to wait for the end of a command's output, which a process that it left may hold open.
pub const OUTPUT_PATIENCE: Duration = Duration::from_millis(100);
/// How long processes may take to end after SIGKILL.
pub const STOP_PATIENCE: Duration = Duration::from_secs(60);
const REACH: &str = "reach the pod's supervisor";

/// The process that forks supervisors. It is started on first need, and ends with Keelson.
#[derive(Default)]
pub struct Spawner(Mutex<Option<(Child, UnixStream)>>);

impl Spawner {
    /// Starts a supervisor that listens at `socket`. Requests may be sent at once.
    pub fn spawn(&self, socket: &Path, cgroup: &Cgroup) -> Result<()> {
        let listener = UnixListener::bind(socket).context_at("listen at", socket)?;
        let send = |channel: &UnixStream| protocol::send_with_files(channel.as_fd(), &[0], &[listener.as_fd()]);
        let mut running = self.0.lock();
        if running.as_ref().is_some_and(|(_, channel)| send(channel).is_ok()) {
            return Ok(());
        }
        if let Some((mut dead, channel)) = running.take() {
            drop(channel);
            let _ = dead.wait();
        }
        let (child, channel) = start_spawner().context("start the pods' supervisor")?;
        cgroup.take_from_service(child.id())?;
        send(&running.insert((child, channel)).1).context("start the pod's supervisor")
    }
}

fn start_spawner() -> io::Result<(Child, UnixStream)> {
    // A container can reach the file that its first process was forked from, as /proc/self/exe.
    // Through a read-only mount it cannot overwrite it.
    let program = sys::read_only_executable()?;
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(path_of(&program));
    command.arg0("keelson-supervisor").env_clear().env(SPAWNER_VARIABLE, "1").current_dir("/");
    Ok((command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, ours))
}

/// Sends a request, and gives the connection on which the answer comes.
pub async fn send(socket: &Path, request: Request, files: Vec<OwnedFd>) -> Result<tokio::net::UnixStream> {
    let socket = socket.to_owned();
    let connect = move || {
        let stream = UnixStream::connect(socket)?;
        let files: Vec<BorrowedFd> = files.iter().map(AsFd::as_fd).collect();
        protocol::send_request(&stream, &request, &files)?;
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream)
    };
    blocking(|| connect().context(REACH)).await
}

pub async fn call(socket: &Path, request: Request) -> Result<i32> {
    reply(send(socket, request, Vec::new()).await?).await
}

pub async fn reply(stream: tokio::net::UnixStream) -> Result<i32> {
    let mut line = String::new();
    if BufReader::with_capacity(256, stream).read_line(&mut line).await.context(REACH)? == 0 {
        return Err("it has exited").context(REACH);
    }
    serde_json::from_str::<Reply>(&line).context(REACH)?.map_err(Error::Failed)
}

/// Gives the container's input or terminal, if it has one.
pub async fn attach(socket: &Path, id: &str, stdin: bool, copies: [OwnedFd; 2]) -> Result<Option<OwnedFd>> {
    let stream = send(socket, Request::Attach { id: id.to_owned(), stdin }, copies.into()).await?;
    let mut line = [0; 1024];
    let receive = || protocol::receive_with_files(stream.as_fd(), &mut line);
    let (length, mut files) = stream.async_io(Interest::READABLE, receive).await.context(REACH)?;
    serde_json::from_slice::<Reply>(&line[..length]).context(REACH)?.map(|_| files.pop()).map_err(Error::Failed)
}

/// Runs a command and collects its output. Dropping the future kills the command.
pub async fn exec(socket: &Path, id: &str, command: Vec<String>) -> Result<ExecOutput> {
    let streams = || -> io::Result<_> {
        let ((out, out_end), (err, err_end)) = (io::pipe()?, io::pipe()?);
        let theirs = vec![std::fs::File::open("/dev/null")?.into(), out_end.into(), err_end.into()];
        Ok((pipe::Receiver::from_owned_fd(out.into())?, pipe::Receiver::from_owned_fd(err.into())?, theirs))
    };
    let (out, err, theirs) = streams().context("make pipes")?;
    let connection = send(socket, Request::Exec { id: id.to_owned(), command }, theirs).await?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let code = {
        let mut output = std::pin::pin!(futures_util::future::maybe_done(async {
            tokio::join!(collect(out, &mut stdout), collect(err, &mut stderr))
        }));
        let mut code = std::pin::pin!(reply(connection));
        let code = tokio::select! {
            code = &mut code => code?,
            () = &mut output => code.await?,
        };
        let _ = tokio::time::timeout(OUTPUT_PATIENCE, output).await;
        code
    };
    Ok(ExecOutput { code, stdout, stderr })
}

async fn collect(mut source: pipe::Receiver, kept: &mut Vec<u8>) {
    while let Ok(1..) = source.read_buf(kept).await {
        kept.truncate(MAX_EXEC_OUTPUT_BYTES);
    }
}
