use keelson_api::batch::v1::Job;
use keelson_api::{Object, Time};

use super::plan::plan;
use super::staffing::Setbacks;
use super::{FINALIZER, expiry};
use crate::testing::{describe, describe_without, now, object, outline, pod};

const INDEXED: &str = "completionMode: Indexed, completions: 4, parallelism: 2";

/// A status shows as what succeeded and what failed, each with the uncounted, and then indexes and conditions.
fn detail(written: &dyn Object) -> String {
    let Some(Job { status, .. }) = written.downcast_ref() else {
        return written.meta().annotations.values().map(|value| value.as_str()).collect::<Vec<_>>().join("/");
    };
    let uncounted = status.uncounted_terminated_pods.as_ref().unwrap();
    let counts = [(status.succeeded, &uncounted.succeeded), (status.failed, &uncounted.failed)];
    let mut words =
        counts.map(|(count, uids)| uids.iter().fold(count.to_string(), |all, uid| format!("{all}+{uid}"))).to_vec();
    words.extend((!status.completed_indexes.is_empty()).then(|| format!("done={}", status.completed_indexes)));
    words.extend(status.failed_indexes.iter().filter(|text| !text.is_empty()).map(|text| format!("lost={text}")));
    words.extend(status.conditions.iter().map(|held| format!("{}:{}", held.type_, held.reason)));
    words.join(" ")
}

/// Pods have the finalizer, unless they are `free`.
fn planned(spec: &str, status: &str, pods: &[&str]) -> crate::plan::Plan {
    let member = |line: &&str| {
        let line = line.replace("index=", "batch.kubernetes.io/job-completion-index=");
        let line = line.replace("failures=", "batch.kubernetes.io/job-index-failure-count=");
        pod(&if line.contains("free") { line } else { format!("{line} finalizer={FINALIZER}") })
    };
    let job = object::<Job>("job", "", &format!("spec: {{{spec}}}, status: {{{status}}}"));
    plan(&job, &pods.iter().map(member).collect::<Vec<_>>(), &mut Setbacks::default(), now())
}

#[track_caller]
fn check(spec: &str, status: &str, pods: &[&str], expected: &str) {
    assert_eq!(describe(&planned(spec, status, pods), detail).trim_start_matches("status job "), expected);
}

#[track_caller]
fn check_pods(spec: &str, pods: &[&str], expected: &str) {
    assert_eq!(describe_without(&planned(spec, "", pods), &["status"], detail), expected);
}

#[test]
fn a_pod_is_counted_once_wherever_the_count_is_broken_off() {
    let (spec, listed) = ("completions: 2", "uncountedTerminatedPods: {succeeded: [a]}");
    check(spec, "", &["a exit=0", "b"], "0+a 0; patch a");
    check(spec, listed, &["a exit=0", "b"], "0+a 0; patch a");
    check(spec, listed, &["a exit=0 free", "b"], "1 0");
    check(spec, listed, &["b"], "1 0");
    let done = "2 0 SuccessCriteriaMet:CompletionsReached Complete:CompletionsReached; tell job Completed";
    check(spec, &format!("succeeded: 1, {listed}"), &[], done);
}

#[test]
fn parallelism_is_bounded_by_what_remains() {
    check_pods("parallelism: 3, completions: 9", &[], "create; create, create");
    check_pods("parallelism: 3, completions: 2", &["a exit=0"], "patch a; create");
    check_pods("parallelism: 3", &["a exit=0", "b"], "patch a");
    check_pods("parallelism: 1", &["a up", "b"], "patch b; delete b");
}

#[test]
fn failures_pause_the_job_until_a_success() {
    check_pods("completions: 3", &["a exit=1@9995"], "patch a; again at 10005");
    check_pods("completions: 3", &["a exit=1@9000 free", "b exit=1@9995"], "patch b; again at 10015");
    check_pods("completions: 3", &["a exit=1@9995 free", "b exit=0@9996 free"], "create");
    check_pods("", &["a deleting=9000"], "patch a; create");
    check_pods("podReplacementPolicy: Failed", &["a deleting=9000"], "");
}

