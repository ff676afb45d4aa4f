//! No test waits for the next minute: each makes a time that has just passed due.

use keelson_api::Time;

use super::support::*;

/// Minutes since 1970, as in the names of Jobs.
fn minutes_ago(minutes: i64) -> i64 {
    Time::now().unix() / 60 - minutes
}

fn hourly_at(minute: i64) -> Value {
    json!({"schedule": format!("{} * * * *", minute % 60), "timeZone": "Etc/UTC"})
}

/// Gives its path.
fn create(space: &Space, name: &str, image: &str, spec: Value) -> String {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": job(name, image, json!({}))["spec"]});
    space.create(
        "cronjobs",
        json!({"metadata": {"name": name}, "spec": merged(json!({"jobTemplate": template}), spec)}),
    );
    let last = Time::from_unix(minutes_ago(30) * 60).to_string();
    space.patch(&format!("cronjobs/{name}/status"), json!({"status": {"lastScheduleTime": last}}));
    format!("cronjobs/{name}")
}

#[track_caller]
fn await_runs(space: &Space, name: &str, minutes: &[i64]) {
    let expected: Vec<String> = minutes.iter().map(|minute| format!("{name}-{minute}")).collect();
    settles(|| space.names(&format!("jobs?labelSelector=app={name}")), expected);
}

#[test]
fn the_concurrency_policy_decides_about_a_second_run() {
    with_nodes(&["a"], |space| {
        let (first, second) = (minutes_ago(9), minutes_ago(5));
        for (policy, runs) in [("Allow", &[first, second][..]), ("Forbid", &[first]), ("Replace", &[second])] {
            let name = &policy.to_lowercase();
            let cron = create(space, name, "v1", merged(hourly_at(first), json!({"concurrencyPolicy": policy})));
            space.await_status(&cron, json!({"lastScheduleTime": Time::from_unix(first * 60).to_string()}));
            space.change_spec(&cron, hourly_at(second));
            if policy == "Forbid" {
                space.await_event(name, "JobAlreadyActive");
            }
            await_runs(space, name, runs);
            settles(|| items(&space.get(&cron)["status"]["active"]).len(), runs.len());
        }
    });
}

#[test]
fn a_run_waits_while_suspended_follows_its_zone_and_is_pruned() {
    with_nodes(&["a"], |space| {
        let (first, second) = (minutes_ago(9), minutes_ago(5));
        let suspended = create(space, "suspended", "exit-0", merged(hourly_at(first), json!({"suspend": true})));
        let (local, spec) =
            (first + 5 * 60 + 45, json!({"timeZone": "Asia/Kathmandu", "successfulJobsHistoryLimit": 1}));
        let schedule = json!({"schedule": format!("{} {} * * *", local % 60, local / 60 % 24)});
        let zoned = create(space, "zoned", "exit-0", merged(schedule, spec));
        space.await_event("zoned", "SawCompletedJob");
        await_runs(space, "zoned", &[first]);
        space.change_spec(&zoned, hourly_at(second));
        await_runs(space, "zoned", &[second]);
        assert!(space.get(&zoned)["status"]["lastSuccessfulTime"].is_string());

        await_runs(space, "suspended", &[]);
        space.change_spec(&suspended, json!({"suspend": false}));
        await_runs(space, "suspended", &[first]);
        space.kubectl("create job by-hand --from=cronjob/suspended");
        space.await_condition("jobs/by-hand", "Complete", "CompletionsReached");
    });
}
