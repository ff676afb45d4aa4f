//! Deployments.

use keelson_api::apps::v1::{Deployment, DeploymentStrategy};
use keelson_api::autoscaling::v1::Scale;

use super::{amount_or_percentage, template_column};
use crate::pod;
use crate::prelude::*;

impl Strategy for Deployment {
    const STATUS: Option<Status<Self>> = status!(keeps: &[&["spec"], &["metadata", "labels"]]);
    // Annotations are copied to ReplicaSets, so the controller must see a change to them too.
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> =
        Some(|new, old| new.spec == old.spec && new.metadata.annotations == old.metadata.annotations);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Ready", "Ready pods, out of those wanted.", |own| {
            format!("{}/{}", own.status.ready_replicas, own.spec.replicas.unwrap_or_default())
        }),
        integer("Up-to-date", "Pods made from the present template.", |own| own.status.updated_replicas.into()),
        integer("Available", "Pods that have been ready for long enough.", |own| own.status.available_replicas.into()),
        age(),
        template_column!(containers),
        template_column!(images),
        template_column!(selector),
    ];

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.progress_deadline_seconds.get_or_insert(600);
        spec.strategy.type_.default_to("RollingUpdate");
        if spec.strategy.type_ == "RollingUpdate" {
            let rolling = spec.strategy.rolling_update.get_or_insert_default();
            rolling.max_unavailable.get_or_insert(IntOrString::Str("25%".into()));
            rolling.max_surge.get_or_insert(IntOrString::Str("25%".into()));
        }
        pod::defaults::spec(&mut spec.template.spec);
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        self.status.terminating_replicas = None;
        pod::gated::drop_from_spec(&mut self.spec.template.spec, old.map(|old| &old.spec.template.spec), context.gates);
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.non_negative("replicas", spec.replicas);
        super::selector_and_template(at, &spec.selector, &spec.template);
        strategy(at.field("strategy"), &spec.strategy);
        at.non_negative("minReadySeconds", spec.min_ready_seconds);
        at.non_negative("revisionHistoryLimit", spec.revision_history_limit);
        at.non_negative("progressDeadlineSeconds", spec.progress_deadline_seconds);
        if let Some(seconds) = spec.progress_deadline_seconds.filter(|seconds| *seconds <= spec.min_ready_seconds) {
            at.invalid("progressDeadlineSeconds", seconds, "must be greater than minReadySeconds");
        }
    }

    fn validate_status(&self, at: At<'_>) {
        let (at, status) = (at.field("status"), &self.status);
        let (all, ready) = (("replicas", status.replicas), ("readyReplicas", status.ready_replicas));
        let (updated, available) =
            (("updatedReplicas", status.updated_replicas), ("availableReplicas", status.available_replicas));
        at.non_negative("observedGeneration", status.observed_generation);
        at.non_negative("collisionCount", status.collision_count);
        super::counts(at, &[all, updated, ready, available, ("unavailableReplicas", status.unavailable_replicas)]);
        super::at_most(at, &[updated, ready, available], all);
        super::at_most(at, &[available], ready);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec.selector", &self.spec.selector, &old.spec.selector);
        super::collisions_only_grow(at, self.status.collision_count, old.status.collision_count);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        super::warn_of_name(&self.metadata.name, old.is_none(), warnings);
        pod::warnings::template("spec.template.", &self.spec.template, old.map(|old| &old.spec.template), warnings);
    }

    fn scale(&self) -> Option<Scale> {
        super::scale(self.spec.replicas, self.status.replicas, metadata::selector_text(self.spec.selector.as_deref()))
    }

    fn set_replicas(&mut self, replicas: i32) {
        self.spec.replicas = Some(replicas);
    }
}

fn strategy(at: At<'_>, strategy: &DeploymentStrategy) {
    at.one_of("", &strategy.type_, &["Recreate", "RollingUpdate"]);
    let Some((at, rolling)) = at.some("rollingUpdate", &strategy.rolling_update) else { return };
    if strategy.type_ == "Recreate" {
        at.forbidden("", "may not be specified when strategy `type` is 'Recreate'");
    } else if strategy.type_ == "RollingUpdate" {
        let unavailable = amount_or_percentage(at.field("maxUnavailable"), &rolling.max_unavailable, false);
        if amount_or_percentage(at.field("maxSurge"), &rolling.max_surge, true) == 0 && unavailable == 0 {
            at.invalid("maxUnavailable", 0, "may not be 0 when `maxSurge` is 0");
        }
    }
}
