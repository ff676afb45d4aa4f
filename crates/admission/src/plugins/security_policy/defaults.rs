//! What a policy fills in where a pod is silent.

use std::collections::BTreeSet;

use keelson_api::core::v1::{Capabilities, Pod, PodSecurityContext, SecurityContext};
use keelson_api::policy::v1beta1::{IDRange, PodSecurityPolicy, PodSecurityPolicySpec};

use super::profiles;

pub fn fill_in(policy: &PodSecurityPolicy, pod: &mut Pod) {
    profiles::fill_in(&policy.metadata.annotations, pod);
    let (policy, spec) = (&policy.spec, &mut pod.spec);
    if spec.runtime_class_name.is_none() {
        spec.runtime_class_name = policy.runtime_class.as_ref().and_then(|own| own.default_runtime_class_name.clone());
    }
    let whole = spec.security_context.get_or_insert_default();
    if whole.supplemental_groups.is_empty() {
        whole
            .supplemental_groups
            .extend(first_id(&policy.supplemental_groups.rule, &policy.supplemental_groups.ranges));
    }
    whole.fs_group = whole.fs_group.or(first_id(&policy.fs_group.rule, &policy.fs_group.ranges));
    if whole.se_linux_options.is_none() && policy.se_linux.rule == "MustRunAs" {
        whole.se_linux_options = policy.se_linux.se_linux_options.clone();
    }
    let plain = spec.init_containers.iter_mut().chain(&mut spec.containers).map(|own| &mut own.security_context);
    let ephemeral =
        spec.ephemeral_containers.iter_mut().map(|own| &mut own.ephemeral_container_common.security_context);
    for context in plain.chain(ephemeral) {
        let was_absent = context.is_none();
        container(policy, whole, context.get_or_insert_default());
        context.take_if(|context| was_absent && **context == SecurityContext::default());
    }
}

fn first_id(rule: &str, ranges: &[IDRange]) -> Option<i64> {
    ranges.first().filter(|_| rule == "MustRunAs").map(|range| range.min)
}

fn container(policy: &PodSecurityPolicySpec, whole: &PodSecurityContext, own: &mut SecurityContext) {
    if own.run_as_user.or(whole.run_as_user).is_none() {
        own.run_as_user = first_id(&policy.run_as_user.rule, &policy.run_as_user.ranges);
        if policy.run_as_user.rule == "MustRunAsNonRoot" && whole.run_as_non_root.is_none() {
            own.run_as_non_root.get_or_insert(true);
        }
    }
    if own.run_as_group.or(whole.run_as_group).is_none() {
        own.run_as_group = policy.run_as_group.as_ref().and_then(|group| first_id(&group.rule, &group.ranges));
    }
    if policy.read_only_root_filesystem {
        own.read_only_root_filesystem.get_or_insert(true);
    }
    let forbidden = policy.allow_privilege_escalation.filter(|allowed| !allowed);
    own.allow_privilege_escalation =
        own.allow_privilege_escalation.or(policy.default_allow_privilege_escalation).or(forbidden);

    let asked = own.capabilities.as_deref().cloned().unwrap_or_default();
    let (mut add, mut drop) = (BTreeSet::from_iter(&asked.add), BTreeSet::from_iter(&asked.drop));
    let before = add.len() + drop.len();
    add.extend(policy.default_add_capabilities.iter().filter(|name| !drop.contains(name)));
    drop.extend(&policy.required_drop_capabilities);
    if add.len() + drop.len() > before {
        let (add, drop) = (add.into_iter().cloned().collect(), drop.into_iter().cloned().collect());
        own.capabilities = Some(Box::new(Capabilities { add, drop }));
    }
}
