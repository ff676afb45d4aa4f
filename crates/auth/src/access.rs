//! Whether a user may make a request.

use std::fmt;

use keelson_api::user::{MASTERS, User};
use keelson_api::{ApiError, ApiResult, Cluster, Resource};

#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub user: &'a User,
    pub verb: &'a str,
    pub subject: Subject<'a>,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Resource {
        group: &'a str,
        resource: &'a str,
        subresource: &'a str,
        namespace: &'a str,
        name: &'a str,
        /// The one node to which a list's field selector narrows it, if it does.
        node: &'a str,
    },
    Path(&'a str),
}

impl Access<'_> {
    pub fn is_allowed(&self, cluster: &dyn Cluster) -> bool {
        self.user.is_in(MASTERS) || crate::nodes::allows(self, cluster) || crate::rbac::allows(self, cluster)
    }

    pub fn require(&self, cluster: &dyn Cluster) -> ApiResult<()> {
        match self.subject {
            _ if self.is_allowed(cluster) => Ok(()),
            Subject::Path(_) => Err(ApiError::new(403, "Forbidden", format_args!("forbidden: {self}"))),
            Subject::Resource { group, resource, name, .. } => {
                let resource = Resource { group: group.into(), plural: resource.into(), ..Resource::default() };
                Err(ApiError::forbidden(&resource, name, self))
            }
        }
    }
}

/// A pattern may end in `*`.
pub fn path_matches(pattern: &str, path: &str) -> bool {
    pattern == path || (pattern.ends_with('*') && path.starts_with(pattern.trim_end_matches('*')))
}

/// The refusal, in the words that tools recognise.
impl fmt::Display for Access<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "User {:?} cannot {} ", self.user.username, self.verb)?;
        match self.subject {
            Subject::Path(path) => write!(formatter, "path {path:?}"),
            Subject::Resource { group, resource, subresource, namespace, .. } => {
                let resource =
                    if subresource.is_empty() { resource.into() } else { format!("{resource}/{subresource}") };
                write!(formatter, "resource {resource:?} in API group {group:?} ")?;
                match namespace {
                    "" => formatter.write_str("at the cluster scope"),
                    _ => write!(formatter, "in the namespace {namespace:?}"),
                }
            }
        }
    }
}
