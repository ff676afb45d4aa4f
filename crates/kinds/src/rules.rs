//! What the request pipeline asks of a kind.

use keelson_api::autoscaling::v1::Scale;
use keelson_api::gates::FeatureGates;
use keelson_api::meta::v1::StatusCause;
use keelson_api::user::User;
use keelson_api::{Object, Resource, Str, Time};
use serde_json::Value;

/// The circumstances of one write.
pub struct Context<'a> {
    pub gates: &'a FeatureGates,
    pub user: &'a User,
    pub now: Time,
    /// Whether Services can have IPv6 addresses beside IPv4 ones.
    pub is_dual_stack: bool,
    /// Empty for the object itself. A write to `scale` arrives as one to the object itself.
    pub subresource: &'a str,
}

/// The ways in which the verbs differ between kinds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// A PUT of a missing object creates it.
    pub create_on_update: bool,
    /// A PUT must carry a resource version.
    pub update_needs_version: bool,
    /// A DELETE answers with the object instead of a status.
    pub returns_deleted: bool,
    /// A DELETE that names no propagation policy orphans the dependents.
    pub orphans_by_default: bool,
    /// A DELETE never adds a garbage collection finalizer.
    pub ignores_propagation: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Column<'a> {
    pub name: &'a str,
    /// `string`, `integer`, `number`, `boolean` or `date`.
    pub type_: &'a str,
    pub format: &'a str,
    pub description: &'a str,
    /// Above zero, kubectl shows the column only with `-o wide`.
    pub priority: i32,
}

/// How a resource maps to another that holds the same objects in the store. Metadata carries over, and the server
/// stamps `apiVersion` and `kind`.
pub struct Conversion {
    pub stored_as: &'static Resource,
    pub to_stored: fn(&dyn Object) -> Box<dyn Object>,
    pub from_stored: fn(&dyn Object) -> Box<dyn Object>,
}

/// One resource's rules. Every object passed in is of that resource's own type and version.
///
/// A write runs: decode, `set_defaults`, field ownership, mutating admission, the server's own metadata (name, UID,
/// creation time; on update the old generation and deletion marks), `prepare`, `validate`, validating admission, store.
pub trait Rules: Send + Sync {
    fn policy(&self) -> Policy;

    fn conversion(&self) -> Option<&Conversion>;

    /// Applying it twice changes nothing more.
    fn set_defaults(&self, object: &mut dyn Object);

    /// Undoes what this endpoint may not change, drops gated fields, fills what the server decides (initial status,
    /// generation), and puts the object in its stored form. `old` is `None` on create.
    fn prepare(&self, object: &mut dyn Object, old: Option<&dyn Object>, context: &Context<'_>);

    /// Every fault, in the metadata too.
    fn validate(&self, object: &dyn Object, old: Option<&dyn Object>, context: &Context<'_>) -> Vec<StatusCause>;

    fn warnings(&self, object: &dyn Object, old: Option<&dyn Object>, context: &Context<'_>) -> Vec<String>;

    /// The paths that a write to this subresource cannot change, and so cannot come to own.
    fn reset_fields(&self, subresource: &str) -> &'static [&'static [&'static str]];

    /// Seconds that the object gets to shut down. `None` if its kind has no graceful deletion.
    fn grace_period(&self, object: &dyn Object, requested: Option<i64>) -> Option<i64>;

    /// The value for a field selector, other than `metadata.name` and `metadata.namespace`. `None` if the kind cannot
    /// be selected by this field, whatever the object.
    fn field(&self, object: &dyn Object, field: &str) -> Option<Str>;

    fn columns(&self) -> Vec<Column<'_>>;

    fn cells(&self, object: &dyn Object, now: Time) -> Vec<Value>;

    /// The spec and status of the `scale` subresource; the server fills in the metadata.
    fn scale(&self, object: &dyn Object) -> Option<Scale>;

    fn set_replicas(&self, object: &mut dyn Object, replicas: i32);
}
