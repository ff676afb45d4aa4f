use keelson_api::apps::v1::ReplicaSet;

use super::plan::{self, Failure};
use crate::testing::{DELETING, describe, now, object, outline, pods};

fn check_scale(metadata: &str, replicas: i32, own: &[&str], siblings: &[&str], expected: &str) {
    let set = object::<ReplicaSet>("web", metadata, &format!("spec: {{replicas: {replicas}}}"));
    let plan = plan::scale(&*set, &pods(own), || pods(siblings));
    let batches: Vec<usize> = plan.stages.iter().map(Vec::len).collect();
    let text = outline(&plan);
    assert_eq!(if text.starts_with("create") { format!("create {batches:?}") } else { text }, expected);
}

fn check_report(set: &str, own: &[&str], failure: Option<&'static str>, expected: &str) {
    let failure = failure.map(|reason| Failure { reason, message: "new".into() });
    let plan = plan::report(&*object::<ReplicaSet>("web", "", set), &pods(own), failure, now());
    let text = describe(&plan, |written| {
        let status = &written.downcast_ref::<ReplicaSet>().unwrap().status;
        let reasons: Vec<&str> = status.conditions.iter().map(|held| held.reason.as_str()).collect();
        format!("{}/{}/{} {}", status.available_replicas, status.ready_replicas, status.replicas, reasons.join(" "))
    });
    assert_eq!(text, expected);
}

#[test]
fn creation_starts_slowly_and_is_bounded() {
    check_scale("", 11, &["a"], &[], "create [1, 2, 4, 3]");
    check_scale("", i32::MAX, &[], &[], "create [1, 2, 4, 8, 16, 32, 64, 128, 256]");
    check_scale("", 1, &["a"], &[], "");
    check_scale(DELETING, 3, &["a"], &[], "");
}

#[test]
fn the_pod_that_is_least_far_along_goes_first() {
    for (worse, better) in [
        ("", "node=n"),
        ("phase=Pending", "phase=Unknown"),
        ("phase=Unknown", "phase=Running"),
        ("cost=9", "ready=1"),
        ("cost=-1 ready=1", "ready=2"),
        ("ready=2", "ready=1"),
        ("restarts=2", "restarts=1"),
        ("born=2", "born=1"),
    ] {
        let (worse, better) = (format!("worse {worse}"), format!("better {better}"));
        check_scale("", 1, &[&worse, &better], &[], "delete worse");
        check_scale("", 1, &[&better, &worse], &[], "delete worse");
    }
}

#[test]
fn scaling_down_evens_out_the_nodes() {
    let own = ["a1 node=a born=1", "a2 node=a born=2", "a3 node=a born=3", "b1 node=b born=4", "b2 node=b born=5"];
    check_scale("", 2, &own, &[], "delete a3, delete b2, delete a2");
    check_scale("", 1, &["a node=a born=1", "b node=b born=2"], &["old node=a"], "delete a");
}

#[test]
fn a_pod_is_available_after_min_ready_seconds() {
    let own = ["a ready=9990", "b ready=9995", "c"];
    check_report("spec: {minReadySeconds: 10}", &own, None, "status web 1/2/3; again at 10005");
    check_report("", &own, None, "status web 2/2/3");
    check_report("status: {replicas: 1, fullyLabeledReplicas: 1}", &["a"], None, "");
}

#[test]
fn a_failure_is_reported_once_and_withdrawn() {
    let failing = "status: {conditions: [{type: ReplicaFailure, status: 'True', reason: FailedCreate, message: old}]}";
    check_report("", &[], Some("FailedCreate"), "status web 0/0/0 FailedCreate");
    check_report(failing, &[], Some("FailedCreate"), "");
    check_report(failing, &[], Some("FailedDelete"), "status web 0/0/0 FailedDelete");
    check_report(failing, &[], None, "status web 0/0/0");
}
