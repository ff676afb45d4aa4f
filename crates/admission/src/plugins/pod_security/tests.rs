use keelson_api::core::v1::Pod;

use super::checks::violations;
use super::labels::{Level, Standard};
use crate::plugins::tests::{container, expect, pod, run};
use crate::testing::{Bench, parse};

fn broken(level: Level, pinned: Option<u32>, text: &str) -> String {
    let object = parse(text).1;
    let Pod { metadata, spec, .. } = object.downcast_ref().unwrap();
    let found = violations(Standard { level, pinned }, &metadata.annotations, spec);
    found.into_iter().map(|(rule, _)| rule).collect::<Vec<_>>().join(", ")
}

fn secured(context: &str) -> String {
    container(&format!("securityContext: {{{context}}}"))
}

#[test]
fn baseline_refuses_known_ways_out() {
    let annotated = |entry: &str| format!("{{kind: Pod, metadata: {{annotations: {{{entry}}}}}}}");
    let sysctl = pod("securityContext: {sysctls: [{name: net.ipv4.tcp_rmem}]}");
    let old_seccomp = annotated("seccomp.security.alpha.kubernetes.io/pod: unconfined");
    for (text, pinned, expected) in [
        (container(""), None, ""),
        (pod("hostPID: true, hostIPC: true"), None, "host namespaces"),
        (pod("volumes: [{hostPath: {}}, {nfs: {}}]"), None, "hostPath volumes"),
        (pod("ephemeralContainers: [{securityContext: {privileged: true}}]"), None, "privileged"),
        (pod("initContainers: [{ports: [{hostPort: 1}]}]"), None, "hostPort"),
        (secured("capabilities: {add: [KILL]}"), None, ""),
        (secured("capabilities: {add: [NET_RAW]}"), None, "non-default capabilities"),
        (secured("procMount: Unmasked"), None, "procMount"),
        (secured("windowsOptions: {hostProcess: true}"), None, "hostProcess"),
        (secured("appArmorProfile: {type: Unconfined}"), None, "forbidden AppArmor profile"),
        (annotated("container.apparmor.security.beta.kubernetes.io/c: unconfined"), None, "forbidden AppArmor profile"),
        (secured("seLinuxOptions: {role: a}"), None, "seLinuxOptions"),
        (secured("seLinuxOptions: {type: container_engine_t}"), Some(31), ""),
        (secured("seLinuxOptions: {type: container_engine_t}"), Some(30), "seLinuxOptions"),
        (secured("seccompProfile: {type: Unconfined}"), Some(19), "seccompProfile"),
        (old_seccomp.clone(), Some(18), "seccompProfile"),
        (old_seccomp, Some(19), ""),
        (sysctl.clone(), Some(31), "forbidden sysctls"),
        (sysctl, Some(32), ""),
        (container("lifecycle: {preStop: {httpGet: {host: a}}}"), Some(99), "probe or lifecycle host"),
        (container("startupProbe: {tcpSocket: {host: a}}"), Some(33), ""),
    ] {
        assert_eq!(broken(Level::Baseline, pinned, &text), expected, "{text} {pinned:?}");
        assert_eq!(broken(Level::Privileged, pinned, &text), "");
    }
}

