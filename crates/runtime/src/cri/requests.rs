//! Configurations in CRI's terms.

use std::path::Path;

use super::messages as cri;
use super::{CONFIG, IMAGE_ID, POD, SANDBOX};
use crate::error::Context;
use crate::interface::*;
use crate::{Error, Result};

const OF_POD: i32 = 0;
const OF_CONTAINER: i32 = 1;
const OF_NODE: i32 = 2;
const OF_TARGET: i32 = 3;
const DEFAULT_PROFILE: i32 = 0;
const NO_PROFILE: i32 = 1;
const LOCAL_PROFILE: i32 = 2;

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

fn id_mapping(sandbox: &SandboxConfig) -> Vec<cri::IdMapping> {
    Vec::from_iter(sandbox.first_host_id.map(|host_id| cri::IdMapping {
        host_id,
        container_id: 0,
        length: IDS_PER_POD,
    }))
}

fn namespaces(sandbox: &SandboxConfig, target: Option<&String>) -> cri::Namespaces {
    let scope = |on_host: bool| if on_host { OF_NODE } else { OF_POD };
    let target = target.filter(|_| sandbox.pid_namespace == PidNamespace::Container);
    let users = cri::UserNamespace { mode: OF_POD, uids: id_mapping(sandbox), gids: id_mapping(sandbox) };
    cri::Namespaces {
        network: scope(sandbox.host_network),
        ipc: scope(sandbox.host_ipc),
        pid: match sandbox.pid_namespace {
            PidNamespace::Container => target.map_or(OF_CONTAINER, |_| OF_TARGET),
            other => scope(other == PidNamespace::Host),
        },
        target_id: target.cloned().unwrap_or_default(),
        users: sandbox.first_host_id.map(|_| users),
    }
}

/// Zero leaves a limit as it is.
pub fn resources(own: &Resources, oom_score: Option<i32>) -> cri::Resources {
    let signed = |number: Option<u64>| number.map_or(0, |number| number.try_into().unwrap_or(i64::MAX));
    let pages = own.huge_pages.iter().map(|(size, &limit)| cri::PageLimit { page_size: size.clone(), limit });
    cri::Resources {
        cpu_period: own.cpu_period_micros.unwrap_or(0),
        cpu_quota: signed(own.cpu_quota_micros),
        cpu_shares: own.cpu_shares.unwrap_or(0),
        memory_limit: signed(own.memory_bytes),
        memory_swap_limit: signed(own.memory_bytes),
        oom_score_adj: oom_score.unwrap_or(0).into(),
        cpuset_cpus: own.cpuset.clone().unwrap_or_default(),
        hugepage_limits: pages.collect(),
    }
}

pub fn sandbox(config: &SandboxConfig) -> Result<cri::SandboxConfig> {
    let (SandboxMetadata { uid, name, namespace, attempt }, mut own) = (config.metadata.clone(), config.clone());
    own.labels.insert(POD.into(), uid.clone());
    own.annotations.insert(CONFIG.into(), serde_json::to_string(config).context("describe the sandbox")?);
    let security = cri::SandboxSecurity {
        namespaces: Some(namespaces(config, None)),
        privileged: config.privileged,
        seccomp: Some(cri::Profile { kind: DEFAULT_PROFILE, localhost_ref: String::new() }),
    };
    Ok(cri::SandboxConfig {
        metadata: Some(cri::SandboxMetadata { name, uid, namespace, attempt }),
        hostname: own.hostname,
        log_directory: text(&own.log_directory),
        dns: own.dns.map(|DnsConfig { servers, searches, options }| cri::Dns { servers, searches, options }),
        labels: own.labels,
        annotations: own.annotations,
        linux: Some(cri::LinuxSandbox {
            cgroup_parent: own.cgroup_parent,
            security: Some(security),
            sysctls: own.sysctls,
            resources: Some(resources(&own.resources, None)),
        }),
    })
}

/// A runtime skips the fields that it does not know, and the pod would be less confined than it asks to be.
pub fn require(is_needed: bool, is_offered: bool, what: &str) -> Result<()> {
    if is_needed && !is_offered { Err(Error::Invalid(format!("this container runtime has no {what}"))) } else { Ok(()) }
}

