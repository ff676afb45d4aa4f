//! Tables for the plugins that fit in one file, each run alone.

use keelson_api::core::v1::ResourceQuota;
use keelson_api::user::User;
use keelson_api::{Object, json};

use super::{PLUGINS, quota};
use crate::testing::{Bench, parse};
use crate::{Operation, Request};

/// Creates `new` in the namespace `n`, or updates `old` to it. Gives the admitted object as JSON, or the refusal.
pub(super) fn run(
    bench: &Bench,
    plugin: &str,
    old: Option<&str>,
    subresource: &str,
    new: &str,
) -> Result<String, String> {
    let plugin = (PLUGINS.iter().find(|row| row.name == plugin).unwrap().make)();
    let ((resource, mut object), old) = (parse(new), old.map(|old| parse(old).1));
    let operation = if old.is_some() { Operation::Update } else { Operation::Create };
    let request = Request { old: old.as_deref(), subresource, ..bench.request(operation, resource, "n", "a") };
    let outcome = plugin.mutate(&request, &mut *object).and_then(|()| plugin.validate(&request, &*object));
    outcome.map(|()| json::to_string(&*object)).map_err(|error| format!("{} {error}", error.code()))
}

/// `expected` is a part of the admitted object's JSON without its quotes, or `!` and a part of the refusal.
#[track_caller]
pub(super) fn expect(outcome: Result<String, String>, expected: &str) {
    let holds = match (&outcome, expected.strip_prefix('!')) {
        (Ok(object), None) => object.replace('"', "").contains(expected),
        (Err(refusal), Some(part)) => refusal.contains(part),
        _ => false,
    };
    assert!(holds, "wanted {expected}, and got {outcome:?}");
}

fn creates(plugin: &str, cluster: &str, cases: &[(String, &str)]) {
    let bench = Bench::new(cluster);
    cases.iter().for_each(|(new, expected)| expect(run(&bench, plugin, None, "", new), expected));
}

fn updates(plugin: &str, cluster: &str, cases: &[(String, String, &str)]) {
    let bench = Bench::new(cluster);
    cases.iter().for_each(|(old, new, expected)| expect(run(&bench, plugin, Some(old), "", new), expected));
}

pub(super) fn pod(spec: &str) -> String {
    format!("{{kind: Pod, spec: {{{spec}}}}}")
}

pub(super) fn container(fields: &str) -> String {
    pod(&format!("containers: [{{name: c, {fields}}}]"))
}

fn sized(resources: &str) -> String {
    container(&format!("resources: {{{resources}}}"))
}

fn claim(size: &str, class: &str, phase: &str) -> String {
    let spec = format!("{{storageClassName: {class}, resources: {{requests: {{storage: {size}}}}}}}");
    format!("{{kind: PersistentVolumeClaim, spec: {spec}, status: {{phase: {phase}}}}}")
}

#[test]
fn limit_ranges_default_and_bound() {
    let range = |item: &str| {
        format!("{{kind: LimitRange, metadata: {{namespace: 'n', name: r}}, spec: {{limits: [{{{item}}}]}}}}")
    };
    let defaults = range("type: Container, default: {cpu: 2}, defaultRequest: {cpu: 1, memory: 1Mi}");
    creates(
        "LimitRanger",
        &defaults,
        &[
            (sized(""), "resources:{limits:{cpu:2},requests:{cpu:1,memory:1Mi}}"),
            (sized("requests: {cpu: 3m}"), "set: memory request for container c; cpu limit for container c"),
            (pod("initContainers: [{name: i}]"), "cpu limit for init container i"),
        ],
    );
    creates(
        "LimitRanger",
        &range("type: Container, min: {cpu: 1}, max: {cpu: 4}, maxLimitRequestRatio: {cpu: 2}"),
        &[
            (sized("requests: {cpu: 2}, limits: {cpu: 4}"), ""),
            (
                sized("requests: {cpu: 999m}, limits: {cpu: 1}"),
                "!minimum cpu usage per Container is 1, but request is 999m",
            ),
            (sized("requests: {cpu: 4}, limits: {cpu: 5}"), "!maximum cpu usage per Container is 4, but limit is 5"),
            (sized("requests: {cpu: 1}, limits: {cpu: 3}"), "!the ratio is 3.000"),
            (sized("requests: {cpu: 1}"), "!no limit is specified"),
        ],
    );
    let two = |cpu| pod(&format!("containers: [{0}, {0}]", format_args!("{{resources: {{limits: {{cpu: {cpu}}}}}}}")));
    creates(
        "LimitRanger",
        &range("type: Pod, max: {cpu: 2}"),
        &[(two(1), ""), (two(2), "!per Pod is 2, but limit is 4")],
    );

    let storage = range("type: PersistentVolumeClaim, min: {storage: 1Gi}, max: {storage: 2Gi}");
    let [small, large] = ["1Gi", "3Gi"].map(|size| claim(size, "a", "Bound"));
    creates("LimitRanger", &storage, &[(small.clone(), ""), (claim("1Mi", "a", "Bound"), "!minimum storage")]);
    updates("LimitRanger", &storage, &[(small, large.clone(), "!maximum storage"), (large.clone(), large, "")]);

    let (bench, big) = (Bench::new(&range("type: Container, max: {cpu: 1}")), sized("limits: {cpu: 2}"));
    expect(run(&bench, "LimitRanger", Some(&big), "", &big), "");
    expect(run(&bench, "LimitRanger", Some(&big), "resize", &big), "!maximum cpu");
}

