//! How servers that share a store know of each other. Each renews a Lease, and removes those that others have left.

use std::{net::SocketAddr, time::Duration};

use keelson_api::coordination::v1::Lease;
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use keelson_api::{ApiResult, MicroTime, Str, format_str};
use keelson_client::{Client, Selection, Sightings};

const NAMESPACE: &str = "kube-system";
const LABEL: (&str, &str) = ("apiserver.kubernetes.io/identity", "kube-apiserver");
const ADDRESS: &str = "keelson.internal/address";
const RENEWAL: Duration = Duration::from_secs(5);
const DURATION_SECONDS: i32 = 15;

pub(crate) fn of_servers() -> Selection {
    Selection { labels: format!("{}={}", LABEL.0, LABEL.1), ..Selection::default() }
}

pub(crate) fn address(lease: &Lease) -> Option<SocketAddr> {
    lease.metadata.annotations.text(ADDRESS).parse().ok()
}

/// In order, so that every server writes the same list.
pub(crate) async fn addresses(client: &Client) -> ApiResult<Vec<SocketAddr>> {
    let leases = client.list::<Lease>(NAMESPACE, &of_servers()).await?;
    let mut found: Vec<SocketAddr> = leases.iter().filter_map(|lease| address(lease)).collect();
    found.sort();
    found.dedup();
    Ok(found)
}

/// Runs for ever.
pub(crate) async fn announce(client: Client, instance: Str, address: SocketAddr) {
    let mut own =
        Lease { metadata: ObjectMeta::named(NAMESPACE, &format!("apiserver-{instance}")), ..Lease::default() };
    (own.metadata.labels, own.metadata.annotations) = ([LABEL].into(), [(ADDRESS, format_str!("{address}"))].into());
    (own.spec.holder_identity, own.spec.lease_duration_seconds) = (Some(instance), Some(DURATION_SECONDS));
    let mut sightings = Sightings::default();
    loop {
        if let Err(error) = renew_and_sweep(&client, own.clone(), &mut sightings).await {
            tracing::debug!("cannot renew this server's lease: {error}");
        }
        tokio::time::sleep(RENEWAL).await;
    }
}

async fn renew_and_sweep(client: &Client, mut own: Lease, sightings: &mut Sightings) -> ApiResult<()> {
    let leases = client.list::<Lease>(NAMESPACE, &of_servers()).await?;
    let (held, others): (Vec<_>, Vec<_>) =
        leases.into_iter().partition(|lease| lease.metadata.name == own.metadata.name);
    own.spec.renew_time = Some(MicroTime::now());
    match held.first() {
        Some(held) => {
            own.metadata.resource_version = held.metadata.resource_version.clone();
            client.update(own).await?
        }
        None => client.create(own).await?,
    };
    for lease in others.iter().filter(|lease| sightings.has_lapsed(lease)) {
        let unchanged = Preconditions { uid: None, resource_version: Some(lease.metadata.resource_version.clone()) };
        let options = DeleteOptions { preconditions: Some(unchanged.into()), ..DeleteOptions::default() };
        client.delete::<Lease>(&lease.metadata, options).await?;
    }
    Ok(())
}
