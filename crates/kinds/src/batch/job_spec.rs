//! The spec that a Job and a CronJob's template share.

use keelson_api::batch::v1::*;

use crate::pod;
use crate::prelude::*;

/// Indexes are listed in the status, which limits how many can be in play.
const MOST_INDEXES: i32 = 100_000;
const MOST_INDEXES_IN_A_HUGE_JOB: i32 = 10_000;

pub fn is_indexed(spec: &JobSpec) -> bool {
    spec.completion_mode.as_deref() == Some("Indexed")
}

/// The defaults that apply in a template too.
pub fn default_parts(spec: &mut JobSpec) {
    pod::defaults::spec(&mut spec.template.spec);
    let rules = spec.pod_failure_policy.iter_mut().flat_map(|policy| &mut policy.rules);
    rules.flat_map(|rule| &mut rule.on_pod_conditions).for_each(|pattern| pattern.status.default_to("True"));
}

pub fn validate(at: At<'_>, spec: &JobSpec) {
    at.non_negative("parallelism", spec.parallelism);
    at.non_negative("completions", spec.completions);
    at.non_negative("activeDeadlineSeconds", spec.active_deadline_seconds);
    at.non_negative("backoffLimit", spec.backoff_limit);
    at.non_negative("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished);
    at.non_negative("backoffLimitPerIndex", spec.backoff_limit_per_index);
    at.non_negative("maxFailedIndexes", spec.max_failed_indexes);
    if let Some(manager) = &spec.managed_by {
        at.mandatory("managedBy", manager, syntax::domain_prefixed_path);
        at.max_bytes("managedBy", manager.len(), 63);
    }
    indexes(at, spec);
    at.check_some("podFailurePolicy", &spec.pod_failure_policy, |at, policy| {
        at.max_items("rules", policy.rules.len(), 20);
        at.check_each("rules", &policy.rules, |at, rule| failure_rule(at, rule, spec));
    });
    at.check_some("successPolicy", &spec.success_policy, |at, policy| success_policy(at, policy, spec));
    let replacements: &[&str] =
        if spec.pod_failure_policy.is_some() { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] };
    at.one_of("podReplacementPolicy", &spec.pod_replacement_policy, replacements);

    pod::spec::template(at.field("template"), &spec.template);
    let at = at.field("template.spec.restartPolicy");
    match spec.template.spec.restart_policy.as_str() {
        "Always" => at.required("", "valid values: \"OnFailure\", \"Never\""),
        "OnFailure" if spec.pod_failure_policy.is_some() => at.invalid("", "OnFailure", "podFailurePolicy needs Never"),
        policy => _ = at.one_of("", policy, &["OnFailure", "Never"]),
    }
}

fn indexes(at: At<'_>, spec: &JobSpec) {
    if spec.max_failed_indexes.is_some() && spec.backoff_limit_per_index.is_none() {
        at.required("backoffLimitPerIndex", "maxFailedIndexes needs it");
    }
    if !at.one_of("completionMode", &spec.completion_mode, &["NonIndexed", "Indexed"]) {
        return;
    }
    if !is_indexed(spec) {
        for (field, value) in
            [("backoffLimitPerIndex", spec.backoff_limit_per_index), ("maxFailedIndexes", spec.max_failed_indexes)]
        {
            value.inspect(|value| at.invalid(field, value, "needs completionMode: Indexed"));
        }
        return;
    }
    let Some(completions) = spec.completions else { return at.required("completions", "an Indexed Job needs it") };
    let is_huge = completions > MOST_INDEXES && spec.backoff_limit_per_index.is_some();
    let most = if is_huge { MOST_INDEXES_IN_A_HUGE_JOB } else { MOST_INDEXES };
    for (field, value, most) in
        [("parallelism", spec.parallelism, most), ("maxFailedIndexes", spec.max_failed_indexes, most.min(completions))]
    {
        value
            .filter(|value| *value > most)
            .inspect(|value| at.invalid(field, value, format_args!("must be at most {most}")));
    }
    if is_huge && spec.max_failed_indexes.is_none() {
        at.required("maxFailedIndexes", format_args!("a Job of more than {MOST_INDEXES} completions needs it"));
    }
}

fn failure_rule(at: At<'_>, rule: &PodFailurePolicyRule, spec: &JobSpec) {
    at.choice("action", &rule.action, &["Count", "FailIndex", "FailJob", "Ignore"]);
    if rule.action == "FailIndex" && spec.backoff_limit_per_index.is_none() {
        at.invalid("action", &rule.action, "needs backoffLimitPerIndex");
    }
    if rule.on_exit_codes.is_some() != rule.on_pod_conditions.is_empty() {
        at.wrong("", "must have exactly one of onExitCodes and onPodConditions");
    }
    at.max_items("onPodConditions", rule.on_pod_conditions.len(), 20);
    for (at, pattern) in at.each("onPodConditions", &rule.on_pod_conditions) {
        at.syntax("type", &pattern.type_, names::qualified_name);
        at.choice("status", &pattern.status, metadata::CONDITION_STATES);
    }
    let Some((at, codes)) = at.some("onExitCodes", &rule.on_exit_codes) else { return };
    at.choice("operator", &codes.operator, &["In", "NotIn"]);
    if let Some(name) = &codes.container_name
        && !spec.template.spec.all_containers().any(|container| container.name == name)
    {
        at.invalid("containerName", name, "must be one of the template's containers");
    }
    at.max_items("values", codes.values.len(), 255);
    if codes.values.is_empty() || !codes.values.is_sorted() {
        at.invalid("values", &codes.values, "must be one or more codes in increasing order");
    }
    let mut seen = Seen::new();
    for (at, code) in at.each("values", &codes.values) {
        if *code == 0 && codes.operator == "In" {
            at.invalid("", 0, "is not a failure, so In cannot match it");
        }
        at.unique("", *code, &mut seen);
    }
}

fn success_policy(at: At<'_>, policy: &SuccessPolicy, spec: &JobSpec) {
    if !is_indexed(spec) {
        return at.invalid("", policy, "needs completionMode: Indexed");
    }
    at.not_empty("rules", &policy.rules);
    at.max_items("rules", policy.rules.len(), 20);
    let completions = spec.completions.unwrap_or(i32::MAX);
    for (at, rule) in at.each("rules", &policy.rules) {
        let mut most = completions.into();
        if let Some(list) = &rule.succeeded_indexes {
            at.max_bytes("succeededIndexes", list.len(), 64 * 1024);
            most = super::index_ranges(list, completions)
                .map(|ranges| ranges.iter().map(|(first, last)| last - first + 1).sum())
                .map_err(|why| at.invalid("succeededIndexes", list, why))
                .unwrap_or(0);
        } else if rule.succeeded_count.is_none() {
            at.required("", "must have succeededIndexes or succeededCount");
        }
        at.within("succeededCount", rule.succeeded_count, 0..=most);
    }
}