#[test]
fn a_quota_is_charged_what_a_write_adds() {
    let bench = Bench::new("");
    let check = |quota: &str, old: Option<String>, new: String, expected| {
        let quota: ResourceQuota = keelson_api::yaml::parse(&format!("{{metadata: {{name: q}}, {quota}}}")).unwrap();
        let ((resource, object), old) = (parse(&new), old.map(|old| parse(&old).1));
        let operation = if old.is_some() { Operation::Update } else { Operation::Create };
        let request = Request { old: old.as_deref(), ..bench.request(operation, resource, "n", "a") };
        let outcome = quota::claimed(&request, &*object as &dyn Object, &quota).map_err(|error| error.to_string());
        expect(outcome.map(|claimed| format!("{:?}", claimed.map(|quota| quota.status.used))), expected);
    };
    let (room, cpu) = ("status: {hard: {cpu: 3, pods: 9}, used: {cpu: 1, pods: 1}}", |cpu| {
        sized(&format!("requests: {{cpu: {cpu}}}"))
    });
    check(room, None, cpu(2), "{cpu: 3, pods: 2}");
    check(room, None, cpu(3), "!exceeded quota: q, requested: cpu=3, used: cpu=1, limited: cpu=3");
    check(room, None, sized(""), "!failed quota: q: must specify cpu for: c");
    check(room, Some(cpu(1)), cpu(3), "{cpu: 3, pods: 1}");
    check(room, Some(cpu(9)), cpu(8), "None");
    check(room, None, "{kind: Secret}".into(), "None");
    check("status: {hard: {pods: 1}}", None, cpu(1), "!status unknown for quota: q");
    check("status: {hard: {pods: 5, secrets: 0}, used: {pods: 0, secrets: 1}}", None, cpu(1), "pods: 1");
    let brief = "spec: {scopes: [Terminating]}, status: {hard: {pods: 0}, used: {pods: 0}}";
    check(brief, None, pod(""), "None");
    check(brief, Some(pod("")), pod("activeDeadlineSeconds: 1"), "!exceeded quota");
}

#[test]
fn every_new_image_is_pulled() {
    let cached = |image: &str| container(&format!("image: {image}, imagePullPolicy: Never"));
    creates(
        "AlwaysPullImages",
        "",
        &[(cached("a"), "imagePullPolicy:Always"), (pod("volumes: [{image: {}}]"), "pullPolicy:Always")],
    );
    updates(
        "AlwaysPullImages",
        "",
        &[(cached("a"), cached("a"), "Never"), (cached("a"), cached("b"), "!for b must be Always")],
    );
    let debugged = pod("ephemeralContainers: [{image: a}]");
    expect(run(&Bench::new(""), "AlwaysPullImages", Some(&pod("")), "ephemeralcontainers", &debugged), "Always");
}

#[test]
fn external_ips_can_only_go() {
    let service = |addresses: &str| format!("{{kind: Service, spec: {{externalIPs: [{addresses}]}}}}");
    creates("DenyServiceExternalIPs", "", &[(service(""), ""), (service("a"), "!403")]);
    updates(
        "DenyServiceExternalIPs",
        "",
        &[(service("a, b"), service("b"), ""), (service("a"), service("b"), "!such as b")],
    );
}

#[test]
fn a_claim_grows_if_its_class_allows() {
    let classes = "{kind: StorageClass, metadata: {name: soft}, allowVolumeExpansion: true}\n{kind: StorageClass, metadata: {name: hard}}";
    let grow = |class, phase, expected| (claim("1Gi", class, phase), claim("2Gi", class, phase), expected);
    updates(
        "PersistentVolumeClaimResize",
        classes,
        &[
            grow("soft", "Bound", ""),
            grow("soft", "Pending", "!only a bound claim"),
            grow("hard", "Bound", "!allowVolumeExpansion"),
            grow("gone", "Bound", "!allowVolumeExpansion"),
            (claim("1Gi", "hard", "Bound"), claim("1Gi", "hard", "Bound"), ""),
        ],
    );
}

