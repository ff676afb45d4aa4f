use keelson_api::json;
use serde_json::{Value, json};

use crate::testing::{Bench, admit, parse};
use crate::{Chain, Operation, PluginError};

const CLUSTER: &str = "
{kind: Namespace, metadata: {name: default}}
{kind: Namespace, metadata: {name: leaving, deletionTimestamp: '2020-01-01T00:00:00Z'}}
{kind: Namespace, metadata: {name: strict, labels: {pod-security.kubernetes.io/enforce: baseline}}}
{kind: ServiceAccount, metadata: {namespace: strict, name: default}}
{kind: ServiceAccount, metadata: {namespace: default, name: default}, imagePullSecrets: [{name: pull}]}
{kind: ServiceAccount, metadata: {namespace: default, name: picky, annotations: {kubernetes.io/enforce-mountable-secrets: 'true'}}, secrets: [{name: own}], automountServiceAccountToken: false}
{kind: PriorityClass, metadata: {name: usual}, value: 5, globalDefault: true}
{kind: RuntimeClass, metadata: {name: vm}, overhead: {podFixed: {cpu: 1}}, scheduling: {nodeSelector: {vm: 'yes'}}}
{kind: StorageClass, metadata: {name: old, creationTimestamp: '2020-01-01T00:00:00Z', annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}
{kind: StorageClass, metadata: {name: recent, creationTimestamp: '2021-01-01T00:00:00Z', annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}
{kind: IngressClass, metadata: {name: nginx, annotations: {ingressclass.kubernetes.io/is-default-class: 'true'}}}";

/// The admitted object, or the code of the refusal.
fn check(operation: Operation, namespace: &str, text: &str) -> Result<Value, u16> {
    let (bench, (resource, object)) = (Bench::new(CLUSTER), parse(text));
    let name = object.meta().name.clone();
    let admitted = admit(&Chain::new(&[], &[]).unwrap(), &bench.request(operation, resource, namespace, &name), object);
    admitted.map(|object| json::to_value(&*object)).map_err(|error| error.code())
}

#[test]
fn objects_are_shaped() {
    let pod = "{kind: Pod, spec: {containers: [{name: a}]}}";
    for (text, pointer, expected) in [
        (pod, "/spec/serviceAccountName", json!("default")),
        (pod, "/spec/imagePullSecrets/0/name", json!("pull")),
        (pod, "/spec/volumes/0/projected/defaultMode", json!(420)),
        (pod, "/spec/containers/0/volumeMounts/0/readOnly", json!(true)),
        (pod, "/spec/priority", json!(5)),
        (pod, "/spec/tolerations/1/tolerationSeconds", json!(300)),
        ("{kind: Pod, spec: {tolerations: [{operator: Exists}]}}", "/spec/tolerations/1", Value::Null),
        ("{kind: Pod, spec: {serviceAccountName: picky, containers: [{name: a}]}}", "/spec/volumes", Value::Null),
        ("{kind: Pod, spec: {runtimeClassName: vm}}", "/spec/overhead/cpu", json!("1")),
        ("{kind: Pod, spec: {runtimeClassName: vm}}", "/spec/nodeSelector/vm", json!("yes")),
        ("{kind: Node}", "/spec/taints/0/key", json!("node.kubernetes.io/not-ready")),
        ("{kind: PersistentVolumeClaim}", "/spec/storageClassName", json!("recent")),
        ("{kind: PersistentVolumeClaim, spec: {storageClassName: ''}}", "/spec/storageClassName", json!("")),
        ("{kind: PersistentVolumeClaim}", "/metadata/finalizers/0", json!("kubernetes.io/pvc-protection")),
        ("{kind: Ingress}", "/spec/ingressClassName", json!("nginx")),
    ] {
        let admitted = check(Operation::Create, "default", text).unwrap();
        assert_eq!(admitted.pointer(pointer).unwrap_or_default(), &expected, "{text} {pointer}");
    }
}

#[test]
fn objects_are_refused() {
    for (namespace, text, code) in [
        ("missing", "{kind: ConfigMap}", 404),
        ("leaving", "{kind: ConfigMap}", 403),
        ("strict", "{kind: Pod, spec: {hostPID: true}}", 403),
        ("default", "{kind: Pod, spec: {serviceAccountName: missing}}", 403),
        ("default", "{kind: Pod, spec: {serviceAccountName: picky, volumes: [{secret: {secretName: other}}]}}", 403),
        ("default", "{kind: Pod, spec: {priorityClassName: missing}}", 403),
        ("default", "{kind: Pod, spec: {priority: 6}}", 403),
        ("default", "{kind: Pod, spec: {runtimeClassName: missing}}", 403),
        ("default", "{kind: Pod, spec: {runtimeClassName: vm, nodeSelector: {vm: 'no'}}}", 403),
        ("default", "{kind: Pod, spec: {overhead: {cpu: 1}}}", 403),
        ("", "{kind: PriorityClass, metadata: {name: second}, globalDefault: true}", 403),
    ] {
        assert_eq!(check(Operation::Create, namespace, text), Err(code), "{text}");
    }
    assert_eq!(check(Operation::Delete, "", "{kind: Namespace, metadata: {name: kube-system}}"), Err(403));
}

#[test]
fn only_built_plugins_can_be_enabled() {
    let choose = |enabled: &str, disabled: &str| Chain::new(&[enabled.into()], &[disabled.into()]).err();
    assert_eq!(choose("Priority", "ImagePolicyWebhook"), None);
    assert_eq!(choose("ImagePolicyWebhook", "Priority"), Some(PluginError::NotBuilt("ImagePolicyWebhook".into())));
    assert_eq!(choose("Priority", "Priority"), Some(PluginError::Contradicted("Priority".into())));
    assert_eq!(choose("Priority", "Nonsense"), Some(PluginError::Unknown("Nonsense".into())));
}
