//! Which data folders open.

use super::*;

/// A data folder that has a little of everything, and what the API showed of it. Never make it again.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1");

#[test]
fn a_folder_and_a_snapshot_of_format_1_open_whole() {
    with_cluster("api", &["--history-max-age=876000h"], |cluster| {
        let expected: Value = serde_json::from_slice(&fs::read(format!("{FORMAT_1}/objects.json")).unwrap()).unwrap();
        cluster.move_to(&format!(r#"tar -xzf {FORMAT_1}/folder.tar.gz -C "$0""#));
        for (path, object) in expected.as_object().unwrap() {
            assert_eq!(cluster.api.get(path), *object, "{path}");
        }
        cluster.api.create(CONFIG_MAPS, named("new"));

        cluster.kill();
        run(&mut cluster.on_folder(&["snapshot", "restore", "--replace", &format!("{FORMAT_1}/snapshot.tar.gz")]));
        cluster.restart();
        for (path, object) in expected.as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/api")) {
            assert_eq!(timeless(cluster.api.get(path)), timeless(object.clone()), "{path}");
        }
    });
}

#[test]
fn a_restart_keeps_the_keys_and_changes_no_object() {
    in_host(|| {
        let mut cluster = Cluster::start("api", &[]);
        let (credentials, before) = (cluster.api.credentials.clone(), cluster.api.get("/api/v1/services"));
        cluster.restart();
        assert_eq!(cluster.api.connect_as(Some(&credentials)).get("/api/v1/services"), before);
    });
}

#[test]
fn a_folder_in_use_or_from_a_later_version_is_refused() {
    in_host(|| {
        let mut cluster = Cluster::start("api", &[]);
        let data = cluster.data_dir();
        let second =
            || refusal(keelson().args(["up", "--roles=api", "--listen=127.0.0.1:7443", "--data-dir"]).arg(&data));
        assert!(second().contains("another Keelson is using"));

        cluster.kill();
        fs::write(data.join("format"), "99\n").unwrap();
        let before = contents(&data);
        assert!(second().contains(r#"data format "99""#));
        assert!(contents(&data) == before);
    });
}
