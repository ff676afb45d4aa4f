//! HorizontalPodAutoscalers. The rules are those of v2, which is stored; v1 borrows them through a conversion.

mod first_version;
mod summary;

use keelson_api::Quantity;
use keelson_api::autoscaling::v2::*;

use crate::prelude::*;

impl Strategy for HorizontalPodAutoscaler {
    const STATUS: Option<Status<Self>> = status!();
    const COLUMNS: &'static [TableColumn<Self>] = summary::columns!(Self::clone);

    fn set_defaults(&mut self) {
        self.metadata.annotations.retain(|key, _| !first_version::ANNOTATIONS.contains(&key.as_str()));
        let spec = &mut self.spec;
        spec.min_replicas.get_or_insert(1);
        if spec.metrics.is_empty() {
            spec.metrics.push(cpu_metric(80));
        }
        if let Some(behavior) = spec.behavior.as_deref_mut() {
            let up = default_rules(&mut behavior.scale_up, &[("Pods", 4), ("Percent", 100)]);
            up.stabilization_window_seconds.get_or_insert(0);
            default_rules(&mut behavior.scale_down, &[("Percent", 100)]);
        }
    }

    fn prepare(&mut self, _old: Option<&Self>, _context: &Context<'_>) {
        if let Some(behavior) = self.spec.behavior.as_deref_mut() {
            // The gate for this field is off.
            behavior.scale_up.iter_mut().chain(&mut behavior.scale_down).for_each(|rules| rules.tolerance = None);
        }
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.at_least("minReplicas", spec.min_replicas, 1);
        at.at_least("maxReplicas", spec.max_replicas, spec.min_replicas.unwrap_or(1).max(1).into());
        let target = &spec.scale_target_ref;
        reference(at.field("scaleTargetRef"), target);
        if target.kind != "ReplicationController"
            && syntax::group_and_version(&target.api_version).is_some_and(|own| own.0.is_empty())
        {
            at.invalid("scaleTargetRef.apiVersion", &target.api_version, "must name an API group, as in apps/v1");
        }
        at.check_each("metrics", &spec.metrics, metric);
        let has_outside_metric = spec.metrics.iter().any(|own| own.type_ == "Object" || own.type_ == "External");
        if spec.min_replicas == Some(0) && !has_outside_metric {
            at.forbidden("metrics", "without pods, only an Object or External metric can be measured");
        }
        if let Some((at, behavior)) = at.some("behavior", &spec.behavior) {
            at.check_some("scaleUp", &behavior.scale_up, scaling_rules);
            at.check_some("scaleDown", &behavior.scale_down, scaling_rules);
        }
    }

    fn validate_status(&self, at: At<'_>) {
        at.non_negative("status.currentReplicas", self.status.current_replicas);
        at.non_negative("status.desiredReplicas", self.status.desired_replicas);
    }
}

fn cpu_metric(percent: i32) -> MetricSpec {
    let target = MetricTarget { type_: "Utilization".into(), average_utilization: Some(percent), ..Default::default() };
    let resource = Some(Box::new(ResourceMetricSource { name: "cpu".into(), target }));
    MetricSpec { type_: "Resource".into(), resource, ..MetricSpec::default() }
}

fn default_rules<'a>(rules: &'a mut Option<Box<HPAScalingRules>>, policies: &[(&str, i32)]) -> &'a mut HPAScalingRules {
    let rules = rules.get_or_insert_default();
    rules.select_policy.default_to("Max");
    if rules.policies.is_empty() {
        let policy =
            |&(type_, value): &(&str, i32)| HPAScalingPolicy { type_: type_.into(), value, period_seconds: 15 };
        rules.policies = policies.iter().map(policy).collect();
    }
    rules
}

fn reference(at: At<'_>, reference: &CrossVersionObjectReference) {
    at.mandatory("kind", &reference.kind, names::path_segment);
    at.mandatory("name", &reference.name, names::path_segment);
    if syntax::group_and_version(&reference.api_version).is_none() {
        at.invalid("apiVersion", &reference.api_version, "must be GROUP/VERSION");
    }
}

