//! A supervisor's loop: requests, output and exits of one pod.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions};

use super::container::Container;
use super::namespaces::{self, Held};
use super::protocol::{self, Request, Start};
use super::{exec, exit_code};
use crate::error::Context;
use crate::{Error, Result, sys};

/// How long a caller may take to say what it wants.
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Pod {
    /// Those that are starting or running.
    containers: Vec<Container>,
    watchers: Vec<UnixStream>,
    held: Held,
    shutting_down: bool,
}

pub fn supervise(listener: UnixListener) -> io::Result<()> {
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"keelson-pod")?;
    // A container's first process falls to us when its launcher exits.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let exits = sys::child_exits()?;

    let mut pod = Pod::default();
    while !(pod.shutting_down && pod.containers.is_empty()) {
        let outputs = pod.containers.iter().flat_map(|container| container.log.awaited());
        let own = [listener.as_fd(), exits.as_fd()].map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let mut polled: Vec<_> = own.into_iter().chain(outputs).collect();
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let [called, exited] = [0, 1].map(|at| !polled[at].revents().is_empty());

        for container in &mut pod.containers {
            container.log.copy_some();
        }
        if exited {
            let _ = rustix::io::read(&exits, &mut [0; 128]);
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                pod.child_exited(pid, exit_code(status.exit_status(), status.terminating_signal()));
            }
        }
        if called
            && let Ok((caller, _)) = listener.accept()
            && let Err(error) = pod.serve(&caller)
        {
            protocol::send_reply(&caller, &Err(error.to_string()));
        }
    }
    Ok(())
}

impl Pod {
    fn serve(&mut self, caller: &UnixStream) -> Result<()> {
        caller.set_read_timeout(Some(REQUEST_PATIENCE)).context("read the request")?;
        let (request, files) = protocol::receive_request(caller)?;
        let kept = || caller.try_clone().context("keep the connection");
        let mut reply = 0;
        match request {
            Request::SetUp(wanted) => {
                self.held = namespaces::enter(&wanted)?;
                reply = rustix::process::getpid().as_raw_pid();
            }
            // A container that is not here has just exited, which is what a signal is for.
            Request::Signal { id, signal } => self.find(&id).into_iter().for_each(|found| found.signal(signal)),
            Request::ReopenLog { id } => self.find(&id)?.log.reopen()?,
            Request::Start(start) => return self.start(start, kept()?),
            Request::Exec { id, command } => return self.exec(&id, &command, files, kept()?),
            Request::Attach { id, stdin } => return self.find(&id)?.attach(files, stdin, caller),
            Request::Watch => {
                caller.set_nonblocking(true).context("keep the connection")?;
                self.watchers.push(kept()?);
                self.notify();
                return Ok(());
            }
            Request::ShutDown => {
                self.shut_down();
                return Ok(());
            }
        }
        protocol::send_reply(caller, &Ok(reply));
        Ok(())
    }

    fn find(&mut self, id: &str) -> Result<&mut Container> {
        let found = self.containers.iter_mut().find(|container| container.start.id == id);
        found.ok_or_else(|| Error::Failed(format!("container {id} is not running")))
    }

    fn start(&mut self, start: Start, caller: UnixStream) -> Result<()> {
        if self.shutting_down {
            return Err(Error::Failed("the sandbox is stopping".into()));
        }
        // A Keelson that restarted in mid-start asks again.
        let id = start.id.clone();
        if self.find(&id).is_err() {
            self.containers.push(Container::launch(start, &self.held)?);
        }
        self.find(&id)?.answer_when_started(caller);
        Ok(())
    }

    fn exec(&mut self, id: &str, command: &[String], mut files: Vec<OwnedFd>, caller: UnixStream) -> Result<()> {
        let first_host_id = self.held.users.as_ref().map(|users| users.first_host_id);
        let container = self.find(id)?;
        files.extend([container.process()?, caller.into()]);
        sys::fork(files, |files| exec::run(&container.start, command, first_host_id, files))
            .map(drop)
            .context("start a process")
    }

    fn child_exited(&mut self, pid: Pid, code: i32) {
        if self.held.init == Some(pid) {
            self.shut_down();
        } else if let Some(at) = self.containers.iter().position(|container| container.child == pid) {
            if !self.containers[at].child_exited(code) {
                self.containers.remove(at);
            }
            self.notify();
        }
    }

    fn shut_down(&mut self) {
        self.shutting_down = true;
        self.containers.iter_mut().for_each(|container| container.signal(libc::SIGKILL));
    }

    fn notify(&mut self) {
        // A full socket already holds a notice.
        let alive =
            |mut watcher: &UnixStream| watcher.write(&[0]).map_or_else(|e| e.kind() == ErrorKind::WouldBlock, |_| true);
        self.watchers.retain(alive);
    }
}
