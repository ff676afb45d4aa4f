//! The flow that a request belongs to.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use keelson_api::flowcontrol::v1::{self, FlowSchema, PolicyRulesWithSubjects, PriorityLevelConfiguration};
use keelson_api::user::User;
use keelson_api::{Cluster, Str};
use keelson_auth::{Access, Subject};

pub(crate) struct Flow {
    pub schema: Arc<FlowSchema>,
    pub level: Arc<PriorityLevelConfiguration>,
    /// The same for all requests of the flow.
    pub hash: u64,
}

/// By the first schema that matches and whose level exists.
pub(crate) fn classify(access: &Access<'_>, cluster: &dyn Cluster) -> Option<Flow> {
    let mut schemas: Vec<Arc<FlowSchema>> = cluster.list("").collect();
    // Names, by which they are listed, settle ties.
    schemas.sort_by_key(|schema| schema.spec.matching_precedence);
    let mut matching = schemas.into_iter().filter(|schema| schema.spec.rules.iter().any(|rule| applies(rule, access)));
    let (level, schema) =
        matching.find_map(|schema| Some((cluster.get("", &schema.spec.priority_level_configuration.name)?, schema)))?;
    let distinguisher =
        match (schema.spec.distinguisher_method.as_ref().map(|method| method.type_.as_str()), access.subject) {
            (Some("ByUser"), _) => &access.user.username,
            (Some("ByNamespace"), Subject::Resource { namespace, .. }) => namespace,
            _ => "",
        };
    let mut hasher = DefaultHasher::new();
    (&schema.metadata.name, distinguisher).hash(&mut hasher);
    Some(Flow { schema, level, hash: hasher.finish() })
}

fn applies(rule: &PolicyRulesWithSubjects, access: &Access<'_>) -> bool {
    let lists = |words: &[Str], wanted: &str| words.iter().any(|word| word == "*" || word == wanted);
    rule.subjects.iter().any(|subject| names(subject, access.user))
        && match access.subject {
            Subject::Path(path) => rule.non_resource_rules.iter().any(|own| {
                let is_above = |url: &Str| {
                    path.strip_prefix(url.trim_end_matches(['/', '*']))
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                };
                lists(&own.verbs, access.verb) && own.non_resource_urls.iter().any(is_above)
            }),
            Subject::Resource { group, resource, subresource, namespace, .. } => {
                rule.resource_rules.iter().any(|own| {
                    let is_named = |name: &Str| {
                        name == "*" || name.split_once('/').unwrap_or((name, "")) == (resource, subresource)
                    };
                    let is_there =
                        if namespace.is_empty() { own.cluster_scope } else { lists(&own.namespaces, namespace) };
                    is_there
                        && lists(&own.verbs, access.verb)
                        && lists(&own.api_groups, group)
                        && own.resources.iter().any(is_named)
                })
            }
        }
}

fn names(subject: &v1::Subject, user: &User) -> bool {
    match (subject.kind.as_str(), &subject.user, &subject.group, &subject.service_account) {
        ("User", Some(own), ..) => own.name == "*" || own.name == user.username,
        ("Group", _, Some(own), _) => own.name == "*" || user.is_in(&own.name),
        ("ServiceAccount", .., Some(own)) => user
            .as_service_account()
            .is_some_and(|(namespace, name)| own.namespace == namespace && (own.name == "*" || own.name == name)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::{Served, Snapshot};

    use super::*;
    use crate::fairness::defaults;

    #[test]
    fn the_default_schemas_keep_heartbeats_and_probes_apart() {
        let mut cluster = Snapshot::default();
        defaults::schemas().into_iter().for_each(|schema| cluster.0.push((FlowSchema::resource(), Arc::new(schema))));
        defaults::levels()
            .into_iter()
            .for_each(|level| cluster.0.push((PriorityLevelConfiguration::resource(), Arc::new(level))));
        let on = |group, resource| Subject::Resource {
            group,
            resource,
            subresource: "",
            namespace: "a",
            name: "b",
            node: "",
        };
        for (user, subject, expected) in [
            (User::node("n"), on("coordination.k8s.io", "leases"), "node-high"),
            (User::node("n"), on("", "pods"), "system"),
            (User::service_account("kube-system", "a"), on("coordination.k8s.io", "leases"), "leader-election"),
            (User::service_account("shop", "a"), on("", "pods"), "workload-low"),
            (User::authenticated("admin", &["system:masters"]), on("", "pods"), "exempt"),
            (User::anonymous(), Subject::Path("/readyz"), "exempt"),
            (User::anonymous(), Subject::Path("/readyzzz"), "global-default"),
        ] {
            let flow = classify(&Access { user: &user, verb: "get", subject }, &cluster).unwrap();
            assert_eq!(flow.level.metadata.name, expected, "{}", user.username);
        }
    }
}
