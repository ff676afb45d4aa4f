//! Who reaches the dashboard, and how it bears a large cluster.

use std::io::{BufRead, BufReader};

use super::*;
use crate::harness::{Browser, Dashboard, shell};

pub fn first_update(dashboard: &Dashboard) -> Value {
    let stream = dashboard.request("GET", &format!("{}updates", dashboard.url)).send().unwrap();
    serde_json::from_str(BufReader::new(stream).lines().next().unwrap().unwrap().trim_start_matches("data: ")).unwrap()
}

#[test]
fn it_answers_only_reads_on_loopback_with_the_token_of_its_own_run() {
    with_cluster("api", &[], |cluster| {
        let [own, other] =
            ["--port=8001", "--port=8002"].map(|port| Dashboard::start(&mut cluster.ask(&["dashboard", port])));
        let code = |method: &str, url: &str| own.request(method, url).send().unwrap().status();
        assert_eq!(code("GET", &own.url), 200);
        for url in ["http://127.0.0.1:8001/", "http://127.0.0.1:8001/updates", &other.url.replace(":8002", ":8001")] {
            assert_eq!(code("GET", url), 403, "{url}");
        }
        assert_eq!(own.request("GET", &own.url).header("host", "example.com").send().unwrap().status(), 403);
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            assert_eq!(code(method, &own.url), 405);
        }
        assert_eq!(code("GET", &format!("{}api/v1/secrets", own.url)), 404);
        assert_eq!(shell("ss -Hltn sport = :8001").split_whitespace().nth(3), Some("127.0.0.1:8001"));
    });
}

#[test]
fn five_thousand_pods_make_only_a_screenful_of_elements() {
    with_cluster("api,controllers", &[], |cluster| {
        cluster.kubectl(&["create", "deployment", "many", "--image=a", "--replicas=4999"]);
        let dashboard = Dashboard::start(&mut cluster.ask(&["dashboard"]));
        let page = Browser::open(&dashboard.url);
        page.wait_for_text("#totals", "Pods: 4999");
        cluster.kubectl(&["run", "needle", "--image=a"]);
        page.wait_for_text("#totals", "Pods: 5000");
        page.press(&[Browser::DOWN, Browser::RIGHT]);
        page.wait_for_text("#detail", "and 4991 more pods");
        page.screenshot("large");
        page.press(&[Browser::END]);
        page.wait_for_text("#list [aria-selected=true]", "kubernetes Service");
        assert!(page.evaluate("document.querySelectorAll('*').length").as_u64() < Some(600));

        // For the docs, with --nocapture.
        let timed =
            "[...Array(20)].map(() => { const start = performance.now(); filter.dispatchEvent(new Event('input'));
            list.offsetHeight; return performance.now() - start }).sort((a, b) => a - b)[10]";
        println!("the list is drawn anew in {} ms", page.evaluate(timed));
        page.press(&["/needle"]);
        assert_eq!(
            (page.text("#list [role=treeitem] > :first-child"), page.faults()),
            ("◐needle Pod".into(), Vec::new())
        );
    });
}
