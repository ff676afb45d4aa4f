//! Saving and restoring.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_snapshot_taken_under_load_restores_on_a_new_machine_and_old_revisions_expire() {
    with_cluster("api", &[], |cluster| {
        let secret = cluster.api.create(SECRETS, json!({"metadata": {"name": "s"}, "stringData": {"word": "hush"}}));
        cluster.api.create("/api/v1/namespaces/default/serviceaccounts", named("robot"));
        let (token, credentials) = (cluster.kubectl(&["create", "token", "robot"]), cluster.api.credentials.clone());
        let (api, mut saving) =
            (&cluster.api, cluster.on_folder(&["snapshot", "save", "/run/snapshot"]).spawn().unwrap());
        let mut made = (0..).map(|number| api.create(CONFIG_MAPS, named(&format!("c-{number:05}"))));
        let mut during =
            Vec::from_iter(std::iter::from_fn(|| saving.try_wait().unwrap().is_none().then(|| made.next().unwrap())));
        assert!(saving.wait().unwrap().success());
        assert_eq!(fs::metadata("/run/snapshot").unwrap().permissions().mode() & 0o777, 0o600);
        during.extend(made.take(2));
        let (lost, page) = (revision(during.last().unwrap()), api.get(&format!("{CONFIG_MAPS}?limit=1")));

        // Twice, since clients of the first restored cluster must not be misled by the second.
        let mut old_revisions = vec![revision(&secret), lost];
        for _ in 0..2 {
            cluster.move_to(&format!(r#"{} snapshot restore --data-dir "$0" /run/snapshot"#, crate::harness::KEELSON));
            let api = cluster.api.connect_as(Some(&credentials));
            assert_eq!(timeless(api.get(&format!("{SECRETS}/s"))), timeless(secret.clone()));
            assert_eq!(api.with_token(&token).whoami()["username"], "system:serviceaccount:default:robot");
            let restored = api.get(CONFIG_MAPS);
            assert!(
                Vec::from_iter(during.iter().map(name)).starts_with(&names(&restored))
                    && names(&restored).len() < during.len()
            );

            for old in &old_revisions {
                let first = api.watch(&format!("{CONFIG_MAPS}?watch=1&resourceVersion={old}")).next().unwrap();
                assert_refused(&first["object"], 410, "too old");
            }
            let next_page = format!("{CONFIG_MAPS}?limit=1&continue={}", text(&page["metadata"]["continue"]));
            assert_eq!(api.call("GET", &next_page, None).0, 410);
            assert_eq!(api.call("PUT", &format!("{SECRETS}/s"), Some(secret.clone())).0, 409);
            old_revisions.push(revision(&api.create(CONFIG_MAPS, named("after"))));
        }
    });
}

#[test]
fn a_bad_snapshot_or_a_running_server_stops_a_restore_before_it_touches_anything() {
    with_cluster("api", &[], |cluster| {
        run(&mut cluster.on_folder(&["snapshot", "save", "/run/good"]));
        let onto_itself = refusal(cluster.on_folder(&["snapshot", "save"]).arg(cluster.data_dir().join("state.db")));
        assert!(onto_itself.contains("would replace a file of the data folder"));
        let restore = |cluster: &Cluster, file: &str| {
            refusal(&mut cluster.on_folder(&["snapshot", "restore", "--replace", file]))
        };
        assert!(restore(cluster, "/run/good").contains("another Keelson is using"));
        cluster.kill();
        shell(
            "cd /run; mkdir x; tar -xzf good -C x; : >empty; echo words >text; head -c -9 good >short
             tar -czf keyless -C x format state.db; echo 99 >x/format; tar -czf later -C x format state.db keys",
        );
        let before = contents(&cluster.data_dir());
        for (file, cause) in [
            ("absent", "cannot read /run/absent"),
            ("empty", "not a snapshot"),
            ("text", "not a snapshot"),
            ("short", "it is damaged"),
            ("keyless", "it lacks keys/ca.pem"),
            ("later", r#"data format "99""#),
        ] {
            let said = restore(cluster, &format!("/run/{file}"));
            assert!(said.contains(cause) && contents(&cluster.data_dir()) == before, "{file}: {said}");
        }

        fs::write(cluster.data_dir().join("restoring"), "").unwrap();
        assert!(refusal(&mut cluster.on_folder(&["up", "--roles=api"])).contains("was cut short"));
    });
}

#[test]
fn scheduled_snapshots_keep_the_latest_and_leave_others_alone() {
    with_cluster("api", &["--snapshot-schedule=@every 1s", "--snapshot-retention=2"], |cluster| {
        run(&mut cluster.on_folder(&["snapshot", "save"]));
        cluster.api.create(CONFIG_MAPS, named("kept"));
        let (folder, saves) = (cluster.data_dir().join("snapshots"), || cluster.log().matches("saved ").count());
        let (before, listed) = (saves(), || run(Command::new("ls").arg(&folder)));
        wait_until("three more snapshots", || saves() >= before + 3);
        let files =
            wait_for("the oldest to go", || Some(listed()).filter(|all| all.matches("scheduled-").count() == 2));
        assert_eq!(files.matches("snapshot-").count(), 1);
        fs::copy(folder.join(files.lines().nth(1).unwrap()), "/run/newest").unwrap();
        cluster.move_to(&format!(r#"{} snapshot restore --data-dir "$0" /run/newest"#, crate::harness::KEELSON));
        assert_eq!(names(&cluster.api.get(CONFIG_MAPS)), ["kept"]);
    });
}