fn scaling_rules(at: At<'_>, rules: &HPAScalingRules) {
    at.within("stabilizationWindowSeconds", rules.stabilization_window_seconds, 0..=3600);
    at.one_of("selectPolicy", &rules.select_policy, &["Disabled", "Max", "Min"]);
    for (at, policy) in at.each("policies", &rules.policies) {
        at.one_of("type", &policy.type_, &["Percent", "Pods"]);
        at.at_least("value", policy.value, 1);
        at.within("periodSeconds", policy.period_seconds, 1..=1800);
    }
}

fn metric(at: At<'_>, metric: &MetricSpec) {
    let sources = [
        ("Object", "object", metric.object.is_some()),
        ("External", "external", metric.external.is_some()),
        ("Pods", "pods", metric.pods.is_some()),
        ("Resource", "resource", metric.resource.is_some()),
        ("ContainerResource", "containerResource", metric.container_resource.is_some()),
    ];
    at.present("type", &metric.type_);
    at.one_of("type", &metric.type_, &sources.map(|(type_, ..)| type_));
    let several = sources.iter().filter(|(.., set)| *set).count() > 1;
    for (type_, field, set) in sources {
        if metric.type_ == type_ && !set {
            at.required(field, format_args!("the type {type_} needs it"));
        } else if metric.type_ != type_ && set && several {
            at.forbidden(field, "a metric may have only the source that its type names");
        }
    }
    if let Some((at, own)) = at.some("object", &metric.object) {
        reference(at.field("describedObject"), &own.described_object);
        named_target(at, &own.metric, &own.target);
        needs_amount(at, own.target.value.or(own.target.average_value));
    } else if let Some((at, own)) = at.some("external", &metric.external) {
        named_target(at, &own.metric, &own.target);
        needs_amount(at, own.target.value.or(own.target.average_value));
        if own.target.value.is_some() && own.target.average_value.is_some() {
            at.forbidden("target.value", "may not be set along with averageValue");
        }
    } else if let Some((at, own)) = at.some("pods", &metric.pods) {
        named_target(at, &own.metric, &own.target);
        needs_amount(at, own.target.average_value);
    } else if let Some((at, own)) = at.some("resource", &metric.resource) {
        at.present("name", &own.name);
        resource_target(at, &own.target);
    } else if let Some((at, own)) = at.some("containerResource", &metric.container_resource) {
        at.mandatory("name", &own.name, resources::container_name);
        at.mandatory("container", &own.container, names::dns_label);
        resource_target(at, &own.target);
    }
}

fn needs_amount(at: At<'_>, amount: Option<Quantity>) {
    if amount.is_none() {
        at.required("target.averageValue", "the metric needs an amount to aim for");
    }
}

fn named_target(at: At<'_>, metric: &MetricIdentifier, own: &MetricTarget) {
    at.mandatory("metric.name", &metric.name, names::path_segment);
    target(at.field("target"), own);
}

fn resource_target(at: At<'_>, own: &MetricTarget) {
    let at = at.field("target");
    target(at, own);
    match (own.average_utilization, own.average_value) {
        (None, None) => at.required("averageUtilization", "must have averageUtilization or averageValue"),
        (Some(_), Some(_)) => at.forbidden("averageValue", "may not be set along with averageUtilization"),
        _ => {}
    }
}

fn target(at: At<'_>, target: &MetricTarget) {
    at.present("type", &target.type_);
    if !matches!(target.type_.as_str(), "Utilization" | "Value" | "AverageValue") {
        at.invalid("type", &target.type_, "must be Utilization, Value or AverageValue");
    }
    target.value.inspect(|amount| resources::positive(at.field("value"), amount));
    target.average_value.inspect(|amount| resources::positive(at.field("averageValue"), amount));
    at.at_least("averageUtilization", target.average_utilization, 1);
}
