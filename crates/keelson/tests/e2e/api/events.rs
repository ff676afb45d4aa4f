//! Events, which two APIs serve from one collection.

use super::*;

const CORE: &str = "/api/v1/namespaces/default/events";
const NEWER: &str = "/apis/events.k8s.io/v1/namespaces/default/events";
const WHEN: &str = "2025-01-02T03:04:05.000006Z";

/// The path of each API, with its names for the message, the subject and the reporter.
const APIS: [(&str, [&str; 3]); 2] = [
    (CORE, ["message", "involvedObject", "reportingComponent"]),
    (NEWER, ["note", "regarding", "reportingController"]),
];

fn event(name: &str, team: &str, [message, subject, reporter]: [&str; 3]) -> Value {
    json!({
        "metadata": labelled(name, team)["metadata"], "type": "Normal", "reason": "Tested", "action": "Test",
        "eventTime": WHEN, "reportingInstance": "one", reporter: "example.com/test", message: "hello",
        subject: {"kind": "Pod", "namespace": "default", "name": name},
    })
}

#[test]
fn an_event_written_through_either_api_is_read_through_both() {
    with_api(|api| {
        for (path, fields) in APIS {
            let mut watches = APIS.map(|(path, _)| api.watch(&format!("{path}?watch=1")));
            api.create(path, event("a", "red", fields));
            for ((path, [message, subject, reporter]), watch) in APIS.into_iter().zip(&mut watches) {
                let read = api.get(&format!("{path}/a"));
                assert_eq!(
                    [&read[message], &read[subject]["kind"], &read[reporter]],
                    ["hello", "Pod", "example.com/test"]
                );
                assert_eq!(watch.next().unwrap()["object"], read);
                for (selector, expected) in [(format!("{subject}.name=a"), 1), ("reason=Other".into(), 0)] {
                    assert_eq!(names(&api.get(&format!("{path}?fieldSelector={selector}"))).len(), expected);
                }
            }

            let one = format!("{path}/a");
            let mut changed = patch(api, &one, json!({"series": {"count": 2, "lastObservedTime": WHEN}}));
            changed["series"]["count"] = json!(3);
            api.must("PUT", &one, Some(changed));
            assert_eq!(APIS.map(|(path, _)| api.get(&format!("{path}/a"))["series"]["count"].take()), [3, 3]);
            api.must("DELETE", &one, None);
            assert!(names(&api.get("/api/v1/events?labelSelector=team")).is_empty());
        }
    });
}

#[test]
fn only_the_core_api_changes_a_message() {
    with_api(|api| {
        api.create(CORE, event("a", "red", APIS[0].1));
        assert_eq!(patch(api, &format!("{CORE}/a"), json!({"message": "again"}))["message"], "again");
        assert_refused(&api.call("PATCH", &format!("{NEWER}/a"), Some(json!({"note": "more"}))).1, 422, "immutable");
    });
}

#[test]
fn a_selection_of_events_is_deleted_at_once() {
    with_api(|api| {
        api.create(CORE, event("kept", "blue", APIS[0].1));
        for (path, fields) in APIS {
            ["a", "b"].iter().for_each(|name| _ = api.create(path, event(name, "red", fields)));
            assert_eq!(names(&api.must("DELETE", &format!("{path}?labelSelector=team=red"), None)), ["a", "b"]);
            assert_eq!(names(&api.get(path)), ["kept"]);
        }
    });
}
