//! The typed face of [`Rules`](crate::Rules): a kind states only where it differs from the defaults here.

use keelson_api::autoscaling::v1::Scale;
use keelson_api::{Object, Str, names};

use crate::faults::{At, Syntax};
use crate::table::{self, TableColumn};
use crate::{Context, Conversion, Policy};

pub type FieldPaths = &'static [&'static [&'static str]];

pub trait Strategy: Object + Clone + Default {
    const POLICY: Policy = PLAIN;
    /// Unset for a kind that is answered but never stored, whose metadata therefore means nothing.
    const STORED: bool = true;
    const NAME: Syntax = names::dns_subdomain;
    /// Whether a finalizer needs a domain unless it is one of Kubernetes' own.
    const QUALIFIED_FINALIZERS: bool = true;
    /// Paths that cannot change. An update that is refused for changing one is told nothing of the new value's faults.
    const FIXED: &'static [&'static str] = &[];
    const STATUS: Option<Status<Self>> = None;
    /// For a kind that counts generations, whether two objects belong to the same one.
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = None;
    const COLUMNS: &'static [TableColumn<Self>] = &[table::name(), table::created_at()];

    fn conversion() -> Option<Conversion> {
        None
    }

    fn set_defaults(&mut self) {}

    /// Runs for the object and each subresource, after the status or the spec has been put back.
    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {}

    /// Checks values. On an update, a fault that the stored object has too is forgiven.
    fn validate(&self, _at: At<'_>) {}

    /// In place of [`Strategy::validate`], for a kind whose valid values depend on the cluster.
    fn validate_in(&self, at: At<'_>, _context: &Context<'_>) {
        self.validate(at);
    }

    /// Checks values in place of [`Strategy::validate`] on a write to `status`.
    fn validate_status(&self, _at: At<'_>) {}

    /// Checks what holds only for a new object.
    fn validate_create(&self, _at: At<'_>) {}

    /// Checks the step from `old` on a write to the object or to any subresource.
    fn validate_change(&self, _old: &Self, _at: At<'_>, _context: &Context<'_>) {}

    /// Runs for a new object, and for an update of the object itself.
    fn warn(&self, _old: Option<&Self>, _warnings: &mut Vec<String>) {}

    fn reset_fields(subresource: &str) -> FieldPaths {
        match (Self::STATUS, subresource) {
            (Some(status), "status") => status.keeps,
            (Some(_), _) => &[&["status"]],
            (None, _) => &[],
        }
    }

    fn grace_period(&self, _requested: Option<i64>) -> Option<i64> {
        None
    }

    fn selectable(&self, _field: &str) -> Option<Str> {
        None
    }

    fn scale(&self) -> Option<Scale> {
        None
    }

    fn set_replicas(&mut self, _replicas: i32) {}
}

pub const PLAIN: Policy = Policy {
    create_on_update: false,
    update_needs_version: false,
    returns_deleted: false,
    orphans_by_default: false,
    ignores_propagation: false,
};
pub const CREATE_ON_UPDATE: Policy = Policy { create_on_update: true, ..PLAIN };
pub const NEEDS_VERSION: Policy = Policy { update_needs_version: true, ..PLAIN };
pub const RETURNS_DELETED: Policy = Policy { returns_deleted: true, ..PLAIN };

/// How a kind with a `status` subresource comes apart. [`status!`] makes one.
pub struct Status<T> {
    pub copy_spec: fn(&mut T, &T),
    /// Without an object to copy from, it clears the status.
    pub copy_status: fn(&mut T, Option<&T>),
    /// Whether a new object may bring its own status.
    pub set_on_create: bool,
    /// What a write to `status` leaves as it was: the spec, and perhaps some or all of the metadata.
    pub keeps: FieldPaths,
}

pub const SPEC_AND_METADATA: FieldPaths = &[&["spec"], &["metadata"]];

macro_rules! status {
    ($($field:ident: $value:expr),*) => {{
        let usual = $crate::strategy::Status::<Self> {
            copy_spec: |to, from| to.spec = from.spec.clone(),
            copy_status: |to, from| to.status = from.map(|from| from.status.clone()).unwrap_or_default(),
            set_on_create: false,
            keeps: &[&["spec"]],
        };
        Some($crate::strategy::Status { $($field: $value,)* ..usual })
    }};
}
pub(crate) use status;

/// Defaulting of a string, whose empty value stands for "not set", or of an optional one.
pub trait Unset {
    fn default_to(&mut self, value: &'static str);
}

impl Unset for Str {
    fn default_to(&mut self, value: &'static str) {
        if self.is_empty() {
            *self = Self::const_new(value);
        }
    }
}

impl Unset for Option<Str> {
    fn default_to(&mut self, value: &'static str) {
        self.get_or_insert(Str::const_new(value));
    }
}
