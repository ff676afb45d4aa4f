//! How much of a request the audit policy wants recorded.

use keelson_api::audit::v1::{GroupResources, Policy, PolicyRule};
use keelson_api::{Str, json, yaml};
use keelson_auth::{Access, Subject};

pub(super) const LEVELS: [&str; 4] = ["None", "Metadata", "Request", "RequestResponse"];
const STAGES: [&str; 4] = ["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"];

/// Reads a policy file. Each rule gets the policy's own settings, so that it alone decides.
pub(super) fn parse(text: &[u8]) -> Result<Vec<PolicyRule>, String> {
    let documents = yaml::documents(text).map_err(|why| why.to_string())?;
    let [document] = documents.as_slice() else { return Err("it must hold exactly one Policy".into()) };
    let mut policy = Policy::default();
    if let Some(remark) = json::read(&mut policy, document.as_bytes()).map_err(|why| why.to_string())?.first() {
        return Err(remark.clone());
    } else if policy.type_meta.api_version != "audit.k8s.io/v1" || policy.type_meta.kind != "Policy" {
        return Err("it must have apiVersion audit.k8s.io/v1 and kind Policy".into());
    } else if policy.rules.is_empty() {
        return Err("it has no rules".into());
    }
    for (index, rule) in policy.rules.iter_mut().enumerate() {
        rule.omit_stages.extend(policy.omit_stages.iter().cloned());
        rule.omit_managed_fields.get_or_insert(policy.omit_managed_fields);
        check(rule).map_err(|why| format!("rules[{index}] {why}"))?;
    }
    Ok(policy.rules)
}

fn check(rule: &PolicyRule) -> Result<(), String> {
    let misplaces_star = |url: &Str| url != "*" && (!url.starts_with('/') || url.trim_end_matches('*').contains('*'));
    if !LEVELS.contains(&rule.level.as_str()) {
        Err(format!("has the level {:?}; use one of {}", rule.level, LEVELS.join(", ")))
    } else if let Some(stage) = rule.omit_stages.iter().find(|stage| !STAGES.contains(&stage.as_str())) {
        Err(format!("omits the stage {stage:?}; there are {}", STAGES.join(", ")))
    } else if !rule.non_resource_urls.is_empty() && is_about_resources(rule) {
        Err("names both resources and nonResourceURLs".into())
    } else if rule.non_resource_urls.iter().any(misplaces_star) {
        Err("needs nonResourceURLs that start with / and have * only at the end".into())
    } else if rule.resources.iter().any(|group| group.resources.is_empty() && !group.resource_names.is_empty()) {
        Err("has resourceNames without resources".into())
    } else {
        Ok(())
    }
}

fn is_about_resources(rule: &PolicyRule) -> bool {
    !rule.resources.is_empty() || !rule.namespaces.is_empty()
}

pub(super) fn applies(rule: &PolicyRule, access: &Access<'_>) -> bool {
    let admits = |words: &[Str], wanted: &str| words.is_empty() || words.iter().any(|word| word == wanted);
    let is_about_it = match access.subject {
        Subject::Path(path) => {
            let urls = &rule.non_resource_urls;
            !is_about_resources(rule)
                && (urls.is_empty() || urls.iter().any(|url| keelson_auth::path_matches(url, path)))
        }
        Subject::Resource { group, resource, subresource, namespace, name, .. } => {
            let names = |pattern: &Str| match pattern.split_once('/') {
                Some((parent, "*")) => parent == resource,
                Some((parent, child)) => child == subresource && (parent == resource || parent == "*"),
                None => pattern == "*" || (pattern == resource && subresource.is_empty()),
            };
            let covers = |own: &GroupResources| {
                own.group == group
                    && (own.resources.is_empty() || own.resources.iter().any(names))
                    && admits(&own.resource_names, name)
            };
            rule.non_resource_urls.is_empty()
                && admits(&rule.namespaces, namespace)
                && (rule.resources.is_empty() || rule.resources.iter().any(covers))
        }
    };
    is_about_it
        && admits(&rule.users, &access.user.username)
        && admits(&rule.verbs, access.verb)
        && (rule.user_groups.is_empty() || rule.user_groups.iter().any(|group| access.user.is_in(group)))
}

#[cfg(test)]
mod tests {
    use keelson_api::user::User;

    use super::*;

    fn rules(rules: &str) -> Result<Vec<PolicyRule>, String> {
        parse(
            format!("\u{feff}---\r\napiVersion: audit.k8s.io/v1\r\nkind: Policy\r\nrules: [{rules}]\r\n---\r\n")
                .as_bytes(),
        )
    }

    #[test]
    fn a_rule_applies_when_all_that_it_names_does() {
        let logs = Subject::Resource {
            group: "",
            resource: "pods",
            subresource: "log",
            namespace: "shop",
            name: "web",
            node: "",
        };
        for (rule, expected) in [
            ("users: [ada]", [true, true]),
            ("users: [ada], userGroups: [staff]", [false, false]),
            ("verbs: [list]", [false, false]),
            ("namespaces: [shop]", [true, false]),
            ("resources: [{group: ''}]", [true, false]),
            ("resources: [{group: '', resources: [pods]}]", [false, false]),
            ("resources: [{group: '', resources: ['*/log'], resourceNames: [web]}]", [true, false]),
            ("resources: [{group: '', resources: ['pods/*'], resourceNames: [db]}]", [false, false]),
            ("nonResourceURLs: ['/health*']", [false, true]),
        ] {
            let (parsed, user) =
                (rules(&format!("{{level: Metadata, {rule}}}")).unwrap(), User::authenticated("ada", &[]));
            let found = [logs, Subject::Path("/healthz")]
                .map(|subject| applies(&parsed[0], &Access { user: &user, verb: "get", subject }));
            assert_eq!(found, expected, "{rule}");
        }
    }

    #[test]
    fn a_mistake_in_the_policy_is_named() {
        for (rule, words) in [
            ("", "no rules"),
            ("{level: All}", "rules[0] has the level \"All\""),
            ("{level: None, omitStages: [Done]}", "omits the stage"),
            ("{level: None, user: [ada]}", "unknown field"),
            ("{level: None, namespaces: [a], nonResourceURLs: [/]}", "names both"),
        ] {
            assert!(rules(rule).unwrap_err().contains(words), "{rule}");
        }
    }
}
