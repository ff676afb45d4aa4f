//! Defaults of a pod's spec, in a template or in a pod.

use keelson_api::core::v1::*;

use super::as_container;
use crate::core::claim;
use crate::prelude::*;

const FILE_MODE: i32 = 0o644;

pub fn spec(spec: &mut PodSpec) {
    spec.dns_policy.default_to("ClusterFirst");
    spec.restart_policy.default_to("Always");
    spec.scheduler_name.default_to("default-scheduler");
    spec.security_context.get_or_insert_default();
    spec.termination_grace_period_seconds.get_or_insert(30);
    // `serviceAccount` is an older name for the same setting.
    if spec.service_account_name.is_empty() {
        spec.service_account_name = spec.service_account.clone();
    }
    spec.service_account = spec.service_account_name.clone();
    spec.volumes.iter_mut().for_each(|volume| volume_source(&mut volume.volume_source));
    edit_containers(spec, container);
    resources::round_up(&mut spec.overhead);
    spec.resources.iter_mut().for_each(|own| resources::round_up_requirements(own));
}

/// Visits the init, main and ephemeral containers.
pub fn edit_containers(spec: &mut PodSpec, edit: impl Fn(&mut Container)) {
    spec.init_containers.iter_mut().chain(&mut spec.containers).for_each(&edit);
    for ephemeral in &mut spec.ephemeral_containers {
        let mut plain = as_container(ephemeral);
        edit(&mut plain);
        ephemeral.ephemeral_container_common = super::as_ephemeral(plain);
    }
}

/// What a template leaves open, so that a later change to it is not held back by an earlier default.
pub fn pod(pod: &mut Pod) {
    let spec = &mut pod.spec;
    self::spec(spec);
    spec.enable_service_links.get_or_insert(true);
    if spec.termination_grace_period_seconds < Some(0) {
        spec.termination_grace_period_seconds = Some(1);
    }
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        resources::fill_from(&mut container.resources.requests, &container.resources.limits);
        for port in container.ports.iter_mut().filter(|port| spec.host_network && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
    pod_resources(spec);
    let status = &mut pod.status;
    if !status.pod_ip.is_empty() && status.pod_ips.first().is_none_or(|first| first.ip != status.pod_ip) {
        status.pod_ips = vec![PodIP { ip: status.pod_ip.clone() }];
    }
    status.pod_ip = status.pod_ips.first().map(|first| first.ip.clone()).unwrap_or_default();
}

fn pod_resources(spec: &mut PodSpec) {
    if spec.resources.as_ref().is_none_or(|own| own.limits.is_empty() && own.requests.is_empty()) {
        return;
    }
    let mut summed = super::container_totals(spec);
    let Some(own) = spec.resources.as_deref_mut() else { return };
    summed.limits.retain(|name, _| resources::is_huge_pages(name) && !own.requests.contains_key(name));
    resources::fill_from(&mut own.limits, &summed.limits);
    if !own.limits.is_empty() {
        summed.requests.retain(|name, _| name == "cpu" || name == "memory");
        resources::fill_from(&mut own.requests, &summed.requests);
        let mut limits = own.limits.clone();
        limits.retain(|name, _| super::is_pod_level_resource(name));
        resources::fill_from(&mut own.requests, &limits);
    }
}

fn container(container: &mut Container) {
    if container.image_pull_policy.is_empty() {
        container.image_pull_policy = pull_policy(&container.image).into();
    }
    container.termination_message_path.default_to("/dev/termination-log");
    container.termination_message_policy.default_to("File");
    container.ports.iter_mut().for_each(|port| port.protocol.default_to("TCP"));
    for source in container.env.iter_mut().filter_map(|variable| variable.value_from.as_deref_mut()) {
        field_ref(&mut source.field_ref);
        if let Some(file) = &mut source.file_key_ref {
            file.optional.get_or_insert(false);
        }
    }
    resources::round_up_requirements(&mut container.resources);
    let probes = [&mut container.liveness_probe, &mut container.readiness_probe, &mut container.startup_probe];
    probes.into_iter().flatten().for_each(|each| probe(each));
    if let Some(lifecycle) = container.lifecycle.as_deref_mut() {
        lifecycle.post_start.iter_mut().chain(&mut lifecycle.pre_stop).for_each(|hook| http_get(&mut hook.http_get));
    }
}

/// `Always` for an image whose tag is, or defaults to, `latest`.
fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = tagged.map_or((name, None), |(repository, tag)| (repository, Some(tag)));
    let latest = tag == Some("latest") || (tag.is_none() && digest.is_none());
    if latest && is_repository(repository) && digest.is_none_or(is_digest) { "Always" } else { "IfNotPresent" }
}

