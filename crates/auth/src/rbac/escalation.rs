//! Nobody can grant more than they hold, unless they have been given the verb `escalate` or `bind`.

use keelson_api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef};
use keelson_api::user::{MASTERS, User};
use keelson_api::{Cluster, Object, Str};

use super::{GROUP, Granted, permits, roles_of};
use crate::{Access, Subject};

/// A rule's lists multiply, so a small role could otherwise take hours to check.
const MOST_PERMISSIONS: usize = 100_000;

/// Checks a write of any object; only roles and bindings can fail. The error says why.
pub fn check_grant(
    user: &User,
    new: &dyn Object,
    old: Option<&dyn Object>,
    cluster: &dyn Cluster,
) -> Result<(), String> {
    if !new.info().name.starts_with("rbac/")
        || user.is_in(MASTERS)
        || old.is_some_and(|old| only_ownership_differs(new, old))
    {
        return Ok(());
    }
    let granter = Granter { user, cluster, namespace: &new.meta().namespace };
    // Like any create, that of a role names no object, so a permission limited to names does not cover it.
    let name = old.map_or("", |old| &old.meta().name);
    if let Some(Role { rules, .. }) = new.downcast_ref() {
        return if granter.may("escalate", "roles", name) { Ok(()) } else { granter.require(rules) };
    }
    if let Some(ClusterRole { rules, .. }) = new.downcast_ref() {
        if granter.may("escalate", "clusterroles", name) {
            return Ok(());
        }
        // An aggregating role can gather any rule at all.
        let aggregates =
            |role: &dyn Object| role.downcast_ref().is_some_and(|role: &ClusterRole| role.aggregation_rule.is_some());
        if aggregates(new) || old.is_some_and(aggregates) {
            granter
                .require(&super::defaults::everything())
                .map_err(|_| "aggregationRule needs the rights of cluster-admin")?;
        }
        return granter.require(rules);
    }
    match (new.downcast_ref(), new.downcast_ref()) {
        (Some(RoleBinding { role_ref, .. }), _) | (_, Some(ClusterRoleBinding { role_ref, .. })) => {
            granter.bind(role_ref)
        }
        _ => Ok(()),
    }
}

/// The garbage collector changes these, and holds none of the rights that the object grants.
fn only_ownership_differs(new: &dyn Object, old: &dyn Object) -> bool {
    let mut restored = new.clone_object();
    let (meta, held) = (restored.meta_mut(), old.meta());
    (meta.owner_references, meta.finalizers) = (held.owner_references.clone(), held.finalizers.clone());
    meta.managed_fields = held.managed_fields.clone();
    restored.equals(old)
}

struct Granter<'a> {
    user: &'a User,
    cluster: &'a dyn Cluster,
    namespace: &'a str,
}

impl Granter<'_> {
    fn may(&self, verb: &str, resource: &str, name: &str) -> bool {
        let subject =
            Subject::Resource { group: GROUP, resource, subresource: "", namespace: self.namespace, name, node: "" };
        Access { user: self.user, verb, subject }.is_allowed(self.cluster)
    }

    fn bind(&self, role: &RoleRef) -> Result<(), String> {
        if self.may("bind", if role.kind == "Role" { "roles" } else { "clusterroles" }, &role.name) {
            return Ok(());
        }
        let missing = || format!("the {} {:?} does not exist, so what it would grant is unknown", role.kind, role.name);
        self.require(Granted::resolve(role, self.namespace, self.cluster).ok_or_else(missing)?.rules())
    }

    fn require(&self, rules: &[PolicyRule]) -> Result<(), String> {
        let held: Vec<Granted> = roles_of(self.user, self.namespace, self.cluster).collect();
        for (count, (verb, subject)) in rules.iter().flat_map(permissions).enumerate() {
            // A rule without names is covered only by another without, and not by one that lists the empty name.
            let for_all = matches!(subject, Subject::Resource { name: "", .. });
            let covers = |own: &PolicyRule| permits(own, verb, &subject) && (!for_all || own.resource_names.is_empty());
            if count == MOST_PERMISSIONS {
                return Err(format!("a role of over {MOST_PERMISSIONS} permissions needs the verb escalate or bind"));
            } else if !held.iter().flat_map(Granted::rules).any(covers) {
                let access = Access { user: self.user, verb, subject };
                return Err(format!("attempting to grant RBAC permissions not currently held: {access}"));
            }
        }
        Ok(())
    }
}

/// Each single thing that a rule allows. A wildcard stays one, and so is covered only by a wildcard.
fn permissions(rule: &PolicyRule) -> impl Iterator<Item = (&str, Subject<'_>)> {
    let names = || rule.resource_names.iter().map(Str::as_str).chain(rule.resource_names.is_empty().then_some(""));
    let resources = rule.api_groups.iter().flat_map(move |group| {
        rule.resources.iter().flat_map(move |named| {
            let (resource, subresource) = named.split_once('/').unwrap_or((named, ""));
            names().map(move |name| Subject::Resource { group, resource, subresource, namespace: "", name, node: "" })
        })
    });
    let subjects = resources.chain(rule.non_resource_urls.iter().map(|url| Subject::Path(url)));
    subjects.flat_map(|subject| rule.verbs.iter().map(move |verb| (verb.as_str(), subject)))
}
