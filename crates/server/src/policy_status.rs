//! Reports in each ValidatingAdmissionPolicy which of its expressions do not fit the kinds that it matches.

use std::sync::Arc;

use keelson_api::admissionregistration::v1::{TypeChecking, ValidatingAdmissionPolicy};
use keelson_api::{ApiResult, Cluster, Str};
use keelson_cel::{Shape, Type};
use keelson_client::{Cache, Client, WorkQueue};

use crate::catalog::Endpoint;
use crate::pipeline::Pipeline;

pub(crate) async fn run(pipeline: Arc<Pipeline>, client: Client, policies: Cache<ValidatingAdmissionPolicy>) {
    let queue = WorkQueue::default();
    let keys = queue.clone();
    policies.on_change(move |_, new| keys.add_all(new.map(|policy| policy.metadata.name.clone())));
    queue.run("the type check of policies", 1, |name| check(pipeline.clone(), client.clone(), name)).await;
}

async fn check(pipeline: Arc<Pipeline>, client: Client, name: Str) -> ApiResult<()> {
    let (catalog, cluster): (_, &dyn Cluster) = (&pipeline.catalog, &pipeline.catalog);
    let is_new = |own: &Arc<ValidatingAdmissionPolicy>| own.status.observed_generation < own.metadata.generation;
    let Some(mut policy) = cluster.get("", &name).filter(is_new).map(Arc::unwrap_or_clone) else { return Ok(()) };
    let params = policy.spec.param_kind.as_ref().and_then(|own| catalog.of_kind(&own.api_version, &own.kind));
    let find = |group: &str, version: &str, plural: &str| {
        catalog.find(group, version, plural).map(|endpoint| (endpoint.resource.clone(), type_of(&endpoint)))
    };
    let expression_warnings =
        keelson_admission::type_warnings(&policy.spec, params.as_deref().map_or(Type::Dyn, type_of), find);
    policy.status.type_checking = Some(Box::new(TypeChecking { expression_warnings }));
    policy.status.observed_generation = policy.metadata.generation;
    client.update_status(policy).await.map(drop)
}

fn type_of(endpoint: &Endpoint) -> Type {
    endpoint.custom().map_or_else(|| Shape::of_struct(endpoint.facts.info).type_(), |version| version.type_())
}