fn namespace(annotations: &[(&str, &str)]) -> String {
    let entries = Vec::from_iter(
        annotations.iter().map(|(key, value)| format!("scheduler.alpha.kubernetes.io/{key}: '{value}'")),
    );
    format!("{{kind: Namespace, metadata: {{name: 'n', annotations: {{{}}}}}}}", entries.join(", "))
}

#[test]
fn placement_is_confined() {
    creates(
        "PodNodeSelector",
        &namespace(&[("node-selector", "team = red,disk=ssd")]),
        &[
            (pod("nodeSelector: {a: b, team: red}"), "nodeSelector:{a:b,disk:ssd,team:red}"),
            (pod("nodeSelector: {team: blue}"), "!conflicts"),
        ],
    );
    creates("PodNodeSelector", &namespace(&[("node-selector", "team")]), &[(pod(""), "!must be like a=b")]);
    let apart = |key: &str| {
        pod(&format!(
            "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: {key}}}]}}}}"
        ))
    };
    creates(
        "LimitPodHardAntiAffinityTopology",
        "",
        &[(apart("kubernetes.io/hostname"), ""), (apart("zone"), "!not zone")],
    );
}

#[test]
fn tolerations_follow_requests_and_the_namespace() {
    creates(
        "ExtendedResourceToleration",
        "",
        &[(
            sized("requests: {cpu: 1, a.test/gpu: 1}"),
            "tolerations:[{key:a.test/gpu,operator:Exists,effect:NoSchedule}]",
        )],
    );
    let defaults = ("defaultTolerations", r#"[{"key": "a", "value": "b"}]"#);
    let allowed = ("tolerationsWhitelist", r#"[{"key": "a", "operator": "Exists"}]"#);
    creates(
        "PodTolerationRestriction",
        &namespace(&[defaults, allowed]),
        &[
            (pod(""), "tolerations:[{key:a,value:b}]"),
            (pod("tolerations: [{key: a, operator: Exists}]"), "tolerations:[{key:a,operator:Exists}]"),
            (pod("tolerations: [{operator: Exists}]"), "!does not allow"),
        ],
    );
    creates("PodTolerationRestriction", "", &[(sized("requests: {cpu: 1}"), "memory-pressure")]);
    creates(
        "PodTolerationRestriction",
        &namespace(&[("defaultTolerations", "[")]),
        &[(pod(""), "!must be a JSON list")],
    );
}

/// A role with these rules for the user `dev` or for another subject, in the namespace `n`.
pub(super) fn grant(subject: &str, rules: &str) -> String {
    let metadata = format!("metadata: {{namespace: 'n', name: '{subject}'}}");
    let binding = format!("roleRef: {{kind: Role, name: '{subject}'}}, subjects: [{{kind: User, name: '{subject}'}}]");
    format!("{{kind: Role, {metadata}, rules: [{rules}]}}\n{{kind: RoleBinding, {metadata}, {binding}}}\n")
}

#[test]
fn owner_references_need_the_rights_that_they_confer() {
    let rules = "{verbs: [delete], apiGroups: [''], resources: [secrets]}, \
                 {verbs: [update], apiGroups: [apps, a.test], resources: [deployments/finalizers, geese/finalizers]}";
    let goose = "{kind: CustomResourceDefinition, spec: {group: a.test, scope: Namespaced, names: {kind: Goose, plural: geese}}}";
    let bench = Bench { user: User::authenticated("dev", &[]), ..Bench::new(&(grant("dev", rules) + goose)) };
    let blocked_by = |owner: &str| format!("{{{owner}, blockOwnerDeletion: true}}");
    for (kind, is_update, owner, expected) in [
        ("ConfigMap", false, "{kind: Pod}".into(), ""),
        ("ConfigMap", true, "{kind: Pod}".into(), "!may delete"),
        ("Secret", true, "{kind: Pod}".into(), ""),
        ("Secret", false, blocked_by("apiVersion: apps/v1, kind: Deployment"), ""),
        ("Secret", false, blocked_by("apiVersion: a.test/v1, kind: Goose"), ""),
        ("Secret", false, blocked_by("apiVersion: v1, kind: Pod"), "!finalizers of Pod"),
        ("Secret", false, blocked_by("apiVersion: a.test/v1, kind: Unknown"), "!finalizers of Unknown"),
    ] {
        let (old, new) =
            (format!("{{kind: {kind}}}"), format!("{{kind: {kind}, metadata: {{ownerReferences: [{owner}]}}}}"));
        expect(run(&bench, "OwnerReferencesPermissionEnforcement", is_update.then_some(&old), "", &new), expected);
    }
}

#[test]
fn the_constant_plugins_ignore_the_request() {
    creates("AlwaysAdmit", "", &[(pod(""), "")]);
    creates("AlwaysDeny", "", &[(pod(""), "!403")]);
}
