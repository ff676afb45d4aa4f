//! Lists: selectors, pages and revisions.

use keelson_testbed::wait_for;

use super::*;

fn list(api: &Api, query: &str) -> Value {
    api.call("GET", &format!("{CONFIG_MAPS}?{query}"), None).1
}

fn page_after(api: &Api, previous: &Value) -> Value {
    list(api, &format!("limit=2&continue={}", text(&previous["metadata"]["continue"])))
}

fn fill(api: &Api) {
    for (name, team) in [("a", "red"), ("b", "blue"), ("c", "red"), ("d", "green"), ("e", "red")] {
        api.create(CONFIG_MAPS, labelled(name, team));
    }
}

#[test]
fn selectors_narrow_a_list() {
    with_api(|api| {
        fill(api);
        api.create(CONFIG_MAPS, named("f"));
        for (query, expected) in [
            ("labelSelector=team=red", "ace"),
            ("labelSelector=team!=red", "bdf"),
            ("labelSelector=team,team+notin+(red,blue)", "d"),
            ("labelSelector=!team", "f"),
            ("labelSelector=team=red&fieldSelector=metadata.name!=c", "ae"),
            ("fieldSelector=metadata.namespace=other", ""),
        ] {
            assert_eq!(names(&list(api, query)).concat(), expected, "{query}");
        }
        assert_refused(&list(api, "fieldSelector=data.k=v"), 400, "data.k");
        assert_eq!(list(api, "labelSelector=team+in+red")["code"], 400);
    });
}

#[test]
fn pages_come_from_one_snapshot() {
    with_api(|api| {
        fill(api);
        let first = list(api, "limit=2");
        api.must("DELETE", &format!("{CONFIG_MAPS}/c"), None);
        api.create(CONFIG_MAPS, named("cc"));
        let second = page_after(api, &first);
        let third = page_after(api, &second);

        let pages = [&first, &second, &third];
        assert_eq!(pages.map(|page| names(page).concat()), ["ab", "cd", "e"]);
        assert_eq!(pages.map(|page| page["metadata"]["remainingItemCount"].as_u64()), [Some(3), Some(1), None]);
        assert_eq!(pages.map(revision), [revision(&first); 3]);
        assert_eq!(third["metadata"]["continue"], Value::Null);
        assert_eq!(names(&list(api, "limit=2&labelSelector=team=red")), ["a", "e"]);
        assert_refused(&list(api, "continue=nonsense"), 400, "continue");
    });
}

#[test]
fn an_expired_page_offers_to_go_on_from_the_latest_objects() {
    with_cluster("api", &["--etcd-compaction-interval=1s"], |cluster| {
        let api = &cluster.api;
        fill(api);
        let first = list(api, "limit=2");
        api.must("DELETE", &format!("{CONFIG_MAPS}/c"), None);
        let expired =
            wait_for("the token to expire", || Some(page_after(api, &first)).filter(|page| page["code"] == 410));
        assert_eq!(expired["reason"], "Expired");
        let rest = page_after(api, &expired);
        assert_eq!(names(&rest), ["d", "e"]);
        assert!(revision(&rest) > revision(&first));
        assert_eq!(list(api, &format!("resourceVersionMatch=Exact&resourceVersion={}", revision(&first)))["code"], 410);
    });
}

#[test]
fn resource_version_match_chooses_the_revision() {
    with_api(|api| {
        let old = revision(&api.create(CONFIG_MAPS, named("a")));
        api.create(CONFIG_MAPS, named("b"));
        let exact = list(api, &format!("resourceVersion={old}&resourceVersionMatch=Exact"));
        assert_eq!((names(&exact), revision(&exact)), (vec!["a"], old));
        assert_eq!(names(&list(api, &format!("resourceVersion={old}&resourceVersionMatch=NotOlderThan"))), ["a", "b"]);

        let future = list(api, "resourceVersion=99999999&resourceVersionMatch=NotOlderThan");
        assert_eq!(future["code"], 504);
        assert_eq!(future["details"]["causes"][0]["reason"], "ResourceVersionTooLarge");
        for query in ["Exact", "Exact&resourceVersion=0", "Near&resourceVersion=1"] {
            assert_refused(&list(api, &format!("resourceVersionMatch={query}")), 422, "resourceVersionMatch");
        }
    });
}
