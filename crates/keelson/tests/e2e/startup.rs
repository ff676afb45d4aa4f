//! The settings of `keelson up`, and what it says when it cannot start.

use std::os::unix::fs::PermissionsExt;
use std::{fs, net::TcpListener};

use keelson_testbed::{in_host, wait_until};
use tempfile::TempDir;

use crate::harness::{CONTROL_PLANE, Cluster, keelson, refusal};

#[test]
fn a_new_cluster_has_its_built_in_objects_and_private_files() {
    in_host(|| {
        let cluster = Cluster::start("api", &["--service-cluster-ip-range=10.9.0.0/24", "--tls-san=api.example"]);
        let names =
            cluster.kubectl(&["get", "namespaces", "-o=jsonpath={..metadata.name}", "--tls-server-name=api.example"]);
        assert_eq!(names, "default kube-node-lease kube-public kube-system");
        for file in ["kubeconfig", "state.db", "keys/ca.pem", "keys/tokens.pem"] {
            assert_eq!(fs::metadata(cluster.data_dir().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
        }

        let service = "/api/v1/namespaces/default/services/kubernetes";
        cluster.api.must("DELETE", service, None);
        wait_until("the Service to come back", || {
            cluster.api.call("GET", service, None).1["spec"]["clusterIP"] == "10.9.0.1"
        });
    });
}

#[test]
fn each_obstacle_gets_one_message_with_a_remedy() {
    in_host(|| {
        let (folder, _taken) = (TempDir::new().unwrap(), TcpListener::bind("0.0.0.0:6443").unwrap());
        let files = [
            ("bad.yaml", "a: 1\nb: [\n"),
            ("typo.yaml", "# note\r\n---\r\napiVersion: v1\r\nkind: Secret\r\ndat: {}"),
            (
                "list.yaml",
                "kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: a}}\n- apiVersion: v1\n  kind: Pod\n  spec:\n    priority: high",
            ),
            ("listen.yaml", "\nroles: api\nlisten: 7"),
        ];
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        for (flag, expected) in [
            ("--log-level=info", "stop the program that has the port, or choose another with --listen"),
            ("--cluster-cidr=10.43.0.0/20", "overlaps --service-cluster-ip-range"),
            ("--cluster-cidr=10.42.0.1/16", "write 10.42.0.0/16"),
            ("--feature-gates=DryRunn=true", "DryRun"),
            ("--disable-admission-plugins=Nothing", "there is no admission plugin Nothing"),
            ("--apply=missing.yaml", "cannot apply missing.yaml"),
            ("--apply=bad.yaml", "line 2"),
            ("--apply=typo.yaml", r#"typo.yaml: line 5: unknown field "dat""#),
            ("--apply=list.yaml", "list.yaml: line 7: "),
            ("--config=typo.yaml", r#"line 3: "apiVersion" is not a flag"#),
            ("--config=listen.yaml", "listen.yaml: line 3: invalid value '7'"),
        ] {
            let said = refusal(keelson().current_dir(&folder).args(["up", "--roles=api", "--data-dir=data", flag]));
            assert!(said.contains(expected) && said.lines().count() == 1, "{flag}: {said}");
        }
    });
}

#[test]
fn manifests_and_settings_are_read_however_they_were_saved() {
    in_host(|| {
        let folder = TempDir::new().unwrap();
        let save = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, format!("\u{feff}# saved on Windows\n---\n{text}\n---\n").replace('\n', "\r\n")).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let pod = "{apiVersion: v1, kind: Pod, metadata: {name: early, namespace: shop}, spec: {containers: [{name: a, image: b}]}}";
        save(
            "objects/1.yaml",
            &format!("{pod}\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: Not_Valid}}}}"),
        );
        save("objects/inner/2.yml", "{kind: List, items: [{apiVersion: v1, kind: Namespace, metadata: {name: shop}}]}");
        save("objects/0.yaml", "{apiVersion: example.com/v1, kind: Hat, metadata: {name: top}}");
        let versions = "[{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]";
        let definition =
            format!("{{group: example.com, scope: Cluster, names: {{kind: Hat, plural: hats}}, versions: {versions}}}");
        let head =
            "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: hats.example.com}";
        save("objects/3.yaml", &format!("{head}\nspec: {definition}"));
        save("objects/notes.txt", "not: [a manifest");
        let objects = folder.path().join("objects");
        let config = save("config.yaml", &format!("apply: [{objects:?}]\nlisten: 0.0.0.0:7001\nroles: api"));

        let cluster = Cluster::start(CONTROL_PLANE, &["--config", &config]);
        wait_until("the summary", || cluster.log().contains("applied 4 of 5 objects"));
        assert!(
            cluster.log().contains("cannot apply ConfigMap default/Not_Valid from")
                && cluster.log().contains("1.yaml, line 5: ")
        );
        assert_eq!(cluster.kubectl(&["get", "hats", "-o=name"]), "hat.example.com/top\n");
        assert!(cluster.log().contains("https://127.0.0.1:7001"));
        assert_eq!(cluster.kubectl(&["get", "pods", "-n=shop", "-o=name"]), "pod/early\n");
    });
}
