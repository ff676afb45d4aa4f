//! What every namespace has: the `default` ServiceAccount, and the ConfigMap with the cluster's authority.

use keelson_api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{Map, ObjectKey, Served};
use keelson_client::WorkQueue;

use crate::executor::Executor;
use crate::plan::{Plan, Step};

const ACCOUNT: &str = "default";
const ROOT_CA: &str = "kube-root-ca.crt";
const DESCRIPTION: &str = "kubernetes.io/description";

pub async fn keep_accounts(executor: Executor) {
    keep(executor, ACCOUNT, plan_account).await;
}

pub async fn keep_root_ca(executor: Executor, pem: String) {
    keep(executor, ROOT_CA, move |namespace, held| plan_root_ca(namespace, held, &pem)).await;
}

/// Plans for the `T` called `name` in each namespace that is not being deleted.
async fn keep<T: Served>(
    executor: Executor,
    name: &'static str,
    plan: impl Fn(&str, Option<&T>) -> Plan + Send + Sync + 'static,
) {
    let (namespaces, objects) = (executor.caches.of::<Namespace>(), executor.caches.of::<T>());
    objects.synced().await;
    let queue = WorkQueue::default();
    let keys = queue.clone();
    namespaces.on_change(move |_, new| new.into_iter().for_each(|namespace| keys.add(namespace.metadata.key())));
    let keys = queue.clone();
    objects.on_change(move |old, _| {
        if let Some(meta) = old.map(|old| old.meta()).filter(|meta| meta.name == name) {
            keys.add(ObjectKey::new("", &meta.namespace));
        }
    });
    let plan = move |key: &ObjectKey| match namespaces.get(key) {
        Some(namespace) if !namespace.metadata.is_deleting() => {
            plan(&key.name, objects.get(&ObjectKey::new(&key.name, name)).as_deref())
        }
        _ => Plan::default(),
    };
    executor.drive(&queue, plan).await;
}

fn plan_account(namespace: &str, held: Option<&ServiceAccount>) -> Plan {
    let account = || ServiceAccount { metadata: ObjectMeta::named(namespace, ACCOUNT), ..ServiceAccount::default() };
    Plan::at_once(held.is_none().then(|| Step::create(account())))
}

fn plan_root_ca(namespace: &str, held: Option<&ConfigMap>, pem: &str) -> Plan {
    let empty = || ConfigMap { metadata: ObjectMeta::named(namespace, ROOT_CA), ..ConfigMap::default() };
    let mut wanted = held.cloned().unwrap_or_else(empty);
    wanted.data = Map::from([("ca.crt", pem)]);
    if wanted.metadata.annotations.text(DESCRIPTION).is_empty() {
        wanted.metadata.annotations.insert(DESCRIPTION, "The authority by which pods verify the API server.");
    }
    Plan::at_once(Step::bring_to(wanted, held))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{describe, object, outline};

    #[test]
    fn the_account_is_made_only_where_it_is_missing() {
        assert_eq!(describe(&plan_account("ns", None), |made| made.meta().key().to_string()), "create ns/default");
        assert_eq!(outline(&plan_account("ns", Some(&ServiceAccount::default()))), "");
    }

    #[test]
    fn the_authority_is_published_and_restored() {
        let check = |data: Option<&str>, expected: &str| {
            let held = data.map(|data| object::<ConfigMap>("ca", &format!("annotations: {{{DESCRIPTION}: x}}"), data));
            let plan = plan_root_ca("ns", held.as_deref(), "PEM");
            assert_eq!(describe(&plan, |map| format!("{:?}", map.downcast_ref::<ConfigMap>().unwrap().data)), expected);
        };
        check(None, r#"create {"ca.crt": "PEM"}"#);
        check(Some("data: {ca.crt: PEM}"), "");
        check(Some("data: {ca.crt: forged, more: x}"), r#"update ca {"ca.crt": "PEM"}"#);
    }
}
