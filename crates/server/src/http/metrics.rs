//! Prometheus metrics, under Kubernetes' names.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use keelson_api::{ApiError, ApiResult};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};
use prometheus_client::registry::Registry;

use super::response::{self, Response};
use super::route::Route;
use crate::catalog::Catalog;
use crate::pipeline::Pipeline;

const BUCKETS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

/// Values come from the catalog and never from the request, so their number is bounded.
type RequestLabels = [(&'static str, Arc<str>); 5];
type CodeLabel = [(&'static str, u16); 1];
type Labels = Vec<(&'static str, String)>;

pub(super) struct Metrics {
    requests: Family<(RequestLabels, CodeLabel), Counter>,
    durations: Family<RequestLabels, Histogram, fn() -> Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { requests: Family::default(), durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)) }
    }
}

impl Metrics {
    pub(super) fn observe(&self, catalog: &Catalog, route: &Route<'_>, status: StatusCode, took: Duration) {
        let Route::Resource { verb, address } = route else { return };
        let Some(endpoint) = catalog.find(address.group, address.version, address.plural) else {
            return;
        };
        let verb = match *verb {
            "get" => "GET",
            "list" => "LIST",
            "watch" => "WATCH",
            "create" => "POST",
            "update" => "PUT",
            "patch" => "PATCH",
            "delete" | "deletecollection" => "DELETE",
            _ => "other",
        };
        let labels: RequestLabels = [
            ("group", endpoint.resource.group.as_str()),
            ("resource", &endpoint.resource.plural),
            ("subresource", endpoint.subresource(address.subresource).map_or("", |known| known.name)),
            ("verb", verb),
            ("version", &endpoint.resource.version),
        ]
        .map(|(name, value)| (name, value.into()));
        self.requests.get_or_create(&(labels.clone(), [("code", status.as_u16())])).inc();
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub(super) fn respond(&self, pipeline: &Pipeline) -> ApiResult<Response> {
        let (objects, features) = (Family::<Labels, Gauge>::default(), Family::<Labels, Gauge>::default());
        for endpoint in pipeline.catalog.endpoints().iter().filter(|endpoint| endpoint.facts.verbs.contains(&"watch")) {
            let collection = &endpoint.collection;
            objects.get_or_create(&vec![("resource", collection.name().to_owned())]).set(collection.count() as i64);
        }
        for gate in pipeline.parts.gates.describe() {
            let labels = vec![("name", gate.name.to_owned()), ("stage", gate.stage.to_string())];
            features.get_or_create(&labels).set(gate.enabled.into());
        }

        let mut registry = Registry::default();
        registry.register("apiserver_request", "Requests that were answered", self.requests.clone());
        registry.register("apiserver_request_duration_seconds", "Time until the answer began", self.durations.clone());
        registry.register("apiserver_storage_objects", "Objects in the store", objects);
        registry.register("kubernetes_feature_enabled", "Whether a feature gate is on", features);
        let mut text = String::new();
        encode(&mut text, &registry).map_err(ApiError::internal)?;
        Ok(response::whole(200, "application/openmetrics-text; version=1.0.0; charset=utf-8", text))
    }
}