#[test]
fn restricted_asks_for_more_with_each_version() {
    let hardened = |of_pod: &str, add: &str, own: &str| {
        let own = format!("allowPrivilegeEscalation: false, capabilities: {{drop: [ALL], add: [{add}]}}, {own}");
        let whole = "securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}";
        pod(&format!("{whole}, containers: [{{securityContext: {{{own}}}}}], {of_pod}"))
    };
    let windows = pod("os: {name: windows}, securityContext: {runAsNonRoot: true}, containers: [{}]");
    for (text, pinned, expected) in [
        (hardened("volumes: [{csi: {}}]", "NET_BIND_SERVICE", ""), None, ""),
        (hardened("volumes: [{nfs: {}}]", "", ""), None, "restricted volume types"),
        (hardened("", "KILL", ""), None, "unrestricted capabilities"),
        (hardened("", "", "runAsNonRoot: false"), None, "runAsNonRoot != true"),
        (hardened("", "", "runAsUser: 0"), Some(23), "runAsUser=0"),
        (hardened("", "", "runAsUser: 0"), Some(22), ""),
        (container(""), Some(7), "runAsNonRoot != true"),
        (container(""), Some(19), "allowPrivilegeEscalation != false, runAsNonRoot != true, seccompProfile"),
        (windows.clone(), Some(24), "allowPrivilegeEscalation != false, unrestricted capabilities, seccompProfile"),
        (windows, None, ""),
    ] {
        assert_eq!(broken(Level::Restricted, pinned, &text), expected, "{text} {pinned:?}");
    }
}

fn namespace(labels: &str) -> String {
    let labels =
        Vec::from_iter(labels.split_terminator(", ").map(|label| format!("pod-security.kubernetes.io/{label}")));
    format!("{{kind: Namespace, metadata: {{name: 'n', labels: {{{}}}}}}}", labels.join(", "))
}

#[test]
fn each_mode_acts_in_its_own_way() {
    let (bad, job) =
        (pod("hostPID: true"), "{kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {hostPID: true}}}}}}");
    for (labels, text, expected, warns, audits) in [
        (
            "enforce: baseline",
            &*bad,
            r#"!violates PodSecurity "baseline:latest": host namespaces (hostPID=true)"#,
            false,
            false,
        ),
        ("enforce: nonsense, enforce-version: v1.9", &bad, "!restricted:v1.9", false, false),
        ("warn: baseline", &bad, "", true, false),
        ("audit: baseline", &bad, "", false, true),
        ("enforce: baseline", job, "", true, false),
        ("enforce: baseline, warn: privileged", job, "", false, false),
    ] {
        let bench = Bench::new(&namespace(labels));
        expect(run(&bench, "PodSecurity", None, "", text), expected);
        let audited = bench.notes.take_annotations().contains_key("pod-security.kubernetes.io/audit-violations");
        assert_eq!((!bench.notes.take_warnings().is_empty(), audited), (warns, audits), "{labels} {text}");
    }
}

#[test]
fn a_running_pod_is_checked_again_only_for_a_new_image() {
    let bench = Bench::new(&namespace("enforce: baseline"));
    let running = |rest: &str| pod(&format!("hostPID: true, {rest}"));
    for (subresource, new, expected) in [
        ("", "activeDeadlineSeconds: 1, containers: [{image: a}]", ""),
        ("", "containers: [{image: b}]", "!hostPID"),
        ("ephemeralcontainers", "containers: [{image: a}], ephemeralContainers: [{image: a}]", "!hostPID"),
    ] {
        expect(
            run(&bench, "PodSecurity", Some(&running("containers: [{image: a}]")), subresource, &running(new)),
            expected,
        );
    }
}

#[test]
fn labels_are_checked_and_tried_on_existing_pods() {
    let held = |name| format!("{{kind: Pod, metadata: {{namespace: 'n', name: {name}}}, spec: {{hostPID: true}}}}\n");
    let bench = Bench::new(&String::from_iter(["a", "b", "c"].map(held)));
    for (old, new, expected, warning) in [
        ("", "warn: strict", "!422", None),
        ("", "audit-version: v1.01", "!audit-version", None),
        ("warn: strict", "warn: strict, audit: baseline", "", None),
        ("", "enforce: baseline", "", Some("a (and 2 other pods): host namespaces")),
        ("enforce: restricted", "enforce: baseline", "", None),
    ] {
        expect(run(&bench, "PodSecurity", Some(&namespace(old)), "", &namespace(new)), expected);
        assert_eq!(bench.notes.take_warnings().pop().as_deref(), warning, "{new}");
    }
}
