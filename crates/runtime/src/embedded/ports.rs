//! Connects to a port on a sandbox's loopback.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use keelson_streams::Channel;

use super::Shared;
use crate::error::Context;
use crate::{ContainerState, Result, blocking};

const PATIENCE: Duration = Duration::from_secs(10);

impl Shared {
    pub(super) async fn port_forward(&self, sandbox_id: &str, port: u16, channel: Channel) -> Result<()> {
        let (sandbox, doing) = (self.sandbox(sandbox_id)?, || format!("connect to port {port} in the pod"));
        let containers = self.containers_of(Some(sandbox_id));
        let running = containers.iter().find(|own| matches!(own.status().state, ContainerState::Running { .. }));
        let process = sandbox.first_process(&running.ok_or("none of its containers runs").context_with(doing)?.id)?;
        let namespace = File::open(process.join("ns/net")).context_with(doing)?;
        // A thread of its own, since it ends up in the pod's network.
        let connect = move || std::thread::spawn(move || connect(&namespace, port)).join();
        let socket = blocking(move || connect().map_err(|_| "its thread failed").context("connect")).await?;
        let socket = socket.and_then(tokio::net::TcpStream::from_std).context_with(doing)?;
        channel.join(socket).await.context_with(|| format!("forward port {port}"))
    }
}

fn connect(namespace: &File, port: u16) -> io::Result<TcpStream> {
    rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
    let dial = |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), PATIENCE);
    let socket = dial(Ipv4Addr::LOCALHOST.into()).or_else(|error| dial(Ipv6Addr::LOCALHOST.into()).or(Err(error)))?;
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
