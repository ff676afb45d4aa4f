//! Keeps the default roles and bindings. What an administrator has added to them stays.

use futures_util::future::{try_join_all, try_join3};
use keelson_api::{ApiResult, Served};
use keelson_auth::rbac::DefaultPolicy;
use keelson_client::Client;

/// An object on which this is `false` is left as it is.
const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

pub(crate) async fn ensure(client: &Client) -> ApiResult<()> {
    let DefaultPolicy { cluster_roles, bindings, roles } = DefaultPolicy::built_in();
    let cluster_roles = cluster_roles.into_iter().map(|role| ensure_one(client, role, |role| &mut role.rules));
    let bindings = bindings.into_iter().map(|binding| ensure_one(client, binding, |binding| &mut binding.subjects));
    let roles = roles.into_iter().map(|role| ensure_one(client, role, |role| &mut role.rules));
    try_join3(try_join_all(cluster_roles), try_join_all(bindings), try_join_all(roles)).await.map(drop)
}

async fn ensure_one<T: Served, Item: PartialEq>(
    client: &Client,
    mut wanted: T,
    items: fn(&mut T) -> &mut Vec<Item>,
) -> ApiResult<()> {
    let held = match client.get::<T>(&wanted.meta().namespace, &wanted.meta().name).await {
        Err(error) if error.is_not_found() => return client.create(wanted).await.map(drop),
        held => held?,
    };
    let mut merged = T::clone(&held);
    let mut missing = std::mem::take(items(&mut wanted));
    missing.retain(|item| !items(&mut merged).contains(item));
    if !missing.is_empty() && held.meta().annotations.text(AUTOUPDATE) != "false" {
        items(&mut merged).extend(missing);
        client.update(merged).await?;
    }
    Ok(())
}
