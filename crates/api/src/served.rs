//! The names under which kinds are served.

use std::fmt;

use crate::meta::v1::TypeMeta;
use crate::reflect::StructInfo;
use crate::{BUILT_INS, Object, RETIRED, Str, format_str};

/// One collection of objects in one version of its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Resource {
    /// Empty for the core group.
    pub group: Str,
    pub version: Str,
    pub plural: Str,
    pub kind: Str,
    pub namespaced: bool,
}

/// What discovery says of a built-in resource.
pub struct BuiltIn {
    pub resource: Resource,
    pub singular: &'static str,
    pub verbs: &'static [&'static str],
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub subresources: &'static [Subresource],
    pub info: &'static StructInfo,
    pub create: fn() -> Box<dyn Object>,
}

pub struct Subresource {
    pub name: &'static str,
    /// With `version`, set only where the kind lives in another group than the parent.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub verbs: &'static [&'static str],
}

impl Resource {
    pub const fn of_static(
        group: &'static str,
        version: &'static str,
        plural: &'static str,
        kind: &'static str,
        namespaced: bool,
    ) -> Self {
        Self {
            group: Str::const_new(group),
            version: Str::const_new(version),
            plural: Str::const_new(plural),
            kind: Str::const_new(kind),
            namespaced,
        }
    }

    pub fn api_version(&self) -> Str {
        if self.group.is_empty() { self.version.clone() } else { format_str!("{}/{}", self.group, self.version) }
    }

    pub fn type_meta(&self) -> TypeMeta {
        TypeMeta { api_version: self.api_version(), kind: self.kind.clone() }
    }

    /// The path of the group version, such as `/apis/apps/v1`.
    pub fn path_prefix(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }

    pub fn built_in(&self) -> Option<&'static BuiltIn> {
        BuiltIn::known().find(|built_in| built_in.resource == *self)
    }
}

/// The name that holds across versions, such as `deployments.apps`.
impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}", self.plural, self.group)
    }
}

impl BuiltIn {
    /// Whether or not they are served.
    pub fn known() -> impl Iterator<Item = &'static Self> + Clone {
        BUILT_INS.iter().chain(&RETIRED)
    }

    pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Self> {
        Self::known().find(|row| row.resource.kind == kind && row.resource.api_version() == api_version)
    }
}
