//! The ways to ask for a new state of an object.

use keelson_api::meta::v1::StatusCause;
use keelson_api::{ApiError, ApiResult, DecodeError, Object, format_str, json};
use keelson_client::Patch;
use keelson_merge::{PatchError, Schema};
use serde_json::Value;

use super::call::if_set;
use super::{Call, ownership};

pub(crate) enum Edit {
    Replace(Box<dyn Object>),
    Json(Value),
    Merge(Value),
    Strategic(Value),
    Apply { configuration: Value, force: bool },
}

impl From<Patch> for Edit {
    fn from(patch: Patch) -> Self {
        match patch {
            Patch::Json(patch) => Self::Json(patch),
            Patch::Merge(patch) => Self::Merge(patch),
            Patch::Strategic(patch) => Self::Strategic(patch),
            Patch::Apply { configuration, force } => Self::Apply { configuration, force },
        }
    }
}

impl Edit {
    /// The object that is asked for, with its defaults and its owners.
    pub(super) fn make(&self, call: &Call, old: Option<&dyn Object>) -> ApiResult<Box<dyn Object>> {
        let endpoint = &call.endpoint;
        let mut new = match self {
            Self::Apply { configuration, force } => {
                require_type(configuration, call)?;
                ownership::apply(call, old, configuration, *force)?
            }
            _ => self.revise(call, old, endpoint.schema())?,
        };
        call.place(&mut *new)?;
        endpoint.rules.set_defaults(&mut *new);
        if !matches!(self, Self::Apply { .. }) {
            ownership::record_update(call, old, &mut *new);
        }
        Ok(new)
    }

    /// Replaces or patches `old`, which has the kind of the request's body.
    pub(super) fn revise(&self, call: &Call, old: Option<&dyn Object>, schema: &Schema) -> ApiResult<Box<dyn Object>> {
        // Ownership records are most of a small object's JSON, so a patch sees them only if it might touch them.
        let document = |with_owners: bool| {
            let omitted: &[&str] = if with_owners { &[] } else { &["managedFields"] };
            old.map(|old| json::to_value_without(old, omitted)).ok_or_else(|| call.not_found())
        };
        let names_owners = |patch: &Value| patch.pointer("/metadata/managedFields").is_some();
        let patched = match self {
            Self::Replace(body) => {
                old.map_or(Ok(()), |old| call.require(old, if_set(&body.meta().uid), None))?;
                return Ok(body.clone_object());
            }
            Self::Json(patch) => keelson_merge::json_patch(document(true)?, patch),
            Self::Merge(patch) | Self::Apply { configuration: patch, .. } => {
                keelson_merge::merge_patch(document(names_owners(patch))?, patch)
            }
            Self::Strategic(patch) => keelson_merge::strategic_patch(schema, document(names_owners(patch))?, patch),
        };
        let mut new = call.new_body();
        let mut remarks = json::read_value(&mut *new, &patched.map_err(unpatchable)?).map_err(|error| {
            overflow(call, &error)
                .filter(|_| matches!(self, Self::Strategic(_)))
                .unwrap_or_else(|| invalid_patch(error))
        })?;
        remarks.extend(call.endpoint.remarks(&*new).map_err(invalid_patch)?);
        call.heed(remarks).map_err(invalid_patch)?;
        if new.type_meta() != call.new_body().type_meta() {
            return Err(invalid_patch("a patch may not change apiVersion or kind"));
        }
        Ok(new)
    }
}

/// An applied configuration must say what it is.
pub(super) fn require_type(configuration: &Value, call: &Call) -> ApiResult<()> {
    let body = call.new_body();
    let (api_version, kind) = (&body.type_meta().api_version, &body.type_meta().kind);
    if configuration["apiVersion"] != **api_version || configuration["kind"] != **kind {
        let message =
            format!("invalid object type: the configuration must have apiVersion {api_version} and kind {kind}");
        return Err(ApiError::bad_request(message));
    }
    Ok(())
}

/// In a strategic patch or an apply Kubernetes wraps such a number round, and then mostly refuses it as negative.
pub(super) fn overflow(call: &Call, error: &DecodeError) -> Option<ApiError> {
    let (field, message) = (error.overflowed_field()?.into(), "Invalid value: must fit in 32 bits".into());
    let (resource, cause) =
        (&call.endpoint.resource, StatusCause { reason: "FieldValueInvalid".into(), field, message });
    Some(ApiError::invalid(&resource.group, &resource.kind, &call.key.name, vec![cause]))
}

fn unpatchable(error: PatchError) -> ApiError {
    match error.code() {
        400 => ApiError::bad_request(error),
        413 => ApiError::too_large(error),
        422 => ApiError::new(422, "Invalid", error),
        code => ApiError::new(code, "", error),
    }
}

fn invalid_patch(why: impl std::fmt::Display) -> ApiError {
    let message = format_str!("Invalid value: {why}");
    ApiError::invalid(
        "",
        "",
        "",
        vec![StatusCause { reason: "FieldValueInvalid".into(), field: "patch".into(), message }],
    )
}
