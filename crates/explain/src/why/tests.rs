use std::sync::Arc;

use expect_test::{Expect, expect};
use keelson_api::core::v1::Pod;
use keelson_api::{Cluster, Resource, Snapshot, Time};

use crate::{Rejection, Sight, View};

struct World {
    objects: Snapshot,
    hidden: &'static [&'static str],
    rejection: (&'static str, &'static str),
}

impl Sight for World {
    fn cluster(&self) -> &dyn Cluster {
        &self.objects
    }

    fn allows(&self, _: &str, resource: &Resource, _: &str, _: &str) -> bool {
        !self.hidden.contains(&&*resource.plural)
    }

    fn resources(&self) -> Vec<Resource> {
        Vec::new()
    }

    fn rejections(&self, _: &Arc<Pod>) -> Vec<Rejection> {
        let nodes = self
            .objects
            .0
            .iter()
            .filter(|(resource, _)| resource.kind == "Node")
            .map(|(_, node)| node.meta().name.clone());
        vec![Rejection { plugin: self.rejection.0, reason: self.rejection.1.into(), nodes: nodes.collect() }]
    }
}

/// Explains the first object.
fn check(objects: &str, hidden: &'static [&'static str], rejection: (&'static str, &'static str), expected: Expect) {
    let world = World { objects: Snapshot::parse(objects).unwrap(), hidden, rejection };
    expected.assert_eq(&super::explain(&View::new(&world, Time::from_unix(1000)), &world.objects.0[0].1).to_string());
}

fn pending(spec: &str) -> String {
    let status = "{conditions: [{type: PodScheduled, status: 'False', message: 0/9 nodes are available.}]}";
    format!("{{kind: Pod, metadata: {{name: p}}, spec: {{{spec}}}, status: {status}}}\n")
}

