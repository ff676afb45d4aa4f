//! `metrics.k8s.io`, from the summaries of the nodes. An APIService for that group takes its place.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http_body_util::{BodyExt, Limited};
use keelson_api::core::v1::{Node, Pod};
use keelson_api::meta::v1::{APIResource, APIResourceList, ObjectMeta, TypeMeta};
use keelson_api::{
    ApiError, ApiResult, Cluster, FieldSelector, Quantity, QuantityFormat, Resource, Selector, Str, Time, json,
};
use serde_json::{Value, json};

use crate::pipeline::{Address, Pipeline};

pub(crate) const GROUP: &str = "metrics.k8s.io";
pub(crate) const VERSION: &str = "v1beta1";
const API_VERSION: &str = "metrics.k8s.io/v1beta1";
const NODE_PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_SUMMARY: usize = 32 << 20;
const KINDS: [(&str, &str); 2] = [("nodes", "NodeMetrics"), ("pods", "PodMetrics")];

pub(crate) fn resources() -> Arc<APIResourceList> {
    let describe = |(name, kind): (&str, &str)| APIResource {
        name: name.into(),
        kind: kind.into(),
        namespaced: name == "pods",
        verbs: vec!["get".into(), "list".into()],
        ..APIResource::default()
    };
    let type_meta = TypeMeta::new("v1", "APIResourceList");
    Arc::new(APIResourceList { type_meta, group_version: API_VERSION.into(), resources: KINDS.map(describe).into() })
}

fn usage(stats: &Value) -> Value {
    let [nanos, bytes] =
        [&stats["cpu"]["usageNanoCores"], &stats["memory"]["workingSetBytes"]].map(|own| own.as_i64().unwrap_or(0));
    json!({"cpu": format!("{nanos}n"), "memory": Quantity::from_units(bytes / 1024 * 1024, QuantityFormat::Binary).to_string()})
}

fn each(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Pipeline {
    pub(crate) fn serves_metrics_at(&self, group: &str, version: &str) -> bool {
        (group, version) == (GROUP, VERSION)
            && !self.reachable_nodes().is_empty()
            && self.remote_api(group, version).is_none()
    }

    /// For a get or a list that has been authorized.
    pub(crate) async fn resource_metrics(
        &self,
        address: Address<'_>,
        labels: &Selector,
        fields: &FieldSelector,
    ) -> ApiResult<Value> {
        let Address { plural, namespace, name, .. } = address;
        let is_addressed = address.subresource.is_empty() && (plural == "pods" || namespace.is_empty());
        let (_, kind) =
            KINDS.into_iter().find(|(own, _)| *own == plural && is_addressed).ok_or_else(ApiError::no_such_path)?;
        if let Some(field) = fields.fields().find(|field| !matches!(*field, "metadata.name" | "metadata.namespace")) {
            return Err(ApiError::bad_request(format_args!("metrics cannot be selected by {field}")));
        }
        let is_wanted = |meta: &ObjectMeta| {
            let value_of =
                |field: &str| if field == "metadata.name" { meta.name.clone() } else { meta.namespace.clone() };
            (namespace.is_empty() || meta.namespace == namespace)
                && (name.is_empty() || meta.name == name)
                && labels.matches(&meta.labels)
                && fields.matches(&value_of)
        };
        // A node that does not answer is left out, and does not take the others' metrics with it.
        let nodes = self.reachable_nodes();
        let answers = join_all(nodes.iter().map(|node| tokio::time::timeout(NODE_PATIENCE, self.measure(node, kind))));
        let measured = answers.await.into_iter().flatten().flatten().flatten();
        let mut found: Vec<_> = measured.filter(|(meta, _)| is_wanted(meta)).collect();
        found.sort_by_key(|(meta, _)| meta.key());
        let mut items = found.into_iter().map(|(ObjectMeta { name, namespace, labels, .. }, mut item)| {
            item["metadata"] = json::to_value(&ObjectMeta {
                name,
                namespace,
                labels,
                creation_timestamp: Time::now(),
                ..Default::default()
            });
            item
        });
        if name.is_empty() {
            return Ok(
                json!({"apiVersion": API_VERSION, "kind": format!("{kind}List"), "metadata": {}, "items": items.collect::<Value>()}),
            );
        }
        let resource = Resource { group: GROUP.into(), plural: plural.into(), ..Resource::default() };
        items.next().ok_or_else(|| ApiError::not_found(&resource, name))
    }

    async fn measure(&self, node: &Str, kind: &str) -> ApiResult<Vec<(ObjectMeta, Value)>> {
        let answer = self.ask_node(node, "/stats/summary?only_cpu_and_memory=true", None).await?;
        let bytes = Limited::new(answer.into_body(), LARGEST_SUMMARY)
            .collect()
            .await
            .map_err(ApiError::unavailable)?
            .to_bytes();
        let (summary, cluster): (Value, &dyn Cluster) =
            (serde_json::from_slice(&bytes).map_err(ApiError::internal)?, &self.catalog);
        let window = format!("{:.3}s", summary["windowSeconds"].as_f64().unwrap_or(0.0));
        let item = |field: &str, value: Value| json!({"apiVersion": API_VERSION, "kind": kind, "timestamp": summary["node"]["cpu"]["time"], "window": window, field: value});
        if kind == "NodeMetrics" {
            let own =
                cluster.get::<Node>("", node).map(|own| (own.metadata.clone(), item("usage", usage(&summary["node"]))));
            return Ok(Vec::from_iter(own));
        }
        let of_pod = |stats: &Value| {
            let pod = cluster.get::<Pod>(stats["podRef"]["namespace"].as_str()?, stats["podRef"]["name"].as_str()?);
            let pod = pod.filter(|pod| pod.spec.node_name == *node)?;
            let containers =
                each(&stats["containers"]).iter().map(|own| json!({"name": own["name"], "usage": usage(own)}));
            Some((pod.metadata.clone(), item("containers", containers.collect())))
        };
        Ok(each(&summary["pods"]).iter().filter_map(of_pod).collect())
    }
}
