//! Claims what a write adds from each of its namespace's ResourceQuotas, by compare-and-swap on the quota's status.

use std::hash::{BuildHasher, RandomState};

use futures_util::lock::Mutex;
use keelson_api::core::v1::{PersistentVolumeClaim, Pod, PodSpec, ResourceQuota, Service};
use keelson_api::pod::ResourceList;
use keelson_api::{ApiError, ApiResult, Object, Str, Time};
use keelson_quota::{add, charge, excess, in_scope, measures};

use super::{Pending, Plugin};
use crate::Request;

#[derive(Default)]
pub(super) struct Quotas {
    /// One namespace's claims take turns. That only saves retries: the swap is what makes them safe.
    turns: [Mutex<()>; 32],
    hasher: RandomState,
}

impl Plugin for Quotas {
    fn confirm<'a>(&'a self, request: &'a Request<'_>, object: &'a dyn Object) -> Pending<'a> {
        let may_grow = request.creates()
            || request.written::<Pod>(object, &["", "resize"]).is_some()
            || request.written::<Service>(object, &[""]).is_some()
            || request.written::<PersistentVolumeClaim>(object, &[""]).is_some();
        // A review or a binding is answered, not stored, and so has no UID.
        if !may_grow || !request.resource.namespaced || object.meta().uid.is_empty() {
            return None;
        }
        let concerned = request.cluster.list::<ResourceQuota>(request.namespace);
        let names: Vec<Str> = concerned
            .filter(|quota| claimed(request, object, quota) != Ok(None))
            .map(|quota| quota.metadata.name.clone())
            .collect();
        if names.is_empty() { None } else { Some(Box::pin(self.claim(request, object, names))) }
    }
}

impl Quotas {
    async fn claim(&self, request: &Request<'_>, object: &dyn Object, quotas: Vec<Str>) -> ApiResult<()> {
        let _turn = self.turns[self.hasher.hash_one(request.namespace) as usize % self.turns.len()].lock().await;
        let next = |name: &Str| {
            request.get(request.namespace, name).map_or(Ok(None), |quota| claimed(request, object, &quota))
        };
        // Nothing is claimed for a write that is sure to fail.
        quotas.iter().try_for_each(|name| next(name).map(drop))?;
        if request.dry_run {
            return Ok(());
        }
        let key = object.meta().key();
        if request.creates() && key.name == request.name && request.cluster.object(request.resource, &key).is_some() {
            return Err(ApiError::already_exists(request.resource, &key.name));
        }
        let client = request.host.client();
        for name in &quotas {
            while let Some(quota) = next(name)? {
                match client.update_status(quota).await {
                    Ok(_) => break,
                    Err(error) if error.is_conflict() || error.is_not_found() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}

/// The quota with what the write adds, or `None` if that is nothing.
pub(super) fn claimed(
    request: &Request<'_>,
    object: &dyn Object,
    quota: &ResourceQuota,
) -> ApiResult<Option<ResourceQuota>> {
    let ResourceQuota { metadata, spec, status, .. } = quota;
    let (name, now) = (&metadata.name, Time::now());
    let taken = |object| charge(spec, &status.hard, request.resource, object, now);
    let wanted = excess(&taken(object), &request.old.map(taken).unwrap_or_default());
    if let Some(pod) = request.created::<Pod>(object).filter(|pod| in_scope(spec, *pod)) {
        let unstated = unstated_sizes(&pod.spec, &status.hard);
        if !unstated.is_empty() {
            return Err(request.forbidden(format_args!("failed quota: {name}: must specify {}", unstated.join("; "))));
        }
    }
    if wanted.is_empty() {
        return Ok(None);
    }
    if let Some(unknown) =
        status.hard.keys().find(|own| measures(own, request.resource) && !status.used.contains_key(own))
    {
        return Err(request.forbidden(format_args!("status unknown for quota: {name}, resources: {unknown}")));
    }
    let mut claimed = quota.clone();
    add(&mut claimed.status.used, &wanted);
    let mut over = excess(&claimed.status.used, &status.hard);
    over.retain(|name, _| wanted.contains_key(name));
    if over.is_empty() {
        return Ok(Some(claimed));
    }
    let [requested, used, limited] = [&wanted, &status.used, &status.hard].map(|list| {
        let amounts = list.iter().filter(|(name, _)| over.contains_key(name));
        amounts.map(|(name, amount)| format!("{name}={amount}")).collect::<Vec<_>>().join(",")
    });
    Err(request
        .forbidden(format_args!("exceeded quota: {name}, requested: {requested}, used: {used}, limited: {limited}")))
}

/// A container that states no size for CPU or memory could use any amount of it, and be charged nothing.
fn unstated_sizes(spec: &PodSpec, hard: &ResourceList) -> Vec<String> {
    if spec.resources.as_ref().is_some_and(|own| !own.requests.is_empty() || !own.limits.is_empty()) {
        return Vec::new();
    }
    let unstated = |name: &Str| {
        let (side, resource) = name.split_once('.').unwrap_or(("requests", name));
        let lacks = |own: &&keelson_api::core::v1::Container| match (side, resource) {
            ("requests", "cpu" | "memory") => !own.resources.requests.contains_key(resource),
            ("limits", "cpu" | "memory") => !own.resources.limits.contains_key(resource),
            _ => false,
        };
        let containers: Vec<&str> = spec.all_containers().filter(lacks).map(|own| own.name.as_str()).collect();
        (!containers.is_empty()).then(|| format!("{name} for: {}", containers.join(",")))
    };
    hard.keys().filter_map(unstated).collect()
}
