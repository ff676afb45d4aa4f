//! Jobs.

use keelson_api::batch::v1::{Job, JobSpec};
use keelson_api::core::v1::{Affinity, PodTemplateSpec};

use super::{job_spec, job_status};
use crate::apps::{self, template_column};
use crate::pod;
use crate::prelude::*;

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

impl Strategy for Job {
    const POLICY: Policy = Policy { orphans_by_default: true, ..PLAIN };
    const STATUS: Option<Status<Self>> = status!();
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Status", "The state of the Job, in a word.", state),
        text("Completions", "Pods that succeeded, out of those needed.", completions),
        timed("Duration", "How long it ran, or has been running.", |own, now| {
            commas(own.status.start_time.map(|start| table::since(start, own.status.completion_time.unwrap_or(now))))
        }),
        age(),
        template_column!(containers),
        template_column!(images),
        template_column!(selector),
    ];

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        if spec.parallelism.is_none() {
            spec.parallelism = Some(1);
            spec.completions.get_or_insert(1);
        }
        spec.backoff_limit.get_or_insert(if spec.backoff_limit_per_index.is_some() { i32::MAX } else { 6 });
        spec.completion_mode.default_to("NonIndexed");
        spec.suspend.get_or_insert(false);
        spec.manual_selector.get_or_insert(false);
        spec.pod_replacement_policy.default_to(if spec.pod_failure_policy.is_some() {
            "Failed"
        } else {
            "TerminatingOrFailed"
        });
        job_spec::default_parts(spec);
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        pod::gated::drop_from_spec(&mut self.spec.template.spec, old.map(|old| &old.spec.template.spec), context.gates);
        let had_labels = !self.spec.template.metadata.labels.is_empty();
        if old.is_none() && self.spec.manual_selector != Some(true) {
            for (key, value) in generated_labels(self) {
                if !self.spec.template.metadata.labels.contains_key(key) {
                    self.spec.template.metadata.labels.insert(key, value);
                }
            }
            let selected = &mut self.spec.selector.get_or_insert_default().match_labels;
            if !selected.contains_key(UID_LABEL) {
                selected.insert(UID_LABEL, self.metadata.uid.clone());
            }
        }
        // This default waits until now so that it takes in the generated labels. A malformed name is blamed once.
        if self.metadata.labels.is_empty() && (had_labels || names::label_value(&self.metadata.name).is_ok()) {
            self.metadata.labels = self.spec.template.metadata.labels.clone();
        }
    }

    fn validate(&self, at: At<'_>) {
        generated_selector(at, self);
        let (at, spec) = (at.field("spec"), &self.spec);
        job_spec::validate(at, spec);
        let labels = &spec.template.metadata.labels;
        match spec.selector.as_deref() {
            Some(selector) if !at.passes(|| metadata::selector(at.field("selector"), selector)) => {}
            Some(selector) if apps::selects(selector, labels) => {}
            Some(_) => apps::mismatch(at, labels),
            None => {
                at.missing("selector");
                apps::mismatch(at, labels);
            }
        }
    }

    fn validate_create(&self, at: At<'_>) {
        let spec = &self.spec;
        if let Some(last) =
            spec.completions.filter(|count| *count > 0 && job_spec::is_indexed(spec)).map(|count| count - 1)
            && let Err(rule) = names::dns_label(&format!("{}-{last}", self.metadata.name))
        {
            at.invalid(
                "metadata.name",
                &self.metadata.name,
                format_args!("with an index it is a host name, which {rule}"),
            );
        }
    }

    fn validate_status(&self, at: At<'_>) {
        job_status::validate(at.field("status"), self);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, context: &Context<'_>) {
        if context.subresource == "status" {
            return job_status::validate_change(at.field("status"), self, old);
        }
        let (at, spec, before) = (at.field("spec"), &self.spec, &old.spec);
        if !job_spec::is_indexed(spec) {
            at.immutable("completions", &spec.completions, &before.completions);
        } else if spec.completions != before.completions
            && spec.completions.is_some()
            && spec.completions != spec.parallelism
        {
            at.wrong("completions", "can only change together with parallelism, to the same number");
        }
        at.immutable("selector", &spec.selector, &before.selector);
        at.immutable("completionMode", &spec.completion_mode, &before.completion_mode);
        at.immutable("podFailurePolicy", &spec.pod_failure_policy, &before.pod_failure_policy);
        at.immutable("backoffLimitPerIndex", &spec.backoff_limit_per_index, &before.backoff_limit_per_index);
        at.immutable("managedBy", &spec.managed_by, &before.managed_by);
        at.immutable("successPolicy", &spec.success_policy, &before.success_policy);
        let never_started = before.suspend == Some(true) && old.status.start_time.is_none();
        if !(never_started && without_placement(spec) == without_placement(before)) {
            at.immutable("template", &spec.template, &before.template);
        }
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        apps::warn_of_name(&self.metadata.name, old.is_none(), warnings);
        pod::warnings::template("spec.template.", &self.spec.template, old.map(|old| &old.spec.template), warnings);
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        (field == "status.successful").then(|| format_str!("{}", self.status.succeeded))
    }
}

fn generated_selector(at: At<'_>, job: &Job) {
    let spec = &job.spec;
    let Some(selector) = spec.selector.as_deref().filter(|_| spec.manual_selector != Some(true)) else { return };
    let generated: Map<Str> = generated_labels(job).into_iter().collect();
    for (key, value) in &generated {
        let at = at.key("spec.template.metadata.labels", key);
        match spec.template.metadata.labels.get(key) {
            None => at.required("", format_args!("must be {value:?}")),
            Some(own) if own != value => at.invalid("", own, format_args!("must be {value:?}")),
            Some(_) => {}
        }
    }
    if keelson_api::Selector::from_api(selector).is_ok_and(|selector| !selector.matches(&generated)) {
        at.invalid("spec.selector", selector, "a selector of your own needs manualSelector: true");
    }
}

fn generated_labels(job: &Job) -> [(&'static str, Str); 4] {
    let (name, uid) = (&job.metadata.name, &job.metadata.uid);
    [("batch.kubernetes.io/job-name", name), ("job-name", name), (UID_LABEL, uid), ("controller-uid", uid)]
        .map(|(key, value)| (key, value.clone()))
}

/// The template without the parts that a queue manager may change before the Job first starts.
fn without_placement(spec: &JobSpec) -> PodTemplateSpec {
    let mut template = spec.template.clone();
    (template.metadata.labels, template.metadata.annotations) = Default::default();
    let pod = &mut template.spec;
    (pod.node_selector, pod.tolerations, pod.scheduling_gates) = Default::default();
    pod.affinity = Some(Box::new(Affinity { node_affinity: None, ..*pod.affinity.take().unwrap_or_default() }));
    template
}

fn state(job: &Job) -> String {
    let holding = |types: &[&'static str]| types.iter().copied().find(|type_| job_status::holds(job, type_));
    holding(&["Complete", "Failed"])
        .or(job.metadata.is_deleting().then_some("Terminating"))
        .or_else(|| holding(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .into()
}

fn completions(Job { spec, status, .. }: &Job) -> String {
    match (spec.completions, spec.parallelism) {
        (None, Some(parallelism @ 2..)) => format!("{}/1 of {parallelism}", status.succeeded),
        (needed, _) => format!("{}/{}", status.succeeded, needed.unwrap_or(1)),
    }
}
