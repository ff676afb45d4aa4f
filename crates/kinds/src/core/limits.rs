//! LimitRanges and ResourceQuotas.

use keelson_api::core::v1::*;

use crate::prelude::*;

impl Strategy for LimitRange {
    const POLICY: Policy = CREATE_ON_UPDATE;

    fn set_defaults(&mut self) {
        for item in &mut self.spec.limits {
            if item.type_ == "Container" {
                resources::fill_from(&mut item.default, &item.max);
                resources::fill_from(&mut item.default_request, &item.default);
                resources::fill_from(&mut item.default_request, &item.min);
            }
            let LimitRangeItem { max, min, default, default_request, max_limit_request_ratio, .. } = item;
            [max, min, default, default_request, max_limit_request_ratio].into_iter().for_each(resources::round_up);
        }
    }

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        if self.metadata.name.is_empty() {
            self.metadata.name = self.metadata.uid.clone();
        }
    }

    fn validate(&self, at: At<'_>) {
        let mut types = Seen::new();
        for (at, item) in at.each("spec.limits", &self.spec.limits) {
            at.syntax("type", &item.type_, |type_| {
                names::qualified_name(type_)?;
                let known = type_.contains('/') || matches!(type_, "Pod" | "Container" | "PersistentVolumeClaim");
                syntax::holds(known, "must be Pod, Container or PersistentVolumeClaim, or have a domain")
            });
            at.unique("type", &item.type_, &mut types);
            limit_names(at, item);
            limit_order(at, item);
        }
    }
}

fn limit_names(at: At<'_>, item: &LimitRangeItem) {
    let is_compute = item.type_ == "Pod" || item.type_ == "Container";
    for (field, list) in [
        ("max", &item.max),
        ("min", &item.min),
        ("default", &item.default),
        ("defaultRequest", &item.default_request),
        ("maxLimitRequestRatio", &item.max_limit_request_ratio),
    ] {
        if item.type_ == "Pod" && field.starts_with("default") && !list.is_empty() {
            at.forbidden(field, "the type Pod has no defaults");
            continue;
        }
        for name in list.keys() {
            at.key(field, name).syntax(
                "",
                name,
                if is_compute { resources::container_name } else { resources::any_name },
            );
        }
    }
    if item.type_ == "PersistentVolumeClaim" && !item.min.contains_key("storage") && !item.max.contains_key("storage") {
        at.required("limits", "must have a min or a max for storage");
    }
}

fn limit_order(at: At<'_>, item: &LimitRangeItem) {
    let none = Map::new();
    let (default, request) = if item.type_ == "Pod" { (&none, &none) } else { (&item.default, &item.default_request) };
    for (blamed, lower, upper) in [
        ("min", &item.min, &item.max),
        ("defaultRequest", &item.min, request),
        ("defaultRequest", request, &item.max),
        ("defaultRequest", request, default),
        ("default", &item.min, default),
        ("default", default, &item.max),
    ] {
        for (name, low) in lower {
            if let Some(high) = upper.get(name).filter(|high| low > *high) {
                let why = format_args!("{low} exceeds {high}; the order is min, defaultRequest, default, max");
                at.key(blamed, name).wrong("", why);
            }
        }
    }
    for (name, ratio) in &item.max_limit_request_ratio {
        let span = item.max.get(name).zip(item.min.get(name)).map(|(max, min)| max.nanos() as f64 / min.nanos() as f64);
        if ratio.millis() < 1000 || span.is_some_and(|span| ratio.millis() as f64 > span * 1000.0) {
            at.key("maxLimitRequestRatio", name).invalid("", ratio, "must be between 1 and max divided by min");
        }
    }
    for (name, amount) in request.iter().filter(|(name, _)| !resources::can_overcommit(name)) {
        if default.get(name).is_some_and(|limit| limit != amount) {
            at.key("defaultRequest", name).invalid("", amount, "must be equal to the default for this resource");
        }
    }
}

impl Strategy for ResourceQuota {
    const POLICY: Policy = RETURNS_DELETED;
    const STATUS: Option<Status<Self>> = status!();
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Request", "Requests in use, out of those allowed.", |own| usage(&own.status, false)),
        text("Limit", "Limits in use, out of those allowed.", |own| usage(&own.status, true)),
        age(),
    ];

    fn set_defaults(&mut self) {
        [&mut self.spec.hard, &mut self.status.hard, &mut self.status.used].into_iter().for_each(resources::round_up);
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        resources::list(at.field("hard"), &spec.hard, resources::quota_name);
        spec.scopes.iter().for_each(|name| scope(at.field("scopes"), name, spec));
        scope_conflicts(at.field("scopes"), spec.scopes.iter().map(Str::as_str).collect());
        let Some(selector) = &spec.scope_selector else { return };
        let at = at.field("scopeSelector.matchExpressions");
        for ScopedResourceSelectorRequirement { scope_name, operator, values } in &selector.match_expressions {
            scope(at.field("scopeName"), scope_name, spec);
            if FLAG_SCOPES.contains(&scope_name.as_str()) && operator != "Exists" {
                at.invalid("operator", operator, format_args!("must be Exists for the scope {scope_name}"));
            }
            match operator.as_str() {
                "Exists" | "DoesNotExist" if !values.is_empty() => {
                    at.invalid("values", values, "this operator takes none")
                }
                _ => metadata::set_operator(at, operator, values),
            }
        }
        scope_conflicts(at, selector.match_expressions.iter().map(|own| own.scope_name.as_str()).collect());
    }

    fn validate_status(&self, at: At<'_>) {
        resources::list(at.field("status.hard"), &self.status.hard, resources::quota_name);
        resources::list(at.field("status.used"), &self.status.used, resources::quota_name);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let scopes = |own: &Self| own.spec.scopes.iter().cloned().collect::<std::collections::BTreeSet<_>>();
        at.immutable("spec.scopes", &scopes(self), &scopes(old));
    }
}

/// The scopes that a pod is simply in or not.
const FLAG_SCOPES: [&str; 5] =
    ["Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "CrossNamespacePodAffinity"];

fn scope(at: At<'_>, name: &str, spec: &ResourceQuotaSpec) {
    let counted: &[&str] = match name {
        "BestEffort" => &["pods"],
        "VolumeAttributesClass" => &["persistentvolumeclaims", "requests.storage"],
        _ if name == "PriorityClass" || FLAG_SCOPES.contains(&name) => {
            &["pods", "cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"]
        }
        _ => return at.invalid("", name, "is not a scope of quotas"),
    };
    for resource in spec.hard.keys().filter(|own| resources::is_quota_standard(own) && !counted.contains(&own.as_str()))
    {
        at.invalid("", name, format_args!("this scope cannot limit {resource}"));
    }
}

fn scope_conflicts(at: At<'_>, scopes: Seen<&str>) {
    for (one, opposite) in [("BestEffort", "NotBestEffort"), ("Terminating", "NotTerminating")] {
        if scopes.contains(one) && scopes.contains(opposite) {
            at.invalid("", one, format_args!("conflicts with the scope {opposite}"));
        }
    }
}

fn usage(status: &ResourceQuotaStatus, of_limits: bool) -> String {
    let chosen = status.hard.iter().filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let rows =
        chosen.map(|(name, hard)| format!("{name}: {}/{hard}", status.used.get(name).copied().unwrap_or_default()));
    rows.collect::<Vec<_>>().join(", ")
}
