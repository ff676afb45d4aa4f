//! The `scale` subresource: a view of its parent's replica count.

use keelson_api::autoscaling::v1::Scale;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, Kind, Object};
use serde_json::json;

use super::call::validate;
use super::edit::require_type;
use super::{Call, Edit, Pipeline, ownership};

pub(super) fn of(call: &Call, parent: &dyn Object) -> ApiResult<Scale> {
    let scale = call.endpoint.rules.scale(parent).ok_or_else(ApiError::no_such_path)?;
    let ObjectMeta { name, namespace, uid, resource_version, creation_timestamp, .. } = parent.meta();
    let metadata = ObjectMeta {
        uid: uid.clone(),
        resource_version: resource_version.clone(),
        creation_timestamp: *creation_timestamp,
        ..ObjectMeta::named(namespace, name)
    };
    Ok(Scale { type_meta: Scale::own_type_meta(), metadata, ..scale })
}

impl Pipeline {
    /// The parent as an edit of its scale leaves it.
    pub(super) fn rescale(&self, call: &Call, old: &dyn Object, edit: &Edit) -> ApiResult<Box<dyn Object>> {
        let current = of(call, old)?;
        let mut asked = edit.revise(call, Some(&current), &crate::schema::of_type(current.info()))?;
        call.place(&mut *asked)?;
        *asked.type_meta_mut() = Scale::own_type_meta();
        if let Some(rules) = keelson_kinds::rules_for_body(Scale::KIND) {
            validate(call, rules, &*asked, None, &self.context(call))?;
        }
        let replicas =
            asked.downcast_ref::<Scale>().ok_or_else(|| ApiError::bad_request("send a Scale"))?.spec.replicas;

        let mut new = if let Edit::Apply { configuration, force } = edit {
            require_type(configuration, call)?;
            let type_meta = &call.endpoint.type_meta;
            let own =
                json!({"apiVersion": type_meta.api_version, "kind": type_meta.kind, "spec": {"replicas": replicas}});
            ownership::apply(call, Some(old), &own, *force)?
        } else {
            let mut new = old.clone_object();
            call.endpoint.rules.set_replicas(&mut *new, replicas);
            ownership::record_update(call, Some(old), &mut *new);
            new
        };
        new.meta_mut().resource_version = asked.meta().resource_version.clone();
        Ok(new)
    }
}
