//! A tenant of one namespace learns nothing of another.

use super::*;
use crate::harness::Dashboard;

const THEIRS: &str = "/api/v1/namespaces/theirs/configmaps";

#[test]
fn another_namespace_gives_the_same_refusal_for_what_is_was_and_never_was() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        cluster.kubectl(&["create", "namespace", "theirs"]);
        let [living, _] = ["living", "deleted"].map(|name| cluster.api.create(THEIRS, named(name)));
        cluster.api.must("DELETE", &format!("{THEIRS}/deleted"), None);
        let tenant = cluster.tenant("default", "tenant", "*", "configmaps,pods");
        for words in [&["why"][..], &["history"], &["rollback", "--to", &revision(&living).to_string()]] {
            let [a, b, c] = ["living", "deleted", "imagined"].map(|name| {
                refusal(cluster.ask(words).args(["cm", name, "-n", "theirs"]).env("KUBECONFIG", &tenant))
                    .replace(name, "")
            });
            assert!(a.contains("forbidden") && a == b && b == c, "{a}{b}{c}");
        }

        cluster.kubectl(&["create", "deployment", "private", "--image=a", "-n", "theirs"]);
        cluster.kubectl(&["create", "deployment", "unlisted", "--image=a"]);
        cluster.kubectl(&["run", "own", "--image=a"]);
        let dashboard = Dashboard::start(cluster.ask(&["dashboard"]).env("KUBECONFIG", &tenant));
        let update = super::dashboard::first_update(&dashboard);
        let cards = items(&update["cards"]);
        assert!(!cards.is_empty() && cards.iter().all(|card| card["kind"] == "Pod" && card["namespace"] == "default"));
        assert!(items(&update["hidden"]).contains(&json!("Node")));
        let lister = cluster.tenant("default", "lister", "list", "pods");
        assert!(refusal(cluster.ask(&["dashboard"]).env("KUBECONFIG", lister)).contains("cannot watch"));
        let refused = refusal(cluster.ask(&["dashboard", "-n", "theirs"]).env("KUBECONFIG", &tenant));
        assert!(refused.contains("forbidden"), "{refused}");
    });
}

#[test]
fn an_explanation_stops_where_the_callers_rights_do() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        cluster.kubectl(&["create", "deployment", "web", "--image=a"]);
        wait_until("the cause", || run(&mut cluster.ask(&["why", "deploy/web"])).contains("The cluster has no nodes"));
        let tenant = cluster.tenant("default", "tenant", "get", "deployments");
        let said = run(cluster.ask(&["why", "deploy/web"]).env("KUBECONFIG", &tenant));
        assert_eq!(
            said,
            "Deployment web: 0 of 1 pods are ready\n  You may not list what it owns, where the cause may lie.\n"
        );
    });
}

#[test]
fn a_rollback_takes_the_rights_to_read_and_to_make_that_write() {
    with_cluster("api", &[], |cluster| {
        let red = revision(&cluster.api.create(CONFIG_MAPS, settings("red"))).to_string();
        patch(&cluster.api, SETTINGS, settings("blue"));
        let [mut reader, mut writer, mut editor] = [("reader", "get"), ("writer", "update"), ("editor", "get,update")]
            .map(|(name, verbs)| {
                let mut command = cluster.ask(&["rollback", "cm/settings", "--to", &red]);
                command.env("KUBECONFIG", cluster.tenant("default", name, verbs, "configmaps"));
                command
            });
        assert!(refusal(&mut reader).contains("cannot update") && refusal(&mut writer).contains("cannot get"));
        run(&mut editor);
        assert_eq!(changes(cluster, "cm/settings")[0]["author"], "system:serviceaccount:default:editor");
        cluster.api.must("DELETE", SETTINGS, None);
        assert!(refusal(&mut editor).contains("cannot create"));
    });
}

#[test]
fn the_new_tenant_of_a_namespaces_name_sees_nothing_of_the_old_one() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        cluster.kubectl(&["create", "namespace", "theirs"]);
        let old = revision(&cluster.api.create(THEIRS, settings("private"))).to_string();
        cluster.kubectl(&["delete", "namespace", "theirs"]);
        cluster.kubectl(&["create", "namespace", "theirs"]);
        let tenant = cluster.tenant("theirs", "tenant", "*", "configmaps");
        assert!(refusal(cluster.ask(&["history", "cm/settings"]).env("KUBECONFIG", &tenant)).contains("not found"));
        let said = refusal(cluster.ask(&["rollback", "cm/settings", "--to", &old]).env("KUBECONFIG", &tenant));
        assert!(said.contains("has no revision"), "{said}");
        assert!(run(&mut cluster.ask(&["history", "cm/settings", "-n", "theirs"])).contains("private"));
    });
}

#[test]
fn a_list_of_kubeconfigs_names_the_user_that_kubectl_would_be() {
    with_cluster("api", &[], |cluster| {
        cluster.api.create(CONFIG_MAPS, settings("red"));
        let (tenant, folder) = (cluster.tenant("default", "tenant", "get", "pods"), tempfile::tempdir().unwrap());
        let token = cluster.kubectl(&["create", "token", "tenant"]);
        let known = cluster.kubectl(&["config", "view", "-o", "jsonpath={.clusters[0].name}"]);
        let chooser = format!(
            "\u{feff}current-context: mine\r\ncontexts: [{{name: mine, context: {{cluster: {known}, user: me}}}}]\r\n\
             users: [{{name: me, user: {{tokenFile: token}}}}]\r\n"
        );
        let [_, empty, chooser] =
            [("token", token.trim()), ("empty", ""), ("chooser", &chooser)].map(|(name, text)| {
                std::fs::write(folder.path().join(name), text).unwrap();
                folder.path().join(name)
            });
        let (admin, absent) = (cluster.data_dir().join("kubeconfig"), tenant.with_extension("absent"));
        let why = |files: &[&std::path::PathBuf]| {
            let mut command = cluster.ask(&["why", "cm/settings"]);
            command.env("KUBECONFIG", std::env::join_paths(files).unwrap());
            command
        };
        assert!(refusal(&mut why(&[&absent, &empty, &chooser, &admin])).contains("serviceaccount:default:tenant"));
        assert!(run(&mut why(&[&empty, &admin, &chooser])).contains("ConfigMap settings"));
        assert!(refusal(&mut why(&[&absent])).contains("tenant.absent"));
    });
}
