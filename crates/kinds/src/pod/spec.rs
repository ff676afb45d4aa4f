//! Validation of a pod's spec as a whole, in a template or in a pod.

use keelson_api::core::v1::*;

use super::{annotations, containers, each_container, placement, security, volumes};
use crate::prelude::*;

pub const PREEMPTION_POLICIES: &[&str] = &["PreemptLowerPriority", "Never"];

pub fn template(at: At<'_>, template: &PodTemplateSpec) {
    let PodTemplateSpec { metadata: meta, spec } = template;
    metadata::labels(at.field("labels"), &meta.labels);
    metadata::annotations(at.field("annotations"), &meta.annotations);
    annotations::validate(at.field("annotations"), &meta.annotations, spec);
    let at = at.field("spec");
    validate(at, spec, "");
    annotations::validate_agreement(at, &meta.annotations, spec);
    if !spec.ephemeral_containers.is_empty() {
        at.forbidden("ephemeralContainers", "a template may not have ephemeral containers");
    }
}

/// `pod_name` is empty in a template.
pub fn validate(at: At<'_>, spec: &PodSpec, pod_name: &str) {
    let volumes = volumes::validate(at.field("volumes"), &spec.volumes, pod_name);
    let claims = resource_claims(at.field("resourceClaims"), &spec.resource_claims);
    containers::validate(at, spec, &volumes, &claims);
    at.check_some("resources", &spec.resources, |at, own| pod_resources(at, own, spec));
    resources::overhead(at.field("overhead"), &spec.overhead);
    security::pod(at, spec);
    network(at, spec, !pod_name.is_empty());

    at.choice("restartPolicy", &spec.restart_policy, &["Always", "OnFailure", "Never"]);
    at.within("activeDeadlineSeconds", spec.active_deadline_seconds, 1..=i32::MAX.into());
    at.optional("serviceAccountName", &spec.service_account_name, names::dns_subdomain);
    at.syntax("runtimeClassName", &spec.runtime_class_name, names::dns_subdomain);
    for (at, gate) in at.each("readinessGates", &spec.readiness_gates) {
        at.syntax("conditionType", &gate.condition_type, names::qualified_name);
    }

    at.optional("nodeName", &spec.node_name, names::dns_subdomain);
    metadata::labels(at.field("nodeSelector"), &spec.node_selector);
    at.check_some("affinity", &spec.affinity, placement::affinity);
    at.check_each("tolerations", &spec.tolerations, placement::toleration);
    placement::spread(at.field("topologySpreadConstraints"), &spec.topology_spread_constraints);
    at.optional("priorityClassName", &spec.priority_class_name, names::dns_subdomain);
    if spec.preemption_policy.is_some() {
        at.choice("preemptionPolicy", &spec.preemption_policy, PREEMPTION_POLICIES);
    }
    let mut gates = Seen::new();
    for (at, gate) in at.each("schedulingGates", &spec.scheduling_gates) {
        at.syntax("", &gate.name, names::qualified_name);
        at.unique("", &gate.name, &mut gates);
    }
}

fn resource_claims<'a>(at: At<'_>, claims: &'a [PodResourceClaim]) -> Seen<&'a Str> {
    let mut known = Seen::new();
    for (at, claim) in at.each("", claims) {
        if at.present("name", &claim.name) && at.unique("name", &claim.name, &mut known) {
            at.syntax("name", &claim.name, names::dns_label);
        }
        if claim.resource_claim_name.is_some() == claim.resource_claim_template_name.is_some() {
            at.invalid("", claim, "must have exactly one of resourceClaimName and resourceClaimTemplateName");
        }
        at.syntax("resourceClaimName", &claim.resource_claim_name, names::dns_subdomain);
        at.syntax("resourceClaimTemplateName", &claim.resource_claim_template_name, names::dns_subdomain);
    }
    known
}

