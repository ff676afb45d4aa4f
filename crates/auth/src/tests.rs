use keelson_api::user::User;
use keelson_api::{Served, Snapshot, Str, Time};
use serde_json::json;

use crate::rbac::{DefaultPolicy, check_grant};
use crate::{Access, Bearer, ISSUER, Impersonation, Subject, TokenError, TokenSigner};

const CLUSTER: &str = "
{kind: Role, metadata: {namespace: shop, name: reader}, rules: [{verbs: [get, list], apiGroups: [''], resources: [pods, '*/scale']}, {verbs: [get], apiGroups: [''], resources: [secrets], resourceNames: [own]}]}
{kind: RoleBinding, metadata: {namespace: shop, name: a}, roleRef: {kind: Role, name: reader}, subjects: [{kind: User, name: ada}, {kind: ServiceAccount, name: app}]}
{kind: RoleBinding, metadata: {namespace: lab, name: b}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: ada}]}
{kind: ClusterRole, metadata: {name: helper}, rules: [{verbs: [bind], apiGroups: ['*'], resources: [clusterroles], resourceNames: [view]}, {verbs: [impersonate], apiGroups: [''], resources: [users], resourceNames: [ada]}]}
{kind: ClusterRoleBinding, metadata: {name: c}, roleRef: {kind: ClusterRole, name: helper}, subjects: [{kind: User, name: bob}]}
{kind: ServiceAccount, metadata: {namespace: shop, name: app, uid: account}}
{kind: Pod, metadata: {namespace: shop, name: web, uid: pod}, spec: {nodeName: n1, serviceAccountName: app, volumes: [{secret: {secretName: key}}]}}
{kind: Secret, metadata: {namespace: kube-system, name: bootstrap-token-abcdef}, type: bootstrap.kubernetes.io/token, data: {token-id: YWJjZGVm, token-secret: MDEyMzQ1Njc4OWFiY2RlZg==, usage-bootstrap-authentication: dHJ1ZQ==}}";

fn cluster() -> Snapshot {
    fn add<T: Served>(snapshot: &mut Snapshot, objects: Vec<T>) {
        objects.into_iter().for_each(|object| snapshot.0.push((T::resource(), std::sync::Arc::new(object))));
    }
    let (mut snapshot, policy) = (Snapshot::parse(CLUSTER).unwrap(), DefaultPolicy::built_in());
    add(&mut snapshot, policy.cluster_roles);
    add(&mut snapshot, policy.bindings);
    snapshot
}

fn user(name: &str) -> User {
    match name {
        "anonymous" => User::anonymous(),
        "app" => User::service_account("shop", "app"),
        "n1" | "n2" => User::node(name),
        _ => User::authenticated(name, &[]),
    }
}

#[test]
fn rbac_and_nodes_decide() {
    let cluster = cluster();
    for line in [
        "yes ada get pods shop web",
        "yes app list pods shop",
        "yes ada get replicationcontrollers/scale shop a",
        "yes ada get secrets shop own",
        "yes ada delete secrets lab any",
        "no ada list secrets shop",
        "no ada get pods/log shop web",
        "no ada delete pods shop web",
        "no ada list pods",
        "no ada get /metrics",
        "no bob get pods shop web",
        "yes bob get /apis/apps/v1",
        "no anonymous get /apis",
        "yes anonymous get /readyz",
        "yes n1 get secrets shop key",
        "yes n1 create serviceaccounts/token shop app",
        "yes n1 get pods shop web",
        "no n1 list secrets shop",
        "no n1 update secrets shop key",
        "no n1 list pods",
        "no n2 get secrets shop key",
        "no n2 create serviceaccounts/token shop app",
        "no n2 get pods shop web",
    ] {
        let mut words = line.split(' ').chain(std::iter::repeat(""));
        let [verdict, who, verb, what, namespace, name] = [(); 6].map(|()| words.next().unwrap());
        let (resource, subresource) = what.split_once('/').unwrap_or((what, ""));
        let subject = match resource {
            "" => Subject::Path(what),
            _ => Subject::Resource { group: "", resource, subresource, namespace, name, node: "" },
        };
        assert_eq!(Access { user: &user(who), verb, subject }.is_allowed(&cluster), verdict == "yes", "{line}");
    }
}

