//! Objects live only in namespaces that exist, and the system's namespaces stay.

use keelson_api::core::v1::Namespace;
use keelson_api::{ApiError, ApiResult, Object, Served};

use super::Plugin;
use crate::{Operation, Request};

const IMMORTAL: [&str; 3] = ["default", "kube-system", "kube-public"];

pub(super) struct NamespaceLifecycle;

impl Plugin for NamespaceLifecycle {
    /// It changes nothing, but a missing namespace explains more than whatever later plugins would miss in it.
    fn mutate(&self, request: &Request<'_>, _: &mut dyn Object) -> ApiResult<()> {
        let name = request.namespace;
        if !request.resource.namespaced || request.operation != Operation::Create {
            return Ok(());
        }
        match request.get::<Namespace>("", name) {
            None => Err(ApiError::not_found(Namespace::resource(), name)),
            // Pods may still be bound, evicted and given tokens while they are being removed.
            Some(namespace) if namespace.metadata.is_deleting() && request.creates() => Err(request
                .forbidden(format_args!(
                    "unable to create new content in namespace {name} because it is being terminated"
                ))
                .with_cause(
                    "NamespaceTerminating",
                    "metadata.namespace",
                    format_args!("namespace {name} is being terminated"),
                )),
            Some(_) => Ok(()),
        }
    }

    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let immortal = object.downcast_ref::<Namespace>().is_some() && IMMORTAL.contains(&request.name);
        if immortal && request.operation == Operation::Delete {
            return Err(request.forbidden("this namespace may not be deleted"));
        }
        Ok(())
    }
}
