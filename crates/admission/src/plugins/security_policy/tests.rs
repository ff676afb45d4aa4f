use keelson_api::core::v1::VolumeSource;
use keelson_api::reflect::Struct;
use keelson_api::user::User;
use serde_json::Value;

use crate::plugins::tests::{container, expect, grant, pod, run};
use crate::testing::Bench;

/// `spec` is laid over rules that allow any identity.
fn policy(name: &str, annotations: &str, spec: &str) -> String {
    let mut spec: Value =
        serde_json::from_str(&keelson_api::yaml::to_json(format!("{{{spec}}}").as_bytes()).unwrap()).unwrap();
    for field in ["seLinux", "runAsUser", "supplementalGroups", "fsGroup"] {
        spec.as_object_mut().unwrap().entry(field).or_insert(serde_json::json!({"rule": "RunAsAny"}));
    }
    format!("{{kind: PodSecurityPolicy, metadata: {{name: {name}, annotations: {{{annotations}}}}}, spec: {spec}}}\n")
}

fn bench(policies: &str, subject: &str, usable: &str) -> Bench {
    let rule =
        format!("{{verbs: [use], apiGroups: [policy], resources: [podsecuritypolicies], resourceNames: [{usable}]}}");
    Bench { user: User::authenticated("dev", &[]), ..Bench::new(&(grant(subject, &rule) + policies)) }
}

fn admit(annotations: &str, spec: &str, pod: &str) -> Result<String, String> {
    run(&bench(&policy("p", annotations, spec), "dev", "p"), "PodSecurityPolicy", None, "", pod)
}

fn secured(context: &str) -> String {
    container(&format!("securityContext: {{{context}}}"))
}

fn whole(context: &str) -> String {
    pod(&format!("securityContext: {{{context}}}, containers: [{{name: c}}]"))
}

