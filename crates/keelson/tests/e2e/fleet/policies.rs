//! NetworkPolicies.

use super::*;

pub const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";

#[test]
fn policies_decide_who_reaches_a_pod_and_whom_it_reaches() {
    with_fleet(2, &DUAL_STACK, |fleet| {
        let web = fleet.run("web", 2, echo_spec("ports: [{name: echo, containerPort: 8080}]", ""));
        let (friend, _) = (fleet.echo("friend", 1), fleet.echo("near", 2));
        let service = fleet.service("web", "")["spec"]["clusterIP"].clone();
        let [v4, v6] = [0, 1].map(|family| SocketAddr::new(ip(&web["status"]["podIPs"][family]["ip"]), 8080));
        let calls = [("friend", format!("TCP:{v4}")), ("friend", format!("TCP:{v6}")), ("friend", format!("UDP:{v4}"))];
        let calls =
            [&calls[..], &[("near", format!("TCP:{v4}")), ("near", format!("TCP:{}:80", text(&service)))]].concat();
        let expect = |wanted: &str, why: &str| {
            let mark = |(pod, target): &(&str, String)| if fleet.ask_from(pod, target).is_some() { 'y' } else { '-' };
            wait_until(&format!("{wanted} under {why}"), || {
                std::thread::scope(|scope| {
                    let probes: Vec<_> = calls.iter().map(|call| scope.spawn(move || mark(call))).collect();
                    probes.into_iter().map(|probe| probe.join().unwrap()).eq(wanted.chars())
                })
            });
        };
        expect("yyyyy", "no policy");
        let (of_web, block) = (
            "podSelector: {matchLabels: {app: web}}",
            format!("{{cidr: 10.42.0.0/16, except: [{}/32]}}", address_of(&friend)),
        );
        let outward =
            "podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [web]}]}, policyTypes: [Egress]";
        for (spec, wanted) in [
            (of_web.to_owned(), "-----"),
            (format!("{of_web}, ingress: [{{from: [{{ipBlock: {block}}}]}}]"), "---yy"),
            (format!("{of_web}, ingress: [{{ports: [{{port: echo}}]}}]"), "yy-yy"),
            (
                format!(
                    "{of_web}, ingress: [{{from: [{{namespaceSelector: {{}}}}], ports: [{{protocol: UDP, port: 8000, endPort: 9000}}]}}]"
                ),
                "--y--",
            ),
            (format!("{outward}, egress: [{{to: [{{{of_web}}}]}}]"), "yyyyy"),
            (outward.to_owned(), "-----"),
            (format!("{outward}, egress: [{{ports: [{{port: echo}}]}}]"), "yy-yy"),
            (format!("{of_web}, ingress: [{{from: [{{podSelector: {{matchLabels: {{app: friend}}}}}}]}}]"), "yyy--"),
        ] {
            let path = format!("{POLICIES}/only");
            fleet.api.call("POST", POLICIES, Some(json!({"metadata": {"name": "only"}, "spec": {}})));
            fleet.api.must("PUT", &path, Some(yaml(&format!("{{metadata: {{name: only}}, spec: {{{spec}}}}}"))));
            expect(wanted, &spec);
        }
        assert!(fleet.machines[1].ask(v4.ip(), 8080).is_some(), "a node's probes reach its pods");
        fleet.kubectl(&["label", "--overwrite", "pod/near", "app=friend"]);
        fleet.kubectl(&["label", "--overwrite", "pod/friend", "app=former"]);
        expect("---yy", "other labels");
        fleet.api.must("DELETE", POLICIES, None);
        expect("yyyyy", "no policy any more");
        let published = "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=keelson.internal/policy-peers";
        wait_until("the lists of peers to go", || names(&fleet.api.get(published)).is_empty());
    });
}

#[test]
fn a_policy_holds_from_a_pods_first_packet() {
    with_fleet(2, &[], |fleet| {
        let web = address_of(&fleet.echo("web", 1));
        wait_until("the way between the nodes", || fleet.machines[1].ask(web, 8080).is_some());
        let call = format!("command: [timeout, '3', socat, -U, '-', 'TCP:{web}:8080']");
        let spec = json!({"podSelector": {"matchLabels": {"app": "confined"}}, "policyTypes": ["Egress"]});
        fleet.api.create(POLICIES, json!({"metadata": {"name": "silence"}, "spec": spec}));
        let pods = [
            ("confined-1", 1, "Failed"),
            ("confined-2", 2, "Failed"),
            ("confined-3", 2, "Failed"),
            ("free", 2, "Succeeded"),
        ];
        pods.iter().for_each(|(name, node, _)| fleet.create(name, *node, echo_spec(&call, "restartPolicy: Never")));
        for (name, _, wanted) in pods {
            let phase = || {
                Some(fleet.pod(name)["status"]["phase"].clone())
                    .filter(|phase| phase == "Failed" || phase == "Succeeded")
            };
            assert_eq!(wait_for(name, phase), wanted, "{name}");
        }
    });
}
