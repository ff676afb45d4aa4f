//! The match conditions of webhooks, and the authorizer that expressions can ask.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use keelson_api::admissionregistration::v1::MatchCondition;
use keelson_api::user::User;
use keelson_api::{FieldSelector, Str};
use keelson_auth::{Access, Subject};
use keelson_cel::admission::{self, Compiled, Facts};
use keelson_cel::{Authorizer, Check, Decision};
use parking_lot::Mutex;
use serde_json::Value;

use crate::Request;
use crate::review::Review;

/// Conditions that are no longer in use stay until there are this many, and then all start afresh.
const MOST_KEPT: usize = 1024;

static COMPILED: LazyLock<Mutex<HashMap<Str, Arc<Compiled>>>> = LazyLock::new(Mutex::default);

fn compiled(text: &Str) -> Arc<Compiled> {
    let mut kept = COMPILED.lock();
    if kept.len() > MOST_KEPT {
        kept.clear();
    }
    kept.entry(text.clone()).or_insert_with(|| Arc::new(admission::match_condition(text))).clone()
}

pub(crate) fn all_hold(conditions: &[MatchCondition], request: &Request<'_>, review: &Review) -> Result<bool, String> {
    let programs: Vec<_> = conditions.iter().map(|own| (own.expression.as_str(), compiled(&own.expression))).collect();
    admission::all_hold(
        programs.iter().map(|(text, program)| (*text, &**program)),
        &review.facts(request, &Value::Null),
    )
}

impl Review {
    pub(crate) fn facts<'a>(&'a self, request: &'a Request<'a>, namespace: &'a Value) -> Facts<'a> {
        Facts::new([&self.request, &self.object, &self.old_object, namespace], request.user, request)
    }
}

impl Authorizer for Request<'_> {
    fn decide(&self, user: &User, check: &Check) -> Decision {
        let Check { verb, path, group, resource, subresource, namespace, name, field_selector, .. } = check;
        let fields: FieldSelector = field_selector.parse().unwrap_or_default();
        let node = fields.required_value("spec.nodeName").unwrap_or_default();
        let subject = match path.as_str() {
            "" => Subject::Resource { group, resource, subresource, namespace, name, node },
            path => Subject::Path(path),
        };
        Decision { allowed: Access { user, verb, subject }.is_allowed(self.cluster), ..Decision::default() }
    }
}
