//! Joins a client to a process in a container.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use keelson_streams::{Console, Input, Output, Sizes};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::watch;

use super::container::Container;
use super::link::{self, OUTPUT_PATIENCE};
use crate::error::Context;
use crate::files::{Root, path_of};
use crate::supervisor::protocol::Request;
use crate::{Result, sys};

const CHUNK_BYTES: usize = 32 << 10;
const DEVPTS: rustix::fs::FsWord = 0x1cd1;
const END_OF_INPUT: u8 = 4;

/// Our end of a pipe or a terminal.
struct End(AsyncFd<OwnedFd>);

impl End {
    fn new(file: impl Into<OwnedFd>) -> io::Result<Self> {
        let file = file.into();
        rustix::io::ioctl_fionbio(&file, true)?;
        sys::register(file).map(Self)
    }

    /// Ends when all the writers have gone, or when they are silent after the process `has_ended`.
    async fn drain(&self, output: Option<Output>, mut has_ended: watch::Receiver<bool>) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let read = self.0.async_io(Interest::READABLE, |file| match rustix::io::read(file, &mut buffer[..]) {
                // How a terminal says that its other side is closed.
                Err(Errno::IO) => Ok(0),
                other => Ok(other?),
            });
            let silence = async {
                let _ = has_ended.wait_for(|&has_ended| has_ended).await;
                tokio::time::sleep(OUTPUT_PATIENCE).await;
            };
            let count = tokio::select! {
                biased;
                count = read => count?,
                () = silence => 0,
            };
            match &output {
                _ if count == 0 => return Ok(()),
                Some(output) => output.send(&buffer[..count]).await?,
                None => {}
            }
        }
    }

    async fn write_all(&self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            data = &data[self.0.async_io(Interest::WRITABLE, |file| Ok(rustix::io::write(file, data)?)).await?..];
        }
        Ok(())
    }

    /// Never ends. A pipe is closed once the client's input is over.
    async fn feed<T>(self, input: Option<Input>, sizes: Option<Sizes>, ends_terminal: bool) -> T {
        let typing = async {
            let mut input = input?;
            while let Some(data) = input.next().await {
                self.write_all(&data).await.ok()?;
            }
            self.write_all(ends_terminal.then_some(END_OF_INPUT).as_slice()).await.ok()
        };
        let resizing = async {
            let mut sizes = sizes?;
            loop {
                let size = sizes.next().await?;
                let size = Winsize { ws_row: size.height, ws_col: size.width, ws_xpixel: 0, ws_ypixel: 0 };
                rustix::termios::tcsetwinsize(self.0.get_ref(), size).ok()?;
            }
        };
        let _: (Option<()>, Option<()>) = tokio::join!(typing, resizing);
        drop(self);
        std::future::pending().await
    }
}

/// Both sides of a new terminal in the container's own `/dev/pts`.
fn open_terminal(process: &Path) -> io::Result<(OwnedFd, OwnedFd)> {
    let multiplexer = Root::new(&process.join("root"))?.open("dev/pts/ptmx".as_ref(), OFlags::PATH)?;
    if rustix::fs::fstatfs(&multiplexer)?.f_type != DEVPTS {
        return Err(io::Error::other("the container has no /dev/pts"));
    }
    let ours = rustix::fs::open(path_of(&multiplexer), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::pty::unlockpt(&ours)?;
    let theirs = rustix::pty::ioctl_tiocgptpeer(&ours, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    Ok((ours, theirs))
}

/// Our ends of the three standard streams, and the process's.
fn streams(console: &Console, process: &Path) -> io::Result<([End; 3], Vec<OwnedFd>)> {
    let ((input, feed), (out, out_end), (err, err_end)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    if console.sizes.is_some() {
        let (ours, theirs) = open_terminal(process)?;
        let ends = [End::new(ours.try_clone()?)?, End::new(ours)?, End::new(err)?];
        return Ok((ends, vec![theirs.try_clone()?, theirs.try_clone()?, theirs]));
    }
    let input = if console.stdin.is_some() { input.into() } else { File::open("/dev/null")?.into() };
    Ok(([End::new(feed)?, End::new(out)?, End::new(err)?], vec![input, out_end.into(), err_end.into()]))
}

pub async fn exec(container: &Container, command: Vec<String>, console: Console) -> Result<i32> {
    let (sandbox, id, has_ended) = (&container.sandbox, container.id.clone(), watch::Sender::new(false));
    let ([input, out, err], theirs) =
        streams(&console, &sandbox.first_process(&id)?).context("make the command's streams")?;
    let connection = link::send(&sandbox.files.socket(), Request::Exec { id, command }, theirs).await?;
    let code = async {
        let code = link::reply(connection).await;
        has_ended.send_replace(true);
        Ok(code)
    };
    let (out, err) =
        (out.drain(console.stdout, has_ended.subscribe()), err.drain(console.stderr, has_ended.subscribe()));
    let is_terminal = console.sizes.is_some();
    tokio::select! {
        done = async { tokio::try_join!(code, out, err) } => done.context("pass on the command's output")?.0,
        never = input.feed(console.stdin, console.sizes, is_terminal) => never,
    }
}

pub async fn attach(container: &Container, console: Console) -> Result<()> {
    let (doing, still_running) = ("attach", watch::Sender::new(false));
    let ((out, out_end), (err, err_end)) = (io::pipe().context(doing)?, io::pipe().context(doing)?);
    let (socket, copies) = (container.sandbox.files.socket(), [out_end.into(), err_end.into()]);
    let input = link::attach(&socket, &container.id, console.stdin.is_some(), copies).await?;
    let (out, err) = (End::new(out).context(doing)?, End::new(err).context(doing)?);
    let input = input.map(End::new).transpose().context(doing)?;
    let feeding = async {
        match input {
            Some(input) => input.feed(console.stdin, console.sizes, false).await,
            None => {
                drop((console.stdin, console.sizes));
                std::future::pending().await
            }
        }
    };
    let (out, err) =
        (out.drain(console.stdout, still_running.subscribe()), err.drain(console.stderr, still_running.subscribe()));
    tokio::select! {
        done = async { tokio::try_join!(out, err) } => done.map(drop).context("pass on the container's output"),
        never = feeding => never,
    }
}
