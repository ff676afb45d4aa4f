//! Plays every node's agent. A pod's image says what becomes of it: `exit-N` ends at once, and most get ready.

use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use keelson_api::Time;

use super::*;

/// An image whose pods run and never get ready.
pub const UNREADY: &str = "unready";
/// An image whose pods the test itself starts or ends.
pub const MANUAL: &str = "manual";
/// An annotation that keeps a deleted pod terminating.
pub const HELD: &str = "held";

pub fn started(is_ready: bool) -> Value {
    let (truth, now) = (if is_ready { "True" } else { "False" }, Time::now().to_string());
    json!({"phase": "Running", "startTime": now, "conditions": [{"type": "Ready", "status": truth, "lastTransitionTime": now}]})
}

/// It ended so long ago that no Job pauses after it.
pub fn ended(code: i32) -> Value {
    let state = json!({"terminated": {"exitCode": code, "finishedAt": Time::now().plus_seconds(-3600).to_string()}});
    json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [{"name": "app", "state": state}]})
}

pub fn next_address() -> Value {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let address = format!("10.42.{high}.{low}");
    json!({"podIP": address, "podIPs": [{"ip": address}]})
}

pub fn run(space: &Space, is_over: &AtomicBool) {
    while !is_over.load(Ordering::Relaxed) {
        let events =
            space.api.watch(&path("pods?watch=1&resourceVersion=0&timeoutSeconds=1&fieldSelector=spec.nodeName!="));
        events.filter(|event| event["type"] != "DELETED").for_each(|event| tend(space, &event["object"]));
    }
}

/// A write from an outdated event fails, and a later event follows.
fn tend(space: &Space, pod: &Value) {
    let (meta, phase) = (&pod["metadata"], text(&pod["status"]["phase"]));
    let path = path(&format!("pods/{}", name(pod)));
    let report = |status: Value| {
        let change = json!({"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status});
        space.api.call("PATCH", &format!("{path}/status"), Some(change));
    };
    match (is_deleting(pod), phase, image(pod)) {
        (true, ..) if meta["annotations"][HELD].is_string() => {}
        (true, "Pending" | "Running", _) => report(ended(137)),
        (true, ..) => {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}});
            space.api.call("DELETE", &path, Some(options));
        }
        (false, "Pending", image) if image != MANUAL => report(match image.strip_prefix("exit-") {
            Some(code) => ended(code.parse().unwrap()),
            None => merged(started(image != UNREADY), next_address()),
        }),
        _ => {}
    }
}
