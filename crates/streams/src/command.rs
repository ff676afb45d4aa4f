//! The remote command protocol, of `exec` and `attach`.

use std::{collections::BTreeMap, io, time::Duration};

use http::{Response, request::Parts};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::channel::Connection;
use crate::spdy::Session;
use crate::{Channel, Input, Output, Upgrade, socket, upgrade};

const V4: &str = "v4.channel.k8s.io";
const OVER_SPDY: [&str; 4] = [V4, "v3.channel.k8s.io", "v2.channel.k8s.io", "channel.k8s.io"];
const OVER_WEB_SOCKET: [&str; 6] =
    ["v5.channel.k8s.io", V4, "v4.base64.channel.k8s.io", "channel.k8s.io", "base64.channel.k8s.io", ""];
/// By their numbers in WebSocket.
const CHANNELS: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
const STREAM_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_SIZE_BYTES: usize = 4096;

/// What the client has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

/// The client's end of a process.
pub struct Console {
    pub stdin: Option<Input>,
    pub stdout: Option<Output>,
    pub stderr: Option<Output>,
    /// Present for a terminal, which has no `stderr`.
    pub sizes: Option<Sizes>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Size {
    #[serde(alias = "width")]
    pub width: u16,
    #[serde(alias = "height")]
    pub height: u16,
}

pub struct Sizes {
    input: Option<Input>,
    unread: Vec<u8>,
}

impl Sizes {
    pub async fn next(&mut self) -> Option<Size> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.unread).into_iter();
            match values.next() {
                Some(Ok(size)) => {
                    self.unread = self.unread[values.byte_offset()..].to_vec();
                    return Some(size);
                }
                Some(Err(error)) if !error.is_eof() || self.unread.len() > LONGEST_SIZE_BYTES => self.unread.clear(),
                Some(Err(_)) => {}
                None => self.unread.clear(),
            }
            self.unread.extend(self.input.as_mut()?.next().await?);
        }
    }
}

impl Console {
    pub fn wanted(&self) -> Wanted {
        let Self { stdin, stdout, stderr, sizes } = self;
        Wanted { stdin: stdin.is_some(), stdout: stdout.is_some(), stderr: stderr.is_some(), tty: sizes.is_some() }
    }
}

impl Wanted {
    fn channels(self, with_sizes: bool) -> impl Iterator<Item = &'static str> {
        let used = [self.stdin, self.stdout, self.stderr && !self.tty, true, self.tty && with_sizes];
        CHANNELS.into_iter().zip(used).filter(|(_, is_used)| *is_used).map(|(name, _)| name)
    }
}

pub fn negotiate(head: &Parts) -> Result<(Response<()>, Upgrade), String> {
    Upgrade::negotiate(head, &OVER_SPDY, &OVER_WEB_SOCKET)
}

/// `run` gives an exit code. It is dropped if the client leaves.
pub async fn serve<F>(upgrade: Upgrade, wanted: Wanted, run: impl FnOnce(Console) -> F) -> io::Result<()>
where
    F: Future<Output = Result<i32, String>>,
{
    let reports_status = upgrade.protocol.starts_with("v4") || upgrade.protocol.starts_with("v5");
    let (mut channels, connection) = tokio::time::timeout(STREAM_PATIENCE, gather(upgrade, wanted)).await??;
    let outputs: Vec<Output> = channels.values().map(|channel| channel.output.clone()).collect();
    let [stdin, stdout, stderr, error, resize] = CHANNELS.map(|name| channels.remove(name));
    let ([stdin, input], [stdout, stderr, error]) =
        ([stdin, resize].map(|own| Some(own?.input)), [stdout, stderr, error].map(|own| Some(own?.output)));
    let sizes = wanted.tty.then(|| Sizes { input, unread: Vec::new() });
    let work = async {
        let status = status(run(Console { stdin, stdout, stderr, sizes }).await);
        let report = if reports_status { status.to_string() } else { status["message"].as_str().unwrap_or("").into() };
        if let Some(error) = error.filter(|_| !report.is_empty()) {
            error.send(report.as_bytes()).await?;
        }
        for output in outputs {
            output.close().await;
        }
        Ok(())
    };
    connection.carry(work).await.unwrap_or(Ok(()))
}