#[test]
fn many_nodes_are_grouped_and_what_is_free_takes_the_right_to_list_pods() {
    let node = |number| {
        format!("{{kind: Node, metadata: {{name: n{number}}}, status: {{allocatable: {{cpu: {number}00m}}}}}}\n")
    };
    let objects = pending("containers: [{resources: {requests: {cpu: 2}}}]") + &String::from_iter((1..=9).map(node));
    let rejection = ("NodeResourcesFit", "Insufficient cpu");
    check(
        &objects,
        &[],
        rejection,
        expect![[r#"
        Pod p: fits on no node
          n1, n2, n3 and 6 more: needs 2 CPU, at most 900m free
          Fix: lower the pod's cpu request, remove other pods, or add a node
    "#]],
    );
    check(
        &objects,
        &["pods"],
        rejection,
        expect![[r#"
        Pod p: fits on no node
          n1, n2, n3 and 6 more: needs 2 CPU, and less is free
          Fix: lower the pod's cpu request, remove other pods, or add a node
    "#]],
    );
    check(
        &objects,
        &["nodes"],
        rejection,
        expect![[r#"
        Pod p: fits on no node
          0/9 nodes are available.
          You may not list nodes, so they are not named.
          Fix: relax what the pod asks of a node, or ask for a node that fits
    "#]],
    );
}

#[test]
fn affinity_names_the_rule_and_passes_over_nodes_that_were_never_meant() {
    let pod = |term: &str| {
        pending(&format!(
            "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{term}]}}}}}}"
        ))
    };
    let (node, rejection) = ("{kind: Node, metadata: {name: n1, labels: {zone: c}}}", ("NodeAffinity", ""));
    check(
        &(pod("{matchExpressions: [{key: zone, operator: In, values: [a, b]}]}") + node),
        &[],
        rejection,
        expect![[r#"
            Pod p: fits on no node
              n1: has no labels that match zone in (a,b)
              Fix: label a node to match, with `kubectl label node`, or relax the pod's nodeSelector and affinity
        "#]],
    );
    check(
        &(pod("{matchFields: [{key: metadata.name, operator: In, values: [n2]}]}") + node),
        &[],
        rejection,
        expect![[r#"
            Pod p: fits on no node
              0/9 nodes are available.
              Fix: correct the node names in the pod's affinity, or add that node
        "#]],
    );
}

#[test]
fn a_secret_that_the_caller_may_not_read_is_neither_missing_nor_there() {
    let objects = "
        {kind: Pod, metadata: {name: p}, spec: {nodeName: n1, volumes: [{secret: {secretName: s, items: [{key: b}]}}]}}
        {kind: Secret, metadata: {name: s}, data: {a: ''}}";
    check(
        objects,
        &["nodes"],
        ("", ""),
        expect![[r#"
        Pod p: has not started
          Secret s: has no key b
            It has: a
            Fix: add the key, or correct its name in the pod
    "#]],
    );
    check(
        objects,
        &["nodes", "secrets"],
        ("", ""),
        expect![[r#"
        Pod p: has not started
    "#]],
    );
}

#[test]
fn a_ring_of_owners_ends_and_no_text_reaches_the_terminal() {
    let objects = r#"{kind: Service, metadata: {name: s}, spec: {type: ExternalName, externalName: "a\e[2Jb"}}"#;
    check(
        objects,
        &[],
        ("", ""),
        expect![[r#"
        Service s: is another name for a�[2Jb
    "#]],
    );
    let ring = "{kind: Pod, metadata: {name: p, uid: a, ownerReferences: [{uid: a}], finalizers: [foregroundDeletion], \
                deletionTimestamp: '2020-01-01T00:00:00Z', deletionGracePeriodSeconds: 0}}";
    let world = World { objects: Snapshot::parse(ring).unwrap(), hidden: &[], rejection: ("", "") };
    let text = super::explain(&View::new(&world, Time::now()), &world.objects.0[0].1).to_string();
    assert_eq!(text.matches("is being deleted").count(), super::DEEPEST + 2);
}

#[test]
fn a_daemon_set_that_runs_nowhere_tells_what_keeps_it_from_each_node() {
    let objects = "
        {kind: DaemonSet, metadata: {name: d}, spec: {template: {spec: {nodeSelector: {gpu: big}}}}}
        {kind: Node, metadata: {name: n1}}
        {kind: Node, metadata: {name: n2, labels: {gpu: big}}, spec: {taints: [{key: gpu, effect: NoSchedule}]}}";
    check(
        objects,
        &[],
        ("", ""),
        expect![[r#"
        DaemonSet d: wants no pods
          n2: has the taint gpu:NoSchedule
          n1: lacks label gpu=big
          Fix: if it should run there, label the node to match, or give the template a toleration
    "#]],
    );
}

#[test]
fn a_refusal_is_told_of_a_job_with_some_pods_and_of_a_cron_job_with_earlier_jobs() {
    let owned = "name: o, namespace: default, ownerReferences: [{uid: u}], creationTimestamp: '1970-01-01T00:10:00Z'";
    let refusal = "{kind: Event, metadata: {name: e, namespace: default}, involvedObject: {uid: u}, type: Warning, \
                   reason: FailedCreate, message: 'exceeded quota: q', lastTimestamp: '1970-01-01T00:15:00Z'}";
    let job =
        "{kind: Job, metadata: {name: j, namespace: default, uid: u}, spec: {parallelism: 2}, status: {active: 1}}";
    let pod = format!("{{kind: Pod, metadata: {{{owned}}}, status: {{phase: Succeeded}}}}");
    check(
        &[job, &pod, refusal].join("\n"),
        &[],
        ("", ""),
        expect![[r#"
        Job j: has no running pod
          It cannot create pods: exceeded quota: q
          Fix: ask for less, remove other pods, or raise the quota: kubectl edit -n default resourcequota/q
    "#]],
    );
    let done =
        format!("{{kind: Job, metadata: {{{owned}}}, status: {{conditions: [{{type: Complete, status: 'True'}}]}}}}");
    check(
        &[
            "{kind: CronJob, metadata: {name: c, namespace: default, uid: u}, spec: {schedule: '@daily'}}",
            &done,
            refusal,
        ]
        .join("\n"),
        &[],
        ("", ""),
        expect![[r#"
        CronJob c: runs at @daily
          It cannot create Jobs: exceeded quota: q
          Fix: ask for less, remove other pods, or raise the quota: kubectl edit -n default resourcequota/q
    "#]],
    );
}
