//! Gives the explainer its view of the cluster, and fetches the logs that it asks for.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http_body_util::{BodyExt, Limited};
use keelson_api::core::v1::Pod;
use keelson_api::user::User;
use keelson_api::{ApiResult, Cluster, Resource, Served, Time};
use keelson_auth::Access;
use keelson_explain::{Explanation, Rejection, Sight, View, WantedLog, why};

use crate::pipeline::{Address, Call, Pipeline};

const LOG_LINES: usize = 10;
const LOG_BYTES: usize = 16 << 10;
const LOG_PATIENCE: Duration = Duration::from_secs(3);

struct Caller<'a>(&'a Pipeline, &'a User);

impl Sight for Caller<'_> {
    fn cluster(&self) -> &dyn Cluster {
        &self.0.catalog
    }

    fn allows(&self, verb: &str, resource: &Resource, namespace: &str, name: &str) -> bool {
        self.0.allows(self.1, verb, Address { name, ..Address::of(resource, namespace) })
    }

    fn resources(&self) -> Vec<Resource> {
        let mut endpoints = self.0.catalog.endpoints();
        let mut seen = std::collections::HashSet::new();
        endpoints.retain(|own| own.facts.verbs.contains(&"list") && seen.insert(Arc::as_ptr(&own.collection)));
        endpoints.iter().map(|own| own.resource.clone()).collect()
    }

    fn rejections(&self, pod: &Arc<Pod>) -> Vec<Rejection> {
        (self.0.parts.insight.rehearsal)(&self.0.catalog, pod)
    }
}

fn wanting_logs<'a>(explanation: &'a mut Explanation, found: &mut Vec<&'a mut Explanation>) {
    if explanation.wanted_log.is_some() {
        found.push(explanation);
    } else {
        explanation.causes.iter_mut().for_each(|cause| wanting_logs(cause, found));
    }
}

impl Pipeline {
    pub(crate) fn allows(&self, user: &User, verb: &str, address: Address<'_>) -> bool {
        Access { user, verb, subject: address.subject() }.is_allowed(&self.catalog)
    }

    /// For a call that may get the object.
    pub(crate) async fn why(&self, call: &Call) -> ApiResult<Explanation> {
        let (object, mut pods) = (self.existing(call).await?, Vec::new());
        let mut explanation = why::explain(&View::new(&Caller(self, &call.user), Time::now()), &object);
        wanting_logs(&mut explanation, &mut pods);
        join_all(Vec::from_iter(pods.into_iter().map(|pod| self.add_log(&call.user, pod)))).await;
        Ok(explanation)
    }

    async fn add_log(&self, user: &User, pod: &mut Explanation) {
        let lines = tokio::time::timeout(LOG_PATIENCE, self.last_lines(user, pod)).await;
        pod.log = lines.ok().flatten().unwrap_or_default();
    }

    async fn last_lines(&self, user: &User, pod: &Explanation) -> Option<Vec<String>> {
        let Explanation { namespace, name, .. } = pod;
        let address = Address { name, subresource: "log", ..Address::of(Pod::resource(), namespace) };
        let WantedLog { node, container, is_previous } =
            pod.wanted_log.as_ref().filter(|_| self.allows(user, "get", address))?;
        let previous = if *is_previous { "&previous=1" } else { "" };
        let target = format!(
            "/containerLogs/{namespace}/{name}/{container}?tailLines={LOG_LINES}&limitBytes={LOG_BYTES}{previous}"
        );
        let answer = self.ask_node(node, &target, None).await.ok().filter(|answer| answer.status().is_success())?;
        let text = Limited::new(answer.into_body(), LOG_BYTES).collect().await.ok()?.to_bytes();
        Some(String::from_utf8_lossy(&text).lines().map(String::from).collect())
    }
}