async fn gather(upgrade: Upgrade, wanted: Wanted) -> io::Result<(BTreeMap<&'static str, Channel>, Connection)> {
    let with_sizes = upgrade.is_web_socket || OVER_SPDY[..2].contains(&upgrade.protocol);
    let (names, in_base64): (Vec<&str>, _) = (wanted.channels(with_sizes).collect(), upgrade.is_in_base64());
    if upgrade.is_web_socket {
        let (all, connection) = socket::channels(socket::accept(upgrade.wire().await?).await, 5, in_base64);
        let used: Vec<_> = CHANNELS.into_iter().zip(all).filter(|(name, _)| names.contains(name)).collect();
        // Clients take an empty message on the first output as the sign that all is ready.
        if let Some((_, first)) = used.iter().find(|(name, _)| *name != "stdin") {
            first.output.send(&[]).await?;
        }
        return Ok((used.into_iter().collect(), connection));
    }
    let ((_, mut arrivals, connection), mut channels) = (Session::start(upgrade.wire().await?)?, BTreeMap::new());
    while channels.len() < names.len() {
        let (headers, channel) = arrivals.recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        let name = names.iter().find(|name| headers.get("streamtype").is_some_and(|given| given == *name));
        channels.extend(name.map(|name| (*name, channel)));
    }
    Ok((channels, connection))
}

fn status(outcome: Result<i32, String>) -> Value {
    match outcome {
        Ok(0) => json!({"metadata": {}, "status": "Success"}),
        Ok(code) => json!({
            "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        Err(why) => {
            json!({"metadata": {}, "status": "Failure", "reason": "InternalError", "code": 500, "message": why})
        }
    }
}

fn outcome(report: &[u8]) -> io::Result<i32> {
    let status: Value = serde_json::from_slice(report).unwrap_or_default();
    let code = status["details"]["causes"][0]["message"].as_str().and_then(|code| code.parse().ok());
    match code.filter(|_| status["reason"] == "NonZeroExitCode") {
        Some(code) => Ok(code),
        None if status["status"] == "Success" => Ok(0),
        None => Err(io::Error::other(status["message"].as_str().unwrap_or("the stream ended without a status"))),
    }
}

/// Joins the console to another server's process, and gives its exit code.
pub async fn relay(url: &str, console: Console) -> io::Result<i32> {
    let (session, _, _connection) = Session::start(upgrade::dial(url, V4).await?)?;
    let mut channels = BTreeMap::new();
    for name in console.wanted().channels(true) {
        channels.insert(name, session.open(&[("streamtype", name)]).await?);
    }
    let [stdin, stdout, stderr, error, resize] = CHANNELS.map(|name| channels.remove(name));
    let inward = async {
        if let Some((mut ours, theirs)) = console.stdin.zip(stdin) {
            let _ = ours.relay(&theirs.output).await;
            theirs.output.close().await;
        }
    };
    let resizing = async {
        let (mut sizes, theirs) = console.sizes.zip(resize)?;
        loop {
            theirs.output.send(format!("{}\n", json!(sizes.next().await?)).as_bytes()).await.ok()?;
        }
    };
    let outward = async |theirs: Option<Channel>, ours: Option<Output>| match theirs.zip(ours) {
        Some((mut theirs, ours)) => theirs.input.relay(&ours).await,
        None => Ok(()),
    };
    let report = async { Ok(error.ok_or(io::ErrorKind::NotConnected)?.input.message().await) };
    let sending = async {
        let _: ((), Option<()>) = tokio::join!(inward, resizing);
        std::future::pending().await
    };
    let receiving =
        async { tokio::try_join!(outward(stdout, console.stdout), outward(stderr, console.stderr), report) };
    tokio::select! {
        received = receiving => outcome(&received?.2),
        never = sending => never,
    }
}
