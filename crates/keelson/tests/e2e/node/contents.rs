//! Every source of variables and files, in each of its forms.

use super::*;

fn add_sources(node: &Node) {
    node.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: map}, data: {plain: one}, binaryData: {bytes: /wA=}}",
    );
    node.apply("{apiVersion: v1, kind: Secret, metadata: {name: secret}, stringData: {hush: two}}");
    node.apply(
        "{apiVersion: v1, kind: Secret, metadata: {name: secret, namespace: kube-public}, stringData: {hush: other}}",
    );
}

#[test]
fn variables_come_from_every_source() {
    with_node(&[], |node| {
        add_sources(node);
        node.kubectl(&["create", "service", "clusterip", "db", "--tcp=5432"]);
        let field =
            |name: &str, path: &str| format!("{{name: {name}, valueFrom: {{fieldRef: {{fieldPath: {path}}}}}}}");
        let amount = |name: &str, resource: &str, divisor: &str| {
            format!("{{name: {name}, valueFrom: {{resourceFieldRef: {{resource: {resource}, divisor: {divisor}}}}}}}")
        };
        let env = [
            "{name: KEY, valueFrom: {configMapKeyRef: {name: map, key: plain}}}".into(),
            "{name: ABSENT, valueFrom: {secretKeyRef: {name: none, key: a, optional: true}}}".into(),
            "{name: JOINED, value: $(KEY)+$(hush)}".into(),
            field("NAME", "metadata.name"),
            field("UID", "metadata.uid"),
            field("IP", "status.podIP"),
            field("HOSTS", "status.hostIPs"),
            amount("CPU", "requests.cpu", "1m"),
            amount("MEMORY", "limits.memory", "1Mi"),
            amount("ALL_CPUS", "limits.cpu", "1"),
        ];
        let more = format!(
            "env: [{}], envFrom: [{{configMapRef: {{name: map}}, prefix: 1.of-}}, {{secretRef: {{name: secret}}}}],
             resources: {{requests: {{cpu: 250m}}, limits: {{memory: 64Mi}}}}, command: [env]",
            env.join(", ")
        );
        let (output, pod) = (node.output("p", container("app", "", &more), ""), node.pod("p"));
        let cpus = node.api.get(NODE)["status"]["allocatable"]["cpu"].take();
        let known = [
            ("UID", &pod["metadata"]["uid"]),
            ("IP", &pod["status"]["podIP"]),
            ("HOSTS", &pod["status"]["hostIP"]),
            ("ALL_CPUS", &cpus),
        ];
        let fixed = [
            "KEY=one",
            "JOINED=one+two",
            "1.of-plain=one",
            "hush=two",
            "NAME=p",
            "CPU=250",
            "MEMORY=64",
            "DB_SERVICE_PORT=5432",
        ];
        for line in known
            .iter()
            .map(|(name, value)| format!("{name}={}", value.as_str().unwrap()))
            .chain(fixed.map(String::from))
        {
            assert!(output.lines().any(|own| own == line), "{line} is not in\n{output}");
        }
        assert!(!output.contains("ABSENT") && pod["status"]["qosClass"] == "Burstable");
    });
}

#[test]
fn files_have_their_content_names_and_modes_alone_or_projected() {
    with_node(&[], |node| {
        add_sources(node);
        let map = "name: map, items: [{key: plain, path: in/plain, mode: 0454}, {key: bytes, path: bytes}]";
        let own = "items: [{path: name, mode: 0454, fieldRef: {fieldPath: metadata.name}},
            {path: memory, resourceFieldRef: {containerName: app, resource: limits.memory, divisor: 1Mi}}]";
        let spec = format!(
            "securityContext: {{runAsUser: 1000}}, volumes: [{{name: map, configMap: {{{map}, defaultMode: 0444}}}},
             {{name: secret, secret: {{secretName: secret, defaultMode: 0444}}}}, {{name: own, downwardAPI: {{{own}, defaultMode: 0444}}}},
             {{name: all, projected: {{defaultMode: 0444, sources: [{{configMap: {{{map}}}}}, {{secret: {{name: secret}}}}, {{downwardAPI: {{{own}}}}}]}}}}]"
        );
        let mounts = "resources: {limits: {memory: 64Mi}}, volumeMounts: [{name: map, mountPath: /map}, {name: secret, mountPath: /secret},
            {name: own, mountPath: /own}, {name: all, mountPath: /all}, {name: secret, mountPath: /again},
            {name: all, mountPath: /etc/group, subPath: hush}, {name: own, mountPath: /part, subPath: name}]";
        node.run("p", &idle(mounts), &spec);
        for (files, expected) in [
            ("/map/in/plain /all/in/plain", "454 one"),
            ("/secret/hush /all/hush /again/hush /etc/group", "444 two"),
            ("/own/name /all/name /part", "454 p"),
            ("/own/memory /all/memory", "444 64"),
        ] {
            let found =
                node.exec("p", &format!("for file in {files}; do echo $(stat -Lc %a $file) $(cat $file); done | uniq"));
            assert_eq!(found.trim(), expected, "{files}");
        }
        assert_eq!(node.exec("p", "cat /map/bytes /all/bytes | xxd -p"), "ff00ff00\n");
    });
}

