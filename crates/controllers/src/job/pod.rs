//! One pod of a Job: how it is made, and what it tells.

use keelson_api::batch::v1::{Job, PodFailurePolicyRule};
use keelson_api::core::v1::{ContainerStatus, EnvVar, EnvVarSource, ObjectFieldSelector, Pod};
use keelson_api::{Served, Time, format_str};
use serde_json::json;

use super::FINALIZER;
use crate::plan::{Action, Step};
use crate::pods;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
/// What is left of a generated name beside its random part.
const LONGEST_PREFIX: usize = 58;

/// How often an index has failed.
#[derive(Clone, Copy, Default)]
pub struct Failures {
    pub counted: i64,
    pub ignored: i64,
}

impl Failures {
    /// Those that came before this pod, which it carries as annotations.
    pub fn before(pod: &Pod) -> Self {
        let noted = |name| pod.metadata.annotations.text(name).parse::<u32>().map_or(0, i64::from);
        Self { counted: noted(FAILURES), ignored: noted(IGNORED_FAILURES) }
    }

    pub fn including(job: &Job, failed: &Pod) -> Self {
        let (before, ignored) = (Self::before(failed), i64::from(action(job, failed) == "Ignore"));
        Self { counted: before.counted + 1 - ignored, ignored: before.ignored + ignored }
    }

    pub fn total(self) -> i64 {
        self.counted + self.ignored
    }
}

pub fn is_indexed(job: &Job) -> bool {
    job.spec.completion_mode.as_deref() == Some("Indexed")
}

/// Whether a terminating pod keeps its place until it has ended.
pub fn waits_for_the_end(job: &Job) -> bool {
    job.spec.pod_replacement_policy.as_deref() == Some("Failed") || job.spec.pod_failure_policy.is_some()
}

pub fn is_tracked(pod: &Pod) -> bool {
    pod.metadata.has_finalizer(FINALIZER)
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.is_deleting() && !pod.is_finished()
}

pub fn has_succeeded(pod: &Pod) -> bool {
    pod.status.phase == "Succeeded"
}

pub fn has_failed(job: &Job, pod: &Pod) -> bool {
    pod.status.phase == "Failed" || (is_terminating(pod) && !waits_for_the_end(job))
}

/// `None` unless it is one of the Job's indexes.
pub fn index(job: &Job, pod: &Pod) -> Option<i64> {
    let index: u32 = pod.metadata.annotations.get(INDEX)?.parse().ok()?;
    Some(index.into()).filter(|index| is_indexed(job) && *index < job.spec.completions.unwrap_or(0).into())
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses)
}

pub fn restarts(pod: &Pod) -> i64 {
    containers(pod).map(|container| i64::from(container.restart_count)).sum()
}

pub fn end_time(pod: &Pod) -> Time {
    let meta = &pod.metadata;
    let last_exit = || containers(pod).filter_map(|held| Some(held.state.terminated.as_ref()?.finished_at)).max();
    let unready = || pod.condition("Ready").filter(|held| held.status == "False").map(|held| held.last_transition_time);
    let deleted = meta.deletion_timestamp.map(|at| at.plus_seconds(-meta.deletion_grace_period_seconds.unwrap_or(0)));
    [last_exit(), unready(), deleted]
        .into_iter()
        .flatten()
        .find(|time| time.is_set())
        .unwrap_or(meta.creation_timestamp)
}

/// The first rule of the failure policy that the pod meets: its position, its action, and what the pod did.
pub fn matching_rule<'a>(job: &'a Job, pod: &Pod) -> Option<(usize, &'a str, String)> {
    let mut rules = job.spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules).enumerate();
    rules.find_map(|(at, rule)| Some((at, rule.action.as_str(), evidence(rule, pod)?)))
}

/// What the failure policy makes of a failed pod.
pub fn action<'a>(job: &'a Job, pod: &Pod) -> &'a str {
    matching_rule(job, pod).map_or("Count", |(_, action, _)| action)
}

fn evidence(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    let Some(codes) = &rule.on_exit_codes else {
        let mut patterns = rule.on_pod_conditions.iter();
        let met =
            patterns.find(|wanted| pod.condition(&wanted.type_).is_some_and(|held| held.status == wanted.status))?;
        return Some(format!("has condition {}", met.type_));
    };
    containers(pod).filter(|held| codes.container_name.as_ref().is_none_or(|name| *name == held.name)).find_map(
        |held| {
            let code = held.state.terminated.as_ref()?.exit_code;
            (code != 0 && codes.values.contains(&code) == (codes.operator == "In"))
                .then(|| format!("failed with exit code {code} in its container {}", held.name))
        },
    )
}

/// It touches nothing else of the pod, so it does not race with the pod's node.
pub fn untrack(pod: &Pod) -> Step {
    let metadata = json!({"uid": pod.metadata.uid.as_str(), "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
    Step::new(Pod::resource(), pod.metadata.key(), Action::Strategic(json!({"metadata": metadata})))
}

pub fn new(job: &Job) -> Pod {
    let mut pod = pods::from_template(job, &job.spec.template);
    if !is_tracked(&pod) {
        pod.metadata.finalizers.push(FINALIZER.into());
    }
    pod
}

pub fn new_indexed(job: &Job, index: i64, failures: Failures) -> Pod {
    let (mut pod, name, suffix) = (new(job), &job.metadata.name, format!("-{index}-"));
    let stem = name[..name.floor_char_boundary(LONGEST_PREFIX - suffix.len())].trim_end_matches('.');
    pod.metadata.generate_name = format_str!("{stem}{suffix}");
    pod.spec.hostname = format_str!("{name}-{index}");
    pod.metadata.labels.insert(INDEX, format_str!("{index}"));
    let annotations = &mut pod.metadata.annotations;
    annotations.insert(INDEX, format_str!("{index}"));
    if job.spec.backoff_limit_per_index.is_some() {
        annotations.insert(FAILURES, format_str!("{}", failures.counted));
        annotations.extend((failures.ignored > 0).then(|| (IGNORED_FAILURES, format_str!("{}", failures.ignored))));
    }
    let field = ObjectFieldSelector { api_version: "v1".into(), field_path: format_str!("metadata.labels['{INDEX}']") };
    let value_from = Some(Box::new(EnvVarSource { field_ref: Some(Box::new(field)), ..EnvVarSource::default() }));
    let variable = EnvVar { name: INDEX_VARIABLE.into(), value_from, ..EnvVar::default() };
    for container in pod.spec.init_containers.iter_mut().chain(&mut pod.spec.containers) {
        if container.env.iter().all(|held| held.name != INDEX_VARIABLE) {
            container.env.push(variable.clone());
        }
    }
    pod
}
