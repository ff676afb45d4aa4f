//! ValidatingAdmissionPolicy: expressions that judge a request without leaving the server.

mod matching;
mod parameters;
#[cfg(test)]
mod tests;
mod type_checking;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;

use keelson_api::admissionregistration::v1::{
    ValidatingAdmissionPolicy as Policy, ValidatingAdmissionPolicyBinding as Binding,
};
use keelson_api::core::v1::Namespace;
use keelson_api::{ApiResult, Object, Resource, Str, json};
use keelson_cel::Type;
use keelson_cel::admission::{Policy as Programs, Scope};
use parking_lot::Mutex;
use serde_json::Value;

pub use self::type_checking::type_warnings;
use self::verdict::Verdict;
use crate::Request;
use crate::plugins::{Pending, Plugin};
use crate::review::Review;

/// Reviews are how a caller learns what they may do, so no policy may break them.
const REVIEW_GROUPS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

#[derive(Default)]
pub(crate) struct Policies {
    /// By name.
    compiled: Mutex<HashMap<Str, Compiled>>,
}

/// A revision of a policy, and its expressions.
type Compiled = (Arc<Policy>, Arc<Programs>);

/// A policy and one of its bindings, which both match a request.
struct Case {
    policy: Arc<Policy>,
    binding: Arc<Binding>,
    seen_as: Resource,
}

impl Plugin for Policies {
    fn validate(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<()> {
        parameters::authorize(request, object)
    }

    fn confirm<'a>(&'a self, request: &'a Request<'_>, object: &'a dyn Object) -> Pending<'a> {
        if request.configures_admission() || REVIEW_GROUPS.contains(&request.resource.group.as_str()) {
            return None;
        }
        let matching = |binding: Arc<Binding>| {
            let policy = request.get::<Policy>("", &binding.spec.policy_name)?;
            let seen_as = matching::seen_as(request, object, policy.spec.match_constraints.as_deref()?)?;
            let narrowing = binding.spec.match_resources.as_deref();
            let is_bound = narrowing.is_none_or(|own| matching::seen_as(request, object, own).is_some());
            is_bound.then_some(Case { policy, binding, seen_as })
        };
        let cases: Vec<Case> = request.all().filter_map(matching).collect();
        if cases.is_empty() { None } else { Some(Box::pin(self.judge(request, object, cases))) }
    }
}

impl Policies {
    async fn judge(&self, request: &Request<'_>, object: &dyn Object, cases: Vec<Case>) -> ApiResult<()> {
        let namespace =
            request.get::<Namespace>("", request.namespace).map_or(Value::Null, |own| json::to_value(&*own));
        let (mut verdict, mut reviews) = (Verdict::default(), HashMap::<&Resource, Review>::new());
        for case in &cases {
            let sets = match parameters::of(request, case).await {
                Ok(sets) => sets,
                Err(why) => {
                    verdict.misconfigured(case, why);
                    continue;
                }
            };
            if !reviews.contains_key(&case.seen_as) {
                reviews.insert(&case.seen_as, request.review(object, &case.seen_as).await?);
            }
            let (programs, facts) =
                (self.programs(request, &case.policy), reviews[&case.seen_as].facts(request, &namespace));
            for parameters in &sets {
                verdict.evaluate(case, &programs, &Scope::new(&facts, parameters, &programs));
            }
        }
        verdict.announce(request, object)
    }

    fn programs(&self, request: &Request<'_>, policy: &Arc<Policy>) -> Arc<Programs> {
        let (mut compiled, name) = (self.compiled.lock(), &policy.metadata.name);
        if let Some((_, programs)) = compiled.get(name).filter(|(source, _)| Arc::ptr_eq(source, policy)) {
            return programs.clone();
        }
        compiled.retain(|name, _| request.get::<Policy>("", name).is_some());
        let programs = Arc::new(Programs::compile(&policy.spec, Type::Dyn, Type::Dyn));
        compiled.insert(name.clone(), (policy.clone(), programs.clone()));
        programs
    }
}
