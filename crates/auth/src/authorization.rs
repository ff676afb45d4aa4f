//! Whether a user may make a request.

use std::fmt;

use keelson_api::user::{MASTERS, User};

/// The group of the controllers, the scheduler and the node when they run inside the server.
const COMPONENTS: &str = "system:keelson:components";
/// What anyone may read, so that load balancers and installers need no credentials.
const PUBLIC_PATHS: [&str; 5] = ["/healthz", "/livez", "/readyz", "/version", "/version/"];

pub struct Access<'a> {
    pub user: &'a User,
    pub verb: &'a str,
    pub subject: Subject<'a>,
}

pub enum Subject<'a> {
    Resource { group: &'a str, resource: &'a str, subresource: &'a str, namespace: &'a str, name: &'a str },
    Path(&'a str),
}

pub trait Authorizer: Send + Sync {
    fn allows(&self, access: &Access<'_>) -> bool;
}

/// Lets in the administrators and the built-in components, and nobody else.
pub struct Bootstrap;

impl Authorizer for Bootstrap {
    fn allows(&self, access: &Access<'_>) -> bool {
        let public = matches!(access.subject, Subject::Path(path) if PUBLIC_PATHS.contains(&path));
        access.user.is_in(MASTERS) || access.user.is_in(COMPONENTS) || (public && access.verb == "get")
    }
}

/// The identity of a component that runs inside the server.
pub fn component(name: &str) -> User {
    User::authenticated(name, &[COMPONENTS])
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
