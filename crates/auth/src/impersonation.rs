//! Acting as somebody else.

use keelson_api::user::{ANONYMOUS, AUTHENTICATED, UNAUTHENTICATED, User};
use keelson_api::{ApiError, ApiResult, Cluster};

use crate::{Access, Subject};

/// The identity that a request's `Impersonate-` headers ask for.
pub struct Impersonation(pub User);

impl Impersonation {
    /// The caller needs the verb `impersonate` on every part of it.
    pub fn assume(self, caller: &User, cluster: &dyn Cluster) -> ApiResult<User> {
        let mut wanted = self.0;
        if wanted.username.is_empty() {
            return Err(ApiError::bad_request(
                "impersonating groups, a UID or extra fields needs Impersonate-User too",
            ));
        }
        let require = |group, resource, subresource: &str, namespace: &str, name: &str| {
            let subject = Subject::Resource { group, resource, subresource, namespace, name, node: "" };
            Access { user: caller, verb: "impersonate", subject }.require(cluster)
        };
        match wanted.as_service_account() {
            Some((namespace, name)) => require("", "serviceaccounts", "", namespace, name)?,
            None => require("", "users", "", "", &wanted.username)?,
        }
        wanted.groups.iter().try_for_each(|group| require("", "groups", "", "", group))?;
        if !wanted.uid.is_empty() {
            require("authentication.k8s.io", "uids", "", "", &wanted.uid)?;
        }
        for (key, values) in &wanted.extra {
            values.iter().try_for_each(|value| require("authentication.k8s.io", "userextras", key, "", value))?;
        }

        if let Some((namespace, name)) = wanted.as_service_account().filter(|_| wanted.groups.is_empty()) {
            wanted.groups = User::service_account(namespace, name).groups;
        }
        let standing = if wanted.username == ANONYMOUS { UNAUTHENTICATED } else { AUTHENTICATED };
        if !wanted.is_in(standing) && !wanted.is_in(UNAUTHENTICATED) {
            wanted.groups.push(standing.into());
        }
        Ok(wanted)
    }
}