#[test]
fn optional_sources_come_and_go_while_the_pod_runs() {
    with_node(&[], |node| {
        let volumes = "volumes: [{name: map, configMap: {name: map, optional: true}}, {name: secret, secret: {secretName: secret, optional: true}},
            {name: all, projected: {sources: [{configMap: {name: map, optional: true}}, {secret: {name: secret, optional: true}},
                                              {downwardAPI: {items: [{path: notes, fieldRef: {fieldPath: metadata.annotations}}]}}]}}]";
        let mounts = "volumeMounts: [{name: map, mountPath: /v/map}, {name: secret, mountPath: /v/secret}, {name: all, mountPath: /v/all}]";
        node.run("p", &idle(mounts), volumes);
        let shows = |expected: &str| {
            wait_until(expected, || {
                node.exec("p", "cat /v/*/plain /v/*/hush /v/all/notes 2>/dev/null; true") == expected
            })
        };
        add_sources(node);
        shows("oneonetwotwo");
        node.kubectl(&["delete", "configmap/map", "secret/secret"]);
        node.kubectl(&["annotate", "pod", "p", "a=b"]);
        shows("a=\"b\"");
    });
}

#[test]
fn scratch_folders_are_open_to_every_user_and_container() {
    with_node(&[], |node| {
        let mounts = "volumeMounts: [{name: disk, mountPath: /disk}, {name: memory, mountPath: /memory}]";
        let script = "for mode in 644 666 777; do for at in disk memory; do echo $mode >/$at/$mode; chmod $mode /$at/$mode; done; done";
        let writer = container("writer", script, &format!("{mounts}, securityContext: {{runAsUser: 1000}}"));
        let spec = format!(
            "initContainers: [{writer}], volumes: [{{name: disk, emptyDir: {{}}}}, {{name: memory, emptyDir: {{medium: Memory}}}}]"
        );
        let output = node.output(
            "p",
            container(
                "app",
                "echo $(stat -c %a /disk /disk/* /memory /memory/*) $(stat -fc %T /memory) $(cat /disk/*)",
                mounts,
            ),
            &spec,
        );
        assert_eq!(output, "777 644 666 777 1777 644 666 777 tmpfs 644 666 777\n");
    });
}

#[test]
fn a_sub_path_that_cannot_be_expanded_waits_until_it_can() {
    with_node(&[], |node| {
        let env = r#"env: [{name: PART, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['part']"}}}]"#;
        let mounts = "volumeMounts: [{name: v, mountPath: /all}, {name: v, mountPath: /part, subPathExpr: $(PART)}]";
        node.create("p", &idle(&format!("{env}, {mounts}")), "volumes: [{name: v, emptyDir: {}}]");
        let mut message = node.held_up("p", "CreateContainerConfigError");
        for part in ["/absolute", "../up"] {
            node.kubectl(&["annotate", "--overwrite", "pod", "p", &format!("part={part}")]);
            message = wait_for(part, || {
                Some(node.held_up("p", "CreateContainerConfigError"))
                    .filter(|new| *new != message && new.contains(part))
            });
        }
        node.kubectl(&["annotate", "--overwrite", "pod", "p", "part=a/b"]);
        node.wait("p", is_ready);
        assert_eq!(node.exec("p", "echo kept >/part/f; cat /all/a/b/f"), "kept\n");
    });
}
