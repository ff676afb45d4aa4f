//! What shapes where and whether pods run: PriorityClasses, RuntimeClasses and PodDisruptionBudgets.

use keelson_api::node::v1::RuntimeClass;
use keelson_api::policy::v1::PodDisruptionBudget;
use keelson_api::scheduling::v1::PriorityClass;

use crate::apps::amount_or_percentage;
use crate::pod::{placement, spec};
use crate::prelude::*;

const SYSTEM_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
const HIGHEST_USER_PRIORITY: i32 = 1_000_000_000;

impl Strategy for PriorityClass {
    const FIXED: &'static [&'static str] = &["preemptionPolicy", "value"];
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|_, _| true);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        integer("Value", "The priority of its pods.", |own| own.value.into()),
        boolean("Global-Default", "Whether pods that name no class get it.", |own| own.global_default),
        age(),
        text("PreemptionPolicy", "Whether its pods displace others.", |own| commas(&own.preemption_policy)),
    ];

    fn set_defaults(&mut self) {
        self.preemption_policy.default_to("PreemptLowerPriority");
    }

    fn validate(&self, at: At<'_>) {
        let name = self.metadata.name.as_str();
        if name.starts_with("system-") {
            if self.global_default || !SYSTEM_CLASSES.contains(&(name, self.value)) {
                at.forbidden("metadata.name", "names that start with 'system-' are kept for the built-in classes");
            }
        } else if self.value > HIGHEST_USER_PRIORITY {
            at.forbidden("value", format_args!("only the built-in classes may exceed {HIGHEST_USER_PRIORITY}"));
        }
        at.choice("preemptionPolicy", &self.preemption_policy, spec::PREEMPTION_POLICIES);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        if self.value != old.value {
            at.forbidden("value", "field is immutable");
        }
        at.immutable("preemptionPolicy", &self.preemption_policy, &old.preemption_policy);
    }
}

impl Strategy for RuntimeClass {
    const POLICY: Policy = Policy { update_needs_version: true, ..CREATE_ON_UPDATE };
    const COLUMNS: &'static [TableColumn<Self>] =
        &[name(), text("Handler", "The runtime that it stands for.", |own| own.handler.to_string()), age()];

    fn validate(&self, at: At<'_>) {
        at.syntax("handler", &self.handler, names::dns_label);
        at.check_some("overhead", &self.overhead, |at, own| resources::overhead(at, &own.pod_fixed));
        let Some((at, own)) = at.some("scheduling", &self.scheduling) else { return };
        metadata::labels(at.field("nodeSelector"), &own.node_selector);
        let mut seen = Seen::new();
        at.check_each("tolerations.tolerations", &own.tolerations, placement::toleration);
        for (at, own) in at.each("tolerations", &own.tolerations) {
            at.unique("", [&own.key, &own.operator, &own.value, &own.effect], &mut seen);
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("handler", &self.handler, &old.handler);
    }
}

impl Strategy for PodDisruptionBudget {
    const POLICY: Policy = NEEDS_VERSION;
    const NAME: Syntax = names::path_segment;
    const QUALIFIED_FINALIZERS: bool = false;
    const STATUS: Option<Status<Self>> = status!();
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Min Available", "How many pods must stay.", |own| or(commas(&own.spec.min_available), "N/A")),
        text("Max Unavailable", "How many pods may be missing.", |own| or(commas(&own.spec.max_unavailable), "N/A")),
        integer("Allowed Disruptions", "How many pods may go now.", |own| own.status.disruptions_allowed.into()),
        age(),
    ];

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        if spec.min_available.is_some() && spec.max_unavailable.is_some() {
            at.wrong("", "minAvailable and maxUnavailable cannot be both set");
        }
        amount_or_percentage(at.field("minAvailable"), &spec.min_available, false);
        amount_or_percentage(at.field("maxUnavailable"), &spec.max_unavailable, false);
        at.check_some("selector", &spec.selector, metadata::selector);
        at.one_of(
            "unhealthyPodEvictionPolicy",
            &spec.unhealthy_pod_eviction_policy,
            &["AlwaysAllow", "IfHealthyBudget"],
        );
    }

    fn validate_status(&self, at: At<'_>) {
        let (at, status) = (at.field("status"), &self.status);
        metadata::conditions(at.field("conditions"), &status.conditions);
        at.non_negative("disruptionsAllowed", status.disruptions_allowed);
        at.non_negative("currentHealthy", status.current_healthy);
        at.non_negative("desiredHealthy", status.desired_healthy);
        at.non_negative("expectedPods", status.expected_pods);
    }
}
