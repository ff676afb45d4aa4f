//! The `scale` subresource of an object of any kind.

use std::sync::Arc;

use keelson_api::autoscaling::v1::Scale;
use keelson_api::{ApiError, ApiResult, ObjectKey, Resource};
use keelson_client::{Client, Target};

use crate::catalog::Catalog;

/// A live read. Also gives the resource that the kind belongs to.
pub async fn read(
    client: &Client,
    catalog: &Catalog,
    (api_version, kind): (&str, &str),
    key: &ObjectKey,
) -> ApiResult<(Resource, Arc<Scale>)> {
    let Some(resource) = catalog.resource_of(api_version, kind) else {
        return Err(ApiError::new(404, "NotFound", format_args!("the kind {api_version} {kind} is not served")));
    };
    let target = Target::collection(&resource, &key.namespace).named(&key.name).subresource("scale");
    let scale = client.transport().get(target).await?.downcast_arc();
    Ok((resource, scale.ok_or_else(|| ApiError::internal(format_args!("the scale of {kind} {key} is not a Scale")))?))
}