#[test]
fn a_failing_job_stops_its_pods_and_fails_once_they_have_ended() {
    let failing = "failed: 2, conditions: [{type: FailureTarget, status: 'True', reason: Why}]";
    let first = "0 0+a+b FailureTarget:BackoffLimitExceeded; patch a, patch b; delete b";
    check("backoffLimit: 0", "", &["a exit=1", "b"], first);
    check("", failing, &["b deleting free"], "0 2 FailureTarget:Why");
    check("", failing, &[], "0 2 FailureTarget:Why Failed:Why; warn job Why");
    let in_place = "backoffLimit: 2, template: {spec: {restartPolicy: OnFailure}}";
    check_pods(in_place, &["a restarts=1"], "");
    check_pods(in_place, &["a restarts=2"], "patch a; delete a");
}

#[test]
fn the_deadline_runs_only_while_the_job_is_not_suspended() {
    let started = format!("startTime: '{}'", Time::from_unix(9000));
    let paused = format!("{started}, conditions: [{{type: Suspended, status: 'True'}}]");
    check("activeDeadlineSeconds: 1001", &started, &["a"], "0 0; again at 10001");
    check("activeDeadlineSeconds: 9", &started, &["a"], "0 0+a FailureTarget:DeadlineExceeded; patch a; delete a");
    let suspension = "0 0 Suspended:JobSuspended; tell job Suspended; patch a; delete a";
    check("activeDeadlineSeconds: 9, suspend: true", &started, &["a"], suspension);
    check(
        "activeDeadlineSeconds: 9",
        &paused,
        &[],
        "0 0 Suspended:JobResumed; tell job Resumed; create; again at 10009",
    );
}

#[test]
fn the_first_matching_rule_of_the_failure_policy_decides() {
    let spec = "podFailurePolicy: {rules: [
        {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: 'True'}]},
        {action: FailJob, onExitCodes: {operator: NotIn, values: [1]}}]}";
    check(spec, "", &["a exit=1"], "0 0+a; patch a; create");
    check(spec, "", &["a exit=2"], "0 0+a FailureTarget:PodFailurePolicy; patch a");
    check(spec, "", &["a exit=2 condition=DisruptionTarget"], "0 0; patch a; create");
}

#[test]
fn each_index_has_one_pod_until_it_succeeds() {
    check(INDEXED, "completedIndexes: '0'", &["a index=2 exit=0"], "2 0 done=0,2; patch a; create 1; create 3");
    check_pods(INDEXED, &["a index=0 up", "b index=0", "c index=9"], "patch b, patch c; delete b, delete c");
}

#[test]
fn an_index_hands_its_failures_from_pod_to_pod() {
    let spec = "completionMode: Indexed, completions: 2, backoffLimitPerIndex: 1";
    check(spec, "", &["a index=0 exit=1@9995"], "0 0; again at 10005");
    check(spec, "", &["a index=0 exit=1"], "0 0; create 0/1");
    check(spec, "", &["a index=0 exit=1", "b index=0 failures=1"], "0 0+a; patch a");
    check(spec, "", &["b index=0 failures=1 exit=1"], "0 0+b lost=0; patch b; create 1/0");
    let last = "1 0+b done=1 lost=0 FailureTarget:FailedIndexes; patch b";
    check(spec, "completedIndexes: '1'", &["b index=0 failures=1 exit=1"], last);
    let too_many = "0 0+b lost=0 FailureTarget:MaxFailedIndexesExceeded; patch b";
    check(&format!("maxFailedIndexes: 0, {spec}"), "", &["b index=0 failures=1 exit=1"], too_many);
}

#[test]
fn a_success_policy_ends_the_job_early_and_fails_no_pod() {
    let spec = |rule| format!("{INDEXED}, successPolicy: {{rules: [{{{rule}}}]}}");
    let (pods, met) =
        (["a index=1 exit=0", "b index=0"], "1 0 done=1 SuccessCriteriaMet:SuccessPolicy; patch a, patch b; delete b");
    check(&spec("succeededCount: 1"), "", &pods, met);
    check(&spec("succeededIndexes: '1-2', succeededCount: 1"), "", &pods, met);
    check(&spec("succeededIndexes: '1-2'"), "", &pods, "1 0 done=1; patch a; create 2");
}

#[test]
fn a_finished_job_expires() {
    let ended =
        format!("conditions: [{{type: Failed, status: 'True', lastTransitionTime: '{}'}}]", Time::from_unix(9990));
    for (seconds, status, expected) in
        [(10, &*ended, "delete job Foreground"), (11, &ended, "again at 10001"), (0, "", "")]
    {
        let job = object("job", "", &format!("spec: {{ttlSecondsAfterFinished: {seconds}}}, status: {{{status}}}"));
        assert_eq!(outline(&expiry::plan(&job, now())), expected);
    }
}
