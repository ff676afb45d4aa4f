//! Keeps the default schemas and levels in place, and tells each schema whether its level exists.

use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};
use keelson_api::flowcontrol::v1::{FlowSchema, FlowSchemaCondition, PriorityLevelConfiguration};
use keelson_api::{ApiResult, Served, Time, format_str};
use keelson_client::{Client, Selection};

use super::defaults::{self, AUTOUPDATE};

const MANDATORY: [&str; 2] = ["exempt", "catch-all"];

pub(crate) async fn reconcile(client: &Client) -> ApiResult<()> {
    let levels = defaults::levels().into_iter().map(|level| ensure(client, level, |level| &mut level.spec));
    let schemas = defaults::schemas().into_iter().map(|schema| ensure(client, schema, |schema| &mut schema.spec));
    try_join(try_join_all(levels), try_join_all(schemas)).await?;
    report_dangling(client).await
}

async fn ensure<T: Served, Spec: PartialEq>(
    client: &Client,
    mut wanted: T,
    spec: fn(&mut T) -> &mut Spec,
) -> ApiResult<()> {
    let mut held = match client.get::<T>("", &wanted.meta().name).await {
        Err(error) if error.is_not_found() => return client.create(wanted).await.map(drop),
        held => Arc::unwrap_or_clone(held?),
    };
    let is_ours = held.meta().annotations.text(AUTOUPDATE) == "true" || MANDATORY.contains(&held.meta().name.as_str());
    if is_ours && spec(&mut held) != spec(&mut wanted) {
        std::mem::swap(spec(&mut held), spec(&mut wanted));
        client.update(held).await?;
    }
    Ok(())
}

async fn report_dangling(client: &Client) -> ApiResult<()> {
    let levels = client.list::<PriorityLevelConfiguration>("", &Selection::default()).await?;
    let outdated = client.list::<FlowSchema>("", &Selection::default()).await?.into_iter().filter_map(|schema| {
        let level = &schema.spec.priority_level_configuration.name;
        let exists = levels.iter().any(|held| held.metadata.name == level);
        let (status, reason, verb) =
            if exists { ("False", "Found", "exists") } else { ("True", "NotFound", "does not exist") };
        let message = format_str!("The priority level {level:?} {verb}");
        if schema
            .status
            .conditions
            .iter()
            .any(|held| held.type_ == "Dangling" && held.status == status && held.message == message)
        {
            return None;
        }
        let mut schema = FlowSchema::clone(&schema);
        schema.status.conditions.retain(|held| held.type_ != "Dangling");
        let (type_, status, reason) = ("Dangling".into(), status.into(), reason.into());
        schema.status.conditions.push(FlowSchemaCondition {
            type_,
            status,
            reason,
            message,
            last_transition_time: Time::now(),
        });
        Some(client.update_status(schema))
    });
    try_join_all(outdated.collect::<Vec<_>>()).await.map(drop)
}
