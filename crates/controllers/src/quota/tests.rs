use keelson_api::core::v1::{Pod, ResourceQuota};
use keelson_api::{Served, Shared};

use super::plan::{Tally, plan};
use crate::testing::{describe, now, object};

/// Each round has the seconds since the first, the `used` that the quota shows, the pods' names, and the plan.
fn check(rounds: &[(i64, &str, &str, &str)]) {
    const HARD: &str = "hard: {pods: 5, count/things.a.test: 1, a.test/unknown: 1}";
    let mut tally = Tally::default();
    for &(seconds, used, pods, expected) in rounds {
        let status = if used.is_empty() {
            String::new()
        } else {
            format!("{HARD}, used: {{pods: {used}, count/things.a.test: 0}}")
        };
        let quota = object::<ResourceQuota>("q", "", &format!("spec: {{{HARD}}}, status: {{{status}}}"));
        let pod = |name: &str| -> Shared {
            let leaving = "deletionTimestamp: '1970-01-01T02:47:00Z', deletionGracePeriodSeconds: 30";
            object::<Pod>(name, if name == "leaving" { leaving } else { "" }, "")
        };
        let listed = [(Pod::resource().clone(), pods.split_whitespace().map(pod).collect())];
        let (planned, next) = plan(&quota, &listed, &tally, now().plus_seconds(seconds));
        let used = |written: &dyn keelson_api::Object| {
            let used = written.downcast_ref::<ResourceQuota>().unwrap().status.used.values();
            used.map(ToString::to_string).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(describe(&planned, used), expected, "after {seconds} s");
        tally = next;
    }
}

#[test]
fn usage_follows_the_objects() {
    check(&[
        (0, "", "a b", "status q 0 2"),
        (0, "2", "a b", ""),
        (1, "2", "a b c", "status q 0 3"),
        (1, "3", "c", "status q 0 1"),
    ]);
}

#[test]
fn a_claim_in_flight_outlasts_a_deletion() {
    check(&[(0, "2", "a b", ""), (60, "3", "b", "status q 0 2; again at 10065"), (60, "2", "b c", "")]);
}

#[test]
fn a_claim_whose_write_failed_goes_once_the_quota_is_quiet() {
    check(&[(0, "2", "a", "again at 10005"), (4, "3", "a b", "again at 10009"), (9, "3", "a b", "status q 0 2")]);
}

#[test]
fn a_pod_that_never_goes_stops_counting() {
    check(&[(0, "1", "leaving", "again at 10051"), (51, "1", "leaving", "status q 0 0")]);
}
