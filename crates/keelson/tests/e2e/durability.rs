//! What survives the server's death.

use std::sync::Mutex;
use std::{collections::BTreeSet, fs, thread};

use keelson_testbed::{in_host, wait_until};
use serde_json::{Value, json};

use crate::harness::{Cluster, keelson, refusal};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[test]
fn every_acknowledged_write_survives_sigkill() {
    in_host(|| {
        let (mut cluster, acknowledged) = (Cluster::start("api", &[]), Mutex::new(Vec::new()));
        let start = revision(&cluster.api.get(CONFIG_MAPS));
        for round in 1..=5 {
            let api = cluster.api.clone();
            let write_until_killed = || {
                let body = json!({"metadata": {"generateName": "c-"}}).to_string();
                while let Ok(answer) =
                    api.request("POST", CONFIG_MAPS).body(body.clone()).send().and_then(|sent| sent.bytes())
                {
                    acknowledged.lock().unwrap().push(revision(&serde_json::from_slice(&answer).unwrap()));
                }
            };
            thread::scope(|scope| {
                (0..8).for_each(|_| drop(scope.spawn(write_until_killed)));
                wait_until("some writes", || acknowledged.lock().unwrap().len() > round * 100);
                cluster.kill();
            });
            cluster.restart();
        }

        let (acknowledged, list) = (acknowledged.into_inner().unwrap(), cluster.api.get(CONFIG_MAPS));
        let stored: BTreeSet<u64> = list["items"].as_array().unwrap().iter().map(revision).collect();
        assert_eq!(BTreeSet::from_iter(&acknowledged).len(), acknowledged.len(), "a revision was used twice");
        assert!(acknowledged.iter().all(|revision| stored.contains(revision)));

        let replayed = cluster.api.watch(&format!("{CONFIG_MAPS}?watch=1&resourceVersion={start}")).take(stored.len());
        assert_eq!(Vec::from_iter(replayed.map(|event| revision(&event["object"]))), Vec::from_iter(stored));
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
        let contents = || ["state.db", "state.db-wal", "kubeconfig"].map(|name| fs::read(data.join(name)).unwrap());
        let before = contents();
        assert!(second().contains(r#"data format "99""#));
        assert!(contents() == before);
    });
}
