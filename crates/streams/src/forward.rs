//! The port forwarding protocol: for each connection, a channel for its data and one for its error.

use std::{collections::HashMap, io};

use futures_util::future::{BoxFuture, join_all};
use http::{Response, request::Parts};
use tokio::task::JoinSet;

use crate::channel::Duplex;
use crate::spdy::Session;
use crate::{Channel, Output, Upgrade, socket, upgrade};

const PROTOCOL: &str = "portforward.k8s.io";
const TUNNELLED: &str = "SPDY/3.1+portforward.k8s.io";
const OVER_WEB_SOCKET: [&str; 4] = [TUNNELLED, "v4.channel.k8s.io", "v4.base64.channel.k8s.io", ""];
const MOST_LISTED_PORTS: usize = 32;

/// Joins a channel to a port, until that connection is over.
pub type Connect = Box<dyn Fn(u16, Channel) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// Only a client that uses WebSocket channels names its `ports` beforehand.
pub fn negotiate(head: &Parts, ports: &[u16]) -> Result<(Response<()>, Upgrade), String> {
    let (response, upgrade) = Upgrade::negotiate(head, &[PROTOCOL], &OVER_WEB_SOCKET)?;
    if upgrade.is_web_socket && upgrade.protocol != TUNNELLED && !(1..=MOST_LISTED_PORTS).contains(&ports.len()) {
        return Err(format!("name between 1 and {MOST_LISTED_PORTS} ports"));
    }
    Ok((response, upgrade))
}

pub async fn serve(upgrade: Upgrade, ports: Vec<u16>, connect: Connect) -> io::Result<()> {
    if !upgrade.is_web_socket {
        return serve_session(upgrade.wire().await?, connect).await;
    }
    let (is_tunnelled, in_base64) = (upgrade.protocol == TUNNELLED, upgrade.is_in_base64());
    let socket = socket::accept(upgrade.wire().await?).await;
    if is_tunnelled {
        return serve_session(socket::tunnel(socket), connect).await;
    }
    let (channels, connection) = socket::channels(socket, 2 * ports.len() as u8, in_base64);
    let (mut channels, mut pairs) = (channels.into_iter(), Vec::new());
    for port in ports {
        let Some((data, error)) = channels.next().zip(channels.next()) else { break };
        for channel in [&data, &error] {
            channel.output.send(&port.to_le_bytes()).await?;
        }
        pairs.push(carry(&connect, Some(port), data, error.output));
    }
    connection.carry(join_all(pairs)).await;
    Ok(())
}

async fn serve_session(wire: Box<dyn Duplex>, connect: Connect) -> io::Result<()> {
    let (_, mut arrivals, _connection) = Session::start(wire)?;
    let (mut halves, mut running) = (HashMap::<String, Channel>::new(), JoinSet::new());
    while let Some((mut headers, channel)) = arrivals.recv().await {
        let [request, kind, port] =
            ["requestid", "streamtype", "port"].map(|name| headers.remove(name).unwrap_or_default());
        let Some(other) = halves.remove(&request) else {
            halves.insert(request, channel);
            continue;
        };
        let (data, error) = if kind == "data" { (channel, other) } else { (other, channel) };
        running.spawn(carry(&connect, port.parse().ok(), data, error.output));
        while running.try_join_next().is_some() {}
    }
    Ok(())
}

fn carry(connect: &Connect, port: Option<u16>, data: Channel, error: Output) -> impl Future<Output = ()> + use<> {
    let output = data.output.clone();
    let joined = port.filter(|&port| port > 0).map(|port| connect(port, data));
    async move {
        let outcome = match joined {
            Some(joined) => joined.await,
            None => Err("the port must be between 1 and 65535".into()),
        };
        if let Err(why) = outcome {
            let _ = error.send(why.as_bytes()).await;
        }
        output.close().await;
        error.close().await;
    }
}

/// Joins the channel to a port behind another server.
pub async fn relay(url: &str, port: u16, mut ours: Channel) -> io::Result<()> {
    let ((session, _, _connection), port) = (Session::start(upgrade::dial(url, PROTOCOL).await?)?, port.to_string());
    let mut error = session.open(&[("streamtype", "error"), ("port", &port), ("requestid", "0")]).await?;
    error.output.close().await;
    let mut data = session.open(&[("streamtype", "data"), ("port", &port), ("requestid", "0")]).await?;
    let inward = async {
        let _ = ours.input.relay(&data.output).await;
        data.output.close().await;
        std::future::pending().await
    };
    let outward = async { tokio::join!(data.input.relay(&ours.output), error.input.message()) };
    tokio::select! {
        (relayed, report) = outward => match report.is_empty() {
            true => relayed,
            false => Err(io::Error::other(String::from_utf8_lossy(&report))),
        },
        never = inward => never,
    }
}
