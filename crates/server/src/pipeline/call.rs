//! One authorized request, and the checks that several verbs share.

use std::sync::Arc;

use keelson_admission::Notes;
use keelson_api::authentication::v1::TokenRequest;
use keelson_api::autoscaling::v1::Scale;
use keelson_api::core::v1::Binding;
use keelson_api::json::Remarks;
use keelson_api::meta::v1::{StatusCause, TypeMeta};
use keelson_api::policy::v1::Eviction;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, FieldSelector, Kind, Object, ObjectKey, Resource, Shared, Str, Time};
use keelson_auth::{Subject, rbac};
use keelson_kinds::{Context, Rules};

use super::Pipeline;
use crate::audit::Trail;
use crate::catalog::Endpoint;

/// What a request's path names. Parts that it lacks are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Address<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub plural: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
    /// The path goes on after the subresource.
    pub has_tail: bool,
    /// That of a list or a watch, which may narrow it to what the caller may see.
    pub fields: Option<&'a FieldSelector>,
}

impl<'a> Address<'a> {
    pub(crate) fn of(resource: &'a Resource, namespace: &'a str) -> Self {
        let Resource { group, version, plural, .. } = resource;
        Self { group, version, plural, namespace, ..Self::default() }
    }

    /// What the caller needs the right to.
    pub(crate) fn subject(self) -> Subject<'a> {
        let Self { group, plural: resource, namespace, name, subresource, fields, .. } = self;
        let pinned = |field: &str| fields.and_then(|fields| fields.required_value(field)).unwrap_or_default();
        let namespace = if group.is_empty() && resource == "namespaces" { name } else { namespace };
        let name = if name.is_empty() { pinned("metadata.name") } else { name };
        Subject::Resource { group, resource, subresource, namespace, name, node: pinned("spec.nodeName") }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

#[derive(Clone, Default)]
pub(crate) struct WriteOptions {
    pub dry_run: bool,
    pub manager: Str,
    pub validation: FieldValidation,
}

pub(crate) struct Call {
    pub user: Arc<User>,
    pub endpoint: Arc<Endpoint>,
    pub key: ObjectKey,
    pub subresource: Str,
    pub options: WriteOptions,
    pub notes: Arc<Notes>,
    pub trail: Option<Arc<Trail>>,
}

/// A refusal of the request's options, such as `ListOptions`, rather than of an object.
pub(crate) fn invalid_options(kind: &str, field: &str, reason: &str, message: &str) -> ApiError {
    let cause = StatusCause { reason: reason.into(), message: message.into(), field: field.into() };
    ApiError::invalid("meta.k8s.io", kind, "", vec![cause])
}

impl Call {
    pub(super) fn new(user: Arc<User>, endpoint: Arc<Endpoint>, key: ObjectKey, subresource: &str) -> Self {
        let (subresource, options) = (subresource.into(), WriteOptions::default());
        Self { user, endpoint, key, subresource, options, notes: Arc::default(), trail: None }
    }

    pub(crate) fn recorded_in(self, trail: Option<Arc<Trail>>) -> Self {
        match trail {
            Some(trail) => Self { notes: trail.notes.clone(), trail: Some(trail), ..self },
            None => self,
        }
    }

    /// Tells the audit log, if it wants to know.
    pub(crate) fn record(&self, tell: impl FnOnce(&Trail)) {
        if let Some(trail) = &self.trail {
            tell(trail);
        }
    }

    /// The same caller's request for a whole object of the same resource, as a step of this one.
    pub(super) fn step(&self, key: ObjectKey) -> Self {
        Self {
            options: self.options.clone(),
            notes: self.notes.clone(),
            ..Self::new(self.user.clone(), self.endpoint.clone(), key, "")
        }
    }

    /// An empty object of the kind that the request's body holds, with its type set.
    pub(crate) fn new_body(&self) -> Box<dyn Object> {
        fn empty<T: Kind + Object>() -> (Box<dyn Object>, TypeMeta) {
            (Box::new(T::default()), T::own_type_meta())
        }

        let (mut body, type_meta) = match self.subresource.as_str() {
            "scale" => empty::<Scale>(),
            "binding" => empty::<Binding>(),
            "eviction" => empty::<Eviction>(),
            "token" => empty::<TokenRequest>(),
            _ => (self.endpoint.new_object(), self.endpoint.type_meta.clone()),
        };
        *body.type_meta_mut() = type_meta;
        body
    }

