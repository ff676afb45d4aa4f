//! Claims and Ingresses that name no class get the default one.

use std::cmp::Reverse;

use keelson_api::core::v1::PersistentVolumeClaim;
use keelson_api::networking::v1::{Ingress, IngressClass};
use keelson_api::storage::v1::StorageClass;
use keelson_api::{ApiResult, Object, Served, Str};

use super::Plugin;
use crate::Request;

pub(super) struct DefaultStorageClass;

impl Plugin for DefaultStorageClass {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        if let Some(claim) = request.created_mut::<PersistentVolumeClaim>(object).filter(|claim| claim.names_no_class())
        {
            claim.spec.storage_class_name = newest_default(request, StorageClass::is_default);
        }
        Ok(())
    }
}

pub(super) struct DefaultIngressClass;

impl Plugin for DefaultIngressClass {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        if let Some(Ingress { metadata, spec, .. }) = request.created_mut(object)
            && spec.ingress_class_name.is_none()
            && !metadata.annotations.contains_key("kubernetes.io/ingress.class")
        {
            let is_default = |class: &IngressClass| {
                class.metadata.annotations.text("ingressclass.kubernetes.io/is-default-class") == "true"
            };
            spec.ingress_class_name = newest_default(request, is_default);
        }
        Ok(())
    }
}

fn newest_default<T: Served>(request: &Request<'_>, is_default: fn(&T) -> bool) -> Option<Str> {
    let defaults = request.all::<T>().filter(|class| is_default(class));
    defaults
        .map(|class| (Reverse(class.meta().creation_timestamp), class.meta().name.clone()))
        .min()
        .map(|(_, name)| name)
}
