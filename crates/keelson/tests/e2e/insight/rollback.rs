//! `keelson rollback`.

use std::process::Command;

use super::*;

fn roll_back(cluster: &Cluster, subject: &str, to: &Value) -> Command {
    cluster.ask(&["rollback", subject, "--to", &revision(to).to_string()])
}

#[test]
fn a_preview_changes_nothing_and_the_rollback_is_a_change_like_any_other() {
    with_cluster("api", &[], |cluster| {
        let red = cluster.api.create(CONFIG_MAPS, settings("red"));
        let blue = patch(&cluster.api, SETTINGS, yaml("data: {colour: blue, size: large}"));
        let preview = run(roll_back(cluster, "cm/settings", &red).arg("--dry-run"));
        assert!(preview.contains("-  size: large") && preview.contains("+  colour: red"), "{preview}");
        assert_eq!(cluster.api.get(SETTINGS), blue);

        assert!(run(&mut roll_back(cluster, "cm/settings", &red)).contains("is now as it was"));
        assert_eq!(cluster.api.get(SETTINGS)["data"], red["data"]);
        assert!(run(&mut roll_back(cluster, "cm/settings", &red)).contains("is already as it was"));
        assert_eq!(actions(&changes(cluster, "cm/settings")), ["changed", "changed", "created"]);
        assert!(refusal(&mut cluster.ask(&["rollback", "cm/settings", "--to=1"])).contains("has no revision 1"));
    });
}

#[test]
fn deleted_objects_of_any_kind_come_back() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        cluster.apply(
            "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: boats.example.com},
              spec: {group: example.com, scope: Cluster, names: {kind: Boat, plural: boats}, versions: [{name: v1,
              served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}",
        );
        cluster.kubectl(&["wait", "crd/boats.example.com", "--for=condition=Established"]);
        cluster.apply("{apiVersion: example.com/v1, kind: Boat, metadata: {name: web}, spec: {masts: 2}}");
        cluster.kubectl(&["create", "deployment", "web", "--image=a", "--replicas=2"]);
        cluster.kubectl(&["expose", "deploy/web", "--port=80"]);
        cluster.kubectl(&["create", "job", "web", "--image=a"]);
        cluster.kubectl(&["create", "secret", "generic", "web", "--from-literal=a=b"]);
        cluster.kubectl(&["run", "web", "--image=a"]);
        for (subject, field) in [
            ("boat/web", "{.spec}"),
            ("deploy/web", "{.spec}"),
            ("svc/web", "{.spec}"),
            ("job/web", "{.spec.template.spec}"),
            ("secret/web", "{.data}"),
            ("pod/web", "{.spec}"),
        ] {
            let read = || cluster.kubectl(&["get", subject, "-o", &format!("jsonpath={field}")]);
            let before = read();
            cluster.kubectl(&["delete", subject]);
            let deletion = changes(cluster, subject)[0]["revision"].to_string();
            assert!(run(&mut cluster.ask(&["rollback", subject, "--to", &deletion])).contains("has been made anew"));
            assert_eq!(read(), before, "{subject}");
        }
        wait_until("its pods", || cluster.api.get(&format!("{DEPLOYMENTS}/web"))["status"]["replicas"] == 2);
    });
}

#[test]
fn admission_and_validation_have_their_say() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let mut bold = pod("bold", json!({}));
        bold["spec"]["hostPID"] = true.into();
        let bold = cluster.api.create("/api/v1/namespaces/default/pods", bold);
        cluster.kubectl(&["delete", "pod/bold"]);
        cluster.kubectl(&["label", "namespace", "default", "pod-security.kubernetes.io/enforce=baseline"]);
        for flags in [&["--dry-run"][..], &[]] {
            assert!(refusal(roll_back(cluster, "pod/bold", &bold).args(flags)).contains("violates PodSecurity"));
        }

        let red = cluster.api.create(CONFIG_MAPS, settings("red"));
        patch(&cluster.api, SETTINGS, yaml("{data: {colour: blue}, immutable: true}"));
        assert!(refusal(&mut roll_back(cluster, "cm/settings", &red)).contains("immutable"));
    });
}
