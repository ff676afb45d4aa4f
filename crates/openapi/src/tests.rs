use std::collections::BTreeSet;

use keelson_api::{BUILT_INS, BuiltIn};
use serde_json::{Value, json};

use crate::{Api, v2_json, v2_protobuf, v3_document};

fn api(row: &BuiltIn) -> Api<'_> {
    Api { resource: &row.resource, verbs: row.verbs, subresources: row.subresources, custom: None }
}

fn everything() -> Vec<Api<'static>> {
    BUILT_INS.iter().map(api).collect()
}

fn v2() -> Value {
    serde_json::from_slice(&v2_json(&everything())).unwrap()
}

fn v3(api_version: &str) -> Value {
    let resources: Vec<_> = BUILT_INS.iter().filter(|row| row.resource.api_version() == api_version).map(api).collect();
    serde_json::from_slice(&v3_document(&resources)).unwrap()
}

/// The values of every member called `name`, at any depth.
fn find<'a>(value: &'a Value, name: &str) -> Vec<&'a Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| find(item, name)).collect(),
        Value::Object(members) => {
            members.values().flat_map(|member| find(member, name)).chain(members.get(name)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn every_reference_resolves() {
    let versions: BTreeSet<_> = BUILT_INS.iter().map(|row| row.resource.api_version()).collect();
    for document in versions.iter().map(|version| v3(version)).chain([v2()]) {
        let references: Vec<&str> = find(&document, "$ref").into_iter().filter_map(Value::as_str).collect();
        assert!(!references.is_empty());
        for reference in references {
            assert!(document.pointer(reference.trim_start_matches('#')).is_some(), "{reference}");
        }
    }
}

#[test]
fn every_verb_of_every_resource_has_an_operation_with_its_own_id() {
    let document = v2();
    for row in &BUILT_INS {
        let scope = if row.resource.namespaced { "/namespaces/{namespace}" } else { "" };
        let collection = format!("{}{scope}/{}", row.resource.path_prefix(), row.resource.plural);
        let count = |path: &str| find(&document["paths"][path], "operationId").len();
        let verbs = row.verbs.iter().filter(|&&verb| verb != "watch").count();
        assert_eq!(count(&collection) + count(&format!("{collection}/{{name}}")), verbs, "{collection}");
        for subresource in row.subresources {
            let path = format!("{collection}/{{name}}/{}", subresource.name);
            assert!(count(&path) >= subresource.verbs.len(), "{path}");
        }
    }
    let ids = find(&document, "operationId");
    assert_eq!(ids.iter().map(|id| id.as_str()).collect::<BTreeSet<_>>().len(), ids.len());
}

#[test]
fn types_and_fields_have_descriptions() {
    let document = v2();
    // Kubernetes leaves a few fields of other groups without one.
    let definitions = document["definitions"].as_object().unwrap();
    for (name, schema) in definitions.iter().filter(|(name, _)| name.starts_with("io.k8s.api.rbac.")) {
        assert!(schema["description"].is_string() || name.ends_with("List"), "{name}");
        for (field, property) in schema["properties"].as_object().unwrap() {
            assert!(property["description"].is_string(), "{name}.{field}");
        }
    }
    let replicas =
        &v3("apps/v1")["components"]["schemas"]["io.k8s.api.apps.v1.DeploymentSpec"]["properties"]["replicas"];
    assert!(replicas["description"].as_str().unwrap().contains("pods"));
}

#[test]
fn patch_operations_tell_kubectl_that_the_server_validates_fields() {
    let patch = &v3("apps/v1")["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"]["patch"];
    assert_eq!(patch["operationId"], "patchAppsV1NamespacedDeployment");
    assert_eq!(
        patch["x-kubernetes-group-version-kind"],
        json!({"group": "apps", "version": "v1", "kind": "Deployment"})
    );
    assert!(find(&patch["parameters"], "name").contains(&&json!("fieldValidation")));
    assert!(patch["requestBody"]["content"]["application/strategic-merge-patch+json"].is_object());
}

#[test]
fn schemas_carry_what_merging_needs() {
    let document = v3("v1");
    let cases = [
        ("Pod/x-kubernetes-group-version-kind", json!([{"group": "", "version": "v1", "kind": "Pod"}])),
        ("Pod/properties/spec/allOf", json!([{"$ref": "#/components/schemas/io.k8s.api.core.v1.PodSpec"}])),
        ("Pod/properties/spec/default", json!({})),
        ("PodSpec/required", json!(["containers"])),
        ("PodSpec/properties/containers/x-kubernetes-patch-merge-key", json!("name")),
        ("PodSpec/properties/volumes/x-kubernetes-patch-strategy", json!("merge,retainKeys")),
        ("PodSpec/properties/nodeSelector/x-kubernetes-map-type", json!("atomic")),
        ("Container/properties/ports/x-kubernetes-list-type", json!("map")),
        ("Container/properties/ports/x-kubernetes-list-map-keys", json!(["containerPort", "protocol"])),
        ("ContainerPort/properties/protocol/default", json!("TCP")),
        ("ContainerPort/properties/containerPort/default", json!(0)),
        ("LocalObjectReference/properties/name/default", json!("")),
        ("ObjectReference/x-kubernetes-map-type", json!("atomic")),
        ("Volume/properties/emptyDir/default", Value::Null),
        ("EphemeralContainer/properties/env/x-kubernetes-list-map-keys", json!(["name"])),
    ];
    for (place, expected) in cases {
        let found = document.pointer(&format!("/components/schemas/io.k8s.api.core.v1.{place}"));
        assert_eq!(found.unwrap_or(&Value::Null), &expected, "{place}");
    }
}

/// The contents of each length-delimited field with this number.
fn fields(mut message: &[u8], number: usize) -> Vec<&[u8]> {
    fn varint(bytes: &mut &[u8]) -> usize {
        let length = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
        bytes.split_off(..length).unwrap().iter().rfold(0, |value, byte| value << 7 | usize::from(byte & 0x7f))
    }
    let mut found = Vec::new();
    while !message.is_empty() {
        let (tag, length) = (varint(&mut message), varint(&mut message));
        if tag & 7 == 2 {
            found.extend(message.split_off(..length).filter(|_| tag >> 3 == number));
        }
    }
    found
}

fn entry<'a>(message: &'a [u8], number: usize, name: &str) -> &'a [u8] {
    fields(fields(message, number).into_iter().find(|entry| fields(entry, 1) == [name.as_bytes()]).unwrap(), 2)[0]
}

#[test]
fn protobuf_holds_what_json_holds() {
    let (document, message) = (v2(), v2_protobuf(&everything()));
    let (paths, definitions) = (fields(&message, 8)[0], fields(&message, 9)[0]);
    assert_eq!(fields(paths, 2).len(), document["paths"].as_object().unwrap().len());
    assert_eq!(fields(definitions, 1).len(), document["definitions"].as_object().unwrap().len());

    let containers = entry(fields(entry(definitions, 1, "io.k8s.api.core.v1.PodSpec"), 25)[0], 1, "containers");
    assert_eq!(fields(entry(containers, 31, "x-kubernetes-patch-merge-key"), 2), [br#""name""#]);
    let item = fields(fields(containers, 23)[0], 1)[0];
    assert_eq!(fields(item, 1), [b"#/definitions/io.k8s.api.core.v1.Container"]);
}
