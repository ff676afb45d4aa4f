//! Pods that use the API under their service accounts.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use keelson_testbed::this_test;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::{Controller, controller::Action, watcher};
use kube::{Resource, ResourceExt};

use super::*;

const INSTALLATION: &str = "apiVersion: v1
kind: List
items:
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: greetings.a.test},
   spec: {group: a.test, scope: Namespaced, names: {plural: greetings, kind: Greeting},
          versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
                      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: greeter}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: greeter},
   rules: [{apiGroups: [a.test, ''], resources: [greetings, greetings/status, configmaps], verbs: [list, watch, create, patch]}]}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: greeter},
   roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: greeter}, subjects: [{kind: ServiceAccount, name: greeter}]}";

fn greetings() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("a.test", "v1", "Greeting"))
}

/// Keeps a ConfigMap for each Greeting.
async fn operate() {
    let client = kube::Client::try_from(kube::Config::incluster().unwrap()).unwrap();
    Controller::new_with(
        kube::Api::default_namespaced_with(client.clone(), &greetings()),
        watcher::Config::default(),
        greetings(),
    )
    .owns(kube::Api::<ConfigMap>::default_namespaced(client.clone()), watcher::Config::default())
    .run(reconcile, |_, _, _| Action::requeue(Duration::from_millis(100)), Arc::new(client))
    .for_each(async |outcome| println!("{outcome:?}"))
    .await;
}

async fn reconcile(greeting: Arc<DynamicObject>, client: Arc<kube::Client>) -> kube::Result<Action> {
    let (name, client) = (greeting.name_any(), kube::Client::clone(&client));
    let map = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "data": {"text": greeting.data["spec"]["text"]},
        "metadata": {"name": name, "ownerReferences": [greeting.controller_owner_ref(&greetings())]},
    });
    let maps = kube::Api::<ConfigMap>::default_namespaced(client.clone());
    maps.patch(&name, &PatchParams::apply("greeter").force(), &Patch::Apply(map)).await?;
    let status = json!({"status": {"observedGeneration": greeting.metadata.generation}});
    let own = kube::Api::<DynamicObject>::default_namespaced_with(client, &greetings());
    own.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(Action::await_change())
}

/// The pod runs this same test, from this same binary, and there it is the operator.
#[test]
fn an_operator_runs_as_a_pod_and_finds_the_api_by_itself() {
    const MAP: &str = "/api/v1/namespaces/default/configmaps/hello";
    if std::env::var_os("IS_THE_OPERATOR").is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(operate());
    }
    in_host(|| {
        let (node, test) = (Node::start(), this_test());
        node.apply(INSTALLATION);
        let program = test.get_program().to_str().unwrap();
        let shared =
            [program, "/lib", "/lib64"].into_iter().filter(|path| std::path::Path::new(path).exists()).enumerate();
        let mounts: Value = shared
            .clone()
            .map(|(index, path)| json!({"name": format!("v{index}"), "mountPath": path, "readOnly": true}))
            .collect();
        let volumes: Value =
            shared.map(|(index, path)| json!({"name": format!("v{index}"), "hostPath": {"path": path}})).collect();
        let operator = json!({
            "name": "operator", "image": BUSYBOX, "command": [program], "volumeMounts": mounts,
            "args": test.get_args().map(|argument| argument.to_str()).collect::<Vec<_>>(),
            "env": [{"name": "IS_THE_OPERATOR", "value": "1"}],
        });
        node.create("greeter", &[operator], &format!("serviceAccountName: greeter, volumes: {volumes}"));

        let wait_for_text = |text: &str| wait_until(text, || node.api.call("GET", MAP, None).1["data"]["text"] == text);
        for text in ["good morning", "good night"] {
            node.apply(&format!(
                "{{apiVersion: a.test/v1, kind: Greeting, metadata: {{name: hello}}, spec: {{text: {text}}}}}"
            ));
            wait_for_text(text);
        }
        node.kubectl(&["wait", "greeting/hello", "--for=jsonpath={.status.observedGeneration}=2"]);
        node.api.must("DELETE", MAP, None);
        wait_for_text("good night");
        node.kubectl(&["delete", "greeting/hello", "--cascade=foreground"]);
        wait_until("the ConfigMap to go", || node.api.call("GET", MAP, None).0 == 404);
    });
}

#[test]
fn a_pod_gets_the_usual_token_and_one_for_the_audience_that_it_names() {
    in_host(|| {
        let node = Node::start();
        let script = "cd /var/run/secrets/kubernetes.io/serviceaccount; cat token; echo; cat /vault/token; echo; cat namespace; echo; head -1 ca.crt";
        let reader = container("app", script, "volumeMounts: [{name: vault, mountPath: /vault}]");
        let volumes =
            "volumes: [{name: vault, projected: {sources: [{serviceAccountToken: {path: token, audience: vault}}]}}]";
        let output = node.output("reader", reader, volumes);
        let [usual, named, namespace, certificate] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
        assert_eq!([namespace, certificate], ["default", "-----BEGIN CERTIFICATE-----"]);
        assert_eq!(
            node.api.with_token(usual).whoami()["extra"]["authentication.kubernetes.io/node-name"],
            json!(["node-1"])
        );
        let review = json!({"spec": {"token": named, "audiences": ["vault"]}});
        assert_eq!(
            node.api.create("/apis/authentication.k8s.io/v1/tokenreviews", review)["status"]["authenticated"],
            true
        );
    });
}
