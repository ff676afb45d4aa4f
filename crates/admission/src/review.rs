//! A request as webhooks and policies see it.

use keelson_api::reflect::Struct;
use keelson_api::{ApiResult, Object, Resource, json};
use serde_json::{Value, json};

use crate::{Operation, Request};

pub(crate) struct Review {
    /// The fields of an AdmissionRequest, but for its UID and its objects.
    pub request: Value,
    /// Null in a deletion.
    pub object: Value,
    pub old_object: Value,
}

impl Request<'_> {
    /// Whether the body is of the resource's own kind, and so differs between its versions.
    pub(crate) fn has_own_kind(&self, object: &dyn Object) -> bool {
        self.operation != Operation::Connect && object.type_meta().kind == self.resource.kind
    }

    /// `seen_as` is the request's resource, or an equivalent.
    pub(crate) async fn review(&self, object: &dyn Object, seen_as: &Resource) -> ApiResult<Review> {
        let converts = seen_as != self.resource && self.has_own_kind(object);
        let mut states = [Value::Null, Value::Null];
        let new = matches!(self.operation, Operation::Create | Operation::Update).then_some(object);
        for (shown, state) in states.iter_mut().zip([new, self.old]) {
            match state {
                Some(state) if converts => {
                    *shown = json::to_value(&*self.host.convert(state, self.resource, seen_as).await?)
                }
                Some(state) => *shown = json::to_value(state),
                None => {}
            }
        }
        let [mut shown, old_object] = states;
        let (mut sent_kind, mut options) =
            (kind_of(&object.type_meta().api_version, &object.type_meta().kind), self.options_json());
        if let Some(given) = self.options.filter(|_| self.operation == Operation::Connect) {
            (sent_kind, shown) = (kind_of("v1", type_name(given)), options.take());
        }
        let mut request = json!({
            "kind": if converts { kind_of(&seen_as.api_version(), &seen_as.kind) } else { sent_kind.clone() },
            "resource": resource_of(seen_as),
            "requestKind": sent_kind,
            "requestResource": resource_of(self.resource),
            "operation": self.operation.name(),
            "userInfo": json::to_value(self.user),
            "dryRun": self.dry_run,
            "options": options,
        });
        let name = self.name_of(object);
        // As in Kubernetes, a request that names a Namespace is in it.
        let is_namespace = self.resource.group.is_empty() && self.resource.plural == "namespaces";
        let namespace = if is_namespace { name } else { self.namespace };
        let optional = [
            ("name", name),
            ("namespace", namespace),
            ("subResource", self.subresource),
            ("requestSubResource", self.subresource),
        ];
        for (field, text) in optional.into_iter().filter(|(_, text)| !text.is_empty()) {
            request[field] = text.into();
        }
        Ok(Review { request, object: shown, old_object })
    }

    fn options_json(&self) -> Value {
        let mut options = self.options.map_or_else(|| json!({}), json::to_value);
        let (api_version, kind) = match (self.operation, self.options) {
            (Operation::Connect, Some(given)) => ("v1", type_name(given)),
            (Operation::Create, _) => ("meta.k8s.io/v1", "CreateOptions"),
            (Operation::Update, _) => ("meta.k8s.io/v1", "UpdateOptions"),
            _ => ("meta.k8s.io/v1", "DeleteOptions"),
        };
        (options["apiVersion"], options["kind"]) = (api_version.into(), kind.into());
        if self.dry_run {
            options["dryRun"] = json!(["All"]);
        }
        if self.options.is_none() && !self.field_manager.is_empty() {
            options["fieldManager"] = self.field_manager.into();
        }
        options
    }
}

fn type_name(message: &dyn Struct) -> &'static str {
    message.info().name.rsplit('.').next().unwrap_or_default()
}

fn kind_of(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

fn resource_of(resource: &Resource) -> Value {
    json!({"group": resource.group, "version": resource.version, "resource": resource.plural})
}
