//! Starts a sandbox, and one run of a container in it.

use std::{fs, net::IpAddr, path::Path, time::SystemTime};

use keelson_api::Str;
use keelson_api::core::v1::{Container, PodSpec};
use keelson_api::node::v1::RuntimeClass;
use keelson_runtime::{ContainerConfig, DnsConfig, Image, SandboxConfig, SandboxStatus};
use keelson_volumes::Sources;

use super::effects::{Effects, text};
use super::images::shown_name;
use super::mounts::VolumeImages;
use super::{Why, observed};
use crate::blocking;
use crate::config::env::{self, Surroundings, Variables};
use crate::config::{self, dns, resources, security};
use crate::folders::PodFolders;
use crate::probe::{Target, seconds};

const RESOLVER: &str = "/etc/resolv.conf";
/// Where systemd-resolved lists the servers behind its stub on loopback.
const UPSTREAM_RESOLVER: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Clone)]
pub struct Launch {
    pub sandbox: SandboxStatus,
    pub container: Container,
    pub attempt: u32,
    pub streak: u32,
    /// For an ephemeral container that has a target: the id of that one, if it runs.
    pub target: Option<Option<String>>,
}

impl Effects {
    pub async fn run_sandbox(&self, attempt: u32, earlier: Vec<String>, granted: PodSpec) -> Result<(), String> {
        let (runtime, spec) = (&self.context.runtime, &self.pod.spec);
        for id in earlier {
            self.normal(None, "SandboxChanged", &"The pod's sandbox was lost, and is being replaced");
            runtime.stop_sandbox(&id).await.map_err(|error| error.to_string())?;
        }
        let of_host = host_resolver(self.context.config.resolver_file.as_deref(), spec.host_network);
        let resolver = dns::resolver(&self.pod, of_host, self.context.cluster_dns());
        let handler = match spec.runtime_class_name.as_ref().filter(|name| !name.is_empty()) {
            Some(name) => self.context.client.get::<RuntimeClass>("", name).await.map_err(text)?.handler.to_string(),
            None => String::new(),
        };
        let first_host_id = self.context.allotments.of(&self.pod.metadata.uid).first_host_id;
        if spec.host_users == Some(false) && first_host_id.is_none() {
            return Err("the record of the pod's user ids is lost; delete the pod to start it anew".into());
        }
        let (usual, resources) =
            (config::sandbox(&self.pod, attempt, resolver, &self.folders.logs)?, self.limits_of_pod(&granted));
        runtime.run_sandbox(SandboxConfig { handler, first_host_id, resources, ..usual }).await.map_err(text)?;
        self.balance_tiers().await;
        Ok(())
    }

