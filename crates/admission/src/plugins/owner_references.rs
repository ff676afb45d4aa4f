//! Owner references can get an object deleted, or hold up its owner's deletion, so setting them needs those rights.

use keelson_api::apiextensions::v1::CustomResourceDefinition;
use keelson_api::meta::v1::OwnerReference;
use keelson_api::{ApiResult, BuiltIn, Object, Str};
use keelson_auth::{Access, Subject};

use super::Plugin;
use crate::{Operation, Request};

pub(super) struct OwnerReferencePermissions;

fn blocks(owner: &OwnerReference) -> bool {
    owner.block_owner_deletion == Some(true)
}

impl Plugin for OwnerReferencePermissions {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        let (owners, old) =
            (&object.meta().owner_references, request.old.map_or(&[][..], |old| &old.meta().owner_references));
        if !matches!(request.operation, Operation::Create | Operation::Update) || owners == old {
            return Ok(());
        }
        let may = |verb, group: &str, resource: &str, subresource, namespace: &str, name: &str| {
            let subject = Subject::Resource { group, resource, subresource, namespace, name, node: "" };
            Access { user: request.user, verb, subject }.is_allowed(request.cluster)
        };
        let Request { resource, namespace, name, .. } = *request;
        if request.operation == Operation::Update
            && !may("delete", &resource.group, &resource.plural, "", namespace, name)
        {
            return Err(request.forbidden("only a user who may delete an object may change its ownerReferences"));
        }
        let is_new = |owner: &&OwnerReference| !old.iter().any(|held| held.uid == owner.uid && blocks(held));
        for owner in owners.iter().filter(|owner| blocks(owner)).filter(is_new) {
            let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
            let allowed = match resource_of(request, group, &owner.kind) {
                Some((plural, true)) => may("update", group, &plural, "finalizers", namespace, &owner.name),
                Some((plural, false)) => may("update", group, &plural, "finalizers", "", &owner.name),
                None => may("update", "*", "*", "finalizers", "", "*"),
            };
            if !allowed {
                let OwnerReference { kind, name, .. } = owner;
                return Err(request.forbidden(format_args!(
                    "blockOwnerDeletion needs the right to update the finalizers of {kind} {name}"
                )));
            }
        }
        Ok(())
    }
}

/// The kind's plural, and whether it is namespaced.
fn resource_of(request: &Request<'_>, group: &str, kind: &str) -> Option<(Str, bool)> {
    let built_in = BuiltIn::known().map(|row| &row.resource).find(|own| own.group == group && own.kind == kind);
    built_in.map(|own| (own.plural.clone(), own.namespaced)).or_else(|| {
        let defined = request
            .all::<CustomResourceDefinition>()
            .find(|own| own.spec.group == group && own.spec.names.kind == kind)?;
        Some((defined.spec.names.plural.clone(), defined.spec.scope == "Namespaced"))
    })
}
