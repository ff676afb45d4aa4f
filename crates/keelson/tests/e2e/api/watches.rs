//! Watches: what they deliver, where they start and how they end.

use std::thread;

use keelson_testbed::wait_for;

use super::*;

fn watch(api: &Api, query: &str) -> impl Iterator<Item = Value> + use<> {
    api.watch(&format!("{CONFIG_MAPS}?watch=1&{query}"))
}

/// Such as `ADDED a`.
fn next(events: &mut impl Iterator<Item = Value>, count: usize) -> Vec<String> {
    events.take(count).map(|event| format!("{} {}", text(&event["type"]), name(&event["object"]))).collect()
}

fn set(api: &Api, name: &str, value: &str) -> Value {
    patch(api, &format!("{CONFIG_MAPS}/{name}"), json!({"data": {"k": value}}))
}

fn delete(api: &Api, name: &str) {
    api.must("DELETE", &format!("{CONFIG_MAPS}/{name}"), None);
}

#[test]
fn each_watcher_sees_what_its_selector_matches() {
    with_api(|api| {
        let queries = ["labelSelector=team=red", "labelSelector=team+in+(red,blue)", "fieldSelector=metadata.name=b"];
        let [mut red, mut both, mut b] = queries.map(|query| watch(api, query));
        api.create("/api/v1/namespaces/kube-public/configmaps", labelled("elsewhere", "red"));
        for (name, team) in [("a", "red"), ("b", "blue"), ("c", "red")] {
            api.create(CONFIG_MAPS, labelled(name, team));
            set(api, name, "1");
            delete(api, name);
        }
        let life = |name| ["ADDED", "MODIFIED", "DELETED"].map(|change| format!("{change} {name}"));
        assert_eq!(next(&mut red, 6), [life("a"), life("c")].concat());
        assert_eq!(next(&mut both, 9), [life("a"), life("b"), life("c")].concat());
        assert_eq!(next(&mut b, 3), life("b"));
    });
}

#[test]
fn an_object_leaves_and_rejoins_a_selection() {
    with_api(|api| {
        let mut events = watch(api, "labelSelector=team=red");
        api.create(CONFIG_MAPS, labelled("a", "red"));
        let left = patch(api, &format!("{CONFIG_MAPS}/a"), labelled("a", "blue"));
        set(api, "a", "unseen");
        patch(api, &format!("{CONFIG_MAPS}/a"), labelled("a", "red"));

        assert_eq!(next(&mut events, 1), ["ADDED a"]);
        let gone = events.next().unwrap();
        assert_eq!([&gone["type"], &gone["object"]["metadata"]["labels"]["team"]], ["DELETED", "red"]);
        assert_eq!(revision(&gone["object"]), revision(&left));
        let back = events.next().unwrap();
        assert_eq!([&back["type"], &back["object"]["data"]["k"]], ["ADDED", "unseen"]);
    });
}

#[test]
fn a_watch_starts_after_a_revision_or_else_with_the_present() {
    with_api(|api| {
        api.create(CONFIG_MAPS, named("a"));
        let seen = revision(&watch(api, "").next().unwrap()["object"]);
        let changed = revision(&set(api, "a", "1"));
        api.create(CONFIG_MAPS, named("b"));
        delete(api, "a");

        let from = |revision: u64| watch(api, &format!("resourceVersion={revision}"));
        assert_eq!(next(&mut from(seen), 3), ["MODIFIED a", "ADDED b", "DELETED a"]);
        assert_eq!(next(&mut from(changed), 2), ["ADDED b", "DELETED a"]);
        let mut present = watch(api, "");
        set(api, "b", "1");
        assert_eq!(next(&mut present, 2), ["ADDED b", "MODIFIED b"]);
    });
}

#[test]
fn watches_begun_during_concurrent_writes_agree_on_the_order() {
    const WRITERS: usize = 4;
    const ROUNDS: usize = 5;
    const CHANGES: usize = WRITERS * ROUNDS * 3;
    with_api(|api| {
        let start = revision(&api.get(CONFIG_MAPS));
        let from = |start: u64| watch(api, &format!("resourceVersion={start}")).map(|event| revision(&event["object"]));
        thread::scope(|scope| {
            for writer in 0..WRITERS {
                scope.spawn(move || {
                    let name = format!("w{writer}");
                    for _ in 0..ROUNDS {
                        api.create(CONFIG_MAPS, named(&name));
                        set(api, &name, "1");
                        delete(api, &name);
                    }
                });
            }
            let (order, later): (Vec<u64>, Vec<_>) = from(start).take(CHANGES).map(|seen| (seen, from(seen))).unzip();
            assert!(order.is_sorted_by(|a, b| a < b));
            for (index, watch) in later.into_iter().enumerate() {
                assert_eq!(Vec::from_iter(watch.take(CHANGES - index - 1)), order[index + 1..]);
            }
        });
    });
}

