//! The `scale` subresource: a view of its parent's replica count.

use keelson_admission::Operation;
use keelson_api::autoscaling::v1::Scale;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, Kind, Object};
use serde_json::json;

use super::call::{if_set, validate};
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

/// A custom object need not have the field that its scale shows.
pub(super) fn require_replicas(call: &Call, parent: &dyn Object) -> ApiResult<()> {
    match call.endpoint.custom().filter(|_| call.subresource == "scale").and_then(|own| own.missing_replicas(parent)) {
        Some(path) => Err(ApiError::internal(format_args!("the spec replicas field {path:?} does not exist"))),
        None => Ok(()),
    }
}

impl Pipeline {
    /// The parent as an edit of its scale leaves it.
    pub(super) async fn rescale(&self, call: &Call, old: &dyn Object, edit: &Edit) -> ApiResult<Box<dyn Object>> {
        let current = of(call, old)?;
        let mut asked = edit.revise(call, Some(&current), &crate::schema::of_type(current.info()))?;
        call.place(&mut *asked)?;
        *asked.type_meta_mut() = Scale::own_type_meta();
        let request = self.admission_request(call, Operation::Update, &call.key.name, Some(&current));
        self.admission().mutate(&request, &mut asked).await?;
        if let Some(rules) = keelson_kinds::rules_for_body(Scale::KIND) {
            validate(call, rules, &*asked, None, &self.context(call))?;
        }
        self.admission().validate(&request, &*asked).await?;
        let replicas =
            asked.downcast_ref::<Scale>().ok_or_else(|| ApiError::bad_request("send a Scale"))?.spec.replicas;

        let mut new = if let Edit::Apply { configuration, force } = edit {
            require_type(configuration, call)?;
            let type_meta = &call.endpoint.type_meta;
            let path = call.endpoint.custom().and_then(|own| own.replicas_path()).unwrap_or(".spec.replicas");
            let mut own = path[1..].rsplit('.').fold(json!(replicas), |inner, name| json!({name: inner}));
            (own["apiVersion"], own["kind"]) = (json!(type_meta.api_version), json!(type_meta.kind));
            ownership::apply(call, Some(old), &own, *force)?
        } else {
            let mut new = old.clone_object();
            call.endpoint.rules.set_replicas(&mut *new, replicas);
            ownership::record_update(call, Some(old), &mut *new);
            new
        };
        let version = if_set(&asked.meta().resource_version).unwrap_or(&old.meta().resource_version);
        new.meta_mut().resource_version = version.clone();
        Ok(new)
    }
}
