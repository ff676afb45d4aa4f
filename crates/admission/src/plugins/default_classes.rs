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
        if let Some(PersistentVolumeClaim { metadata, spec, .. }) = request.created_mut(object)
            && spec.storage_class_name.is_none()
            && !metadata.annotations.contains_key("volume.beta.kubernetes.io/storage-class")
        {
            let marks =
                ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
            spec.storage_class_name = newest_default::<StorageClass>(request, &marks);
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
            let marks = ["ingressclass.kubernetes.io/is-default-class"];
            spec.ingress_class_name = newest_default::<IngressClass>(request, &marks);
        }
        Ok(())
    }
}

fn newest_default<T: Served>(request: &Request<'_>, marks: &[&str]) -> Option<Str> {
    let defaults =
        request.all::<T>().filter(|class| marks.iter().any(|mark| class.meta().annotations.text(mark) == "true"));
    defaults
        .map(|class| (Reverse(class.meta().creation_timestamp), class.meta().name.clone()))
        .min()
        .map(|(_, name)| name)
}
