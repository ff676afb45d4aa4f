//! A pod's status.

use keelson_api::core::v1::*;

use crate::prelude::*;

pub fn initial(spec: &PodSpec, now: Time) -> PodStatus {
    let gated = (!spec.scheduling_gates.is_empty()).then(|| PodCondition {
        type_: "PodScheduled".into(),
        status: "False".into(),
        reason: "SchedulingGated".into(),
        message: "Scheduling is blocked due to non-empty scheduling gates".into(),
        last_transition_time: now,
        ..PodCondition::default()
    });
    let conditions = gated.into_iter().collect();
    PodStatus { phase: "Pending".into(), qos_class: spec.qos_class().into(), conditions, ..PodStatus::default() }
}

/// Keeps what a writer that does not know a field would clear.
pub fn carry_over(status: &mut PodStatus, old: &PodStatus) {
    if status.qos_class.is_empty() {
        status.qos_class = old.qos_class.clone();
    }
    if status.observed_generation == 0 {
        status.observed_generation = old.observed_generation;
    }
    for condition in status.conditions.iter_mut().filter(|condition| condition.observed_generation == 0) {
        let before = old.conditions.iter().take(64).find(|before| before.type_ == condition.type_);
        condition.observed_generation = before.map_or(0, |before| before.observed_generation);
    }
}

pub fn validate(at: At<'_>, Pod { spec, status, .. }: &Pod) {
    at.non_negative("observedGeneration", status.observed_generation);
    at.optional("nominatedNodeName", &status.nominated_node_name, names::dns_subdomain);
    for (at, condition) in at.each("conditions", &status.conditions) {
        at.syntax("Type", &condition.type_, names::qualified_name);
        at.non_negative("observedGeneration", condition.observed_generation);
    }
    addresses(at.field("podIPs"), status.pod_ips.iter().map(|own| &own.ip));
    addresses(at.field("hostIPs"), status.host_ips.iter().map(|own| &own.ip));
    if status.host_ips.first().is_some_and(|first| first.ip != status.host_ip) {
        at.index("hostIPs", 0).invalid("ip", &status.host_ip, "must be equal to hostIP");
    }
    let (claims, mut reported): (Seen<&Str>, _) =
        (spec.resource_claims.iter().map(|own| &own.name).collect(), Seen::new());
    for (at, claim) in at.each("resourceClaimStatuses", &status.resource_claim_statuses) {
        if !claims.contains(&claim.name) {
            at.invalid("name", &claim.name, "must be one of spec.resourceClaims");
        }
        at.unique("name", &claim.name, &mut reported);
        at.syntax("name", &claim.resource_claim_name, names::dns_subdomain);
    }
    for (field, statuses) in lists(status) {
        for (at, container) in at.each(field, statuses) {
            let Some(user) = container.user.as_ref().and_then(|user| user.linux.as_ref()) else { continue };
            let (at, ids) = (at.field("user.linux"), || 0..=i32::MAX.into());
            at.within("uid", user.uid, ids());
            at.within("gid", user.gid, ids());
            at.check_each("supplementalGroups", &user.supplemental_groups, |at, group| at.within("", *group, ids()));
        }
    }
}

fn lists(status: &PodStatus) -> [(&'static str, &[ContainerStatus]); 3] {
    [
        ("containerStatuses", &status.container_statuses),
        ("initContainerStatuses", &status.init_container_statuses),
        ("ephemeralContainerStatuses", &status.ephemeral_container_statuses),
    ]
}

fn addresses<'a>(at: At<'_>, addresses: impl Iterator<Item = &'a Str> + Clone) {
    for (index, address) in addresses.clone().enumerate() {
        at.index("", index).syntax("", address, syntax::ip);
    }
    if !syntax::is_one_per_family(addresses.map(|address| syntax::parse_ip(address))) {
        at.wrong("", "may have no more than one address of each IP family");
    }
}

pub fn validate_change(at: At<'_>, pod: &Pod, old: &Pod) {
    at.immutable("qosClass", &pod.status.qos_class, &old.status.qos_class);
    let sidecars = old.spec.init_containers.iter().filter(|container| container.is_sidecar());
    let sidecars: Seen<&Str> = sidecars.map(|container| &container.name).collect();
    for ((field, statuses), (_, before)) in lists(&pod.status).into_iter().zip(lists(&old.status)) {
        let policy = if field == "ephemeralContainerStatuses" { "Never" } else { old.spec.restart_policy.as_str() };
        let is_final =
            |ended: &ContainerStateTerminated| policy == "Never" || policy == "OnFailure" && ended.exit_code == 0;
        let finished = before.iter().filter(|own| own.state.terminated.as_deref().is_some_and(is_final));
        let finished: Seen<&Str> = finished.map(|own| &own.name).filter(|name| !sidecars.contains(name)).collect();
        for (at, container) in at.each(field, statuses) {
            if container.state.terminated.is_none() && finished.contains(&container.name) {
                at.forbidden("state", "a container that has ended for good may not start again");
            }
        }
    }
}