pub fn container(
    sandbox_id: &str,
    pod: &SandboxConfig,
    mut config: ContainerConfig,
    image: Image,
) -> cri::ContainerConfig {
    config.labels.extend([(POD.into(), pod.metadata.uid.clone()), (SANDBOX.into(), sandbox_id.into())]);
    config.annotations.insert(IMAGE_ID.into(), image.id.clone());
    let security = security(config.security, image.user, namespaces(pod, config.pid_namespace_of.as_ref()));
    let device = |own: Device| cri::Device {
        container_path: text(&own.container_path),
        host_path: text(&own.host_path),
        permissions: own.permissions,
    };
    cri::ContainerConfig {
        metadata: Some(cri::ContainerMetadata { name: config.name, attempt: config.attempt }),
        image: Some(cri::Id { id: image.id }),
        command: config.command,
        args: config.args,
        working_dir: config.working_dir,
        variables: config.env.into_iter().map(|(name, value)| cri::Variable { name, value }).collect(),
        mounts: config.mounts.into_iter().map(|own| mount(own, pod)).collect(),
        devices: config.devices.into_iter().map(device).collect(),
        labels: config.labels,
        annotations: config.annotations,
        log_path: text(&config.log_path),
        stdin: config.stdin,
        stdin_once: config.stdin_once,
        tty: config.tty,
        linux: Some(cri::LinuxContainer {
            resources: Some(resources(&config.resources, config.oom_score_adj)),
            security: Some(security),
        }),
    }
}

fn mount(own: Mount, pod: &SandboxConfig) -> cri::Mount {
    let (path, none) = (text(&own.host_path), String::new());
    let (host_path, image_sub_path) = if own.image.is_some() { (none, path) } else { (path, none) };
    cri::Mount {
        container_path: text(&own.container_path),
        host_path,
        readonly: own.read_only,
        propagation: match own.propagation {
            Propagation::Private => 0,
            Propagation::HostToContainer => 1,
            Propagation::Bidirectional => 2,
        },
        uids: id_mapping(pod),
        gids: id_mapping(pod),
        recursive_read_only: own.recursive_read_only,
        image: own.image.map(|id| cri::Id { id }),
        image_sub_path,
    }
}

fn security(own: Security, image_user: ImageUser, namespaces: cri::Namespaces) -> cri::ContainerSecurity {
    let number = |id: u32| cri::Signed { value: id.into() };
    let profile = |kind: i32, localhost_ref: String| cri::Profile { kind, localhost_ref };
    // A group counts only beside a user, so the image's is spelt out.
    let (user, username) = match own.user.map_or(image_user, ImageUser::Id) {
        ImageUser::Id(id) => (Some(number(id)), String::new()),
        ImageUser::Name(name) => (None, name),
    };
    cri::ContainerSecurity {
        capabilities: Some(cri::Capabilities { add: own.add_capabilities, drop: own.drop_capabilities }),
        privileged: own.privileged,
        namespaces: Some(namespaces),
        user,
        username,
        group: own.group.map(number),
        supplemental_groups: own.supplemental_groups.into_iter().map(i64::from).collect(),
        strict_groups: own.strict_supplemental_groups,
        readonly_rootfs: own.read_only_root,
        no_new_privs: own.no_new_privileges,
        masked_paths: own.masked_paths,
        readonly_paths: own.read_only_paths,
        seccomp: Some(match own.seccomp {
            Seccomp::Unconfined => profile(NO_PROFILE, String::new()),
            Seccomp::RuntimeDefault => profile(DEFAULT_PROFILE, String::new()),
            Seccomp::Localhost(path) => profile(LOCAL_PROFILE, text(&path)),
        }),
        apparmor: own.apparmor.map(|wanted| match wanted {
            AppArmor::Unconfined => profile(NO_PROFILE, String::new()),
            AppArmor::RuntimeDefault => profile(DEFAULT_PROFILE, String::new()),
            AppArmor::Localhost(name) => profile(LOCAL_PROFILE, name),
        }),
    }
}
