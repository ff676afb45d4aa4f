//! The page, in Chromium, on a cluster that runs containers.

use super::*;
use crate::harness::{Browser, Dashboard};

const MARKUP: &str = "<img src=x onerror=alert(1)><b id=planted>";
const CHOSEN: &str = "#list [aria-selected=true]";

fn section(title: &str) -> String {
    format!("section[aria-label={title}]:not([hidden])")
}

/// A shop with a good web tier, a crashing worker and a database that fits nowhere.
fn open_shop(node: &Node) {
    let serve = "httpd -h /tmp; while :; do echo GET /cart 200; seq $((RANDOM * 4)) >/dev/null; sleep 1; done";
    node.deploy("web", 3, container("app", serve, ""), "terminationGracePeriodSeconds: 0");
    let crash = "echo connecting to db:5432; echo 'fatal: connection refused'; exit 1";
    node.deploy("worker", 2, container("app", crash, ""), "");
    node.deploy("db", 1, container("app", IDLE, ""), "nodeSelector: {disk: fast}");
    for (name, port) in [("deploy/web", "--port=80"), ("deploy/db", "--port=5432")] {
        node.kubectl(&["expose", name, port]);
    }
}

#[test]
fn the_page_explains_a_live_cluster_to_the_keyboard_in_both_themes() {
    with_node(&[], |node| {
        open_shop(node);
        let dashboard = Dashboard::start(&mut node.ask(&["dashboard"]));
        let page = Browser::open(&dashboard.url);
        for note in [
            "3 of 3 pods are ready",
            "node-1: lacks label disk=fast",
            "ended with exit code 1",
            "has 3 ready endpoints",
        ] {
            page.wait_for_text("#list", note);
        }
        page.screenshot("overview");

        page.press(&[Browser::DOWN, Browser::DOWN]);
        page.wait_for_text(CHOSEN, "web Deployment");
        for kind in ["Deployment", "ReplicaSet", "Pod", "Service", "Nodenode-1"] {
            page.wait_for_text(&section("Map"), kind);
        }
        page.wait_for_text(&section("Log"), "GET /cart 200");
        page.wait_for_text(&section("Usage"), "MiB");
        assert_eq!(page.evaluate("document.querySelectorAll('.plot polyline').length"), 2);
        node.kubectl(&["scale", "deploy/web", "--replicas=4"]);
        page.wait_for_text(CHOSEN, "4 of 4 pods are ready");
        page.wait_for_text(&format!("{} ins", section("History")), "+  replicas: 4");
        let background = || page.evaluate("getComputedStyle(document.body).backgroundColor");
        let light = background();
        page.press(&["t"]);
        assert_ne!(background(), light);
        page.screenshot("dark");
        page.press(&["t"]);
        assert_eq!(background(), light);

        page.press(&[Browser::DOWN, Browser::RIGHT]);
        page.wait_for_text(&section("Why"), "fatal: connection refused");
        page.wait_for_text("#list [aria-level='2']", "worker-");
        page.wait_for_text(&section("Log"), "connecting to db");
        page.screenshot("light");
        page.press(&[Browser::ENTER]);
        assert_eq!(page.evaluate("document.activeElement.id"), "detail");

        page.press(&[Browser::ESCAPE, "u/", "service", Browser::ENTER, Browser::END]);
        assert_eq!(page.text("#list [role=treeitem] > :first-child"), "▲db Service");
        page.wait_for_text(&section("Why"), "lacks label disk=fast");
        node.kubectl(&["delete", "service/db"]);
        page.wait_for_text("#detail", "It is gone.");

        let elsewhere = "performance.getEntriesByType('resource').filter(own => !own.name.startsWith(location.origin))";
        assert_eq!((page.evaluate(elsewhere), page.faults()), (json!([]), Vec::new()));
        drop(dashboard);
        page.wait_for_text("#connection", "Not live");
    });
}

#[test]
fn annotations_logs_and_diffs_stay_text() {
    with_node(&[], |node| {
        node.create("p", &[container("app", &format!("echo '{MARKUP}'; exit 1"), "")], "restartPolicy: Never");
        node.kubectl(&["annotate", "pod/p", &format!("note={MARKUP}")]);
        let dashboard = Dashboard::start(&mut node.ask(&["dashboard"]));
        let page = Browser::open(&format!("{}#{}", dashboard.url, node.pod("p")["metadata"]["uid"].as_str().unwrap()));
        for title in ["Why", "Log", "History", "Annotations"] {
            page.wait_for_text(&section(title), MARKUP);
        }
        assert_eq!(
            (page.evaluate("document.querySelectorAll('#planted, main img').length"), page.faults()),
            (json!(0), Vec::new())
        );
    });
}
