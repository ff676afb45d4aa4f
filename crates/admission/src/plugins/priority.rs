//! A pod's priority and preemption policy come from its class, and at most one class is the default.

use std::sync::Arc;

use keelson_api::core::v1::Pod;
use keelson_api::scheduling::v1::PriorityClass;
use keelson_api::{ApiResult, Object};

use super::Plugin;
use crate::{Operation, Request};

pub(super) struct Priority;

impl Plugin for Priority {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = object.downcast_mut().filter(|_| request.subresource.is_empty()) else {
            return Ok(());
        };
        if let Some(old) = request.old.and_then(|old| old.downcast_ref::<Pod>()) {
            spec.priority = spec.priority.or(old.spec.priority);
            spec.preemption_policy = spec.preemption_policy.take().or_else(|| old.spec.preemption_policy.clone());
            return Ok(());
        }
        let class = match spec.priority_class_name.as_str() {
            "" => default_class(request),
            name => Some(
                request
                    .get::<PriorityClass>("", name)
                    .ok_or_else(|| request.forbidden(format_args!("no PriorityClass with name {name} was found")))?,
            ),
        };
        let priority = class.as_ref().map_or(0, |class| class.value);
        let policy = class.as_ref().and_then(|class| class.preemption_policy.clone());
        let policy = policy.unwrap_or_else(|| "PreemptLowerPriority".into());
        if spec.priority.is_some_and(|own| own != priority)
            || spec.preemption_policy.as_ref().is_some_and(|own| own != policy)
        {
            return Err(request.forbidden(format_args!(
                "priority and preemptionPolicy come from the pod's PriorityClass, which gives {priority} and {policy}; \
                 leave them out"
            )));
        }
        spec.priority_class_name = class.map(|class| class.metadata.name.clone()).unwrap_or_default();
        (spec.priority, spec.preemption_policy) = (Some(priority), Some(policy));
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        if request.operation != Operation::Delete
            && object.downcast_ref().is_some_and(|class: &PriorityClass| class.global_default)
            && let Some(other) = default_class(request)
            && (request.creates() || other.metadata.name != request.name)
        {
            let name = &other.metadata.name;
            return Err(request.forbidden(format_args!("{name} is the default PriorityClass, and only one may be")));
        }
        Ok(())
    }
}

/// Racing writers can leave several defaults; the lowest then counts.
fn default_class(request: &Request<'_>) -> Option<Arc<PriorityClass>> {
    request.all::<PriorityClass>().filter(|class| class.global_default).min_by_key(|class| class.value)
}
