//! Refusals, in the form that clients expect. Codes, reasons and the phrases that tools match on follow Kubernetes.

use std::fmt::{self, Display};

use crate::meta::v1::{Status, StatusCause, StatusDetails, TypeMeta};
use crate::{DecodeError, Resource, SelectorError, format_str};

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Clone, Debug, PartialEq)]
pub struct ApiError(pub Box<Status>);

impl ApiError {
    pub fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self(Box::new(Status {
            type_meta: TypeMeta::new("v1", "Status"),
            status: "Failure".into(),
            message: format_str!("{message}"),
            reason: reason.into(),
            code: code.into(),
            ..Status::default()
        }))
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "Unauthorized")
    }

    pub fn forbidden(resource: &Resource, name: &str, why: impl Display) -> Self {
        let subject = if name.is_empty() { resource.to_string() } else { format!("{resource} {name:?}") };
        Self::new(403, "Forbidden", format_args!("{subject} is forbidden: {why}")).about(resource, name)
    }

    pub fn not_found(resource: &Resource, name: &str) -> Self {
        Self::new(404, "NotFound", format_args!("{resource} {name:?} not found")).about(resource, name)
    }

    pub fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub fn method_not_allowed(message: impl Display) -> Self {
        Self::new(405, "MethodNotAllowed", message)
    }

    pub fn already_exists(resource: &Resource, name: &str) -> Self {
        Self::new(409, "AlreadyExists", format_args!("{resource} {name:?} already exists")).about(resource, name)
    }

    pub fn conflict(resource: &Resource, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {resource} {name:?}: {why}");
        Self::new(409, "Conflict", message).about(resource, name)
    }

    /// The history that a list or watch needs is gone.
    pub fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", message)
    }

    /// `causes` lists every fault, each with its field.
    pub fn invalid(group: &str, kind: &str, name: &str, causes: Vec<StatusCause>) -> Self {
        let faults: Vec<String> = causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)).collect();
        let listed = if let [only] = faults.as_slice() { only.clone() } else { format!("[{}]", faults.join(", ")) };
        let dot = if group.is_empty() { "" } else { "." };
        let mut error = Self::new(422, "Invalid", format_args!("{kind}{dot}{group} {name:?} is invalid: {listed}"));
        *error.details() =
            StatusDetails { name: name.into(), group: group.into(), kind: kind.into(), causes, ..Default::default() };
        error
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(500, "InternalError", format_args!("Internal error occurred: {message}"))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    pub fn about(mut self, resource: &Resource, name: &str) -> Self {
        let details = self.details();
        (details.name, details.group, details.kind) = (name.into(), resource.group.clone(), resource.plural.clone());
        self
    }

    pub fn with_cause(mut self, reason: &str, field: &str, message: impl Display) -> Self {
        let cause = StatusCause { reason: reason.into(), field: field.into(), message: format_str!("{message}") };
        self.details().causes.push(cause);
        self
    }

    pub fn retry_after(mut self, seconds: i32) -> Self {
        self.details().retry_after_seconds = seconds;
        self
    }

    fn details(&mut self) -> &mut StatusDetails {
        self.0.details.get_or_insert_default()
    }

    pub fn code(&self) -> u16 {
        u16::try_from(self.0.code).unwrap_or(500)
    }

    pub fn is_not_found(&self) -> bool {
        self.0.code == 404
    }

    pub fn is_conflict(&self) -> bool {
        self.0.reason == "Conflict"
    }

    pub fn is_already_exists(&self) -> bool {
        self.0.reason == "AlreadyExists"
    }

    pub fn is_expired(&self) -> bool {
        self.0.code == 410
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        self.0.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == reason)
    }
}

impl Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for ApiError {}

impl From<DecodeError> for ApiError {
    fn from(error: DecodeError) -> Self {
        Self::bad_request(error)
    }
}

impl From<SelectorError> for ApiError {
    fn from(error: SelectorError) -> Self {
        Self::bad_request(error)
    }
}
