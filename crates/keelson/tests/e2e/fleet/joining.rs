//! Nodes that join, lose their server, and die.

use std::fs;

use super::*;
use crate::harness::refusal;

#[test]
fn a_joined_node_runs_pods_that_kubectl_reaches_and_has_only_a_nodes_rights() {
    with_fleet(2, &[], |fleet| {
        let secrets = "/api/v1/namespaces/default/secrets";
        for name in ["used", "unused"] {
            fleet.api.create(secrets, json!({"metadata": {"name": name}, "stringData": {"word": "first"}}));
        }
        let mount = "volumeMounts: [{name: v, mountPath: /secret}]";
        let pod = fleet.run("web", 2, echo_spec(mount, "volumes: [{name: v, secret: {secretName: used}}]"));
        fleet.echo("elsewhere", 1);
        assert_eq!(pod["status"]["hostIP"], "192.168.77.2");
        assert_eq!(wait_for("exec", || fleet.ask_from("web", "TCP:127.0.0.1:8080")).pod, "web");
        patch(&fleet.api, &format!("{secrets}/used"), json!({"stringData": {"word": "second"}}));
        wait_until("the new secret", || fleet.exec("web", "cat /secret/word") == "second");
        fleet.exec("web", "echo hello >/proc/1/fd/1");
        wait_until("the log", || fleet.kubectl(&["logs", "web"]).contains("hello"));
        let measured = || fleet.api.get("/apis/metrics.k8s.io/v1beta1/nodes");
        wait_until("the metrics of both nodes", || names(&measured()) == ["node-1", "node-2"]);

        let node = fleet.api.connect_as(Some(&fs::read(fleet.machines[1].path("data/node/client.pem")).unwrap()));
        assert_eq!(node.whoami()["username"], "system:node:node-2");
        for (method, path, code) in [
            ("GET", &format!("{secrets}/used"), 200),
            ("GET", &format!("{secrets}/unused"), 403),
            ("GET", &secrets.into(), 403),
            ("GET", &PODS.into(), 403),
            ("DELETE", &format!("{PODS}/elsewhere"), 403),
            ("DELETE", &"/api/v1/nodes/node-1".into(), 403),
        ] {
            assert_eq!(node.call(method, path, None).0, code, "{method} {path}");
        }
    });
}

#[test]
fn a_join_that_cannot_work_says_why_and_leaves_the_folder_usable() {
    with_fleet(1, &[], |fleet| {
        let (server, token) = (fleet.machines[0].url(), fleet.machines[0].token(&[]));
        let (mut machine, (pin, bearer)) = (Machine::new(&fleet.lan, 2), token.split_once("::").unwrap());
        let expired = fleet.machines[0].token(&["--ttl=1s"]);
        wait_until("the token to expire", || {
            fleet.api.with_token(expired.split_once("::").unwrap().1).whoami().is_null()
        });
        for (flags, cause) in [
            (&["--server", &server][..], "needs --token"),
            (&["--server", &server, "--token", &token[..40]], "not a whole token"),
            (
                &["--server", &server, "--token", &format!("K1{}::{bearer}", "0".repeat(64))],
                "not a server of the cluster",
            ),
            (
                &["--server", &server, "--token", &format!("{pin}::abcdef.0123456789abcdef")],
                "does not accept the token",
            ),
            (&["--server", &server, "--token", &expired], "does not accept the token"),
            (&["--server", &server, "--token", &token, "--node-name=node-1"], "a ready node called node-1"),
            (&["--server", "https://192.168.77.1:1", "--token", &token], "refused"),
        ] {
            let said = refusal(&mut machine.command(&["join"], flags));
            assert!(said.contains(cause) && !said.contains(bearer), "{said}");
        }
        machine.launch(
            "join",
            &["--config", &machine.write("join.yaml", format!("server: {server}\r\ntoken: '{token}'\r\n"))],
        );
        fleet.wait_for_node(2, "True");
        machine.daemon().kill();
        assert!(refusal(&mut machine.command(&["up"], &[])).contains("run `keelson join`"));
        assert!(
            refusal(&mut machine.command(&["join"], &["--server", &server, "--node-name=other"]))
                .contains("system:node:node-2")
        );
        run(&mut machine.command(&["reset"], &[]));
        assert_eq!(
            machine.host.shell("nft list ruleset; ip -o link | grep keelson || true; ls /run | grep keelson || true"),
            ""
        );
    });
}

#[test]
fn a_nodes_certificates_renew_without_its_token() {
    with_fleet(2, &["--cluster-signing-duration=12s"], |fleet| {
        fleet.kubectl(&["delete", "secrets", "-n=kube-system", "--field-selector=type=bootstrap.kubernetes.io/token"]);
        let first = fleet.api.connect_as(Some(&fs::read(fleet.machines[1].path("data/node/client.pem")).unwrap()));
        wait_until("the first certificate to expire", || first.whoami().is_null());
        fleet.echo("web", 2);
        assert_eq!(fleet.exec("web", "hostname"), "web\n");
    });
}