fn pod_resources(at: At<'_>, own: &ResourceRequirements, spec: &PodSpec) {
    if spec.os.as_ref().is_some_and(|os| os.name == "windows") {
        return;
    }
    if !own.claims.is_empty() {
        at.forbidden("claims", "only containers can use claims");
    }
    let claims = spec.resource_claims.iter().map(|claim| &claim.name).collect();
    resources::requirements(at, own, resources::any_name, &claims);
    for (field, list) in [("limits", &own.limits), ("requests", &own.requests)] {
        for name in list.keys().filter(|name| resources::any_name(name).is_ok() && !super::is_pod_level_resource(name))
        {
            at.key(field, name).unsupported("", name, &["cpu", "hugepages-SIZE", "memory"]);
        }
    }
    let mut summed = super::container_totals(spec);
    summed.limits.retain(|name, _| resources::is_huge_pages(name));
    for (field, list, sums) in [("requests", &own.requests, &summed.requests), ("limits", &own.limits, &summed.limits)]
    {
        for (name, sum) in sums {
            if let Some(amount) = list.get(name).filter(|amount| *amount < sum) {
                at.key(field, name).invalid(
                    "",
                    amount,
                    format_args!("must be at least the containers' total of {sum}"),
                );
            }
        }
    }
    for (at, container) in at.each("containers", &spec.containers) {
        for (name, limit) in &container.resources.limits {
            if let Some(most) = own.limits.get(name).filter(|most| *most < limit) {
                at.key("", name).invalid("limits", limit, format_args!("must be at most the pod's limit of {most}"));
            }
        }
    }
}

fn network(at: At<'_>, spec: &PodSpec, is_pod: bool) {
    at.optional("hostname", &spec.hostname, names::dns_label);
    at.optional("subdomain", &spec.subdomain, names::dns_label);
    for (at, alias) in at.each("hostAliases", &spec.host_aliases) {
        at.syntax("ip", &alias.ip, syntax::ip);
        at.check_each("hostnames", &alias.hostnames, |at, name| _ = at.syntax("", name, names::dns_subdomain));
    }
    for (at, container) in at.each("containers", &spec.containers).filter(|_| spec.host_network) {
        for (at, port) in at.each("ports", &container.ports) {
            if port.host_port != port.container_port && (is_pod || port.host_port != 0) {
                at.invalid("hostPort", port.host_port, "must match containerPort when hostNetwork is true");
            }
        }
    }
    at.choice("dnsPolicy", &spec.dns_policy, &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    match (&spec.dns_config, spec.dns_policy == "None") {
        (None, true) => at.required("dnsConfig", "dnsPolicy None needs it"),
        (Some(config), true) if config.nameservers.is_empty() => {
            at.required("dnsConfig.nameservers", "dnsPolicy None needs at least one");
        }
        _ => at.check_some("dnsConfig", &spec.dns_config, dns_config),
    }
}

fn dns_config(at: At<'_>, config: &PodDNSConfig) {
    if config.nameservers.len() > 3 {
        at.invalid("nameservers", &config.nameservers, "must not have more than 3 servers");
    }
    at.check_each("nameservers", &config.nameservers, |at, server| _ = at.syntax("", server, syntax::ip));
    if config.searches.len() > 32 || config.searches.iter().map(|domain| domain.len() + 1).sum::<usize>() > 2049 {
        at.invalid("searches", &config.searches, "must not have more than 32 domains or 2048 characters");
    }
    for (at, domain) in at.each("searches", &config.searches).filter(|(_, domain)| *domain != ".") {
        at.syntax("", domain.strip_suffix('.').unwrap_or(domain), search_domain);
    }
    at.check_each("options", &config.options, |at, option| _ = at.present("", &option.name));
}

/// A subdomain whose labels may also have underscores, at the start or within.
fn search_domain(domain: &str) -> names::Verdict {
    syntax::holds(domain.len() <= 253, "must be no more than 253 characters")?;
    let mut labels = domain.split('.').map(|label| label.strip_prefix('_').unwrap_or(label));
    labels.try_for_each(|label| names::dns_subdomain(&label.replace('_', "-")))
}

/// What is asked only of a pod, since admission may still complete a template.
pub fn pod_only(at: At<'_>, spec: &PodSpec) {
    each_container(at, spec, |at, container| _ = at.syntax("image", &container.image, syntax::trimmed));
    for (at, volume) in at.each("volumes", &spec.volumes).filter(|_| spec.service_account_name.is_empty()) {
        let Some((at, projected)) = at.some("projected", &volume.volume_source.projected) else { continue };
        for (at, _) in at.each("sources", &projected.sources).filter(|(_, own)| own.service_account_token.is_some()) {
            at.forbidden("serviceAccountToken", "needs the pod to have a serviceAccountName");
        }
    }
}