    /// Custom objects have no protobuf form.
    pub(crate) fn is_only_json(&self) -> bool {
        self.endpoint.custom().is_some() && self.subresource != "scale"
    }

    /// The object as the subresource shows it.
    pub(super) fn present(&self, object: Shared) -> ApiResult<Shared> {
        if self.subresource == "scale" { Ok(Arc::new(super::scale::of(self, &*object)?)) } else { Ok(object) }
    }

    pub(crate) fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        warnings.into_iter().for_each(|warning| self.notes.warn(warning));
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        self.notes.take_warnings()
    }

    /// Deals with unknown and repeated fields as the caller asked. The error is the text of a refusal.
    pub(crate) fn heed(&self, remarks: Remarks) -> Result<(), String> {
        match self.options.validation {
            FieldValidation::Strict if !remarks.is_empty() => {
                return Err(format!("strict decoding error: {}", remarks.join(", ")));
            }
            FieldValidation::Warn => self.warn(remarks),
            _ => {}
        }
        Ok(())
    }

    /// Gives a body the request's namespace, and refuses one that names another place than the path does.
    pub(super) fn place(&self, body: &mut dyn Object) -> ApiResult<()> {
        let (meta, ObjectKey { namespace, name }) = (body.meta_mut(), &self.key);
        if !name.is_empty() && meta.name != name {
            let message = format!("the name of the object ({}) does not match the name on the URL ({name})", meta.name);
            return Err(ApiError::bad_request(message));
        }
        if !namespace.is_empty() && !meta.namespace.is_empty() && meta.namespace != namespace {
            let message = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(ApiError::bad_request(message));
        }
        meta.namespace = namespace.clone();
        meta.self_link.clear();
        Ok(())
    }

    pub(super) fn not_found(&self) -> ApiError {
        ApiError::not_found(&self.endpoint.resource, &self.key.name)
    }

    pub(super) fn conflict(&self, why: impl std::fmt::Display) -> ApiError {
        ApiError::conflict(&self.endpoint.resource, &self.key.name, why)
    }

    /// Refuses a write that was meant for another object of this name, or for an earlier state of it.
    pub(super) fn require(&self, held: &dyn Object, uid: Option<&Str>, version: Option<&Str>) -> ApiResult<()> {
        let meta = held.meta();
        if let Some(uid) = uid.filter(|&uid| meta.uid != uid) {
            let why = format!("Precondition failed: UID in precondition: {uid}, UID in object meta: {}", meta.uid);
            return Err(self.conflict(why));
        }
        if version.is_some_and(|version| meta.resource_version != version) {
            let why = "the object has been modified; please apply your changes to the latest version and try again";
            return Err(self.conflict(why));
        }
        Ok(())
    }
}

pub(super) fn if_set(text: &Str) -> Option<&Str> {
    Some(text).filter(|text| !text.is_empty())
}

impl Pipeline {
    pub(super) fn context<'a>(&'a self, call: &'a Call) -> Context<'a> {
        let subresource = if call.subresource == "scale" { "" } else { &call.subresource };
        let is_dual_stack = self.parts.service_ranges.len() > 1;
        Context { gates: &self.parts.gates, user: &call.user, now: Time::now(), is_dual_stack, subresource }
    }

    /// Refuses a role or a binding that grants more than its author holds.
    pub(super) fn check_grant(&self, call: &Call, new: &dyn Object, old: Option<&dyn Object>) -> ApiResult<()> {
        let checked = rbac::check_grant(&call.user, new, old, &self.catalog);
        checked.map_err(|why| ApiError::forbidden(&call.endpoint.resource, &new.meta().name, why))
    }
}

/// The object's type must be set.
pub(super) fn validate(
    call: &Call,
    rules: &dyn Rules,
    object: &dyn Object,
    old: Option<&dyn Object>,
    context: &Context<'_>,
) -> ApiResult<()> {
    let faults = rules.validate(object, old, context);
    if !faults.is_empty() {
        let TypeMeta { api_version, kind } = object.type_meta();
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        return Err(ApiError::invalid(group, kind, &object.meta().name, faults));
    }
    call.warn(rules.warnings(object, old, context));
    Ok(())
}
