//! The life of a Helm release.

use std::fs;

use keelson_testbed::run;
use tempfile::TempDir;

use super::*;
use crate::harness::CONTROL_PLANE;

const CHART: [(&str, &str); 3] = [
    ("Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}"),
    ("values.yaml", "{image: first, extra: false}"),
    (
        "templates/all.yaml",
        "apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: {{ .Values.image }}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: extra}
data:
  minor: {{ .Capabilities.KubeVersion.Minor | quote }}
{{- end }}
",
    ),
];

fn install_upgrade_roll_back_and_uninstall(mode: &str) {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let chart = TempDir::new().unwrap();
        fs::create_dir(chart.path().join("templates")).unwrap();
        CHART.iter().for_each(|(name, text)| fs::write(chart.path().join(name), text).unwrap());
        let helm = |words: &str| run(cluster.client("helm").current_dir(&chart).args(words.split(' ')).arg("-n=shop"));
        let read = |path, pointer| cluster.api.call("GET", path, None).1.pointer(pointer).cloned().unwrap_or_default();
        let state = || {
            [
                read("/apis/apps/v1/namespaces/shop/deployments/web", "/spec/template/spec/containers/0/image"),
                read("/api/v1/namespaces/shop/configmaps/extra", "/data/minor"),
                read("/api/v1/namespaces/shop/services/web", "/spec/clusterIP"),
            ]
        };

        helm(&format!("install shop . --create-namespace --wait {mode}"));
        let installed = state();
        assert!(installed[0] == "first" && installed[1].is_null() && installed[2].is_string(), "{installed:?}");
        helm("upgrade shop . --set=image=second,extra=true --wait");
        assert_eq!(state(), [json!("second"), json!("34"), installed[2].clone()]);
        helm("rollback shop 1 --wait");
        assert_eq!(state(), installed);

        let history: Value = serde_json::from_str(&helm("history shop -o=json")).unwrap();
        let statuses = Vec::from_iter(items(&history).iter().map(|entry| text(&entry["status"])));
        assert_eq!(statuses, ["superseded", "superseded", "deployed"]);
        helm("uninstall shop --wait");
        assert_eq!(state(), [Value::Null, Value::Null, Value::Null]);
        assert!(names(&cluster.api.get("/api/v1/namespaces/shop/secrets")).is_empty());
    });
}

#[test]
fn a_release_managed_with_server_side_apply() {
    install_upgrade_roll_back_and_uninstall("--server-side=true");
}

#[test]
fn a_release_managed_with_patches() {
    install_upgrade_roll_back_and_uninstall("--server-side=false");
}
