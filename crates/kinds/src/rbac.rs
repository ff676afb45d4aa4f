//! Roles and their bindings. Whether the writer may grant what they hold is decided by authorization.

use keelson_api::rbac::v1::*;

use crate::prelude::*;

const GROUP: &str = "rbac.authorization.k8s.io";

impl Strategy for Role {
    const POLICY: Policy = CREATE_ON_UPDATE;
    const NAME: Syntax = names::path_segment;

    fn validate(&self, at: At<'_>) {
        at.check_each("rules", &self.rules, |at, own| rule(at, own, true));
    }
}

impl Strategy for ClusterRole {
    const POLICY: Policy = CREATE_ON_UPDATE;
    const NAME: Syntax = names::path_segment;

    fn validate(&self, at: At<'_>) {
        at.check_each("rules", &self.rules, |at, own| rule(at, own, false));
        if let Some((at, own)) = at.some("aggregationRule.clusterRoleSelectors", &self.aggregation_rule) {
            at.not_empty("", &own.cluster_role_selectors);
            for (at, selector) in at.each("", &own.cluster_role_selectors) {
                if !at.passes(|| metadata::selector(at, selector)) {
                    at.invalid("", selector, "is not a valid label selector");
                }
            }
        }
    }
}

fn rule(at: At<'_>, rule: &PolicyRule, namespaced: bool) {
    at.not_empty("verbs", &rule.verbs);
    let urls = &rule.non_resource_urls;
    if urls.is_empty() {
        at.not_empty("apiGroups", &rule.api_groups);
        at.not_empty("resources", &rule.resources);
    } else if namespaced {
        at.invalid("nonResourceURLs", urls, "only a ClusterRole can grant these");
    } else if !(rule.api_groups.is_empty() && rule.resources.is_empty() && rule.resource_names.is_empty()) {
        at.invalid("nonResourceURLs", urls, "a rule covers either resources or other URLs, not both");
    }
}

macro_rules! binding {
    ($kind:ident, namespaced: $namespaced:literal) => {
        impl Strategy for $kind {
            const POLICY: Policy = CREATE_ON_UPDATE;
            const NAME: Syntax = names::path_segment;
            const COLUMNS: &'static [TableColumn<Self>] = &[
                name(),
                text("Role", "The role granted.", |own| format!("{}/{}", own.role_ref.kind, own.role_ref.name)),
                age(),
                wide(text("Users", "The users who get it.", |own| subjects(&own.subjects, "User"))),
                wide(text("Groups", "The groups that get it.", |own| subjects(&own.subjects, "Group"))),
                wide(text("ServiceAccounts", "The accounts that get it.", |own| {
                    subjects(&own.subjects, "ServiceAccount")
                })),
            ];

            fn set_defaults(&mut self) {
                self.role_ref.api_group.default_to(GROUP);
                let people = self.subjects.iter_mut().filter(|own| own.kind == "User" || own.kind == "Group");
                people.for_each(|subject| subject.api_group.default_to(GROUP));
            }

            fn validate(&self, at: At<'_>) {
                role_ref(at.field("roleRef"), &self.role_ref, $namespaced);
                at.check_each("subjects", &self.subjects, |at, own| subject(at, own, $namespaced));
            }

            fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
                if self.role_ref != old.role_ref {
                    at.invalid("roleRef", &self.role_ref, "cannot change roleRef");
                }
            }
        }
    };
}

binding!(RoleBinding, namespaced: true);
binding!(ClusterRoleBinding, namespaced: false);

fn role_ref(at: At<'_>, role: &RoleRef, namespaced: bool) {
    at.one_of("apiGroup", &role.api_group, &[GROUP]);
    at.one_of("kind", &role.kind, if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    at.mandatory("name", &role.name, names::path_segment);
}

fn subject(at: At<'_>, subject: &Subject, namespaced: bool) {
    at.present("name", &subject.name);
    if subject.kind == "ServiceAccount" {
        at.optional("name", &subject.name, names::dns_subdomain);
        at.one_of("apiGroup", &subject.api_group, &[""]);
        if !namespaced {
            at.present("namespace", &subject.namespace);
        }
    } else if at.one_of("kind", &subject.kind, &["ServiceAccount", "User", "Group"]) {
        at.one_of("apiGroup", &subject.api_group, &[GROUP]);
    }
}

fn subjects(subjects: &[Subject], kind: &str) -> String {
    let label = |own: &Subject| {
        if kind == "ServiceAccount" { format_str!("{}/{}", own.namespace, own.name) } else { own.name.clone() }
    };
    subjects.iter().filter(|subject| subject.kind == kind).map(label).collect::<Vec<_>>().join(", ")
}