#[test]
fn every_field_is_defaulted_and_enforced() {
    let ids = |field: &str, rule: &str| format!("{field}: {{rule: {rule}, ranges: [{{min: 5, max: 9}}]}}");
    let mounting = |path: &str, read_only: bool| {
        let mounts = format!("containers: [{{volumeMounts: [{{name: v, readOnly: {read_only}}}]}}]");
        pod(&format!("volumes: [{{name: v, hostPath: {{path: {path}}}}}], {mounts}"))
    };
    let sysctl = |name: &str| whole(&format!("sysctls: [{{name: {name}}}]"));
    let labels = "seLinux: {rule: MustRunAs, seLinuxOptions: {level: 's0:c1,c2'}}";
    let paths = "volumes: [hostPath], allowedHostPaths: [{pathPrefix: /a/, readOnly: true}, {pathPrefix: /a/b}]";
    let capabilities = "defaultAddCapabilities: [A], allowedCapabilities: [B], requiredDropCapabilities: [C]";
    let classes = "runtimeClass: {allowedRuntimeClassNames: [a], defaultRuntimeClassName: a}";
    let drivers = "volumes: ['*'], allowedCSIDrivers: [{name: a}], allowedFlexVolumes: [{driver: b}]";
    let sysctls = "allowedUnsafeSysctls: ['net.*'], forbiddenSysctls: [kernel.shm_rmid_forced]";
    for (spec, text, expected) in [
        ("", container(""), "kubernetes.io/psp:p"),
        ("", secured("privileged: true"), "!container c: privileged"),
        ("privileged: true", secured("privileged: true"), ""),
        (
            "hostNetwork: true",
            pod("hostNetwork: true, hostPID: true, hostIPC: true"),
            "!p: hostPID: is not allowed, hostIPC",
        ),
        (
            "hostPID: true, hostIPC: true",
            pod("hostNetwork: true, hostPID: true, hostIPC: true"),
            "![policy p: hostNetwork: is not allowed]",
        ),
        (
            "hostPorts: [{min: 1, max: 2}]",
            container("ports: [{hostPort: 2}, {hostPort: 3}]"),
            "!p: container c: hostPort: 3",
        ),
        (&ids("runAsUser", "MustRunAs"), container(""), "securityContext:{runAsUser:5}"),
        (&ids("runAsUser", "MustRunAs"), whole("runAsUser: 4"), "!runAsUser: [4]"),
        ("runAsUser: {rule: MustRunAs}", container(""), "!runAsUser"),
        ("runAsUser: {rule: MustRunAsNonRoot}", container(""), "runAsNonRoot:true"),
        ("runAsUser: {rule: MustRunAsNonRoot}", secured("runAsUser: 0"), "!must not be root"),
        ("runAsUser: {rule: MustRunAsNonRoot}", whole("runAsNonRoot: false"), "!must not be root"),
        (&ids("runAsGroup", "MustRunAs"), container(""), "runAsGroup:5"),
        (&ids("runAsGroup", "MayRunAs"), secured("runAsGroup: 10"), "!runAsGroup"),
        (&ids("fsGroup", "MustRunAs"), container(""), "fsGroup:5"),
        (&ids("fsGroup", "MayRunAs"), container(""), "securityContext:{}"),
        (&ids("supplementalGroups", "MustRunAs"), container(""), "supplementalGroups:[5]"),
        (&ids("supplementalGroups", "MustRunAs"), whole("supplementalGroups: [5, 1]"), "!supplementalGroups"),
        (labels, container(""), "level:s0:c1,c2"),
        (labels, secured("seLinuxOptions: {level: 's0:c2,c1'}"), ""),
        (labels, secured("seLinuxOptions: {level: s0}"), "!seLinuxOptions"),
        (capabilities, secured("capabilities: {add: [B]}"), "capabilities:{add:[A,B],drop:[C]}"),
        (capabilities, secured("capabilities: {drop: [A]}"), "capabilities:{drop:[A,C]}"),
        (capabilities, secured("capabilities: {add: [C]}"), "!C may not be added"),
        ("readOnlyRootFilesystem: true", container(""), "readOnlyRootFilesystem:true"),
        ("readOnlyRootFilesystem: true", secured("readOnlyRootFilesystem: false"), "!must be true"),
        ("allowPrivilegeEscalation: false", container(""), "allowPrivilegeEscalation:false"),
        ("allowPrivilegeEscalation: false", secured("allowPrivilegeEscalation: true"), "!allowPrivilegeEscalation"),
        ("defaultAllowPrivilegeEscalation: true", container(""), "allowPrivilegeEscalation:true"),
        ("", secured("procMount: Unmasked"), "!procMount"),
        ("allowedProcMountTypes: [Unmasked]", secured("procMount: Unmasked"), ""),
        (classes, pod(""), "runtimeClassName:a"),
        (classes, pod("runtimeClassName: b"), "!runtimeClassName"),
        (paths, mounting("/a/c", true), ""),
        (paths, mounting("/a/c", false), "!read-only"),
        (paths, mounting("/a/b/c", false), ""),
        (paths, mounting("/ab", true), "!the host path /ab"),
        (drivers, pod("volumes: [{csi: {driver: a}}, {flexVolume: {driver: b}}]"), ""),
        (drivers, pod("volumes: [{csi: {driver: b}}]"), "!the driver b"),
        (drivers, pod("volumes: [{flexVolume: {driver: a}}]"), "!the driver a"),
        ("volumes: [secret]", pod("volumes: [{projected: {sources: [{serviceAccountToken: {path: token}}]}}]"), ""),
        ("volumes: [secret]", pod("volumes: [{projected: {sources: [{configMap: {name: a}}]}}]"), "!projected volumes"),
        ("", sysctl("kernel.shm_rmid_forced"), ""),
        ("", sysctl("net.core.somaxconn"), "!sysctls"),
        (sysctls, sysctl("net.core.somaxconn"), ""),
        (sysctls, sysctl("kernel/shm_rmid_forced"), "!sysctls"),
    ] {
        expect(admit("", spec, &text), expected);
    }
}

