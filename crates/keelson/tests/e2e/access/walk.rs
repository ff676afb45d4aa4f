//! Every served resource and verb, tried by those who should get almost nothing.

use std::collections::BTreeSet;

use super::*;

/// What anybody who is authenticated may do.
const FOR_ANYBODY: &[&str] =
    &["selfsubjectaccessreviews: create", "selfsubjectreviews: create", "selfsubjectrulesreviews: create"];

/// What a node may do besides, when every object that it names belongs to another.
const FOR_NODES: &[&str] = &[
    "certificatesigningrequests: create get list watch",
    "csidrivers: get list watch",
    "events: create patch update",
    "localsubjectaccessreviews: create",
    "runtimeclasses: get list watch",
    "services: get list watch",
    "subjectaccessreviews: create",
    "tokenreviews: create",
];

struct Attempt {
    resource: String,
    verb: String,
    method: &'static str,
    path: String,
}

/// Each names the object `victim`, in the namespace `default` or that of the nodes' Leases.
fn attempts(api: &Api) -> Vec<Attempt> {
    let groups = api.get("/apis");
    let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    let mut all = Vec::new();
    for prefix in versions.map(|own| format!("/apis/{}", text(&own["groupVersion"]))).chain(["/api/v1".into()]) {
        for served in items(&api.get(&prefix)["resources"]) {
            let resource = text(&served["name"]);
            let (plural, part) = resource.split_once('/').unwrap_or((resource, ""));
            let scope = match (served["namespaced"] == true, plural) {
                (false, _) => "",
                (_, "leases") => "/namespaces/kube-node-lease",
                _ => "/namespaces/default",
            };
            let collection = format!("{prefix}{scope}/{plural}");
            let object = format!("{collection}/victim/{part}").trim_end_matches('/').to_owned();
            for verb in items(&served["verbs"]).iter().map(text) {
                let (method, path) = match verb {
                    "create" if part.is_empty() => ("POST", collection.clone()),
                    "create" => ("POST", object.clone()),
                    "get" => ("GET", object.clone()),
                    "list" => ("GET", collection.clone()),
                    "watch" => ("GET", format!("{collection}?watch=1")),
                    "update" => ("PUT", object.clone()),
                    "patch" => ("PATCH", object.clone()),
                    "delete" => ("DELETE", object.clone()),
                    "deletecollection" => ("DELETE", collection.clone()),
                    other => panic!("{resource} has the unknown verb {other}"),
                };
                all.push(Attempt { resource: resource.into(), verb: verb.into(), method, path });
            }
        }
    }
    all
}

fn granted(caller: &Api, attempts: &[Attempt]) -> BTreeSet<(String, String)> {
    let is_granted = |attempt: &&Attempt| {
        let content = if attempt.method == "PATCH" { "application/merge-patch+json" } else { JSON };
        let body = if attempt.method == "DELETE" { json!({}) } else { named("victim") };
        send(caller, attempt.method, &attempt.path, content, body.to_string()).status() != 403
    };
    attempts.iter().filter(is_granted).map(|attempt| (attempt.resource.clone(), attempt.verb.clone())).collect()
}

fn table(rows: &[&[&str]]) -> BTreeSet<(String, String)> {
    let rows = rows.concat().into_iter().map(|row| row.split_once(": ").unwrap());
    rows.flat_map(|(resource, verbs)| verbs.split(' ').map(move |verb| (resource.into(), verb.into()))).collect()
}

#[test]
fn strangers_are_refused_every_verb_on_every_resource() {
    with_cluster("api", &["--enable-admission-plugins=PodSecurityPolicy"], |cluster| {
        let api = &cluster.api;
        cluster.apply(
            "apiVersion: v1
kind: List
items:
- {apiVersion: policy/v1beta1, kind: PodSecurityPolicy, metadata: {name: victim}, spec: {volumes: ['*'], runAsUser: {rule: RunAsAny},
   seLinux: {rule: RunAsAny}, fsGroup: {rule: RunAsAny}, supplementalGroups: {rule: RunAsAny}}}
- {apiVersion: v1, kind: Node, metadata: {name: victim}}
- {apiVersion: v1, kind: Secret, metadata: {name: victim}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: victim}}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: victim, namespace: kube-node-lease}}
- {apiVersion: v1, kind: Pod, metadata: {name: victim}, spec: {nodeName: victim, serviceAccountName: victim,
   containers: [{name: a, image: a}], volumes: [{name: a, secret: {secretName: victim}}]}}
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.a.test},
   spec: {group: a.test, scope: Namespaced, names: {plural: things, kind: Thing},
          versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}",
        );
        wait_until("the custom resource", || api.call("GET", "/apis/a.test/v1", None).0 == 200);
        let attempts = attempts(api);
        assert!(attempts.len() > 550, "only {} attempts", attempts.len());
        for (who, caller, expected) in [
            ("an anonymous caller", api.connect_as(None), table(&[])),
            ("an unbound user", cluster.as_user("ann", "staff"), table(&[FOR_ANYBODY])),
            ("another node", cluster.as_user("system:node:other", "system:nodes"), table(&[FOR_ANYBODY, FOR_NODES])),
        ] {
            let granted = granted(&caller, &attempts);
            let wrong: Vec<_> = granted.symmetric_difference(&expected).collect();
            assert!(wrong.is_empty(), "for {who}, these are wrongly granted or refused: {wrong:?}");
        }
        let owner = cluster.as_user("system:node:victim", "system:nodes");
        owner.get("/api/v1/namespaces/default/secrets/victim");
        patch(&owner, "/api/v1/namespaces/default/pods/victim/status", json!({"status": {"phase": "Running"}}));
    });
}
