//! One container, as its supervisor sees it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::process::{Pid, PidfdFlags};

use super::launch;
use super::log::Log;
use super::namespaces::Held;
use super::protocol::{self, Start};
use crate::error::Context;
use crate::{ContainerState, Error, ExitReason, Result, sys};

pub struct Container {
    pub start: Start,
    /// The launcher at first, then the container's first process.
    pub child: Pid,
    pub log: Log,
    launching: Option<Launching>,
    /// A pipe, held open so that the container's input does not end, or its terminal.
    input: Option<OwnedFd>,
}

#[derive(Default)]
struct Launching {
    callers: Vec<UnixStream>,
    /// Sent once there is a process to send them to.
    signals: Vec<i32>,
    /// Where the container's terminal arrives.
    console: Option<UnixListener>,
}

impl Container {
    pub fn launch(start: Start, pod: &Held) -> Result<Self> {
        if start.files.state() != ContainerState::Created {
            return Err(Error::Failed(format!("container {} has run already", start.id)));
        }
        let mut log = Log::open(start.log_path.clone())?;
        let mut spawn = || -> io::Result<_> {
            let (input, stdin): (OwnedFd, _) = if start.stdin {
                io::pipe().map(|(input, stdin)| (input.into(), Some(stdin.into())))?
            } else {
                (File::open("/dev/null")?.into(), None)
            };
            let mut streams = vec![input];
            for name in ["stdout", "stderr"] {
                let (output, stream) = io::pipe()?;
                log.add(name, output.into())?;
                streams.push(stream.into());
            }
            let console = start.tty.then(|| UnixListener::bind(start.files.console())).transpose()?;
            let child = sys::fork(streams, |streams| launch::run(&start, streams, pod))?;
            Ok((child, stdin, console))
        };
        let (child, input, console) = spawn().context("start a process")?;
        Ok(Self { start, child, log, launching: Some(Launching { console, ..Default::default() }), input })
    }

    pub fn answer_when_started(&mut self, caller: UnixStream) {
        match &mut self.launching {
            Some(launching) => launching.callers.push(caller),
            None => protocol::send_reply(&caller, &Ok(0)),
        }
    }

    pub fn signal(&mut self, signal: i32) {
        match &mut self.launching {
            Some(launching) => launching.signals.push(signal),
            // The child is not yet reaped, so its PID is still its own.
            None => drop(sys::kill(self.child, signal)),
        }
    }

    pub fn attach(&mut self, copies: Vec<OwnedFd>, wants_input: bool, caller: &UnixStream) -> Result<()> {
        self.process()?;
        for (name, copy) in ["stdout", "stderr"].into_iter().zip(copies) {
            self.log.copy_to(name, copy).context("attach")?;
        }
        let Start { stdin_once, tty, .. } = self.start;
        let input = self.input.as_ref().filter(|_| wants_input || tty).map(AsFd::as_fd);
        protocol::send_reply_with(caller, &Ok(0), input.as_slice());
        self.input.take_if(|_| wants_input && stdin_once && !tty);
        Ok(())
    }

    /// A pidfd of the container's first process.
    pub fn process(&self) -> Result<OwnedFd> {
        if self.launching.is_some() {
            return Err(Error::Failed(format!("container {} is still starting", self.start.id)));
        }
        rustix::process::pidfd_open(self.child, PidfdFlags::empty()).context("reach the container")
    }

    /// Returns whether the container goes on.
    pub fn child_exited(&mut self, code: i32) -> bool {
        if let Some(launching) = self.launching.take() {
            return self.launcher_exited(launching, code);
        }
        // Without a PID namespace of its own, the container's other processes are still there.
        self.start.cgroup.kill();
        self.log.finish();
        let reason = match code {
            0 => ExitReason::Completed,
            _ if self.start.cgroup.ran_out_of_memory() => ExitReason::OomKilled,
            _ => ExitReason::Error,
        };
        self.record_exit(code, reason, String::new());
        false
    }

    fn launcher_exited(&mut self, launching: Launching, code: i32) -> bool {
        let started = self.start.files.started().and_then(|started| Pid::from_raw(started.pid));
        let reply = match (started, self.start.files.state()) {
            (_, ContainerState::Exited(exit)) => Err(exit.message),
            (Some(pid), _) => {
                self.child = pid;
                launching.signals.into_iter().for_each(|signal| self.signal(signal));
                if let Some(Ok(terminal)) = launching.console.map(receive_terminal) {
                    self.input = terminal.try_clone().ok();
                    let _ = self.log.add("stdout", terminal);
                }
                Ok(0)
            }
            (None, _) => {
                let message = format!("the process that starts the container ended with code {code}");
                self.record_exit(128, ExitReason::StartError, message.clone());
                Err(message)
            }
        };
        if reply.is_err() {
            self.start.cgroup.kill();
        }
        launching.callers.iter().for_each(|caller| protocol::send_reply(caller, &reply));
        reply.is_ok()
    }

    fn record_exit(&self, code: i32, reason: ExitReason, message: String) {
        let files = &self.start.files;
        let _ = files.record_exit(&files.ending_now(code, reason, message));
    }
}

fn receive_terminal(console: UnixListener) -> io::Result<OwnedFd> {
    let (_, mut files) = protocol::receive_with_files(console.accept()?.0.as_fd(), &mut [0; 64])?;
    files.pop().ok_or_else(|| io::Error::other("no terminal came"))
}
