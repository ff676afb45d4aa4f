//! `keelson dashboard`.

use std::process::{Command, Stdio};
use std::{env, net::Ipv4Addr};

use anyhow::Context;
use keelson_dashboard::Dashboard;
use tokio::net::TcpListener;

use super::Access;

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("Show only this one [default: all, if you may list their pods]")))]
pub struct Request {
    #[command(flatten)]
    access: Access,

    /// The port on 127.0.0.1 [default: any that is free].
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Only print the page's address.
    #[arg(long)]
    no_open: bool,
}

pub async fn run(Request { access, port, no_open }: Request) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let dashboard = Dashboard::start(access.connect()?, access.namespace).await?;
    let url = format!("http://{}{}", listener.local_addr()?, dashboard.path());
    println!("The dashboard is at {url}");
    if !no_open && ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some()) {
        // Without a browser, the address above is all that there is to give.
        let _ =
            Command::new("xdg-open").arg(&url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
    Ok(dashboard.serve(listener).await?)
}
