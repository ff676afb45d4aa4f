//! Role-based access control.

mod defaults;
mod escalation;

use std::sync::Arc;

use keelson_api::rbac::v1::{self, ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef};
use keelson_api::user::User;
use keelson_api::{Cluster, Str};

pub use self::defaults::{CACHES, DefaultPolicy};
pub use self::escalation::check_grant;
use crate::{Access, Subject};

pub const GROUP: &str = "rbac.authorization.k8s.io";

/// A role of either kind.
pub enum Granted {
    Everywhere(Arc<ClusterRole>),
    Local(Arc<Role>),
}

impl Granted {
    /// A ClusterRoleBinding has an empty namespace, in which no Role exists.
    fn resolve(reference: &RoleRef, namespace: &str, cluster: &dyn Cluster) -> Option<Self> {
        match reference.kind.as_str() {
            "ClusterRole" => cluster.get("", &reference.name).map(Self::Everywhere),
            "Role" => cluster.get(namespace, &reference.name).map(Self::Local),
            _ => None,
        }
    }

    pub fn rules(&self) -> &[PolicyRule] {
        match self {
            Self::Everywhere(role) => &role.rules,
            Self::Local(role) => &role.rules,
        }
    }
}

/// The roles that a user has in a namespace, or outside of any if that is empty.
pub fn roles_of<'a>(
    user: &'a User,
    namespace: &'a str,
    cluster: &'a dyn Cluster,
) -> impl Iterator<Item = Granted> + 'a {
    let granted = move |subjects: &[v1::Subject], reference: &RoleRef, namespace: &str| {
        let applies = subjects.iter().any(|subject| names(subject, namespace, user));
        applies.then(|| Granted::resolve(reference, namespace, cluster))?
    };
    let local = Some(namespace).filter(|namespace| !namespace.is_empty()).into_iter();
    let local = local.flat_map(|namespace| cluster.list::<RoleBinding>(namespace));
    (cluster
        .list::<ClusterRoleBinding>("")
        .filter_map(move |binding| granted(&binding.subjects, &binding.role_ref, "")))
    .chain(local.filter_map(move |binding| granted(&binding.subjects, &binding.role_ref, namespace)))
}

fn names(subject: &v1::Subject, binding_namespace: &str, user: &User) -> bool {
    match subject.kind.as_str() {
        "User" => subject.name == user.username,
        "Group" => user.is_in(&subject.name),
        "ServiceAccount" => {
            let namespace = if subject.namespace.is_empty() { binding_namespace } else { &subject.namespace };
            user.as_service_account() == Some((namespace, &subject.name))
        }
        _ => false,
    }
}

pub(crate) fn allows(access: &Access<'_>, cluster: &dyn Cluster) -> bool {
    let namespace = match access.subject {
        Subject::Resource { namespace, .. } => namespace,
        Subject::Path(_) => "",
    };
    let permits = |rule: &PolicyRule| permits(rule, access.verb, &access.subject);
    roles_of(access.user, namespace, cluster).any(|role| role.rules().iter().any(permits))
}

fn permits(rule: &PolicyRule, verb: &str, subject: &Subject<'_>) -> bool {
    let lists = |words: &[Str], wanted: &str| words.iter().any(|word| word == "*" || word == wanted);
    lists(&rule.verbs, verb)
        && match *subject {
            Subject::Path(path) => rule.non_resource_urls.iter().any(|url| crate::path_matches(url, path)),
            Subject::Resource { group, resource, subresource, name, .. } => {
                let is_named = |named: &Str| match named.split_once('/') {
                    Some((parent, child)) => {
                        child == subresource && !child.is_empty() && (parent == resource || parent == "*")
                    }
                    None => named == "*" || (named == resource && subresource.is_empty()),
                };
                lists(&rule.api_groups, group)
                    && rule.resources.iter().any(is_named)
                    && (rule.resource_names.is_empty() || rule.resource_names.iter().any(|own| own == name))
            }
        }
}