#[test]
fn profiles_are_named_in_annotations_and_enforced_on_fields() {
    let naming = |domain: &str| {
        format!(
            "{domain}/defaultProfileName: runtime/default, {domain}/allowedProfileNames: 'runtime/default,localhost/a'"
        )
    };
    let (seccomp, app_armor) =
        (naming("seccomp.security.alpha.kubernetes.io"), naming("apparmor.security.beta.kubernetes.io"));
    let annotated = "{kind: Pod, metadata: {annotations: {seccomp.security.alpha.kubernetes.io/pod: localhost/a}}}";
    for (annotations, text, expected) in [
        ("", whole("seccompProfile: {type: RuntimeDefault}"), "!seccompProfile"),
        (
            "seccomp.security.alpha.kubernetes.io/allowedProfileNames: '*'",
            secured("seccompProfile: {type: Unconfined}"),
            "",
        ),
        (&seccomp, container(""), "seccompProfile:{type:RuntimeDefault}"),
        (&seccomp, annotated.into(), "seccompProfile:{type:Localhost,localhostProfile:a}"),
        (&seccomp, secured("seccompProfile: {type: Unconfined}"), "!container c: seccompProfile"),
        ("", secured("appArmorProfile: {type: Unconfined}"), ""),
        (&app_armor, container(""), "container.apparmor.security.beta.kubernetes.io/c:runtime/default"),
        (&app_armor, whole("appArmorProfile: {type: Unconfined}"), "!container c: appArmorProfile"),
    ] {
        expect(admit(annotations, "", &text), expected);
    }
}

#[test]
fn each_type_of_volume_needs_its_own_entry() {
    let types = Vec::from_iter(VolumeSource::default().info().fields.iter().map(|field| field.name));
    for type_ in &types {
        let others = Vec::from_iter(types.iter().copied().filter(|other| other != type_)).join(", ");
        let using = pod(&format!("volumes: [{{{type_}: {{}}}}]"));
        expect(admit("", &format!("volumes: [{}]", type_.replace("cephfs", "cephFS")), &using), "");
        let others = if *type_ == "projected" { others.replace("secret", "nfs") } else { others };
        expect(admit("", &format!("volumes: [{others}]"), &using), &format!("!{type_} volumes are not allowed"));
    }
}

#[test]
fn a_policy_that_changes_nothing_comes_first_and_then_names() {
    let fills = "readOnlyRootFilesystem: true";
    let policies = policy("a", "", fills) + &policy("b", "", fills) + &policy("c", "", "") + &policy("d", "", "");
    let own = "{kind: Pod, spec: {serviceAccountName: robot, securityContext: {}, containers: [{name: c}]}}";
    for (subject, usable, expected) in [
        ("dev", "a, b, c, d", "psp:c"),
        ("dev", "b, a", "psp:a"),
        ("system:serviceaccount:n:robot", "b", "psp:b"),
        ("other", "a, b, c, d", "!there is no policy"),
    ] {
        expect(run(&bench(&policies, subject, usable), "PodSecurityPolicy", None, "", own), expected);
    }
}

#[test]
fn an_update_is_checked_but_never_changed() {
    let bench = bench(&policy("p", "", "readOnlyRootFilesystem: true"), "dev", "p");
    let running = |metadata: &str, read_only: &str| {
        format!(
            "{{kind: Pod, metadata: {{{metadata}}}, spec: {{securityContext: {{}}, containers: [{{{read_only}}}]}}}}"
        )
    };
    let complete = "securityContext: {readOnlyRootFilesystem: true}";
    for (metadata, own, expected) in
        [("labels: {a: b}", complete, ""), ("labels: {a: b}", "", "!lacks defaults"), ("finalizers: [a/b]", "", "")]
    {
        expect(run(&bench, "PodSecurityPolicy", Some(&running("", own)), "", &running(metadata, own)), expected);
    }
}
