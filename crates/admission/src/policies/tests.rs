use crate::testing::{Bench, admit, parse};
use crate::{Chain, Operation};

const RULE: &str = "{operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [configmaps]}";
const SURROUNDINGS: &str = "
    {kind: Namespace, metadata: {name: a, labels: {team: red}}}
    {kind: Secret, metadata: {namespace: a, name: one, labels: {use: it}}, type: x}
    {kind: Secret, metadata: {namespace: a, name: two, labels: {use: it}}, type: z}";

/// Creates the ConfigMap a/map, with `key: x`, and describes what comes of it.
fn check(policy: &str, binding: &str) -> String {
    let actions = if binding.contains("validationActions") { "" } else { "validationActions: [Deny]," };
    let bench = Bench::new(&format!(
        "{SURROUNDINGS}
        {{kind: ValidatingAdmissionPolicy, metadata: {{name: p}}, spec: {{matchConstraints: {{resourceRules: [{RULE}]}}, {policy}}}}}
        {{kind: ValidatingAdmissionPolicyBinding, metadata: {{name: b}}, spec: {{policyName: p, {actions} {binding}}}}}"
    ));
    let (resource, object) = parse("{kind: ConfigMap, metadata: {namespace: a, name: map}, data: {key: x}}");
    let request = bench.request(Operation::Create, resource, "a", "map");
    let refusal = admit(&Chain::new(&[], &[]).unwrap(), &request, object).err();
    let refusal =
        refusal.map(|error| format!("{} {}", error.code(), error.0.message.split_once("request: ").unwrap().1));
    let annotations = bench.notes.take_annotations().into_iter().map(|(key, value)| format!("{key}={value}"));
    refusal.into_iter().chain(bench.notes.take_warnings()).chain(annotations).collect::<Vec<_>>().join("; ")
}

#[test]
fn a_failure_does_what_the_policy_and_its_binding_say() {
    let (never, broken) =
        ("validations: [{expression: 'false'}]", "validations: [{expression: 'object.data.none == 1'}]");
    for (policy, binding, expected) in [
        (r#"validations: [{expression: "object.data.key == 'x' && oldObject == null"}]"#, "", ""),
        (r#"validations: [{expression: "namespaceObject.metadata.labels.team == 'red'"}]"#, "", ""),
        (never, "", "422 failed expression: false"),
        ("validations: [{expression: 'false', message: stop, reason: Forbidden}]", "", "403 stop"),
        ("validations: [{expression: 'false', message: a, messageExpression: 'request.name'}]", "", "422 map"),
        ("validations: [{expression: 'false', message: a, messageExpression: 'string(object.none)'}]", "", "422 a"),
        (broken, "", "422 expression 'object.data.none == 1' resulted in error: no such key: none"),
        (&format!("failurePolicy: Ignore, {broken}"), "", ""),
        (&format!("matchConditions: [{{name: a, expression: 'false'}}], {never}"), "", ""),
        (
            "variables: [{name: a, expression: '1 / 0'}, {name: b, expression: '2'}], validations: [{expression: 'variables.b == 2'}]",
            "",
            "",
        ),
        (never, "matchResources: {namespaceSelector: {matchLabels: {team: blue}}}", ""),
        (never, "matchResources: {objectSelector: {matchLabels: {a: b}}}", ""),
        (never, &format!("matchResources: {{excludeResourceRules: [{RULE}]}}"), ""),
        (never, &format!("matchResources: {{resourceRules: [{{resourceNames: [other], {}]}}", &RULE[1..]), ""),
        (
            never,
            "validationActions: [Warn]",
            "Validation failed for ValidatingAdmissionPolicy 'p' with binding 'b': failed expression: false",
        ),
        (
            never,
            "validationActions: [Audit]",
            r#"validation.policy.admission.k8s.io/validation_failure=[{"binding":"b","expressionIndex":0,"message":"failed expression: false","policy":"p","validationActions":["Audit"]}]"#,
        ),
    ] {
        assert_eq!(check(policy, binding), expected, "{policy} {binding}");
    }
}

#[test]
fn a_policy_runs_once_for_each_parameter() {
    let policy = "paramKind: {apiVersion: v1, kind: Secret}, auditAnnotations: [{key: k, valueExpression: 'string(params.type)'}], \
        validations: [{expression: 'params.type == object.data.key'}]";
    let missing =
        "422 failed to configure binding: no params found for policy binding with `Deny` parameterNotFoundAction";
    for (reference, expected) in [
        ("name: one", "p/k=x"),
        ("selector: {matchLabels: {use: it}}", "422 failed expression: params.type == object.data.key; p/k=x, z"),
        ("name: one, namespace: other, parameterNotFoundAction: Allow", ""),
        ("name: one, namespace: other, parameterNotFoundAction: Deny", missing),
    ] {
        assert_eq!(check(policy, &format!("paramRef: {{{reference}}}")), expected, "{reference}");
    }
    assert!(check(&policy.replace("Secret", "Unknown"), "").contains("failed to find resource"));
}
