//! `keelson doctor`: looks at a machine and its data folder, before a start or beside a running cluster. It changes nothing.

mod data;
mod machine;

use std::io::{self, Write};
use std::net::SocketAddr;

use anyhow::ensure;
use keelson_store::{DataFolder, FORMAT_FILE, Purpose};

use crate::settings::{DataDir, Role};

#[derive(clap::Args)]
pub struct Examination {
    #[command(flatten)]
    data_dir: DataDir,

    /// Where the API listens.
    #[arg(long, env = "KEELSON_LISTEN", value_name = "ADDR:PORT", default_value = "0.0.0.0:6443")]
    listen: SocketAddr,

    /// The node's own port, or 0.
    #[arg(long, env = "KEELSON_KUBELET_PORT", value_name = "PORT", default_value_t = 10250)]
    kubelet_port: u16,

    /// What this machine is to do.
    #[arg(long, env = "KEELSON_ROLES", value_delimiter = ',', default_value = "api,controllers,scheduler,node")]
    roles: Vec<Role>,
}

/// A warning or a failure says what is wrong and, after a semicolon, what to do.
enum Finding {
    Sound(String),
    Warning(String),
    Failure(String),
}

impl Finding {
    fn unless(fault: Option<String>, sound: impl Into<String>) -> Self {
        fault.map_or_else(|| Self::Sound(sound.into()), Self::Failure)
    }
}

fn examine(Examination { data_dir, listen, kubelet_port, roles }: &Examination) -> Vec<(&'static str, Finding)> {
    let (path, mut findings) = (&data_dir.path, Vec::new());
    let opened = path.join(FORMAT_FILE).exists().then(|| DataFolder::open(path)).transpose();
    let folder = opened.as_ref().ok().and_then(Option::as_ref);
    let has_api = roles.contains(&Role::Api) && folder.is_none_or(|own| own.purpose() != Ok(Some(Purpose::JoinedNode)));
    let has_node = roles.contains(&Role::Node);
    let ports = [
        has_api.then_some((*listen, "--listen")),
        (has_node && *kubelet_port != 0).then_some((([0; 4], *kubelet_port).into(), "--kubelet-port")),
    ];
    let ports: Vec<(SocketAddr, &str)> = ports.into_iter().flatten().collect();
    let mut add = |topic, found: Vec<Finding>| findings.extend(found.into_iter().map(|finding| (topic, finding)));

    if has_node {
        add("kernel", vec![machine::kernel()]);
        add("cgroups", vec![machine::cgroups()]);
    }
    let is_running = folder.is_some_and(DataFolder::is_claimed);
    add("ports", ports.iter().map(|&(address, flag)| machine::port(address, flag, is_running)).collect());
    if has_node {
        add("firewall", machine::firewall(&Vec::from_iter(ports.iter().map(|(address, _)| address.port()))));
    }
    add("disk", vec![machine::disk(path, has_node)]);
    match &opened {
        Ok(Some(folder)) => {
            add("data", vec![data::objects(folder)]);
            add("certificates", data::certificates(folder));
        }
        Ok(None) => add("certificates", vec![Finding::Sound("the first start makes them".into())]),
        Err(error) => add("data", vec![Finding::Failure(error.to_string())]),
    }
    findings
}

pub fn run(examination: &Examination) -> anyhow::Result<()> {
    let (findings, mut out) = (examine(examination), io::stdout().lock());
    for (topic, finding) in &findings {
        let (verdict, text) = match finding {
            Finding::Sound(text) => ("ok", text),
            Finding::Warning(text) => ("WARN", text),
            Finding::Failure(text) => ("FAIL", text),
        };
        match text.split_once("; ").filter(|_| verdict != "ok") {
            Some((fault, remedy)) => writeln!(out, "{verdict:5} {topic:13} {fault}\n{:19} remedy: {remedy}", "")?,
            None => writeln!(out, "{verdict:5} {topic:13} {text}")?,
        }
    }
    let failures = findings.iter().filter(|(_, finding)| matches!(finding, Finding::Failure(_))).count();
    ensure!(failures == 0, "{failures} of {} checks failed", findings.len());
    Ok(())
}
