//! A pod takes its overhead, and where it may run, from its RuntimeClass.

use std::sync::Arc;

use keelson_api::core::v1::{Pod, PodSpec};
use keelson_api::node::v1::RuntimeClass;
use keelson_api::{ApiResult, Object};

use super::Plugin;
use crate::Request;

pub(super) struct RuntimeClasses;

impl Plugin for RuntimeClasses {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.created_mut(object) else { return Ok(()) };
        let Some(class) = class_of(request, spec)? else { return Ok(()) };
        if let Some(overhead) = class.overhead.as_ref().filter(|_| spec.overhead.is_empty()) {
            spec.overhead = overhead.pod_fixed.clone();
        }
        let Some(scheduling) = &class.scheduling else { return Ok(()) };
        for (key, value) in &scheduling.node_selector {
            if let Some(own) = spec.node_selector.insert(key.clone(), value.clone()).filter(|own| own != value) {
                let why = format!("the pod selects nodes with {key}={own}, but its RuntimeClass needs {key}={value}");
                return Err(request.forbidden(why));
            }
        }
        super::tolerations::add(spec, scheduling.tolerations.iter().cloned());
        Ok(())
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = request.created(object) else { return Ok(()) };
        let overhead = class_of(request, spec)?.and_then(|class| class.overhead.clone()).unwrap_or_default();
        if spec.overhead != overhead.pod_fixed {
            return Err(
                request.forbidden("overhead comes from the pod's RuntimeClass and differs from it; leave it out")
            );
        }
        Ok(())
    }
}

fn class_of(request: &Request<'_>, spec: &PodSpec) -> ApiResult<Option<Arc<RuntimeClass>>> {
    let Some(name) = spec.runtime_class_name.as_ref().filter(|name| !name.is_empty()) else { return Ok(None) };
    let missing = || request.forbidden(format_args!("pod rejected: RuntimeClass {name:?} not found"));
    request.get("", name).map(Some).ok_or_else(missing)
}
