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

fn bring_back(cluster: &Cluster, subject: &str) -> String {
    run(&mut cluster.ask(&["rollback", subject, "--to", &changes(cluster, subject)[0]["revision"].to_string()]))
}

#[test]
fn a_volume_stays_with_its_claim_and_a_deleted_pair_is_bound_again() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let common = "storageClassName: slow, accessModes: [ReadWriteOnce]";
        let volume =
            format!("{{metadata: {{name: v}}, spec: {{{common}, capacity: {{storage: 1}}, hostPath: {{path: /v}}}}}}");
        let unbound = cluster.api.create("/api/v1/persistentvolumes", yaml(&volume));
        let claim = format!("{{metadata: {{name: c}}, spec: {{{common}, resources: {{requests: {{storage: 1}}}}}}}}");
        cluster.api.create("/api/v1/namespaces/default/persistentvolumeclaims", yaml(&claim));
        let await_binding = || cluster.kubectl(&["wait", "pvc/c", "pv/v", "--for=jsonpath={.status.phase}=Bound"]);
        await_binding();
        cluster.kubectl(&["label", "pv/v", "a=b"]);
        let answer = run(&mut roll_back(cluster, "pv/v", &unbound));
        assert!(answer.contains("-    a: b") && !answer.contains("-  claimRef"), "{answer}");

        cluster.kubectl(&["delete", "pvc/c"]);
        assert!(bring_back(cluster, "pvc/c").contains("removes spec.claimRef.uid from its volume v"));
        cluster.kubectl(&["delete", "pv/v"]);
        assert!(bring_back(cluster, "pv/v").contains("kept for the next one called c"));
        await_binding();
    });
}

#[test]
fn what_has_gone_or_been_taken_meanwhile_is_given_anew() {
    with_cluster("api", &["--disable-admission-plugins=ServiceAccount"], |cluster| {
        let service = |name: &str| {
            let spec = "{type: NodePort, clusterIP: 10.43.0.80, ports: [{port: 80, nodePort: 30080}]}";
            cluster.api.create(
                "/api/v1/namespaces/default/services",
                yaml(&format!("{{metadata: {{name: {name}}}, spec: {spec}}}")),
            );
        };
        service("old");
        cluster.kubectl(&["delete", "svc/old"]);
        service("new");
        assert!(bring_back(cluster, "services.v1./old").contains("the address 10.43.0.80 and the node port 30080"));

        let mut placed = pod("placed", json!({}));
        placed["spec"]["nodeName"] = "gone".into();
        cluster.api.create("/api/v1/namespaces/default/pods", placed);
        cluster.kubectl(&["delete", "pod/placed", "--force"]);
        assert!(bring_back(cluster, "pod/placed").contains("scheduled anew"));
        assert_eq!(cluster.kubectl(&["get", "pod/placed", "-o=jsonpath={.spec.nodeName}"]), "");
    });
}
