//! Starts a sandbox, and one run of a container in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::{io, net::IpAddr, path::Path, time::SystemTime};

use keelson_api::Str;
use keelson_api::core::v1::Container;
use keelson_runtime::{ContainerConfig, DnsConfig, Image, Mount, SandboxStatus};
use keelson_volumes::{Sources, must_be_read_only};

use super::effects::Effects;
use super::images::shown_name;
use super::{Why, observed};
use crate::blocking;
use crate::config::env::{self, Surroundings, Variables};
use crate::config::{self, dns, resources, security};
use crate::folders::PodFolders;
use crate::probe::{Target, seconds};

const HOSTS: &str = "/etc/hosts";
const RESOLVER: &str = "/etc/resolv.conf";
/// Where systemd-resolved lists the servers behind its stub on loopback.
const UPSTREAM_RESOLVER: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Clone)]
pub struct Launch {
    pub sandbox: SandboxStatus,
    pub container: Container,
    pub attempt: u32,
    pub streak: u32,
}

impl Effects {
    pub async fn run_sandbox(&self, attempt: u32, earlier: Vec<String>) -> Result<(), String> {
        let (runtime, spec) = (&self.context.runtime, &self.pod.spec);
        for id in earlier {
            self.normal(None, "SandboxChanged", &"The pod's sandbox was lost, and is being replaced");
            runtime.stop_sandbox(&id).await.map_err(|error| error.to_string())?;
        }
        if dns::wants_cluster_dns(spec) {
            let message = "The cluster has no DNS yet, so the pod uses the node's resolver and cannot look up Services";
            self.warning(None, "MissingClusterDNS", &message);
        }
        let resolver = dns::resolver(spec, host_resolver(spec.host_network));
        let config = config::sandbox(&self.pod, attempt, resolver, &self.folders.logs)?;
        runtime.run_sandbox(config).await.map(drop).map_err(|error| error.to_string())
    }

    /// Gives way early if the pod ends. A run that was created and then failed is the runtime's to report.
    pub async fn start(&self, launch: Launch) -> Result<(), Why> {
        let (container, runtime) = (&launch.container, &self.context.runtime);
        let Some(image) = self.unless_ending(self.image(container)).await.transpose()? else { return Ok(()) };
        let failed = |reason: &str, error: &dyn std::fmt::Display| {
            self.warning(Some(container), "Failed", &format_args!("Error: {error}"));
            Why::new(reason, error)
        };
        let config = self.configure(&launch, &image).await.map_err(|why| failed("CreateContainerConfigError", &why))?;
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
        if self.pod.spec.host_network { vec![self.context.config.address] } else { sandbox.ips.clone() }
    }

    async fn configure(&self, launch: &Launch, image: &Image) -> Result<ContainerConfig, String> {
        let (container, spec) = (&launch.container, &self.pod.spec);
        let security = security::security(spec, container, &image.user)?;
        let variables = self.variables(launch).await?;
        let expand = |words: &[Str]| words.iter().map(|word| env::expand(word, &variables)).collect::<Result<_, _>>();
        let (command, args) = (expand(&container.command)?, expand(&container.args)?);
        let (this, owned) = (self.clone(), launch.clone());
        let (mounts, variables) = blocking(move || (this.mounts(&owned, &variables), variables)).await;
        let mut labels = config::labels(&self.pod);
        labels.insert("io.kubernetes.container.name".into(), container.name.to_string());
        Ok(ContainerConfig {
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
            tty: false,
            stop_signal: container.lifecycle.as_ref().and_then(|hooks| hooks.stop_signal.as_deref()).map(String::from),
            resources: resources::of_container(spec, container),
            oom_score_adj: Some(resources::oom_score(spec, container, &self.context.machine.capacity)),
            security,
        })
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
            host_address: context.config.address,
            allocatable: &context.machine.capacity,
        };
        env::variables(&self.pod, &launch.container, &around)
    }

    /// Blocks.
    fn mounts(&self, launch: &Launch, variables: &Variables) -> Result<Vec<Mount>, String> {
        let (container, mut mounts) = (&launch.container, Vec::new());
        for (index, wanted) in container.volume_mounts.iter().enumerate() {
            let volume = self.pod.spec.volumes.iter().find(|volume| volume.name == wanted.name);
            let volume = volume.ok_or_else(|| format!("the pod has no volume {:?}", wanted.name))?;
            let part = env::expand_fully(&wanted.sub_path_expr, variables)? + &wanted.sub_path;
            let path = if part.is_empty() {
                self.volumes.path(volume)
            } else {
                self.volumes.bind_sub_path(volume, &part, &container.name, index)
            };
            mounts.push(config::mount(wanted, path.map_err(|error| error.to_string())?, must_be_read_only(volume)));
        }
        let mut add_file = |host_path: std::path::PathBuf, at: &str, content: &str, mode: u32| {
            let container_path = Path::new("/").join(at);
            if !at.is_empty() && mounts.iter().all(|mount| mount.container_path != container_path) {
                put(&host_path, content, mode)
                    .map_err(|error| format!("cannot write {}: {error}", host_path.display()))?;
                mounts.push(Mount { host_path, container_path, ..Mount::default() });
            }
            Ok::<(), String>(())
        };
        let of_host =
            if self.pod.spec.host_network { fs::read_to_string(HOSTS).unwrap_or_default() } else { String::new() };
        add_file(self.folders.hosts_file(), HOSTS, &dns::hosts_file(&self.pod, &launch.sandbox.ips, &of_host), 0o644)?;
        let termination_file = self.folders.termination_file(&container.name, launch.attempt);
        add_file(termination_file, &container.termination_message_path, "", 0o666)?;
        Ok(mounts)
    }
}

/// Leaves a file that already begins with the content, as a running container may have added to it.
fn put(path: &Path, content: &str, mode: u32) -> io::Result<()> {
    let mut held = vec![0; content.len()];
    if fs::File::open(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut held)).is_ok()
        && held == content.as_bytes()
    {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Empty on a host that has none.
fn host_resolver(host_network: bool) -> DnsConfig {
    let read = |path| fs::read_to_string(path).ok().map(|text| dns::parse_resolver(&text));
    let usual = read(RESOLVER).unwrap_or_default();
    if !host_network && dns::is_loopback_only(&usual) { read(UPSTREAM_RESOLVER).unwrap_or(usual) } else { usual }
}
