//! Asks each aggregated server what it serves, and reports in its APIService whether it answered.

use std::sync::{Arc, Once};
use std::time::Duration;

use http::{Method, header};
use keelson_api::apiregistration::v1::{APIService, APIServiceCondition};
use keelson_api::core::v1::Service;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::meta::v1::APIResourceList;
use keelson_api::{ApiResult, Cluster, Str, Time, json};
use keelson_client::{Cache, Caches, Client, WorkQueue};

use super::is_remote;
use crate::outbound::{fetch, locate};
use crate::pipeline::Pipeline;
use keelson_api::addresses::SERVICE_NAME_LABEL;

const WORKERS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(5);
/// Nothing tells us when another server fails, or changes what it serves.
const RECHECK: Duration = Duration::from_secs(30);
const RECHECK_FAILED: Duration = Duration::from_secs(5);

pub(crate) async fn run(pipeline: Arc<Pipeline>, client: Client, caches: Caches) {
    let (services, queue, following) = (caches.of::<APIService>(), WorkQueue::default(), Once::new());
    let keys = queue.clone();
    services.on_change(move |old, new| {
        let changed = new.or(old).filter(|_| old.map(|old| &old.spec) != new.map(|new| &new.spec));
        changed.into_iter().for_each(|service| keys.add(service.metadata.name.clone()));
    });
    let check = |name: Str| {
        // Most clusters aggregate nothing, and need not follow every Service for it.
        if !pipeline.remote_apis().is_empty() {
            following.call_once(|| follow_backends(&caches, &services, &queue));
        }
        let (pipeline, client, queue) = (pipeline.clone(), client.clone(), queue.clone());
        async move {
            if let Some(pause) = check(&pipeline, &client, &name).await? {
                queue.add_after(name, pause);
            }
            Ok(())
        }
    };
    queue.run("the check of aggregated APIs", WORKERS, check).await;
}

fn follow_backends(caches: &Caches, services: &Cache<APIService>, queue: &WorkQueue<Str>) {
    let (services, queue) = (services.clone(), queue.clone());
    let changed = Arc::new(move |namespace: &str, name: &str| {
        for service in services.all() {
            if service
                .spec
                .service
                .as_ref()
                .is_some_and(|backend| backend.namespace == namespace && backend.name == name)
            {
                queue.add(service.metadata.name.clone());
            }
        }
    });
    let also = changed.clone();
    caches.of::<Service>().on_change(move |old, new| {
        new.or(old).into_iter().for_each(|one| also(&one.metadata.namespace, &one.metadata.name))
    });
    caches.of::<EndpointSlice>().on_change(move |old, new| {
        new.or(old)
            .into_iter()
            .for_each(|one| changed(&one.metadata.namespace, one.metadata.labels.text(SERVICE_NAME_LABEL)));
    });
}

/// Gives the time until the next check, if one is needed though nothing changes.
async fn check(pipeline: &Pipeline, client: &Client, name: &Str) -> ApiResult<Option<Duration>> {
    let cluster: &dyn Cluster = &pipeline.catalog;
    let Some(service) = cluster.get::<APIService>("", name) else {
        pipeline.aggregator.resources.write().remove(name);
        return Ok(None);
    };
    let (status, reason, message, again) = match &service.spec.service {
        Some(backend) if is_remote(&service) => {
            match locate(cluster, &backend.namespace, &backend.name, backend.port) {
                Err(why) if cluster.get::<Service>(&backend.namespace, &backend.name).is_none() => {
                    ("False", "ServiceNotFound", why, None)
                }
                Err(why) => ("False", "MissingEndpoints", why, None),
                Ok(_) => match ask(pipeline, &service).await {
                    Ok(resources) => {
                        pipeline.aggregator.resources.write().insert(name.clone(), resources.into());
                        ("True", "Passed", "all checks passed".into(), Some(RECHECK))
                    }
                    Err(why) => ("False", "FailedDiscoveryCheck", why, Some(RECHECK_FAILED)),
                },
            }
        }
        _ => ("True", "Local", "This server serves it itself".into(), None),
    };
    let held = service.status.conditions.iter().find(|held| held.type_ == "Available" && held.status == status);
    if held.is_none_or(|held| held.reason != reason) {
        let last_transition_time = held.map_or_else(Time::now, |held| held.last_transition_time);
        let [type_, status, reason, message] = ["Available", status, reason, &message].map(Str::from);
        let mut service = APIService::clone(&service);
        service.status.conditions = vec![APIServiceCondition { type_, status, reason, message, last_transition_time }];
        client.update_status(service).await?;
    }
    Ok(again)
}

async fn ask(pipeline: &Pipeline, service: &APIService) -> Result<APIResourceList, String> {
    let path = format!("/apis/{}/{}", service.spec.group, service.spec.version);
    let request = pipeline.request_to(service, &crate::bootstrap::identity(), Method::GET, &path)?;
    let answer = fetch(request.header(header::ACCEPT, "application/json"), PATIENCE).await?;
    json::parse(&answer).map_err(|why| format!("its answer to {path} is no APIResourceList: {why}"))
}