#[test]
fn nobody_grants_more_than_they_hold() {
    let role =
        |rule: &str| format!("{{kind: Role, metadata: {{namespace: shop}}, rules: [{{apiGroups: [''], {rule}}}]}}");
    let binding = |to: &str| format!("{{kind: RoleBinding, metadata: {{namespace: shop}}, roleRef: {to}}}");
    let many = format!("verbs: [{}], resources: [{}]", ["get"; 1000].join(","), ["pods"; 1000].join(","));
    for (allowed, who, object) in [
        (true, "ada", role("verbs: [get], resources: [pods, nodes/scale], resourceNames: [a]")),
        (true, "ada", role("verbs: [get], resources: [secrets], resourceNames: [own]")),
        (false, "ada", role("verbs: [get], resources: [secrets]")),
        (false, "ada", role("verbs: ['*'], resources: [pods]")),
        (false, "ada", role("verbs: [get], resources: ['*']")),
        (false, "ada", role(&many)),
        (true, "ada", binding("{kind: Role, name: reader}")),
        (false, "ada", binding("{kind: Role, name: later}")),
        (false, "ada", binding("{kind: ClusterRole, name: cluster-admin}")),
        (false, "bob", binding("{kind: ClusterRole, name: system:aggregate-to-view}")),
        (true, "bob", binding("{kind: ClusterRole, name: view}")),
        (false, "bob", "{kind: ClusterRole, aggregationRule: {clusterRoleSelectors: [{}]}}".into()),
    ] {
        let verdict = check_grant(&user(who), &*Snapshot::parse(&object).unwrap().0[0].1, None, &cluster());
        assert_eq!(verdict.is_ok(), allowed, "{who} {object:.200} {verdict:?}");
    }
}

#[test]
fn impersonation_needs_the_right_to_every_part() {
    let assume = |wanted: User| Impersonation(wanted).assume(&user("bob"), &cluster()).map_err(|error| error.code());
    let named = |name: &str| User { username: name.into(), ..User::default() };
    assert_eq!(assume(named("ada")), Ok(user("ada")));
    assert_eq!(assume(named("eve")), Err(403));
    assert_eq!(assume(User { groups: vec!["system:masters".into()], ..named("ada") }), Err(403));
    assert_eq!(assume(User { uid: "1".into(), ..named("") }), Err(400));
}

#[test]
fn a_token_holds_while_its_time_audience_and_pod_do() {
    let [signer, stranger] = [(); 2].map(|()| TokenSigner::from_pem(&TokenSigner::generate().unwrap()).unwrap());
    let token = |signer: &TokenSigner, pod_uid: &str| {
        let private = json!({"namespace": "shop", "serviceaccount": {"name": "app", "uid": "account"}, "pod": {"name": "web", "uid": pod_uid}});
        signer.sign(&json!({"iss": ISSUER, "aud": [ISSUER], "nbf": 1000, "exp": 2000, "jti": "j", "kubernetes.io": private})).unwrap()
    };
    let check = |token: &str, audiences: &[Str], now| {
        Bearer::of(token, audiences, &signer, &cluster(), Time::from_unix(now)).map(|bearer| bearer.user.username)
    };
    let good = token(&signer, "pod");
    assert_eq!(check(&good, &[], 1500), Ok("system:serviceaccount:shop:app".into()));
    assert_eq!(check(&good, &[], 2100), Err(TokenError::Expired));
    assert_eq!(check(&good, &["vault".into()], 1500), Err(TokenError::Audience));
    assert_eq!(check(&token(&signer, "earlier"), &[], 1500), Err(TokenError::Orphaned("Pod")));
    assert_eq!(check(&token(&stranger, "pod"), &[], 1500), Err(TokenError::Unknown));
    assert_eq!(check(&format!("{}.", good.rsplit_once('.').unwrap().0), &[], 1500), Err(TokenError::Unknown));
    assert_eq!(check("abcdef.0123456789abcdef", &[], 0), Ok("system:bootstrap:abcdef".into()));
    assert_eq!(check("abcdef.0123456789abcdeX", &[], 0), Err(TokenError::Unknown));
}
