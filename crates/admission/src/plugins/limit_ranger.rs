//! Gives containers the default sizes of their namespace's LimitRanges, and holds pods and claims to the bounds.

use keelson_api::core::v1::*;
use keelson_api::pod::ResourceList;
use keelson_api::{ApiResult, Object, Str};

use super::Plugin;
use crate::Request;

const NOTE: &str = "kubernetes.io/limit-ranger";

pub(super) struct LimitRanger;

/// Sizes cannot change in any other update.
fn sizes_pod(request: &Request<'_>) -> bool {
    request.creates() || request.subresource == "resize"
}

impl Plugin for LimitRanger {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { metadata, spec, .. }) = object.downcast_mut().filter(|_| sizes_pod(request)) else {
            return Ok(());
        };
        let mut notes = Vec::new();
        for range in request.cluster.list::<LimitRange>(request.namespace) {
            let Some(item) = range.spec.limits.iter().find(|item| item.type_ == "Container") else { continue };
            for (what, containers) in
                [("container", &mut spec.containers), ("init container", &mut spec.init_containers)]
            {
                for Container { name, resources: own, .. } in containers {
                    let lists = [
                        ("request", &mut own.requests, &item.default_request),
                        ("limit", &mut own.limits, &item.default),
                    ];
                    for (side, list, defaults) in lists {
                        let filled = fill(list, defaults);
                        notes.extend(
                            (!filled.is_empty()).then(|| format!("{} {side} for {what} {name}", filled.join(", "))),
                        );
                    }
                }
            }
        }
        if !notes.is_empty() {
            metadata.annotations.insert(NOTE, format!("LimitRanger plugin set: {}", notes.join("; ")));
        }
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let pod = object.downcast_ref::<Pod>().filter(|_| sizes_pod(request));
        let is_resized = |claim: &&PersistentVolumeClaim| {
            request.old::<PersistentVolumeClaim>().is_none_or(|old| old.spec.resources != claim.spec.resources)
        };
        let claim = request.written(object, &[""]).filter(is_resized);
        if pod.is_none() && claim.is_none() {
            return Ok(());
        }
        let mut faults = Vec::new();
        for range in request.cluster.list::<LimitRange>(request.namespace) {
            for item in &range.spec.limits {
                let mut check =
                    |requests: &ResourceList, limits: &ResourceList| bound(item, requests, limits, &mut faults);
                match (item.type_.as_str(), pod, claim) {
                    ("Container", Some(pod), _) => {
                        pod.spec.all_containers().for_each(|own| check(&own.resources.requests, &own.resources.limits));
                    }
                    ("Pod", Some(pod), _) => {
                        let spec = PodSpec { overhead: ResourceList::new(), ..pod.spec.clone() };
                        check(&spec.total_requests(), &spec.total_limits());
                    }
                    ("PersistentVolumeClaim", _, Some(claim)) => {
                        check(&claim.spec.resources.requests, &claim.spec.resources.requests);
                    }
                    _ => {}
                }
            }
        }
        faults.dedup();
        if faults.is_empty() { Ok(()) } else { Err(request.forbidden(faults.join("; "))) }
    }
}

/// Gives the names that the list lacked.
fn fill(list: &mut ResourceList, defaults: &ResourceList) -> Vec<Str> {
    let absent: ResourceList = defaults.clone().into_iter().filter(|(name, _)| !list.contains_key(name)).collect();
    let names = absent.keys().cloned().collect();
    list.extend(absent);
    names
}

fn bound(item: &LimitRangeItem, requests: &ResourceList, limits: &ResourceList, faults: &mut Vec<String>) {
    let type_ = &item.type_;
    let (request, limit) = (("request", requests), ("limit", limits));
    // A minimum is about the request and a maximum about the limit, but the other may not cross it either.
    for (word, bounds, sides) in [("minimum", &item.min, [request, limit]), ("maximum", &item.max, [limit, request])] {
        for (name, bound) in bounds {
            let crosses =
                |amount: &&keelson_api::Quantity| if word == "minimum" { *amount < bound } else { *amount > bound };
            let crossed = sides
                .iter()
                .rev()
                .find_map(|(side, list)| Some(format!("{side} is {}", list.get(name).filter(crosses)?)));
            let missing = || (!sides[0].1.contains_key(name)).then(|| format!("no {} is specified", sides[0].0));
            faults.extend(
                crossed.or_else(missing).map(|why| format!("{word} {name} usage per {type_} is {bound}, but {why}")),
            );
        }
    }
    for (name, most) in item.max_limit_request_ratio.iter().filter(|_| type_ != "PersistentVolumeClaim") {
        let amount = |list: &ResourceList| {
            list.get(name).filter(|amount| amount.is_positive()).map(|own| i128::from(own.millis()))
        };
        let why = match amount(requests).zip(amount(limits)) {
            Some((request, limit)) if limit * 1000 <= request * i128::from(most.millis()) => continue,
            Some((request, limit)) => format!("the ratio is {:.3}", limit as f64 / request as f64),
            None => "the request or the limit is missing or zero".into(),
        };
        faults.push(format!("{name} max limit to request ratio per {type_} is {most}, but {why}"));
    }
}
