//! The roles and bindings that every cluster has, read from `defaults.txt`.

use keelson_api::Str;
use keelson_api::meta::v1::{LabelSelector, ObjectMeta};
use keelson_api::rbac::v1::{AggregationRule, ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleRef, Subject};

use super::GROUP;

/// The user as which the process fills its shared caches.
pub const CACHES: &str = "system:keelson:caches";

const READ: [&str; 3] = ["get", "list", "watch"];
const WRITE: [&str; 5] = ["create", "delete", "deletecollection", "patch", "update"];

#[derive(Default)]
pub struct DefaultPolicy {
    pub cluster_roles: Vec<ClusterRole>,
    pub bindings: Vec<ClusterRoleBinding>,
    pub roles: Vec<Role>,
}

impl DefaultPolicy {
    pub fn built_in() -> Self {
        let mut policy = Self::default();
        let paragraphs = include_str!("defaults.txt").split("\n\n").filter(|paragraph| !paragraph.starts_with('#'));
        paragraphs.for_each(|paragraph| policy.add(paragraph));
        policy
    }

    fn add(&mut self, paragraph: &str) {
        let (name, lines) = paragraph.split_once('\n').unwrap_or((paragraph, ""));
        let mut metadata = ObjectMeta::named("", name);
        metadata.labels.insert("kubernetes.io/bootstrapping", "rbac-defaults");
        metadata.annotations.insert("rbac.authorization.kubernetes.io/autoupdate", "true");
        let (mut role, mut subjects) = (ClusterRole { metadata: metadata.clone(), ..Default::default() }, Vec::new());
        let label = |target: &str| [(format!("{GROUP}/aggregate-to-{target}"), "true")];
        for line in lines.lines() {
            match line.trim().split_once(' ').unwrap_or_default() {
                ("for", names) => subjects.extend(names.split(' ').map(subject)),
                ("in", namespace) => role.metadata.namespace = namespace.into(),
                ("joins", target) => role.metadata.labels.extend(label(target)),
                ("gathers", target) => {
                    let selector = LabelSelector { match_labels: label(target).into(), ..LabelSelector::default() };
                    role.aggregation_rule = Some(Box::new(AggregationRule { cluster_role_selectors: vec![selector] }));
                }
                _ => role.rules.push(rule(line)),
            }
        }
        if let Some(controller) = name.strip_prefix("system:controller:") {
            subjects.push(subject(&format!("kube-system/{controller}")));
            role.rules.push(rule("create patch update | core events.k8s.io | events"));
        }
        if !subjects.is_empty() {
            let role_ref = RoleRef { api_group: GROUP.into(), kind: "ClusterRole".into(), name: name.into() };
            self.bindings.push(ClusterRoleBinding { metadata, role_ref, subjects, ..Default::default() });
        }
        if role.metadata.namespace.is_empty() {
            self.cluster_roles.push(role);
        } else {
            self.roles.push(Role { metadata: role.metadata, rules: role.rules, ..Role::default() });
        }
    }
}

pub(super) fn everything() -> [PolicyRule; 2] {
    ["* | * | *", "* | *"].map(rule)
}

fn subject(text: &str) -> Subject {
    let (kind, api_group, namespace, name) = match (text.strip_prefix('@'), text.split_once('/')) {
        (Some(group), _) => ("Group", GROUP, "", group),
        (_, Some((namespace, name))) => ("ServiceAccount", "", namespace, name),
        _ => ("User", GROUP, "", text),
    };
    Subject { kind: kind.into(), api_group: api_group.into(), namespace: namespace.into(), name: name.into() }
}

fn rule(line: &str) -> PolicyRule {
    let expand = |word| match word {
        "READ" => READ.to_vec(),
        "WRITE" => WRITE.to_vec(),
        "core" => vec![""],
        _ => vec![word],
    };
    let mut columns = line.split('|').map(|column| column.split_whitespace().flat_map(expand).map(Str::from).collect());
    let [verbs, second, resources, resource_names]: [Vec<Str>; 4] =
        [(); 4].map(|()| columns.next().unwrap_or_default());
    if resources.is_empty() {
        PolicyRule { verbs, non_resource_urls: second, ..PolicyRule::default() }
    } else {
        PolicyRule { verbs, api_groups: second, resources, resource_names, ..PolicyRule::default() }
    }
}