#[test]
fn a_node_that_is_cut_off_keeps_its_pods_across_a_restart_and_catches_up() {
    with_fleet(2, &[], |fleet| {
        fleet.api.create(CONFIG_MAPS, json!({"metadata": {"name": "words"}, "data": {"WORD": "kept"}}));
        let steady = fleet.echo("web", 2);
        let service = ip(&fleet.service("web", "")["spec"]["clusterIP"]);
        // It serves one call and ends, and needs its ConfigMap and DNS each time that it starts.
        let script = "until nslookup web.default.svc.cluster.local; do sleep 0.2; done; socat TCP-LISTEN:8080,reuseaddr SYSTEM:'echo $WORD 0.0.0.0'";
        let fields = format!("envFrom: [{{configMapRef: {{name: words}}}}], command: {}", json!(["sh", "-c", script]));
        let brief = address_of(&fleet.run("brief", 2, echo_spec(&fields, "")));
        let doomed = address_of(&fleet.echo("doomed", 2));
        wait_until("the Service", || fleet.machines[1].ask(service, 80).is_some());

        fleet.lan.cut(2);
        fleet.machine(2).daemon().restart();
        fleet.api.must("DELETE", &format!("{PODS}/doomed"), None);
        fleet.create("late", 2, echo_spec("", ""));
        let node = &fleet.machines[1];
        for _ in 0..2 {
            assert_eq!(wait_for("the container that restarts", || node.ask(brief, 8080)).pod, "kept");
        }
        assert!(node.ask(service, 80).is_some() && node.ask(doomed, 8080).is_some());

        fleet.lan.mend(2);
        wait_until("the deletion", || fleet.api.call("GET", &format!("{PODS}/doomed"), None).0 == 404);
        wait_until("the new pod", || fleet.pod("late")["status"]["phase"] == "Running");
        assert_eq!(fleet.pod("web")["status"]["containerStatuses"], steady["status"]["containerStatuses"]);
    });
}

#[test]
fn the_pods_of_a_dead_node_move_to_the_others() {
    with_fleet(3, &["--node-monitor-grace-period=20s"], |fleet| {
        let placement = "tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 0}], \
            topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, \
            nodeTaintsPolicy: Honor, labelSelector: {matchLabels: {app: web}}}]";
        fleet.deploy("web", 3, echo_spec("", placement));
        let port = node_port(&fleet.service("web", "type: NodePort"));
        wait_until("the rollout", || has_rolled_out(&fleet.api, "web"));
        let on_third = format!("{PODS}?fieldSelector=spec.nodeName=node-3");
        assert_eq!(names(&fleet.api.get(&on_third)).len(), 1);

        drop(fleet.machines.pop());
        fleet.wait_for_node(3, "Unknown");
        let moved = wait_for("three pods elsewhere", || {
            let running = fleet.api.get(&format!("{PODS}?fieldSelector=spec.nodeName!=node-3,status.phase=Running"));
            (names(&running).len() == 3).then_some(running)
        });
        served_by(&names(&moved), || ask(Lan::address(2), port));

        let route = fleet.api.get("/api/v1/nodes/node-3")["spec"]["podCIDR"].clone();
        fleet.api.must("DELETE", "/api/v1/nodes/node-3", None);
        wait_until("its route to go", || !fleet.machines[1].host.shell("ip route").contains(text(&route)));
    });
}

#[test]
fn certificates_that_expired_while_the_machines_were_off_are_renewed() {
    with_fleet(2, &["--cluster-signing-duration=12s", "--certificate-duration=12s"], |fleet| {
        let token = fleet.kubectl(&["-n=kube-system", "create", "token", "default"]);
        fleet.kubectl(&[
            "create",
            "clusterrolebinding",
            "test",
            "--clusterrole=cluster-admin",
            "--serviceaccount=kube-system:default",
        ]);
        fleet.kubectl(&["delete", "secrets", "-n=kube-system", "--field-selector=type=bootstrap.kubernetes.io/token"]);
        fleet.api = fleet.api.with_token(&token);
        let switch_off = |fleet: &mut Fleet, numbers: &[u8]| {
            numbers.iter().for_each(|&number| fleet.machine(number).daemon().kill());
            let end = keelson_api::Time::now().plus_seconds(13);
            wait_until("every certificate to expire", || end.remaining().is_zero());
            fs::read(fleet.machines[1].path("data/node/client.pem")).unwrap()
        };
        let expired = switch_off(fleet, &[1, 2]);
        let expired = fleet.api.connect_as(Some(&expired));
        fs::remove_file(fleet.machines[0].path("data/kubeconfig")).unwrap();
        fleet.machine(1).daemon().restart();
        fleet.machine(1).wait_for_api();
        let ask = || expired.call("POST", "/apis/certificates.k8s.io/v1/certificatesigningrequests", Some(json!({}))).0;
        assert_eq!([ask(), expired.call("GET", "/api/v1/nodes/node-2", None).0], [422, 401]);

        fleet.machine(2).daemon().restart();
        fleet.echo("web", 2);
        wait_until("the old certificate to be good for nothing", || ask() == 401);

        switch_off(fleet, &[2]);
        fleet.api.must("DELETE", "/api/v1/nodes/node-2", None);
        let said = refusal(&mut fleet.machines[1].command(&["join"], &["--server", &fleet.machines[0].url()]));
        assert!(said.contains("join with a new token"), "{said}");
    });
}
