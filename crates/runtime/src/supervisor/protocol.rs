//! What Keelson and a supervisor say to each other, and the files that they share.
//!
//! A connection carries one request and one reply, each a line of JSON. A supervisor may be older
//! than the Keelson that adopts it, so fields may be added here but never changed; a request that
//! an old supervisor would misread needs a higher [`VERSION`].

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::files::{read_json, write_json};
use crate::{ContainerState, Exit, ExitReason, Mount, Result};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Makes the pod's namespaces. The reply is the supervisor's PID.
    SetUp(Namespaces),
    /// Has no reply. A byte follows whenever the records may have changed, and the first at once.
    Watch,
    /// Answered when the container runs or has failed to.
    Start(Start),
    Signal {
        id: String,
        signal: i32,
    },
    /// Comes with the command's three standard streams. The reply is its exit code, and hanging
    /// up kills it.
    Exec {
        id: String,
        command: Vec<String>,
    },
    /// Comes with two pipes, which get a copy of the container's output. The reply brings its input or its terminal,
    /// if it has one.
    Attach {
        id: String,
        stdin: bool,
    },
    ReopenLog {
        id: String,
    },
    /// Has no reply. The supervisor kills the containers, records their ends and exits.
    ShutDown,
}

pub type Reply = Result<i32, String>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Namespaces {
    pub network: bool,
    pub ipc: bool,
    pub pid: bool,
    pub hostname: Option<String>,
    /// By their paths under `/proc/sys`.
    pub sysctls: BTreeMap<String, String>,
    pub first_host_id: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub id: String,
    pub files: ContainerFiles,
    pub cgroup: Cgroup,
    pub log_path: PathBuf,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
}

/// All that a start needs. It is a file, so that it never passes through the supervisor's heap.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// An OCI configuration that lacks the user, which only the image's files can tell.
    pub spec: serde_json::Value,
    pub user: User,
    /// Lowest first.
    pub layers: Vec<PathBuf>,
    /// The configuration takes each from [`ContainerFiles::volume`].
    pub volumes: Vec<Mount>,
    /// Those of the images that volumes show, by id.
    pub volume_layers: BTreeMap<String, Vec<PathBuf>>,
    pub oom_score: i32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct User {
    /// A name or a number; empty is root.
    pub user: String,
    /// A name or a number; empty is the user's own.
    pub group: String,
    pub more_groups: Vec<u32>,
    pub with_image_groups: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Started {
    pub pid: i32,
    pub at: SystemTime,
}

/// One container's two folders.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ContainerFiles {
    /// On disk: its records and its writable layer.
    pub kept: PathBuf,
    /// In `/run`: what is of no use after a reboot, and what may hold secrets.
    pub bundle: PathBuf,
}

impl ContainerFiles {
    pub fn launch(&self) -> PathBuf {
        self.bundle.join("launch.json")
    }

    pub fn spec(&self) -> PathBuf {
        self.bundle.join("config.json")
    }

    pub fn console(&self) -> PathBuf {
        self.bundle.join("tty")
    }

    pub fn volume(&self, index: usize) -> PathBuf {
        self.bundle.join(format!("volume-{index}"))
    }

    pub fn started(&self) -> Option<Started> {
        self.read("started.json")
    }

    pub fn record_start(&self, pid: i32, at: SystemTime) -> Result<()> {
        self.write("started.json", &Started { pid, at })
    }

    pub fn ending_now(&self, code: i32, reason: ExitReason, message: String) -> Exit {
        let started_at = self.started().map(|started| started.at);
        Exit { started_at, finished_at: SystemTime::now(), code, reason, message }
    }

    pub fn record_exit(&self, exit: &Exit) -> Result<()> {
        self.write("exit.json", exit)
    }

    pub fn state(&self) -> ContainerState {
        match self.read("exit.json") {
            Some(exit) => ContainerState::Exited(exit),
            None => self.started().map_or(ContainerState::Created, |s| ContainerState::Running { started_at: s.at }),
        }
    }

    /// When the disk is full the record goes to `/run`, so that an exit is never missed.
    fn write(&self, name: &str, record: &impl Serialize) -> Result<()> {
        write_json(&self.kept.join(name), record).or_else(|_| write_json(&self.bundle.join(name), record))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        [&self.kept, &self.bundle].into_iter().find_map(|folder| read_json(&folder.join(name)).ok())
    }
}

pub fn send_request(mut stream: &UnixStream, request: &Request, files: &[BorrowedFd]) -> io::Result<()> {
    let mut line = serde_json::to_vec(request)?;
    line.push(b'\n');
    send_with_files(stream.as_fd(), &VERSION.to_be_bytes(), files)?;
    stream.write_all(&line)
}

pub fn receive_request(stream: &UnixStream) -> Result<(Request, Vec<OwnedFd>)> {
    let mut version = [0; 4];
    let (_, files) = receive_with_files(stream.as_fd(), &mut version).context("read the request")?;
    let mut line = Vec::new();
    BufReader::with_capacity(1024, stream).read_until(b'\n', &mut line).context("read the request")?;
    if u32::from_be_bytes(version) > VERSION {
        return Err("an older Keelson started this pod; delete the pod to start it anew").context("serve the request");
    }
    Ok((serde_json::from_slice(&line).context("read the request")?, files))
}

/// A caller that has gone needs no reply, so this cannot fail.
pub fn send_reply(stream: &UnixStream, reply: &Reply) {
    send_reply_with(stream, reply, &[]);
}

pub fn send_reply_with(stream: &UnixStream, reply: &Reply, files: &[BorrowedFd]) {
    let _ = serde_json::to_string(reply).map(|line| send_with_files(stream.as_fd(), (line + "\n").as_bytes(), files));
}

pub fn send_with_files(socket: BorrowedFd, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn receive_with_files(socket: BorrowedFd, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    Ok((received.bytes, files))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_request_is_refused_with_the_remedy() {
        let (mut keelson, supervisor) = UnixStream::pair().unwrap();
        keelson.write_all(b"\0\0\0\x01{\"Signal\":{\"id\":\"a\",\"signal\":9,\"added\":1}}\n").unwrap();
        assert!(matches!(receive_request(&supervisor), Ok((Request::Signal { signal: 9, .. }, _))));
        keelson.write_all(b"\0\0\0\x02\"Watch\"\n").unwrap();
        assert!(receive_request(&supervisor).unwrap_err().to_string().contains("delete the pod"));
    }
}
