//! What a probe or a hook does to a container.

use std::{net::IpAddr, sync::Arc, time::Duration};

use keelson_api::IntOrString;
use keelson_api::core::v1::{Container, ContainerPort, LifecycleHandler, Probe};
use keelson_runtime::{Error as RuntimeError, Runtime};
use tokio::net::TcpStream;

use super::{grpc, http};
use crate::config::env::{Variables, expand};
use crate::config::strings;

/// How much of a command's output an event quotes.
const QUOTED_BYTES: usize = 1024;

pub enum Outcome {
    Passed,
    Failed(String),
    /// The probe could not be run, which says nothing about the container.
    Unknown(String),
}

/// A running container.
pub struct Target {
    runtime: Arc<dyn Runtime>,
    id: String,
    address: Option<IpAddr>,
    ports: Vec<ContainerPort>,
    /// Probes' commands may use the variables that have a literal value.
    literals: Variables,
}

impl Target {
    pub fn new(runtime: Arc<dyn Runtime>, container: &Container, id: &str, address: Option<IpAddr>) -> Self {
        let literals = container.env.iter().map(|each| (each.name.to_string(), each.value.to_string())).collect();
        Self { runtime, id: id.into(), address, ports: container.ports.clone(), literals }
    }

    pub async fn probe(&self, probe: &Probe) -> Outcome {
        let (handler, limit) = (&probe.probe_handler, super::seconds(probe.timeout_seconds.max(1)));
        if let Some(exec) = &handler.exec {
            return match exec.command.iter().map(|word| expand(word, &self.literals)).collect() {
                Ok(command) => self.exec(command, Some(limit)).await,
                Err(why) => Outcome::Unknown(why),
            };
        }
        let over_the_network = async {
            if let Some(get) = &handler.http_get {
                let (host, port) = self.endpoint(&get.host, &get.port)?;
                let code = http::get(get, &host, port, "kube-probe/1.34").await?;
                if !(200..400).contains(&code) {
                    return Err(format!("HTTP probe failed with statuscode: {code}"));
                }
            } else if let Some(tcp) = &handler.tcp_socket {
                let (host, port) = self.endpoint(&tcp.host, &tcp.port)?;
                TcpStream::connect((&*host, port))
                    .await
                    .map_err(|error| format!("connect to {host}:{port}: {error}"))?;
            } else if let Some(check) = &handler.grpc {
                let address = self.address.zip(check.port.try_into().ok()).ok_or("the pod has no address")?;
                grpc::check(address.into(), check.service.as_deref().unwrap_or_default(), limit).await?;
            }
            Ok(())
        };
        let result = tokio::time::timeout(limit, over_the_network).await;
        result
            .unwrap_or_else(|_| Err(format!("no answer in {limit:?}")))
            .map_or_else(Outcome::Failed, |()| Outcome::Passed)
    }

    pub async fn hook(&self, hook: &LifecycleHandler, limit: Option<Duration>) -> Result<(), String> {
        if let Some(exec) = &hook.exec {
            return match self.exec(strings(&exec.command), limit).await {
                Outcome::Passed => Ok(()),
                Outcome::Failed(why) | Outcome::Unknown(why) => Err(why),
            };
        }
        let work = async {
            if let Some(get) = &hook.http_get {
                let (host, port) = self.endpoint(&get.host, &get.port)?;
                // Any answer will do for a hook.
                return http::get(get, &host, port, "kube-lifecycle/1.34").await.map(drop);
            }
            let sleep = hook.sleep.as_ref().ok_or("a hook must be exec, httpGet or sleep")?;
            tokio::time::sleep(super::seconds(sleep.seconds)).await;
            Ok(())
        };
        let result = tokio::time::timeout(limit.unwrap_or(Duration::MAX), work).await;
        result.unwrap_or_else(|_| Err("it outlasted the grace period".into()))
    }

    async fn exec(&self, command: Vec<String>, limit: Option<Duration>) -> Outcome {
        match self.runtime.exec_sync(&self.id, command, limit).await {
            Ok(output) if output.code == 0 => Outcome::Passed,
            Ok(output) => {
                let quoted: Vec<u8> = output.stdout.into_iter().chain(output.stderr).take(QUOTED_BYTES).collect();
                let said = String::from_utf8_lossy(quoted.trim_ascii());
                Outcome::Failed(if said.is_empty() { format!("exit code {}", output.code) } else { said.into() })
            }
            Err(error @ RuntimeError::Timeout(_)) => Outcome::Failed(format!("command {error}")),
            Err(error) => Outcome::Unknown(error.to_string()),
        }
    }

    fn endpoint(&self, host: &str, port: &IntOrString) -> Result<(String, u16), String> {
        let number = match port {
            IntOrString::Int(number) => Some(*number),
            IntOrString::Str(name) => {
                self.ports.iter().find(|port| port.name == name).map(|port| port.container_port).or(name.parse().ok())
            }
        };
        let number =
            number.and_then(|number| number.try_into().ok()).ok_or(format!("the container has no port {port}"))?;
        let host =
            if host.is_empty() { self.address.ok_or("the pod has no address")?.to_string() } else { host.into() };
        Ok((host, number))
    }
}
