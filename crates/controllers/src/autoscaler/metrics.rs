//! Reads the three metrics APIs.

use std::collections::BTreeMap;

use keelson_api::autoscaling::v2::{MetricIdentifier, MetricSpec, ObjectMetricSource};
use keelson_api::{ApiResult, Quantity, Selector, Str, Time};
use keelson_client::Client;
use serde_json::Value;

use crate::catalog::Catalog;

/// Amounts are in thousandths.
pub enum Reading {
    /// By the pod's name.
    EachPod(BTreeMap<Str, Sample>),
    Total(f64),
}

#[derive(Default)]
pub struct Sample {
    pub amount: f64,
    /// When the stretch of time that it covers began.
    pub since: Time,
}

pub struct Source<'a> {
    pub client: &'a Client,
    pub catalog: &'a Catalog,
    pub namespace: &'a str,
    /// Of the target's pods.
    pub selector: &'a str,
}

pub fn thousandths(quantity: &Quantity) -> f64 {
    quantity.nanos() as f64 / 1e6
}

fn amount(value: &Value) -> Option<f64> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    text.parse().ok().as_ref().map(thousandths)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn narrowing(metric: &MetricIdentifier) -> Result<String, String> {
    let selector = metric.selector.as_deref().map(Selector::from_api).transpose().map_err(|error| error.to_string())?;
    Ok(selector.unwrap_or_default().to_string())
}

/// From a PodMetricsList. A pod counts only if each container that is asked about reports the resource.
pub fn usage(list: &Value, resource: &str, container: Option<&str>) -> Reading {
    let sample = |pod: &Value| {
        let wanted = items(&pod["containers"]).filter(|one| container.is_none_or(|name| one["name"] == name));
        let amounts: Vec<f64> = wanted.map(|one| amount(&one["usage"][resource])).collect::<Option<_>>()?;
        let end: Time = pod["timestamp"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        let window: jiff::SignedDuration =
            pod["window"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        let sample = Sample {
            amount: amounts.into_iter().reduce(|sum, one| sum + one)?,
            since: end.plus_seconds(window.as_secs().saturating_neg()),
        };
        Some((pod["metadata"]["name"].as_str()?.into(), sample))
    };
    Reading::EachPod(items(&list["items"]).filter_map(sample).collect())
}

fn total(list: &Value) -> Result<Reading, String> {
    let amounts = items(&list["items"]).filter_map(|item| amount(&item["value"]));
    amounts.reduce(|sum, one| sum + one).map(Reading::Total).ok_or_else(|| "the metrics API has no value for it".into())
}

impl Source<'_> {
    pub async fn read(&self, metric: &MetricSpec) -> Result<Reading, String> {
        let own = [("labelSelector", self.selector)];
        let whole = metric.resource.iter().map(|source| (&source.name, None));
        let part = metric.container_resource.iter().map(|source| (&source.name, Some(source.container.as_str())));
        let resource = whole.chain(part).next();
        if let Some((resource, container)) = resource {
            let list = self.fetch("metrics.k8s.io", &["v1beta1"], &["pods"], &own).await?;
            Ok(usage(&list, resource, container))
        } else if let Some(source) = &metric.pods {
            let list = self.custom(["pods", "*"], &source.metric, self.selector).await?;
            let sample = |item: &Value| {
                let sample = Sample { amount: amount(&item["value"])?, ..Sample::default() };
                Some((item["describedObject"]["name"].as_str()?.into(), sample))
            };
            Ok(Reading::EachPod(items(&list["items"]).filter_map(sample).collect()))
        } else if let Some(source) = &metric.object {
            total(&self.of_object(source).await?)
        } else {
            let metric = &metric.external.as_ref().ok_or("the metric has no source")?.metric;
            let query = [("labelSelector", &*narrowing(metric)?)];
            total(&self.fetch("external.metrics.k8s.io", &["v1beta1"], &[&metric.name], &query).await?)
        }
    }

    async fn of_object(&self, source: &ObjectMetricSource) -> Result<Value, String> {
        let object = &source.described_object;
        if object.kind == "Namespace" {
            // Whichever it names, an autoscaler sees only its own namespace.
            return self.custom(["metrics", ""], &source.metric, "").await;
        }
        let unknown = || format!("the kind {} {} is not served", object.api_version, object.kind);
        let resource = self.catalog.resource_of(&object.api_version, &object.kind).ok_or_else(unknown)?;
        self.custom([&resource.to_string(), &object.name], &source.metric, "").await
    }

    async fn custom(
        &self,
        [resource, name]: [&str; 2],
        metric: &MetricIdentifier,
        selector: &str,
    ) -> Result<Value, String> {
        let query = [("labelSelector", selector), ("metricLabelSelector", &narrowing(metric)?)];
        self.fetch("custom.metrics.k8s.io", &["v1beta2", "v1beta1"], &[resource, name, &metric.name], &query).await
    }

    /// From the first of the versions that has the path.
    async fn fetch(
        &self,
        group: &str,
        versions: &[&str],
        rest: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Value, String> {
        let mut answer: ApiResult<Value> = Ok(Value::Null);
        for version in versions {
            let path = [&["apis", group, version, "namespaces", self.namespace], rest].concat();
            answer = self.client.transport().read_path(&path, query).await;
            if !answer.as_ref().is_err_and(|error| error.code() == 404) {
                break;
            }
        }
        answer.map_err(|error| format!("cannot read {group}: {error}"))
    }
}
