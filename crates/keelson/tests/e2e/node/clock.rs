//! A wall clock that jumps. libfaketime moves it for Keelson alone.

use std::fs;

use keelson_testbed::debian_package;

use super::*;
use crate::harness::shorthand::items;

#[test]
fn pods_certificates_tokens_and_schedules_survive_jumps_of_the_clock() {
    let library = run(Command::new("find").arg(debian_package("libfaketime")).args(["-name", "libfaketimeMT.so.1"]));
    with_embedded(&[], |node| {
        let set_clock = |offset: &str| shell(&format!("echo {offset} >/run/clock.new; mv /run/clock.new /run/clock"));
        set_clock("+0");
        let preload = format!("LD_PRELOAD={}", library.trim());
        let faked = [
            "env",
            &preload,
            "FAKETIME_TIMESTAMP_FILE=/run/clock",
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
        ];
        node.program.splice(..0, faked.map(String::from));
        node.restart();
        let probe = "readinessProbe: {exec: {command: [test, '!', -e, /unready]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}";
        let pod = node.run("steady", &idle(probe), "");
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let token = || shell(&format!("cat /var/lib/kubelet/pods/{uid}/volumes/*/kube-api-access-*/token"));
        let kubeconfig = || fs::read(node.data_dir().join("kubeconfig")).unwrap();
        let jump = |offset: &str| {
            let before = (token(), kubeconfig());
            set_clock(offset);
            wait_until("a new token and kubeconfig", || token() != before.0 && kubeconfig() != before.1);
        };

        // Further than any certificate lasts. This test's own connection stays open meanwhile.
        jump("-800d");
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [container("app", "true", "")]}});
        let spec = json!({"schedule": "@yearly", "jobTemplate": {"spec": {"template": template}}});
        node.api.create(
            "/apis/batch/v1/namespaces/default/cronjobs",
            json!({"metadata": {"name": "yearly"}, "spec": spec}),
        );
        node.run("past", &idle(""), "");

        jump("+0");
        assert_eq!(node.api.with_token(&token()).whoami()["username"], "system:serviceaccount:default:default");
        wait_until("the job that is due", || !items(&node.api.get("/apis/batch/v1/jobs")["items"]).is_empty());
        assert_eq!(app(&node.pod("steady")), app(&pod));
        node.exec("steady", "touch /unready");
        node.wait("steady", |pod| !is_ready(pod));
        assert!(
            node.log().contains("the clock has jumped back") && node.log().contains("the clock has jumped forward")
        );
    });
}
