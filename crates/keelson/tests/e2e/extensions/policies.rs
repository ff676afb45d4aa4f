//! ValidatingAdmissionPolicy.

use super::*;

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// For Deployments. `more` is the inside of a YAML flow mapping, here and below.
fn policy(more: &str) -> Value {
    let rule = "{apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments]}";
    yaml(&format!("{{metadata: {{name: a}}, spec: {{matchConstraints: {{resourceRules: [{rule}]}}, {more}}}}}"))
}

fn binding(more: &str) -> Value {
    yaml(&format!("{{metadata: {{name: a}}, spec: {{policyName: a, {more}}}}}"))
}

fn deploy(api: &Api, replicas: u32) -> Response {
    let mut deployment = workload("web");
    deployment["spec"]["replicas"] = json!(replicas);
    send(api, "POST", &format!("{DEPLOYMENTS}?dryRun=All"), JSON, deployment.to_string())
}

#[test]
fn policies_and_bindings_take_every_verb() {
    with_api(|api| {
        let status = json!({"conditions": [{"type": "Tried", "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]});
        exercise(api, POLICIES, policy("validations: [{expression: 'true'}]"), status);
        exercise(api, BINDINGS, binding("validationActions: [Deny]"), Value::Null);
        assert_refused(
            &api.call("POST", POLICIES, Some(policy("validations: [{expression: '1 +'}]"))).1,
            422,
            "expression",
        );
    });
}

#[test]
fn a_bound_policy_denies_or_warns_with_its_variables_and_message() {
    with_api(|api| {
        let odd = r#"variables: [{name: count, expression: object.spec.replicas}, {name: odd, expression: variables.count % 2 == 1}],
            validations: [{expression: "variables.odd && namespaceObject.metadata.name == 'default'", reason: Forbidden,
                           messageExpression: "string(variables.count) + ' is even'"}]"#;
        api.create(POLICIES, policy(odd));
        assert_eq!(deploy(api, 2).status(), 201);
        api.create(BINDINGS, binding("validationActions: [Deny]"));
        assert_refused(&body(deploy(api, 2)), 403, "2 is even");
        assert_eq!(deploy(api, 3).status(), 201);
        patch(api, &format!("{BINDINGS}/a"), json!({"spec": {"validationActions": ["Warn"]}}));
        let warned = deploy(api, 2);
        assert!(warned.status() == 201 && warnings(&warned)[0].contains("2 is even"));
    });
}

#[test]
fn parameters_may_be_custom_objects_or_missing() {
    with_api(|api| {
        establish(api, definition(&[version("v1", ANYTHING)]));
        api.create(POLICIES, policy("paramKind: {apiVersion: a.test/v1, kind: Thing}, validations: [{expression: object.spec.replicas <= params.spec.most}]"));
        api.create(BINDINGS, binding("validationActions: [Deny], paramRef: {name: a, parameterNotFoundAction: Deny}"));
        assert_eq!(deploy(api, 1).status(), 422);
        patch(api, &format!("{BINDINGS}/a"), json!({"spec": {"paramRef": {"parameterNotFoundAction": "Allow"}}}));
        assert_eq!(deploy(api, 9).status(), 201);
        api.create(THINGS, thing("a", json!({"most": 2})));
        assert_eq!([2, 3].map(|replicas| deploy(api, replicas).status()), [201, 422]);
    });
}

#[test]
fn a_misspelt_field_is_reported_in_the_status() {
    with_api(|api| {
        api.create(POLICIES, policy("failurePolicy: Ignore, validations: [{expression: object.spec.replics > 1}]"));
        api.create(BINDINGS, binding("validationActions: [Deny]"));
        let checked = || {
            Some(api.get(&format!("{POLICIES}/a"))["status"].take()).filter(|status| status["observedGeneration"] == 1)
        };
        let warning = &wait_for("the type check", checked)["typeChecking"]["expressionWarnings"][0];
        assert_eq!(warning["fieldRef"], "spec.validations[0].expression");
        assert!(text(&warning["warning"]).contains("replics"));
        assert_eq!(deploy(api, 1).status(), 201);
    });
}
