//! What `keelson history` keeps, leaves out and forgets.

use super::*;

#[test]
fn changes_are_shown_with_their_authors_after_a_deletion_and_a_kill() {
    with_cluster("api", &[], |cluster| {
        cluster.api.create(CONFIG_MAPS, settings("red"));
        cluster.as_user("ada", "system:masters").must("PUT", SETTINGS, Some(settings("blue")));
        cluster.restart();
        cluster.as_user("bob", "system:masters").must("DELETE", SETTINGS, None);
        cluster.restart();
        let said = run(&mut cluster.ask(&["history", "cm/settings"]));
        let phrases =
            ["created by", "+  colour: red", "changed by ada", "-  colour: red\n+  colour: blue", "deleted by bob"];
        assert!(phrases.iter().try_fold(&*said, |rest, own| Some(rest.split_once(own)?.1)).is_some(), "{said}");
        assert!(refusal(&mut cluster.ask(&["history", "cm/other"])).contains("not found"));
        assert!(refusal(&mut cluster.ask(&["history", "nonsense/a"])).contains("no kind"));
    });
}

#[test]
fn it_outlasts_compaction_and_comes_in_pages() {
    with_cluster("api", &["--etcd-compaction-interval=1s"], |cluster| {
        let first = revision(&cluster.api.create(CONFIG_MAPS, settings("0")));
        (1..120).for_each(|colour| drop(patch(&cluster.api, SETTINGS, settings(&colour.to_string()))));
        let old = format!("{CONFIG_MAPS}?resourceVersion={first}&resourceVersionMatch=Exact");
        wait_until("a compaction", || cluster.api.call("GET", &old, None).0 == 410);
        cluster.restart();
        let all = changes(cluster, "cm/settings");
        assert_eq!((all.len(), &all[119]["revision"]), (120, &json!(first)));
    });
}

#[test]
fn status_and_heartbeats_are_left_out() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let web = format!("{DEPLOYMENTS}/web");
        cluster.api.create(DEPLOYMENTS, workload("web"));
        cluster.kubectl(&["scale", "deploy/web", "--replicas=3"]);
        wait_until("the status", || cluster.api.get(&web)["status"]["replicas"] == 3);
        assert_eq!(actions(&changes(cluster, "deploy/web")), ["changed", "created"]);

        cluster.api.create("/apis/coordination.k8s.io/v1/namespaces/default/leases", named("beat"));
        assert!(refusal(&mut cluster.ask(&["history", "lease/beat"])).contains("no history is kept"));
    });
}

#[test]
fn no_value_of_a_secret_is_shown_not_even_in_a_preview() {
    with_cluster("api", &[], |cluster| {
        for word in ["first-word", "second-word"] {
            cluster.apply(&format!(
                "{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{key: {word}}}}}"
            ));
        }
        let all = changes(cluster, "secret/s");
        let preview =
            run(&mut cluster.ask(&["rollback", "secret/s", "--dry-run", "--to", &all[1]["revision"].to_string()]));
        for said in [json!(all).to_string(), preview] {
            let encoded = ["first-word", "second-word"].map(|word| BASE64.encode(word));
            assert!(said.contains("key: (hidden, changed)"), "{said}");
            assert!(!said.contains("-word") && !encoded.iter().any(|word| said.contains(word)), "{said}");
        }
    });
}

#[test]
fn the_oldest_changes_go_for_size_and_for_age() {
    with_cluster("api", &["--history-max-size=1Mi"], |cluster| {
        cluster.api.create(CONFIG_MAPS, settings("red"));
        for round in 0..100 {
            patch(&cluster.api, SETTINGS, settings(&format!("{round:0>20000}")));
        }
        let kept = changes(cluster, "cm/settings");
        assert!((5..60).contains(&kept.len()) && text(&kept[0]["diff"]).contains("099"), "{}", kept.len());
        cluster.restart_with(&["--history-max-age=1s"]);
        wait_until("the rest to age", || changes(cluster, "cm/settings").is_empty());
        assert!(std::fs::metadata(cluster.data_dir().join("history.db")).unwrap().len() < 2 << 20);
    });
}
