//! Dropping the fields of a pod whose feature gates are off.

use keelson_api::core::v1::{Container, Lifecycle, PodSpec, PodStatus};
use keelson_api::gates::{FeatureGates, Switch};

use super::defaults::edit_containers;

/// A field that `old` already uses stays.
pub fn drop_from_spec(spec: &mut PodSpec, old: Option<&PodSpec>, gates: &FeatureGates) {
    if !gates.is_on(Switch::ImageVolume) && !old.is_some_and(has_image_volume) {
        spec.volumes.iter_mut().for_each(|volume| volume.volume_source.image = None);
    }
    if !gates.is_on(Switch::ProcMountType) && !old.is_some_and(has_proc_mount) {
        edit_containers(spec, |container| {
            if let Some(proc_mount) = container.security_context.as_mut().and_then(|own| own.proc_mount.as_mut()) {
                *proc_mount = "Default".into();
            }
        });
    }
    spec.hostname_override = None;
    let projected = spec.volumes.iter_mut().filter_map(|volume| volume.volume_source.projected.as_mut());
    for source in projected.flat_map(|projected| &mut projected.sources) {
        source.cluster_trust_bundle = None;
        source.pod_certificate = None;
    }
    edit_containers(spec, drop_from_container);
    let init = spec.init_containers.iter_mut().filter(|container| !container.is_sidecar());
    init.chain(&mut spec.containers).for_each(|container| container.restart_policy = None);
}

fn drop_from_container(container: &mut Container) {
    container.restart_policy_rules.clear();
    let sources = container.env.iter_mut().filter_map(|variable| variable.value_from.as_mut());
    sources.for_each(|source| source.file_key_ref = None);
    container.lifecycle.take_if(|hooks| hooks.stop_signal.take().is_some() && **hooks == Lifecycle::default());
}

pub fn drop_from_status(status: &mut PodStatus) {
    status.extended_resource_claim_status = None;
    let lists =
        [&mut status.init_container_statuses, &mut status.container_statuses, &mut status.ephemeral_container_statuses];
    lists.into_iter().flatten().for_each(|container| container.allocated_resources_status.clear());
}

fn has_image_volume(spec: &PodSpec) -> bool {
    spec.volumes.iter().any(|volume| volume.volume_source.image.is_some())
}

fn has_proc_mount(spec: &PodSpec) -> bool {
    let ephemeral = spec.ephemeral_containers.iter().map(|each| &each.ephemeral_container_common.security_context);
    let mut contexts = spec.all_containers().map(|container| &container.security_context).chain(ephemeral).flatten();
    contexts.any(|context| context.proc_mount.as_ref().is_some_and(|kind| kind != "Default"))
}