#[test]
fn a_watch_ends_at_its_timeout_with_a_bookmark_if_asked() {
    with_api(|api| {
        let [plain, marked] =
            ["false", "true"].map(|on| watch(api, &format!("timeoutSeconds=2&allowWatchBookmarks={on}")));
        let elsewhere = revision(&api.create("/api/v1/namespaces/default/secrets", named("a")));
        assert_eq!(plain.count(), 0);
        let last = marked.last().unwrap();
        assert_eq!([&last["type"], &last["object"]["kind"]], ["BOOKMARK", "ConfigMap"]);
        assert!(revision(&last["object"]) >= elsewhere);
    });
}

#[test]
fn a_bookmark_follows_the_initial_events() {
    with_api(|api| {
        let newest = ["a", "b"].map(|name| revision(&api.create(CONFIG_MAPS, named(name))))[1];
        let query = "resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&sendInitialEvents";
        let [mut with, mut without] = ["true", "false"].map(|send| watch(api, &format!("{query}={send}")));
        api.create(CONFIG_MAPS, named("c"));

        assert_eq!(next(&mut with, 2), ["ADDED a", "ADDED b"]);
        let end = with.next().unwrap();
        assert_eq!(end["type"], "BOOKMARK");
        assert_eq!(end["object"]["metadata"]["annotations"], json!({"k8s.io/initial-events-end": "true"}));
        assert!(revision(&end["object"]) >= newest);
        assert_eq!([next(&mut with, 1), next(&mut without, 1)], [["ADDED c"]; 2]);

        for query in ["watch=1&sendInitialEvents=true", "watch=1&resourceVersionMatch=NotOlderThan"] {
            assert_refused(&api.call("GET", &format!("{CONFIG_MAPS}?{query}"), None).1, 422, "resourceVersionMatch");
        }
    });
}

#[test]
fn a_watch_from_expired_history_ends_with_410() {
    with_cluster("api", &["--etcd-compaction-interval=200ms"], |cluster| {
        let api = &cluster.api;
        let old = revision(&api.create(CONFIG_MAPS, named("a")));
        set(api, "a", "1");
        let (error, rest) = wait_for("the history to expire", || {
            let mut events = watch(api, &format!("resourceVersion={old}"));
            events.next().filter(|event| event["type"] == "ERROR").map(|event| (event, events))
        });
        assert_eq!((&error["object"]["code"], &error["object"]["reason"]), (&json!(410), &json!("Expired")));
        assert_eq!(rest.count(), 0);

        let mut resumed = watch(api, &format!("resourceVersion={}", revision(&api.get(CONFIG_MAPS))));
        set(api, "a", "2");
        assert_eq!(next(&mut resumed, 1), ["MODIFIED a"]);
    });
}

#[test]
fn a_stalled_watcher_holds_up_nobody_and_misses_nothing() {
    with_api(|api| {
        let start = format!("resourceVersion={}", revision(&api.create(CONFIG_MAPS, named("a"))));
        let stalled = watch(&api.connect_as(Some(&api.credentials)), &start);
        let mut lively = watch(api, &start);
        // More than the sockets buffer, and more than the store keeps in memory.
        let written: Vec<u64> = (0..24)
            .map(|round| {
                let written = revision(&set(api, "a", &format!("{round}{}", "x".repeat(512 << 10))));
                assert_eq!(revision(&lively.next().unwrap()["object"]), written);
                written
            })
            .collect();
        assert_eq!(Vec::from_iter(stalled.take(written.len()).map(|event| revision(&event["object"]))), written);
    });
}

/// So many that their writes are paced.
#[test]
fn a_crowd_of_watchers_each_get_every_event_in_order() {
    with_api(|api| {
        api.create(CONFIG_MAPS, named("a"));
        let crowd = Vec::from_iter((0..150).map(|_| watch(api, "").skip(1)));
        let written = Vec::from_iter((0..20).map(|value| revision(&set(api, "a", &value.to_string()))));
        for events in crowd {
            assert_eq!(Vec::from_iter(events.take(20).map(|event| revision(&event["object"]))), written);
        }
    });
}
