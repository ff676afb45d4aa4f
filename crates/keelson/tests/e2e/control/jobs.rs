use super::support::*;

const JOB: &str = "jobs/work";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn indexed(completions: u8, more: Value) -> Value {
    job(
        "work",
        MANUAL,
        merged(json!({"completionMode": "Indexed", "completions": completions, "parallelism": completions}), more),
    )
}

/// Ends the pod that has this index, or any pod if that is empty, once there is one.
#[track_caller]
fn end(space: &Space, index: &str, exit_code: i32) {
    let is_it =
        |pod: &Value| pod["status"]["phase"] == "Pending" && text(&pod["metadata"]["annotations"][INDEX]) == index;
    space.end_pod(name(&wait_for("the Job's next pod", || space.pods().into_iter().find(is_it))), exit_code);
}

/// Then deletes the Job, whose pods must go with it.
#[track_caller]
fn await_end(space: &Space, type_: &str, reason: &str, status: Value) {
    space.await_condition(JOB, type_, reason);
    let held = space.get(JOB)["status"].take();
    assert!(includes(&held, &status), "{held}");
    space.delete(JOB, "Foreground");
    wait_until("the Job to go", || !space.exists(JOB));
    assert_eq!(space.names("pods"), [""; 0]);
}

#[test]
fn every_pod_is_counted_though_it_is_deleted_and_the_job_then_expires() {
    with_nodes(&["a"], |space| {
        space.create("jobs", job("work", MANUAL, json!({"completions": 3, "parallelism": 2})));
        space.await_status(JOB, json!({"active": 2}));
        for exit_code in [1, 0, 0, 0] {
            end(space, "", exit_code);
            space.delete("pods?fieldSelector=status.phase!=Pending", "Background");
        }
        space.kubectl("wait --for=condition=Complete --timeout=60s job/work");
        space.await_status(JOB, json!({"succeeded": 3, "failed": 1, "active": 0}));
        space.await_event("work", "Completed");
        assert!(space.kubectl("get job work").contains("3/3"));
        space.change_spec(JOB, json!({"ttlSecondsAfterFinished": 1}));
        wait_until("the Job to expire", || !space.exists(JOB));
    });
}

#[test]
fn a_job_fails_by_its_limit_its_restarts_or_its_deadline() {
    with_nodes(&["a"], |space| {
        space.create("jobs", job("work", "exit-1", json!({"backoffLimit": 2})));
        await_end(space, "Failed", "BackoffLimitExceeded", json!({"failed": 3}));
        space.create("jobs", job("work", "v1", json!({"activeDeadlineSeconds": 2})));
        await_end(space, "Failed", "DeadlineExceeded", json!({"active": 0}));

        for (restarts, type_, reason) in [(1, "Complete", "CompletionsReached"), (2, "Failed", "BackoffLimitExceeded")]
        {
            space.create(
                "jobs",
                job("work", "v1", json!({"backoffLimit": 2, "template": {"spec": {"restartPolicy": "OnFailure"}}})),
            );
            space.await_status(JOB, json!({"ready": 1}));
            let pod = space.names("pods").remove(0);
            let restarted = json!({"containerStatuses": [{"name": "app", "restartCount": restarts}]});
            space.patch(&format!("pods/{pod}/status"), json!({"status": restarted}));
            if type_ == "Complete" {
                space.end_pod(&pod, 0);
            }
            await_end(space, type_, reason, json!({"failed": restarts - 1}));
        }
    });
}

#[test]
fn the_failure_policy_ends_a_job_early_or_excuses_an_eviction() {
    with_nodes(&["a"], |space| {
        let rules = json!([
            {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
            {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
        ]);
        space.create("jobs", job("work", "exit-42", json!({"podFailurePolicy": {"rules": rules}})));
        await_end(space, "Failed", "PodFailurePolicy", json!({"failed": 1}));

        space.create("jobs", job("work", MANUAL, json!({"backoffLimit": 0, "podFailurePolicy": {"rules": rules}})));
        let pod = wait_for("a pod", || space.names("pods").pop());
        space.await_binding(&pod);
        space.create(
            &format!("pods/{pod}/eviction"),
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}),
        );
        end(space, "", 0);
        await_end(space, "Complete", "CompletionsReached", json!({"succeeded": 1, "failed": 0}));
    });
}

#[test]
fn each_index_has_its_own_host_name_and_its_own_limit() {
    with_nodes(&["a"], |space| {
        let rules = json!([{"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [42]}}]);
        space.create("jobs", indexed(3, json!({"backoffLimitPerIndex": 1, "podFailurePolicy": {"rules": rules}})));
        space.await_pods(|pod| text(&pod["spec"]["hostname"]).into(), "work-0 work-1 work-2");
        assert_eq!(space.pods()[0]["spec"]["containers"][0]["env"][0]["name"], "JOB_COMPLETION_INDEX");
        for (index, exit_code) in [("0", 1), ("0", 1), ("1", 1), ("1", 0), ("2", 42)] {
            end(space, index, exit_code);
        }
        await_end(
            space,
            "Failed",
            "FailedIndexes",
            json!({"completedIndexes": "1", "failedIndexes": "0,2", "failed": 4}),
        );

        space.create("jobs", indexed(2, json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 0})));
        end(space, "1", 1);
        await_end(space, "Failed", "MaxFailedIndexesExceeded", json!({"succeeded": 0}));
    });
}

#[test]
fn a_success_policy_completes_a_job_whose_other_indexes_still_run() {
    with_nodes(&["a"], |space| {
        for (rule, indexes) in [
            (json!({"succeededCount": 2}), "0,1"),
            (json!({"succeededCount": 1}), "1"),
            (json!({"succeededIndexes": "0"}), "0"),
        ] {
            space.create("jobs", indexed(2, json!({"successPolicy": {"rules": [rule]}})));
            indexes.split(',').for_each(|index| end(space, index, 0));
            await_end(
                space,
                "Complete",
                "SuccessPolicy",
                json!({"completedIndexes": indexes, "failed": 0, "active": 0}),
            );
        }
    });
}

#[test]
fn a_job_is_suspended_and_adopts_and_releases_pods() {
    with_nodes(&["a"], |space| {
        space.create("jobs", job("work", "v1", json!({"suspend": true})));
        space.await_condition(JOB, "Suspended", "JobSuspended");
        space.change_spec(JOB, json!({"suspend": false}));
        space.await_status(JOB, json!({"ready": 1}));
        space.change_spec(JOB, json!({"suspend": true}));
        settles(|| space.names("pods").len(), 0);
        space.change_spec(JOB, json!({"suspend": false}));
        space.await_status(JOB, json!({"ready": 1, "failed": 0}));

        let pod = format!("pods/{}", space.names("pods")[0]);
        let owner = || space.get(&pod)["metadata"]["ownerReferences"][0]["name"].clone();
        space.patch(&pod, json!({"metadata": {"ownerReferences": null}}));
        settles(owner, "work");
        space.patch(&pod, json!({"metadata": {"labels": null}}));
        settles(owner, Value::Null);
        settles(|| space.get(&pod)["metadata"]["finalizers"].take(), Value::Null);
    });
}
