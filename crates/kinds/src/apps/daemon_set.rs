//! DaemonSets.

use keelson_api::apps::v1::{DaemonSet, DaemonSetUpdateStrategy};

use super::{amount_or_percentage, template_column};
use crate::pod;
use crate::prelude::*;

/// Counts changes to the template alone.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

impl Strategy for DaemonSet {
    const STATUS: Option<Status<Self>> = status!();
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        integer("Desired", "Nodes that should run the pod.", |own| own.status.desired_number_scheduled.into()),
        integer("Current", "Nodes that do.", |own| own.status.current_number_scheduled.into()),
        integer("Ready", "Nodes where it is ready.", |own| own.status.number_ready.into()),
        integer("Up-to-date", "Nodes that run the present template.", |own| own.status.updated_number_scheduled.into()),
        integer("Available", "Nodes where it has been ready for long enough.", |own| {
            own.status.number_available.into()
        }),
        text("Node Selector", "The labels of its nodes.", |own| table::labels(&own.spec.template.spec.node_selector)),
        age(),
        template_column!(containers),
        template_column!(images),
        template_column!(selector),
    ];

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.revision_history_limit.get_or_insert(10);
        spec.update_strategy.type_.default_to("RollingUpdate");
        if spec.update_strategy.type_ == "RollingUpdate" {
            let rolling = spec.update_strategy.rolling_update.get_or_insert_default();
            rolling.max_unavailable.get_or_insert(IntOrString::Int(1));
            rolling.max_surge.get_or_insert(IntOrString::Int(0));
        }
        pod::defaults::spec(&mut spec.template.spec);
        if !self.metadata.annotations.contains_key(TEMPLATE_GENERATION) {
            self.metadata.annotations.insert(TEMPLATE_GENERATION, "0");
        }
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        pod::gated::drop_from_spec(&mut self.spec.template.spec, old.map(|old| &old.spec.template.spec), context.gates);
        let counted = |own: &Self| own.metadata.annotations.text(TEMPLATE_GENERATION).parse::<i64>().unwrap_or(0);
        let next = |old: &Self| counted(old).saturating_add((self.spec.template != old.spec.template).into());
        let generation = old.map_or(counted(self).max(1), next);
        self.metadata.annotations.insert(TEMPLATE_GENERATION, format_str!("{generation}"));
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        match spec.selector.as_deref() {
            Some(selector) if metadata::selects_everything(selector) => {
                at.invalid("selector", selector, "may not be empty, since it would select every pod");
            }
            Some(selector) if !at.passes(|| metadata::selector(at.field("selector"), selector)) => {}
            Some(selector) if super::selects(selector, &spec.template.metadata.labels) => {}
            _ => super::mismatch(at, &spec.template.metadata.labels),
        }
        super::long_running(at.field("template"), &spec.template);
        at.non_negative("minReadySeconds", spec.min_ready_seconds);
        at.non_negative("revisionHistoryLimit", spec.revision_history_limit);
        strategy(at.field("updateStrategy"), &spec.update_strategy);
    }

    fn validate_status(&self, at: At<'_>) {
        let (at, status) = (at.field("status"), &self.status);
        at.non_negative("observedGeneration", status.observed_generation);
        at.non_negative("collisionCount", status.collision_count);
        at.non_negative("currentNumberScheduled", status.current_number_scheduled);
        at.non_negative("numberMisscheduled", status.number_misscheduled);
        at.non_negative("desiredNumberScheduled", status.desired_number_scheduled);
        at.non_negative("numberReady", status.number_ready);
        at.non_negative("updatedNumberScheduled", status.updated_number_scheduled);
        at.non_negative("numberAvailable", status.number_available);
        at.non_negative("numberUnavailable", status.number_unavailable);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec.selector", &self.spec.selector, &old.spec.selector);
        super::collisions_only_grow(at, self.status.collision_count, old.status.collision_count);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        pod::warnings::template("spec.template.", &self.spec.template, old.map(|old| &old.spec.template), warnings);
    }
}

fn strategy(at: At<'_>, strategy: &DaemonSetUpdateStrategy) {
    at.one_of("", &strategy.type_, &["RollingUpdate", "OnDelete"]);
    let Some((at, rolling)) = at.some("rollingUpdate", &strategy.rolling_update) else { return };
    if strategy.type_ == "RollingUpdate" {
        let unavailable = amount_or_percentage(at.field("maxUnavailable"), &rolling.max_unavailable, false);
        match (unavailable, amount_or_percentage(at.field("maxSurge"), &rolling.max_surge, false)) {
            (0, 0) => at.required("maxUnavailable", "cannot be 0 when maxSurge is 0"),
            (0, _) | (_, 0) => {}
            (_, surge) => at.invalid("maxSurge", surge, "must be 0 unless maxUnavailable is"),
        }
    }
}