fn is_repository(name: &str) -> bool {
    let is_registry = |first: &str| first.contains(['.', ':']) || first.contains(char::is_uppercase);
    let (registry, path) = name.split_once('/').filter(|(first, _)| is_registry(first)).unwrap_or(("", name));
    let is_word = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_separator = |gap: &str| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-');
    let is_part =
        |part: &str| part.starts_with(is_word) && part.ends_with(is_word) && part.split(is_word).all(is_separator);
    let is_image_id = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    registry.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte))
        && !registry.starts_with('.')
        && path.split('/').all(is_part)
        && path.len() <= 255
        && !is_image_id
}

fn is_digest(digest: &str) -> bool {
    digest.split_once(':').is_some_and(|(algorithm, hex)| {
        matches!((algorithm, hex.len()), ("sha256", 64) | ("sha384", 96) | ("sha512", 128))
    })
}

fn probe(probe: &mut Probe) {
    for (setting, default) in [
        (&mut probe.timeout_seconds, 1),
        (&mut probe.period_seconds, 10),
        (&mut probe.success_threshold, 1),
        (&mut probe.failure_threshold, 3),
    ] {
        if *setting == 0 {
            *setting = default;
        }
    }
    http_get(&mut probe.probe_handler.http_get);
    if let Some(grpc) = &mut probe.probe_handler.grpc {
        grpc.service.default_to("");
    }
}

fn http_get(action: &mut Option<Box<HTTPGetAction>>) {
    if let Some(action) = action {
        action.path.default_to("/");
        action.scheme.default_to("HTTP");
    }
}

fn field_ref(selector: &mut Option<Box<ObjectFieldSelector>>) {
    if let Some(selector) = selector {
        selector.api_version.default_to("v1");
    }
}

/// Defaults of the sources that a pod's volume and a PersistentVolume both have, under types that differ.
macro_rules! shared_sources {
    ($source:expr) => {
        if let Some(host_path) = &mut $source.host_path {
            host_path.type_.default_to("");
        }
        if let Some(iscsi) = &mut $source.iscsi {
            iscsi.iscsi_interface.default_to("default");
        }
        if let Some(rbd) = &mut $source.rbd {
            rbd.pool.default_to("rbd");
            rbd.user.default_to("admin");
            rbd.keyring.default_to("/etc/ceph/keyring");
        }
        if let Some(disk) = &mut $source.azure_disk {
            disk.caching_mode.default_to("ReadWrite");
            disk.kind.default_to("Shared");
            disk.fs_type.default_to("ext4");
            disk.read_only.get_or_insert(false);
        }
        if let Some(scale_io) = &mut $source.scale_io {
            scale_io.storage_mode.default_to("ThinProvisioned");
            scale_io.fs_type.default_to("xfs");
        }
    };
}
pub(crate) use shared_sources;

fn volume_source(source: &mut VolumeSource) {
    if *source == VolumeSource::default() {
        source.empty_dir = Some(Box::default());
    }
    shared_sources!(source);
    if let Some(secret) = &mut source.secret {
        secret.default_mode.get_or_insert(FILE_MODE);
    }
    if let Some(config_map) = &mut source.config_map {
        config_map.default_mode.get_or_insert(FILE_MODE);
    }
    if let Some(downward) = &mut source.downward_api {
        downward.default_mode.get_or_insert(FILE_MODE);
        downward.items.iter_mut().for_each(|item| field_ref(&mut item.field_ref));
    }
    if let Some(projected) = &mut source.projected {
        projected.default_mode.get_or_insert(FILE_MODE);
        for part in &mut projected.sources {
            let items = part.downward_api.iter_mut().flat_map(|downward| &mut downward.items);
            items.for_each(|item| field_ref(&mut item.field_ref));
            if let Some(token) = &mut part.service_account_token {
                token.expiration_seconds.get_or_insert(3600);
            }
        }
    }
    if let Some(template) = source.ephemeral.as_mut().and_then(|volume| volume.volume_claim_template.as_mut()) {
        claim::default_spec(&mut template.spec);
    }
    if let Some(image) = source.image.as_mut().filter(|image| image.pull_policy.is_empty()) {
        image.pull_policy = pull_policy(&image.reference).into();
    }
}
