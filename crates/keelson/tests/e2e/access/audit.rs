//! The audit log.

use std::fs;

use super::*;

/// As an editor on Windows saves it.
const POLICY: &str = "\u{feff}# What to record.\r
apiVersion: audit.k8s.io/v1\r
kind: Policy\r
omitStages: [RequestReceived]\r
rules:\r
- {level: None, users: ['system:apiserver']}\r
- {level: Metadata, resources: [{group: '', resources: [secrets]}]}\r
- {level: RequestResponse, resources: [{group: '', resources: [configmaps]}]}\r
";

fn with_audit(flags: &[&str], test: impl FnOnce(&Cluster)) {
    in_host(|| {
        fs::write("/run/policy.yaml", POLICY).unwrap();
        let audit = ["--audit-policy-file=/run/policy.yaml", "--audit-log-path=/run/audit/api.log"];
        test(&Cluster::start("api", &[&audit, flags].concat()));
    });
}

#[test]
fn requests_are_recorded_at_the_level_of_their_rule() {
    const SECRETS: &str = "/api/v1/namespaces/default/secrets";
    with_audit(&[], |cluster| {
        let api = &cluster.api;
        api.get("/api/v1/pods");
        api.create(SECRETS, json!({"metadata": {"name": "a"}, "stringData": {"a": "hidden"}}));
        api.create(CONFIG_MAPS, json!({"metadata": {"name": "b"}, "data": {"b": "shown"}}));
        api.connect_with(Some(&api.credentials), &[("impersonate-user", "ann")]).call("GET", SECRETS, None);
        let events: [Value; 3] = wait_for("three events", || {
            let log = fs::read_to_string("/run/audit/api.log").unwrap();
            log.lines().map(|line| serde_json::from_str(line).ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
        });
        let [secret, map, refused] = &events;
        assert_eq!(
            [&secret["verb"], &secret["objectRef"]["name"], &secret["user"]["username"]],
            ["create", "a", "admin"]
        );
        assert!(secret["requestObject"].is_null() && secret["responseObject"].is_null());
        assert_eq!([&map["requestObject"]["data"]["b"], &map["responseObject"]["data"]["b"]], ["shown"; 2]);
        assert_eq!(refused["responseStatus"]["code"], 403);
        assert_eq!(refused["impersonatedUser"]["username"], "ann");
        assert_eq!(refused["annotations"]["authorization.k8s.io/decision"], "forbid");
    });
}

#[test]
fn the_log_is_rotated() {
    with_audit(&["--audit-log-maxsize=1", "--audit-log-maxbackup=2"], |cluster| {
        for index in 0..6 {
            let large = json!({"metadata": {"name": format!("a{index}")}, "data": {"a": "x".repeat(300_000)}});
            cluster.api.create(CONFIG_MAPS, large);
        }
        wait_until("the last event", || {
            fs::read_to_string("/run/audit/api.log").is_ok_and(|log| log.contains("\"a5\""))
        });
        assert_eq!(fs::read_dir("/run/audit").unwrap().count(), 3);
    });
}
