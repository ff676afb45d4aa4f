//! A Job's status, which a controller other than ours may write.

use keelson_api::batch::v1::Job;

use super::job_spec::is_indexed;
use crate::prelude::*;

pub fn holds(job: &Job, type_: &str) -> bool {
    job.status.conditions.iter().any(|condition| condition.type_ == type_ && condition.status == "True")
}

pub fn validate(at: At<'_>, job: &Job) {
    let Job { spec, status, .. } = job;
    at.non_negative("active", status.active);
    at.non_negative("succeeded", status.succeeded);
    at.non_negative("failed", status.failed);
    at.non_negative("ready", status.ready);
    at.non_negative("terminating", status.terminating);
    if let Some(ready) = status.ready.filter(|ready| *ready > status.active) {
        at.invalid("ready", ready, "cannot be greater than status.active");
    }
    let mut uncounted = Seen::new();
    if let Some((at, pods)) = at.some("uncountedTerminatedPods", &status.uncounted_terminated_pods) {
        for (at, uid) in at.each("succeeded", &pods.succeeded).chain(at.each("failed", &pods.failed)) {
            if uid.is_empty() {
                at.invalid("", uid, "must not be empty")
            } else {
                _ = at.unique("", uid, &mut uncounted)
            }
        }
    }
    let failed_indexes = status.failed_indexes.as_deref();
    let ranges = |field, list: &str| {
        let read = super::index_ranges(list, spec.completions?);
        read.map_err(|why| at.invalid(field, list, why)).ok()
    };
    let both = ranges("completedIndexes", &status.completed_indexes)
        .zip(ranges("failedIndexes", failed_indexes.unwrap_or_default()));
    let mut both = both.map(|(completed, failed)| [completed, failed].concat()).unwrap_or_default();
    both.sort_unstable();
    if both.windows(2).any(|pair| pair[1].0 <= pair[0].1) {
        at.wrong("failedIndexes", "may not have an index that is in completedIndexes");
    }

    let [complete, failed, failing, succeeding] =
        ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"].map(|own| holds(job, own));
    let finished = complete || failed;
    let has_uncounted = status.uncounted_terminated_pods.as_ref().is_some_and(|own| **own != Default::default());
    let never_ran = spec.suspend == Some(true) && spec.completions == Some(0);
    for (field, broken, why) in [
        ("conditions", (complete || succeeding) && (failed || failing), "a Job cannot both succeed and fail"),
        ("conditions", failed && !failing, "Failed needs FailureTarget"),
        ("conditions", complete && !succeeding, "Complete needs SuccessCriteriaMet"),
        ("completionTime", status.completion_time.is_some() && !complete, "needs the condition Complete"),
        (
            "completionTime",
            status.completion_time.is_some() && status.completion_time < status.start_time,
            "is before startTime",
        ),
        ("completedIndexes", !status.completed_indexes.is_empty() && !is_indexed(spec), "is only for an Indexed Job"),
        (
            "failedIndexes",
            failed_indexes.is_some() && spec.backoff_limit_per_index.is_none(),
            "needs backoffLimitPerIndex",
        ),
        ("active", finished && status.active > 0, "must be 0 in a finished Job"),
        ("terminating", finished && status.terminating > Some(0), "must be 0 in a finished Job"),
        ("uncountedTerminatedPods", finished && has_uncounted, "must be empty in a finished Job"),
    ] {
        if broken {
            at.wrong(field, why);
        }
    }
    if complete && status.completion_time.is_none() {
        at.required("completionTime", "a complete Job needs it");
    }
    if finished && status.start_time.is_none() && !never_ran {
        at.required("startTime", "a finished Job needs it");
    }
}

pub fn validate_change(at: At<'_>, job: &Job, old: &Job) {
    let (status, before) = (&job.status, &old.status);
    for type_ in ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"] {
        if holds(old, type_) && !holds(job, type_) {
            at.wrong("conditions", format_args!("{type_} cannot be withdrawn"));
        }
    }
    if status.failed < before.failed {
        at.invalid("failed", status.failed, "cannot decrease");
    }
    let can_shrink = is_indexed(&job.spec) && job.spec.completions == job.spec.parallelism;
    if status.succeeded < before.succeeded && !can_shrink {
        at.invalid("succeeded", status.succeeded, "cannot decrease");
    }
    if before.completion_time.is_some() && status.completion_time.is_some() {
        at.immutable("completionTime", &status.completion_time, &before.completion_time);
    }
    let resumes = holds(old, "Suspended") && !holds(job, "Suspended");
    if before.start_time.is_some()
        && status.start_time != before.start_time
        && job.spec.suspend != Some(true)
        && !resumes
    {
        at.required("startTime", "can only change while the Job is suspended");
    }
}
