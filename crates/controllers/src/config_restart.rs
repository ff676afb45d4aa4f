//! Rolls a workload that asks for it when a ConfigMap or Secret that it uses changes.
//!
//! The workload carries a digest of each source, and one write both updates those and changes its template. So no change
//! is missed or acted on twice, whenever the controller stops.

use std::collections::BTreeMap;

use keelson_api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use keelson_api::core::v1::{ConfigMap, PodSpec, Secret};
use keelson_api::{CONFIG_DIGESTS, Object, ObjectKey, Served, Str, format_str, json, names};
use keelson_client::{Index, WorkQueue};
use serde_json::json;

use crate::executor::Executor;
use crate::plan::{Action, Plan, Step};

const WISH: &str = "keelson.internal/restart-on-config-change";
/// On the template. A new value is what starts a rollout.
const STAMP: &str = "keelson.internal/config-revision";

/// By `configmap/NAME` or `secret/NAME`. That of a source which has never been seen is empty.
type Digests = BTreeMap<Str, Str>;

pub trait Workload: Served {
    fn pod(&self) -> &PodSpec;
}

macro_rules! workloads {
    ($($kind:ty),*) => {
        $(impl Workload for $kind {
            fn pod(&self) -> &PodSpec {
                &self.spec.template.spec
            }
        })*
    };
}
workloads!(Deployment, StatefulSet, DaemonSet);

fn sources(pod: &PodSpec) -> impl Iterator<Item = Str> {
    let secrets = pod.mounted_secrets().map(|name| format_str!("secret/{name}"));
    pod.config_maps().map(|name| format_str!("configmap/{name}")).chain(secrets)
}

fn watched<T: Workload>(workload: &T) -> Vec<Str> {
    let meta = workload.meta();
    let own = sources(workload.pod()).filter(|_| meta.annotations.text(WISH) == "true");
    own.map(|source| format_str!("{}/{source}", meta.namespace)).collect()
}

/// A Secret's is salted with its UID, so that whoever may read only the workload cannot try passwords against it.
fn digest(source: &dyn Object) -> Str {
    let salt = source.downcast_ref::<Secret>().map(|secret| &secret.metadata.uid);
    let content = json::to_value_without(source, &["metadata"]);
    names::digest(json!([salt, content["data"], content["binaryData"]]).to_string().as_bytes())[..16].into()
}

pub async fn run<T: Workload>(executor: Executor) {
    let (workloads, queue) = (executor.caches.of::<T>(), WorkQueue::default());
    let [maps, secrets] =
        [ConfigMap::resource(), Secret::resource()].map(|resource| executor.caches.of_resource(resource));
    tokio::join!(maps.synced(), secrets.synced());
    let keys = queue.clone();
    workloads.on_change(move |old, new| {
        let is_news = |new: &&std::sync::Arc<T>| {
            old.is_none_or(|old| {
                old.meta().generation != new.meta().generation || old.meta().annotations != new.meta().annotations
            })
        };
        let is_concerned = |own: &&std::sync::Arc<T>| {
            [WISH, CONFIG_DIGESTS].iter().any(|name| own.meta().annotations.contains_key(name))
        };
        keys.add_all(new.filter(is_concerned).filter(is_news).map(|own| own.meta().key()));
    });
    let users: Index<T> = workloads.index("watched configuration", watched);
    for (word, cache) in [("configmap", &maps), ("secret", &secrets)] {
        let (keys, users) = (queue.clone(), users.clone());
        cache.on_change(move |_, new| {
            let Some(meta) = new.map(|own| own.meta()) else { return };
            keys.add_all(
                users.get(&format!("{}/{word}/{}", meta.namespace, meta.name)).iter().map(|own| own.meta().key()),
            );
        });
    }
    let plan = move |key: &ObjectKey| {
        let look = |source: &str| {
            let (word, name) = source.split_once('/')?;
            if word == "secret" { &secrets } else { &maps }
                .get(&ObjectKey::new(&key.namespace, name))
                .map(|own| digest(&*own))
        };
        workloads.get(key).map(|workload| plan(&*workload, &look)).unwrap_or_default()
    };
    executor.drive(&queue, plan).await;
}

fn plan<T: Workload>(workload: &T, look: &dyn Fn(&str) -> Option<Str>) -> Plan {
    let (meta, recorded) = (workload.meta(), workload.meta().annotations.get(CONFIG_DIGESTS));
    let mut patch =
        json!({"metadata": {"resourceVersion": meta.resource_version, "annotations": {CONFIG_DIGESTS: null}}});
    let write = |patch| Step::new(T::resource(), meta.key(), Action::Merge(patch));
    match meta.annotations.get(WISH).map(Str::as_str) {
        Some("true") => {}
        Some("false") | None => return Plan::at_once(recorded.map(|_| write(patch))),
        Some(other) => {
            let message = format!(r#"The annotation {WISH} must be "true" or "false", and is {other:?}"#);
            return Plan::at_once([Step::warn(T::resource(), meta, "InvalidAnnotation", message)]);
        }
    }
    let known: Digests = recorded.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    // New pods could not start without a source that has gone, so the old ones stay.
    let latest = |source: &Str| look(source).or_else(|| known.get(source).cloned()).unwrap_or_default();
    let digests: Digests = sources(workload.pod()).map(|source| (source.clone(), latest(&source))).collect();
    if digests == known {
        return Plan::default();
    }
    patch["metadata"]["annotations"][CONFIG_DIGESTS] = json!(digests).to_string().into();
    // A source that is new to the template comes with a rollout of its own.
    let changed =
        digests.iter().filter(|(source, digest)| known.get(*source).is_some_and(|earlier| earlier != *digest));
    let changed = Vec::from_iter(changed.map(|(source, _)| source.as_str()));
    if changed.is_empty() {
        return Plan::at_once([write(patch)]);
    }
    patch["spec"] = json!({"template": {"metadata": {"annotations": {STAMP: meta.resource_version}}}});
    Plan::at_once([write(patch).announced(
        workload,
        "ConfigurationChanged",
        format_args!("Restarting for {}", changed.join(", ")),
    )])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    #[test]
    fn only_a_known_source_with_other_content_starts_a_rollout() {
        let spec = "spec: {template: {spec: {containers: [{envFrom: [{configMapRef: {name: a}}]}]}}}";
        for (wish, recorded, now, expected) in [
            ("true", "{}", Some("1"), "record"),
            ("true", r#"{"configmap/a":"1"}"#, Some("1"), ""),
            ("true", r#"{"configmap/a":"1"}"#, Some("2"), "roll"),
            ("true", r#"{"configmap/a":"1"}"#, None, ""),
            ("true", r#"{"configmap/a":""}"#, Some("1"), "roll"),
            ("true", r#"{"configmap/b":"1"}"#, Some("2"), "record"),
            ("true", "nonsense", Some("1"), "record"),
            ("false", r#"{"configmap/a":"1"}"#, Some("2"), "record"),
            ("yes", "{}", Some("1"), "warn"),
        ] {
            let workload = object::<Deployment>(
                "web",
                &format!("annotations: {{{WISH}: '{wish}', {CONFIG_DIGESTS}: '{recorded}'}}"),
                spec,
            );
            let found = match plan(&*workload, &|_| now.map(Str::from)).stages.first().map(|stage| &stage[0].action) {
                Some(Action::Merge(patch)) if patch["spec"].is_object() => "roll",
                Some(Action::Merge(_)) => "record",
                Some(_) => "warn",
                None => "",
            };
            assert_eq!(found, expected, "{wish} {recorded} {now:?}");
        }
    }
}
