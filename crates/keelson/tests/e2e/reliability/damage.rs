//! A database that has been damaged.

use super::*;

#[test]
fn a_damaged_database_is_refused_untouched_and_a_snapshot_replaces_it() {
    with_cluster("api", &[], |cluster| {
        let filled =
            |name: &str, letter: &str| json!({"metadata": {"name": name}, "data": {"a": letter.repeat(900_000)}});
        // Enough to move these into the main file, and to leave later ones in the write-ahead log.
        (0..5).for_each(|number| drop(cluster.api.create(CONFIG_MAPS, filled(&format!("old-{number}"), "o"))));
        (0..20).for_each(|number| drop(cluster.api.create(CONFIG_MAPS, named(&format!("new-{number}")))));
        run(&mut cluster.on_folder(&["snapshot", "save", "/run/snapshot"]));
        cluster.kill();

        fn change(bytes: &mut [u8], text: &[u8]) {
            bytes[bytes.windows(text.len()).position(|part| part == text).unwrap()] ^= 1;
        }
        type Case = (&'static str, fn(&mut Vec<u8>), &'static str);
        let cases: [Case; 7] = [
            ("state.db", |bytes| bytes.clear(), "it is empty"),
            ("state.db", |bytes| bytes.truncate(1 << 20), ""),
            ("state.db", |bytes| bytes.fill(7), ""),
            ("state.db", |bytes| bytes[1 << 20..][..4096].fill(0), ""),
            ("state.db", |bytes| change(bytes, b"oooooooo"), "fails its checksum"),
            ("state.db-wal", |bytes| change(bytes, b"new-3"), "log has lost writes"),
            ("state.db-wal", |bytes| bytes[..32].fill(0), "log has lost writes"),
        ];
        let data = cluster.data_dir();
        let sound = contents(&data);
        for (file, harm, cause) in cases {
            sound.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            let mut bytes = sound[&data.join(file)].clone();
            harm(&mut bytes);
            fs::write(data.join(file), bytes).unwrap();
            let (before, said) = (contents(&data), refusal(&mut cluster.on_folder(&["up", "--roles=api"])));
            assert!(
                ["is damaged", cause, "keelson snapshot restore --replace"].iter().all(|own| said.contains(own)),
                "{said}"
            );
            assert!(contents(&data) == before, "{said}");
        }

        assert!(refusal(&mut cluster.on_folder(&["snapshot", "restore", "/run/snapshot"])).contains("add --replace"));
        let damaged = fs::read(data.join("state.db-wal")).unwrap();
        run(&mut cluster.on_folder(&["snapshot", "restore", "--replace", "/run/snapshot"]));
        assert!(contents(&data).values().any(|bytes| *bytes == damaged), "the damaged files are kept");
        cluster.restart();
        assert_eq!(names(&cluster.api.get(CONFIG_MAPS)).len(), 25);
    });
}

#[test]
fn a_write_that_was_torn_is_no_damage() {
    with_cluster("api", &[], |cluster| {
        cluster.api.create(CONFIG_MAPS, named("kept"));
        cluster.api.create(CONFIG_MAPS, json!({"metadata": {"name": "torn"}, "data": {"a": "t".repeat(50_000)}}));
        cluster.kill();
        let mut log = fs::read(cluster.data_dir().join("state.db-wal")).unwrap();
        let middle = log.len() - 20_000;
        log[middle..][..512].fill(0);
        fs::write(cluster.data_dir().join("state.db-wal"), log).unwrap();
        cluster.restart();
        assert_eq!(names(&cluster.api.get(CONFIG_MAPS)), ["kept"]);
    });
}