    /// Gives way early if the pod ends. A run that was created and then failed is the runtime's to report.
    pub async fn start(&self, launch: Launch) -> Result<(), Why> {
        let (container, runtime) = (&launch.container, &self.context.runtime);
        let pulls = async { Ok((self.image(container).await?, self.volume_images(container).await?)) };
        let Some((image, of_volumes)) = self.unless_ending(pulls).await.transpose()? else { return Ok(()) };
        let failed = |reason: &str, error: &dyn std::fmt::Display| {
            self.warning(Some(container), "Failed", &format_args!("Error: {error}"));
            Why::new(reason, error)
        };
        if !self.pod.spec.host_network {
            let covered = self.context.network.cover(self.pod.clone(), &launch.sandbox.ips).await;
            covered.map_err(|why| {
                failed("CreateContainerError", &format_args!("cannot enforce NetworkPolicies: {why}"))
            })?;
        }
        let config = self
            .configure(&launch, &image, of_volumes)
            .await
            .map_err(|why| failed("CreateContainerConfigError", &why))?;
        let created = runtime.create_container(&launch.sandbox.id, config).await;
        let id = created.map_err(|error| failed("CreateContainerError", &error))?;
        self.normal(Some(container), "Created", &format_args!("Created container: {}", container.name));
        if let Err(error) = runtime.start_container(&id).await {
            failed("RunContainerError", &error);
            return Ok(());
        }
        self.normal(Some(container), "Started", &format_args!("Started container {}", container.name));

        if let Some(hook) = container.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref()) {
            let address = self.addresses(&launch.sandbox).first().copied();
            let target = Target::new(runtime.clone(), container, &id, address);
            if let Some(Err(why)) = self.unless_ending(target.hook(hook, None)).await {
                self.warning(Some(container), "FailedPostStartHook", &format_args!("PostStartHook failed: {why}"));
                self.normal(Some(container), "Killing", &"FailedPostStartHook");
                let by = SystemTime::now() + seconds(self.pod.spec.termination_grace_period_seconds.unwrap_or(0));
                self.unless_ending(self.stop(&id, Some(container), address, by)).await;
            }
        }
        Ok(())
    }

    pub fn addresses(&self, sandbox: &SandboxStatus) -> Vec<IpAddr> {
        if self.pod.spec.host_network { self.context.addresses().into() } else { sandbox.ips.clone() }
    }

    async fn configure(
        &self,
        launch: &Launch,
        image: &Image,
        of_volumes: VolumeImages,
    ) -> Result<ContainerConfig, String> {
        let (container, spec) = (&launch.container, &self.pod.spec);
        let security = security::security(&self.pod, container, &image.user)?;
        let variables = self.variables(launch).await?;
        let expand = |words: &[Str]| words.iter().map(|word| env::expand(word, &variables)).collect::<Result<_, _>>();
        let (command, args) = (expand(&container.command)?, expand(&container.args)?);
        let (this, owned) = (self.clone(), launch.clone());
        let (mounts, variables) = blocking(move || (this.mounts(&owned, &variables, &of_volumes), variables)).await;
        let mut labels = config::labels(&self.pod);
        labels.insert("io.kubernetes.container.name".into(), container.name.to_string());
        let mut config = ContainerConfig {
            name: container.name.to_string(),
            attempt: launch.attempt,
            image: image.id.clone(),
            labels,
            annotations: observed::annotations(&container.image, shown_name(image, &container.image), launch.streak),
            command,
            args,
            env: variables.into_iter().collect(),
            working_dir: container.working_dir.to_string(),
            mounts: mounts?,
            log_path: PodFolders::log_file(&container.name, launch.attempt),
            stdin: container.stdin,
            stdin_once: container.stdin_once,
            tty: container.tty,
            devices: self.devices(container)?,
            pid_namespace_of: launch
                .target
                .clone()
                .map(|id| id.ok_or("its target container is not running"))
                .transpose()?,
            stop_signal: container.lifecycle.as_ref().and_then(|hooks| hooks.stop_signal.as_deref()).map(String::from),
            resources: self.limits_of_container(container),
            oom_score_adj: Some(resources::oom_score(spec, container, &self.context.machine.capacity)),
            security,
        };
        self.context.plugins.equip(&self.context.allotments.of(&self.pod.metadata.uid), &mut config).await?;
        Ok(config)
    }

    async fn variables(&self, launch: &Launch) -> Result<Variables, String> {
        let (context, namespace) = (&self.context, &self.pod.metadata.namespace);
        let sources = Sources::fetch(&context.client, namespace, env::references(&launch.container)).await;
        context.services.synced().await;
        let mut services = Vec::from_iter(context.services.get(&env::api_service()));
        services.extend(context.services.in_namespace(namespace));
        let around = Surroundings {
            sources: &sources.map_err(|error| error.to_string())?,
            services: &services,
            pod_addresses: &self.addresses(&launch.sandbox),
            host_addresses: context.addresses(),
            allocatable: &context.allocatable(),
        };
        env::variables(&self.pod, &launch.container, &around)
    }
}

/// Empty on a host that has none.
fn host_resolver(chosen: Option<&Path>, host_network: bool) -> DnsConfig {
    let read = |path: &Path| fs::read_to_string(path).ok().map(|text| dns::parse_resolver(&text));
    let usual = read(chosen.unwrap_or(RESOLVER.as_ref())).unwrap_or_default();
    let is_out_of_reach = chosen.is_none() && !host_network && dns::is_loopback_only(&usual);
    is_out_of_reach.then(|| read(UPSTREAM_RESOLVER.as_ref())).flatten().unwrap_or(usual)
}
