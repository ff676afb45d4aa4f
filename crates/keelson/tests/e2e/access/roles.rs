//! RBAC, impersonation and the reviews.

use super::*;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

#[test]
fn the_usual_roles_give_the_usual_rights_and_take_in_others() {
    with_cluster(CONTROL_PLANE, &[], |cluster| {
        let api = &cluster.api;
        let may = |user: &str, verb: &str, group: &str, resource: &str| {
            let attributes = json!({"namespace": "default", "verb": verb, "group": group, "resource": resource});
            let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
            let [everywhere, here] = ["subjectaccessreviews", "namespaces/default/localsubjectaccessreviews"]
                .map(|path| api.create(&format!("/apis/authorization.k8s.io/v1/{path}"), review.clone()));
            everywhere["status"]["allowed"] == true && here["status"]["allowed"] == true
        };
        for role in ["view", "edit", "admin"] {
            api.create(&format!("{RBAC}/namespaces/default/rolebindings"), binding(role, role));
        }
        cluster.apply(
            "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules: [{apiGroups: [a.test], resources: [things], verbs: [get]}],
              metadata: {name: things, labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}}",
        );
        wait_until("the roles to be aggregated", || may("admin", "get", "a.test", "things"));
        let asked = [
            ("list", "", "pods"),
            ("get", "", "secrets"),
            ("create", "rbac.authorization.k8s.io", "roles"),
            ("delete", "", "resourcequotas"),
        ];
        let rights = |user| asked.map(|(verb, group, resource)| may(user, verb, group, resource));
        assert_eq!(rights("view"), [true, false, false, false]);
        assert_eq!(rights("edit"), [true, true, false, false]);
        assert_eq!(rights("admin"), [true, true, true, false]);
        assert_eq!(cluster.kubectl(&["auth", "can-i", "list", "pods", "--as=view"]).trim(), "yes");
        assert!(cluster.kubectl(&["auth", "can-i", "--list", "--as=view"]).contains("things.a.test"));
    });
}

#[test]
fn nobody_hands_out_more_than_they_have() {
    with_cluster("api", &[], |cluster| {
        let (api, ann) = (&cluster.api, cluster.as_user("ann", "staff"));
        grant(api, "ann", "apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create]");
        grant(api, "ann", "apiGroups: [''], resources: [pods], verbs: [get]");
        let define = |resource: &str| {
            let role = json!({"metadata": {"name": resource}, "rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]});
            ann.call("POST", &format!("{RBAC}/namespaces/default/roles"), Some(role)).0
        };
        let bind = || {
            ann.call("POST", &format!("{RBAC}/namespaces/default/rolebindings"), Some(binding("cluster-admin", "ann")))
                .0
        };
        assert_eq!([define("pods"), define("secrets"), bind()], [201, 403, 403]);
        grant(api, "ann", "apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [escalate]");
        assert_eq!([define("secrets"), bind()], [201, 403]);
        grant(api, "ann", "apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [bind]");
        assert_eq!(bind(), 201);
    });
}

#[test]
fn each_part_of_an_assumed_identity_needs_its_own_right() {
    with_cluster("api", &[], |cluster| {
        let api = &cluster.api;
        api.create("/api/v1/namespaces/default/serviceaccounts", named("helper"));
        let bearer = format!("Bearer {}", cluster.kubectl(&["create", "token", "helper"]).trim());
        let assume = |headers: &[(&'static str, &str)]| {
            api.connect_with(None, &[headers, &[("authorization", &bearer)]].concat()).whoami()
        };
        let (ann, staff) = (("impersonate-user", "ann"), ("impersonate-group", "staff"));
        let allow = |rule: &str| {
            grant(
                api,
                "system:serviceaccount:default:helper",
                &format!("apiGroups: [''], verbs: [impersonate], {rule}"),
            )
        };
        assert_eq!(assume(&[ann]), Value::Null);
        allow("resources: [users], resourceNames: [ann]");
        assert_eq!(assume(&[ann])["username"], "ann");
        for refused in [
            &[("impersonate-user", "bob")][..],
            &[ann, staff],
            &[ann, ("impersonate-uid", "1")],
            &[ann, ("impersonate-extra-a", "b")],
        ] {
            assert_eq!(assume(refused), Value::Null, "{refused:?}");
        }
        allow("resources: [groups], resourceNames: [staff]");
        assert_eq!(assume(&[ann, staff])["groups"], json!(["staff", "system:authenticated"]));
    });
}

#[test]
fn a_controller_has_only_the_rights_of_its_job() {
    with_cluster("api", &[], |cluster| {
        let may = |verb: &str, resource: &str| {
            let user = "--as=system:serviceaccount:kube-system:replicaset-controller";
            cluster.client("kubectl").args(["auth", "can-i", verb, resource, user]).output().unwrap().status.success()
        };
        assert_eq!([may("create", "pods"), may("get", "secrets"), may("delete", "nodes")], [true, false, false]);
    });
}
