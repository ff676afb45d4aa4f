use std::sync::Arc;

use keelson_api::apps::v1::StatefulSet;
use keelson_api::core::v1::{PersistentVolumeClaim, Pod};

use super::plan::{Seen, plan};
use crate::history::{REVISION_LABEL, Revisions, tests::revision};
use crate::testing::{describe_without, now, object, pod};

const PARALLEL: &str = "podManagementPolicy: Parallel";

/// A pod is its ordinal, its revision and more settings. The set is rolling from `old` to `new`.
fn planned(spec: &str, pods: &[&str], claims: &[Arc<PersistentVolumeClaim>], omitted: &str) -> String {
    let member = |line: &&str| {
        let (ordinal, rest) = line.split_once(' ').unwrap();
        let labels = format!("statefulset.kubernetes.io/pod-name=web-{ordinal} apps.kubernetes.io/pod-index={ordinal}");
        pod(&format!("web-{ordinal} {labels} {REVISION_LABEL}={rest}"))
    };
    let seen = Seen {
        pods: &pods.iter().map(member).collect::<Vec<_>>(),
        revisions: &Revisions { newest: revision("new", 2), older: vec![revision("old", 1)] },
        claim: &|name| claims.iter().find(|claim| claim.metadata.name == name).cloned(),
        now: now(),
    };
    let set = object::<StatefulSet>("web", "", &format!("spec: {{{spec}}}, status: {{currentRevision: old}}"));
    describe_without(&plan(&set, &seen), &[omitted], |written| {
        if let Some(StatefulSet { status, .. }) = written.downcast_ref() {
            let counts = [status.available_replicas, status.ready_replicas, status.replicas];
            return format!(
                "{counts:?} {}={} new={}",
                status.current_revision, status.current_replicas, status.updated_replicas
            );
        }
        let revision = written.downcast_ref::<Pod>().map_or("", |pod| pod.metadata.labels.text(REVISION_LABEL));
        format!("{} {revision}", written.meta().name)
    })
}

#[track_caller]
fn check(spec: &str, pods: &[&str], expected: &str) {
    assert_eq!(planned(spec, pods, &[], "status"), expected);
}

#[test]
fn pods_come_in_order_and_go_in_reverse() {
    check("replicas: 3", &[], "create web-0 new");
    check("replicas: 3", &["0 new"], "");
    check("replicas: 3", &["0 new up", "2 new up"], "create web-1 new");
    check("replicas: 3, minReadySeconds: 9", &["0 new up=9995"], "again at 10004");
    check("replicas: 3", &["0 new exit=1"], "warn web RecreatingFailedPod, delete web-0");
    check("replicas: 1", &["0 new up", "1 new up", "2 new up"], "delete web-2");
    check("replicas: 1", &["0 new", "1 new up", "2 new up"], "");
    check("replicas: 1", &["0 new up", "1 new up", "2 new up deleting"], "");
    check("replicas: 1", &["0 new up", "1 new up", "2 new"], "delete web-2");
    check("replicas: 1", &["0 new up", "1 new", "2 new"], "");
    check("replicas: 1, ordinals: {start: 5}", &["0 new up"], "create web-5 new");
}

#[test]
fn parallel_pods_wait_for_nothing_but_their_predecessor() {
    check(
        &format!("replicas: 4, {PARALLEL}"),
        &["1 new deleting"],
        "create web-0 new; create web-2 new, create web-3 new",
    );
    check(&format!("replicas: 0, {PARALLEL}"), &["0 new", "1 new"], "delete web-1, delete web-0");
}

#[test]
fn an_update_goes_down_from_the_top_to_the_partition() {
    let partitioned = "replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}";
    check("replicas: 2", &["0 old up", "1 old up"], "delete web-1");
    check(&format!("replicas: 2, {PARALLEL}"), &["0 old up", "1 new"], "");
    check(&format!("replicas: 2, {PARALLEL}"), &["0 old up", "1 old deleting"], "");
    check("replicas: 2", &["0 old up", "1 new up"], "delete web-0");
    check(partitioned, &["0 old up", "1 new up"], "");
    check(partitioned, &["1 new up"], "create web-0 old");
    check("replicas: 2, updateStrategy: {type: OnDelete}", &["0 old up", "1 old up"], "");
    check("replicas: 2, updateStrategy: {type: OnDelete}", &["1 old up"], "create web-0 new");
}

#[test]
fn the_current_revision_moves_when_all_are_updated_and_ready() {
    let report = |pods| planned("replicas: 2, minReadySeconds: 9", pods, &[], "again");
    assert_eq!(report(&["0 old up", "1 new"]), "status web [1, 1, 2] old=1 new=1");
    assert_eq!(report(&["0 new up=9999", "1 new up"]), "status web [1, 2, 2] new=2 new=2");
}

#[test]
fn claims_precede_pods_and_are_owned_as_the_policy_says() {
    let check = |replicas: u8, policy: &str, pods: &[&str], owners: Option<&str>, expected: &str| {
        let spec = format!(
            "replicas: {replicas}, volumeClaimTemplates: [{{metadata: {{name: data}}}}],
             persistentVolumeClaimRetentionPolicy: {{{policy}}}"
        );
        let claim = owners.map(|owners| object("data-web-0", &format!("ownerReferences: [{owners}]"), ""));
        assert_eq!(planned(&spec, pods, claim.as_slice(), "status"), expected);
    };
    let (up, both) = (["0 new up"], "whenDeleted: Delete, whenScaled: Delete");
    check(1, "", &[], None, "create data-web-0; create web-0 new");
    check(1, "", &[], Some(""), "create web-0 new");
    check(1, both, &[], Some("{kind: Pod, name: web-0, uid: earlier}"), "");
    check(1, both, &up, Some(""), "patch data-web-0 owners=[web!]");
    check(0, both, &up, Some("{uid: web}"), "patch data-web-0 owners=[web-0!]; delete web-0");
    check(0, "", &up, Some("{uid: web}"), "patch data-web-0 owners=[]; delete web-0");
    check(1, both, &up, Some("{uid: other, controller: true}"), "");
}
