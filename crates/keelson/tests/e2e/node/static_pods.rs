//! Pods from files.

use std::fs;

use super::*;

#[test]
fn a_static_pod_follows_its_file_and_not_its_mirror() {
    const FILE: &str = "/run/manifests/web.yaml";
    with_node(&["--pod-manifest-path=/run/manifests"], |node| {
        let save = |word: &str| {
            let spec = json!({"containers": [container("app", &format!("echo {word}; {IDLE}"), "")]});
            fs::write(
                FILE,
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec}).to_string(),
            )
            .unwrap();
        };
        let shown = |node: &Node, word: &str| {
            let mirror = || Some(node.api.call("GET", &format!("{PODS}/web-node-1"), None).1).filter(is_ready);
            wait_for(word, || mirror().filter(|_| node.logs("web-node-1", "") == format!("{word}\n")))
        };
        save("first");
        let first = shown(node, "first");
        assert_eq!(node.exec("web-node-1", "hostname"), "web-node-1\n");

        node.restart();
        node.kubectl(&["delete", "pod", "web-node-1", "--wait=false"]);
        let second = wait_for("a new mirror", || {
            Some(shown(node, "first")).filter(|own| own["metadata"]["uid"] != first["metadata"]["uid"])
        });
        assert_eq!(app(&second)["containerID"], app(&first)["containerID"]);

        fs::write(FILE, "kind: [").unwrap();
        wait_until("the complaint", || node.log().contains("cannot use the static pod in /run/manifests/web.yaml"));
        assert_eq!(app(&shown(node, "first"))["containerID"], app(&first)["containerID"]);
        save("second");
        shown(node, "second");
        fs::remove_file(FILE).unwrap();
        node.wait_until_gone("web-node-1");
        wait_until("its folders to go", || shell("ls /var/lib/kubelet/pods").is_empty());
    });
}
