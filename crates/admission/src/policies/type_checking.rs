//! Compiles a policy against the real types of what it matches, to warn of expressions that would fail on them.

use std::collections::{BTreeMap, BTreeSet};

use keelson_api::admissionregistration::v1::{ExpressionWarning, ValidatingAdmissionPolicySpec};
use keelson_api::{Resource, Str};
use keelson_cel::Type;
use keelson_cel::admission::Policy as Programs;

const MOST_KINDS: usize = 10;

/// `find` takes a group, a version and a plural. Rules with wildcards, and subresources, are not checked.
pub fn type_warnings(
    spec: &ValidatingAdmissionPolicySpec,
    params: Type,
    find: impl Fn(&str, &str, &str) -> Option<(Resource, Type)>,
) -> Vec<ExpressionWarning> {
    let rules =
        spec.match_constraints.iter().flat_map(|own| &own.resource_rules).map(|own| &own.rule_with_operations.rule);
    // A rule can name millions of combinations, so only so many are tried.
    let named = rules.flat_map(|rule| {
        let versions = rule.api_groups.iter().flat_map(|group| rule.api_versions.iter().map(move |own| (group, own)));
        versions.flat_map(|(group, version)| rule.resources.iter().map(move |plural| (group, version, plural)))
    });
    let named: BTreeSet<(&Str, &Str, &Str)> = named.take(1000).collect();
    let kinds = named.into_iter().filter_map(|(group, version, plural)| find(group, version, plural));

    let mut problems = BTreeMap::<(usize, &str), Vec<String>>::new();
    for (resource, object) in kinds.take(MOST_KINDS) {
        let programs = Programs::compile(spec, object, params.clone());
        for (index, (condition, message)) in programs.validations.iter().enumerate() {
            for (field, compiled) in [("expression", Some(condition)), ("messageExpression", message.as_ref())] {
                if let Some(Err(why)) = compiled {
                    let why = why.trim_start_matches("compilation failed: ");
                    let problem = format!("{}/{}, Kind={}: {why}", resource.group, resource.version, resource.kind);
                    problems.entry((index, field)).or_default().push(problem);
                }
            }
        }
    }
    let warning = |((index, field), problems): ((usize, &str), Vec<String>)| ExpressionWarning {
        field_ref: format!("spec.validations[{index}].{field}").into(),
        warning: problems.join("\n").into(),
    };
    problems.into_iter().map(warning).collect()
}
