//! Which requests a webhook or a policy is meant for.

use keelson_api::admissionregistration::v1::RuleWithOperations;
use keelson_api::core::v1::Namespace;
use keelson_api::meta::v1::LabelSelector;
use keelson_api::{Map, Object, Resource, Selector, Str};

use crate::{Operation, Request};

impl Request<'_> {
    /// A broken webhook or policy must not be able to prevent its own repair.
    pub(crate) fn configures_admission(&self) -> bool {
        self.resource.group == "admissionregistration.k8s.io"
    }

    /// The version in which `covers` wants to see the request: its own or, if `match_policy` allows, an equivalent.
    pub(crate) fn seen_as(&self, match_policy: Option<&str>, covers: impl Fn(&Resource) -> bool) -> Option<Resource> {
        if covers(self.resource) {
            return Some(self.resource.clone());
        }
        (match_policy != Some("Exact")).then(|| self.host.equivalents(self.resource).into_iter().find(covers))?
    }

    /// `resource` is the request's, or an equivalent.
    pub(crate) fn falls_under(&self, rule: &RuleWithOperations, resource: &Resource) -> bool {
        let lists = |words: &[Str], wanted: &str| words.iter().any(|word| word == "*" || word == wanted);
        let names = |pattern: &Str| {
            let (parent, child) = pattern.split_once('/').unwrap_or((pattern, ""));
            (parent == "*" || parent == resource.plural) && (child == "*" || child == self.subresource)
        };
        let in_scope = match rule.rule.scope.as_deref() {
            Some("Namespaced") => resource.namespaced,
            Some("Cluster") => !resource.namespaced,
            _ => true,
        };
        in_scope
            && lists(&rule.operations, self.operation.name())
            && lists(&rule.rule.api_groups, &resource.group)
            && lists(&rule.rule.api_versions, &resource.version)
            && rule.rule.resources.iter().any(names)
    }

    /// A Namespace counts as being in itself, and any other object outside of namespaces always matches.
    pub(crate) fn namespace_matches(&self, selector: Option<&LabelSelector>, object: &dyn Object) -> bool {
        // A write to a subresource cannot change the labels, whatever its body says.
        let judged = self.old.filter(|_| !self.subresource.is_empty()).unwrap_or(object);
        if let Some(namespace) = judged.downcast_ref::<Namespace>() {
            return selects(selector, &namespace.metadata.labels);
        }
        let labels_match = |namespace: &Namespace| selects(selector, &namespace.metadata.labels);
        !self.resource.namespaced || self.get::<Namespace>("", self.namespace).is_none_or(|found| labels_match(&found))
    }

    /// Either the new or the old state will do.
    pub(crate) fn object_matches(&self, selector: Option<&LabelSelector>, object: &dyn Object) -> bool {
        if self.operation == Operation::Connect {
            return selector.is_none_or(|selector| *selector == LabelSelector::default());
        }
        [Some(object), self.old].into_iter().flatten().any(|state| selects(selector, &state.meta().labels))
    }
}

fn selects(selector: Option<&LabelSelector>, labels: &Map<Str>) -> bool {
    selector.is_none_or(|selector| Selector::from_api(selector).is_ok_and(|selector| selector.matches(labels)))
}

#[cfg(test)]
mod tests {
    use keelson_api::{Served, core::v1::Pod, yaml};

    use super::*;
    use crate::testing::Bench;

    #[test]
    fn rules_name_resources_and_subresources() {
        let bench = Bench::new("");
        for (subresource, rule, expected) in [
            ("", "resources: [pods]", true),
            ("", "resources: ['*']", true),
            ("", "resources: ['pods/*']", true),
            ("", "resources: [pods], scope: Cluster", false),
            ("", "resources: ['*/status']", false),
            ("status", "resources: ['*']", false),
            ("status", "resources: ['*/status']", true),
            ("status", "resources: ['*/*'], scope: Namespaced", true),
        ] {
            let request = Request { subresource, ..bench.request(Operation::Update, Pod::resource(), "a", "b") };
            let text = format!("{{operations: [UPDATE], apiGroups: [''], apiVersions: ['*'], {rule}}}");
            assert_eq!(
                request.falls_under(&yaml::parse(&text).unwrap(), Pod::resource()),
                expected,
                "{subresource} {rule}"
            );
        }
    }
}
