//! ReplicaSets, and the ReplicationControllers that came before them.

use keelson_api::Selector;
use keelson_api::apps::v1::ReplicaSet;
use keelson_api::autoscaling::v1::Scale;
use keelson_api::core::v1::{PodTemplateSpec, ReplicationController};

use super::template_column;
use crate::pod;
use crate::prelude::*;

/// What the two kinds share word for word, though their types differ.
macro_rules! shared_rules {
    () => {
        const STATUS: Option<Status<Self>> = status!();
        const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);

        fn validate_status(&self, at: At<'_>) {
            let (at, status) = (at.field("status"), &self.status);
            let (all, ready) = (("replicas", status.replicas), ("readyReplicas", status.ready_replicas));
            let labeled = ("fullyLabeledReplicas", status.fully_labeled_replicas);
            let available = ("availableReplicas", status.available_replicas);
            at.non_negative("observedGeneration", status.observed_generation);
            super::counts(at, &[all, labeled, ready, available]);
            super::at_most(at, &[labeled, ready, available], all);
            super::at_most(at, &[available], ready);
        }

        fn selectable(&self, field: &str) -> Option<Str> {
            (field == "status.replicas").then(|| format_str!("{}", self.status.replicas))
        }

        fn set_replicas(&mut self, replicas: i32) {
            self.spec.replicas = Some(replicas);
        }
    };
}

macro_rules! columns {
    ($($last:expr),*) => {
        &[
            name(),
            integer("Desired", "How many pods are wanted.", |own| own.spec.replicas.unwrap_or_default().into()),
            integer("Current", "How many pods there are.", |own| own.status.replicas.into()),
            integer("Ready", "How many pods are ready.", |own| own.status.ready_replicas.into()),
            age(),
            $($last),*
        ]
    };
}

impl Strategy for ReplicaSet {
    const COLUMNS: &'static [TableColumn<Self>] =
        columns!(template_column!(containers), template_column!(images), template_column!(selector));

    shared_rules!();

    fn set_defaults(&mut self) {
        self.spec.replicas.get_or_insert(1);
        pod::defaults::spec(&mut self.spec.template.spec);
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        self.status.terminating_replicas = None;
        pod::gated::drop_from_spec(&mut self.spec.template.spec, old.map(|old| &old.spec.template.spec), context.gates);
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.non_negative("replicas", spec.replicas);
        at.non_negative("minReadySeconds", spec.min_ready_seconds);
        super::selector_and_template(at, &spec.selector, &spec.template);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec.selector", &self.spec.selector, &old.spec.selector);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        pod::warnings::template("spec.template.", &self.spec.template, old.map(|old| &old.spec.template), warnings);
    }

    fn scale(&self) -> Option<Scale> {
        super::scale(self.spec.replicas, self.status.replicas, metadata::selector_text(self.spec.selector.as_deref()))
    }
}

fn template(controller: &ReplicationController) -> Option<&PodTemplateSpec> {
    controller.spec.template.as_deref()
}

impl Strategy for ReplicationController {
    const POLICY: Policy = Policy { orphans_by_default: true, ..PLAIN };
    const COLUMNS: &'static [TableColumn<Self>] = columns!(
        wide(text("Containers", "The names of the containers.", |own| commas(template(own).map(pod::container_names)))),
        wide(text("Images", "The images of the containers.", |own| commas(template(own).map(pod::images)))),
        wide(text("Selector", "The labels of its pods.", |own| table::labels(&own.spec.selector)))
    );

    shared_rules!();

    fn set_defaults(&mut self) {
        self.spec.replicas.get_or_insert(1);
        let Some(template) = &mut self.spec.template else { return };
        pod::defaults::spec(&mut template.spec);
        for labels in [&mut self.spec.selector, &mut self.metadata.labels].into_iter().filter(|own| own.is_empty()) {
            *labels = template.metadata.labels.clone();
        }
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        if let Some(own) = &mut self.spec.template {
            pod::gated::drop_from_spec(&mut own.spec, old.and_then(template).map(|old| &old.spec), context.gates);
        }
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.non_negative("replicas", spec.replicas);
        at.non_negative("minReadySeconds", spec.min_ready_seconds);
        if spec.selector.is_empty() {
            at.missing("selector");
        }
        let Some(template) = template(self) else { return at.missing("template") };
        if !template.metadata.labels.includes(&spec.selector) {
            super::mismatch(at, &template.metadata.labels);
        }
        super::long_running(at.field("template"), template);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        if let Some(own) = template(self) {
            pod::warnings::template("spec.template.", own, old.and_then(template), warnings);
        }
    }

    fn scale(&self) -> Option<Scale> {
        super::scale(
            self.spec.replicas,
            self.status.replicas,
            format_str!("{}", Selector::from_labels(&self.spec.selector)),
        )
    }
}
