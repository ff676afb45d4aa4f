//! The node's sign of life.

use std::{convert::Infallible, sync::Arc, time::Duration};

use keelson_api::coordination::v1::Lease;
use keelson_api::core::v1::Node;
use keelson_api::meta::v1::{ObjectMeta, OwnerReference};
use keelson_api::{ApiError, ApiResult, MicroTime};
use keelson_client::Client;

const NAMESPACE: &str = "kube-node-lease";
const DURATION_SECONDS: i32 = 40;
const RENEWAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);

pub async fn keep(client: &Client, name: &str) -> Infallible {
    let (mut held, mut was_failing) = (None, false);
    loop {
        let renewed = tokio::time::timeout(RENEWAL, renew(client, name, held)).await;
        let renewed = renewed.unwrap_or_else(|_| Err(ApiError::unavailable("the server does not answer")));
        match (&renewed, std::mem::replace(&mut was_failing, renewed.is_err())) {
            (Err(error), false) => tracing::warn!("cannot renew the node's lease, and will keep trying: {error}"),
            (Ok(_), true) => tracing::info!("the node's lease is renewed again"),
            _ => {}
        }
        held = renewed.ok();
        tokio::time::sleep(if held.is_some() { RENEWAL } else { RETRY }).await;
    }
}

async fn renew(client: &Client, name: &str, held: Option<Arc<Lease>>) -> ApiResult<Arc<Lease>> {
    let mut lease = match held {
        Some(held) => Lease::clone(&held),
        None => read_or_draft(client, name).await?,
    };
    lease.spec.holder_identity = Some(name.into());
    lease.spec.lease_duration_seconds = Some(DURATION_SECONDS);
    lease.spec.renew_time = Some(MicroTime::now());
    if lease.metadata.resource_version.is_empty() { client.create(lease).await } else { client.update(lease).await }
}

async fn read_or_draft(client: &Client, name: &str) -> ApiResult<Lease> {
    let mut lease = match client.get(NAMESPACE, name).await {
        Ok(found) => Lease::clone(&found),
        Err(error) if error.is_not_found() => {
            Lease { metadata: ObjectMeta::named(NAMESPACE, name), ..Lease::default() }
        }
        Err(error) => return Err(error),
    };
    let owner = OwnerReference::to_controller(&*client.get::<Node>("", name).await?);
    lease.metadata.owner_references = vec![OwnerReference { controller: None, block_owner_deletion: None, ..owner }];
    Ok(lease)
}
