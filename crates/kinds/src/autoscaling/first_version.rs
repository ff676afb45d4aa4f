//! `autoscaling/v1`, which has one CPU target. Whatever else v2 holds travels in annotations, so nothing is lost when
//! an old client reads an object and writes it back.

use keelson_api::autoscaling::{v1, v2};
use keelson_api::meta::v1::LabelSelector;
use keelson_api::reflect::Struct;
use keelson_api::{Object, Quantity, Served, json};
use serde_json::Value;

use super::{cpu_metric, summary};
use crate::Conversion;
use crate::adapter::typed;
use crate::prelude::*;

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";
pub const ANNOTATIONS: [&str; 4] = [METRICS, CURRENT_METRICS, CONDITIONS, BEHAVIOR];

impl Strategy for v1::HorizontalPodAutoscaler {
    const STATUS: Option<Status<Self>> = Some(Status {
        copy_spec: |to, from| {
            to.spec = from.spec.clone();
            copy_annotations(to, Some(from), [METRICS, BEHAVIOR]);
        },
        copy_status: |to, from| {
            to.status = from.map(|from| from.status.clone()).unwrap_or_default();
            copy_annotations(to, from, [CURRENT_METRICS, CONDITIONS]);
        },
        set_on_create: false,
        keeps: &[&["spec"]],
    });
    const COLUMNS: &'static [TableColumn<Self>] = summary::columns!(upgrade);

    fn conversion() -> Option<Conversion> {
        Some(Conversion {
            stored_as: v2::HorizontalPodAutoscaler::resource(),
            to_stored: |own| -> Box<dyn Object> { Box::new(upgrade(typed(own))) },
            from_stored: |own| -> Box<dyn Object> { Box::new(downgrade(typed(own))) },
        })
    }

    fn set_defaults(&mut self) {
        *self = downgrade(&upgrade(self));
    }

    fn validate(&self, at: At<'_>) {
        upgrade(self).validate(at);
    }

    fn validate_status(&self, at: At<'_>) {
        upgrade(self).validate_status(at);
    }
}

fn copy_annotations(to: &mut v1::HorizontalPodAutoscaler, from: Option<&v1::HorizontalPodAutoscaler>, keys: [&str; 2]) {
    for key in keys {
        match from.and_then(|from| from.metadata.annotations.get(key)) {
            Some(value) => to.metadata.annotations.insert(key, value.clone()),
            None => to.metadata.annotations.remove(key),
        };
    }
}

fn upgrade(old: &v1::HorizontalPodAutoscaler) -> v2::HorizontalPodAutoscaler {
    let (spec, status, annotations) = (&old.spec, &old.status, &old.metadata.annotations);
    let others = read_list::<v1::MetricSpec>(annotations.text(METRICS));
    let metrics = others.iter().map(upgrade_metric).chain(spec.target_cpu_utilization_percentage.map(cpu_metric));
    let mut readings = read_list::<v1::MetricStatus>(annotations.text(CURRENT_METRICS));
    if readings.is_empty() && status.current_cpu_utilization_percentage.is_some() {
        let mut cpu = v1::MetricStatus { type_: "Resource".into(), ..Default::default() };
        let own = cpu.resource.get_or_insert_default();
        (own.name, own.current_average_utilization) = ("cpu".into(), status.current_cpu_utilization_percentage);
        readings.push(cpu);
    }
    let mut new = v2::HorizontalPodAutoscaler {
        type_meta: old.type_meta.clone(),
        metadata: old.metadata.clone(),
        spec: v2::HorizontalPodAutoscalerSpec {
            scale_target_ref: upgrade_reference(&spec.scale_target_ref),
            min_replicas: spec.min_replicas,
            max_replicas: spec.max_replicas,
            metrics: metrics.collect(),
            behavior: read_behavior(annotations.text(BEHAVIOR)),
        },
        status: v2::HorizontalPodAutoscalerStatus {
            observed_generation: status.observed_generation,
            last_scale_time: status.last_scale_time,
            current_replicas: status.current_replicas,
            desired_replicas: status.desired_replicas,
            current_metrics: readings.iter().map(upgrade_reading).collect(),
            conditions: read_list(annotations.text(CONDITIONS)),
        },
    };
    new.set_defaults();
    new
}

fn downgrade(new: &v2::HorizontalPodAutoscaler) -> v1::HorizontalPodAutoscaler {
    let (spec, status, mut metadata) = (&new.spec, &new.status, new.metadata.clone());
    let cpu_target = |metric: &v2::MetricSpec| {
        metric
            .resource
            .as_ref()
            .filter(|own| own.name == "cpu" && metric.type_ == "Resource")?
            .target
            .average_utilization
    };
    let cpu_reading =
        |own: &v2::MetricStatus| own.resource.as_ref().filter(|own| own.name == "cpu")?.current.average_utilization;
    let annotations = [
        (METRICS, write_list(spec.metrics.iter().filter(|own| cpu_target(own).is_none()).map(downgrade_metric))),
        (CURRENT_METRICS, write_list(status.current_metrics.iter().map(downgrade_reading))),
        (CONDITIONS, write_list(status.conditions.iter().cloned())),
        (BEHAVIOR, spec.behavior.as_deref().map(write_behavior)),
    ];
    metadata.annotations.extend(annotations.into_iter().filter_map(|(key, value)| Some((key, value?))));
    v1::HorizontalPodAutoscaler {
        type_meta: new.type_meta.clone(),
        metadata,
        spec: v1::HorizontalPodAutoscalerSpec {
            scale_target_ref: downgrade_reference(&spec.scale_target_ref),
            min_replicas: spec.min_replicas,
            max_replicas: spec.max_replicas,
            target_cpu_utilization_percentage: spec.metrics.iter().find_map(cpu_target),
        },
        status: v1::HorizontalPodAutoscalerStatus {
            observed_generation: status.observed_generation,
            last_scale_time: status.last_scale_time,
            current_replicas: status.current_replicas,
            desired_replicas: status.desired_replicas,
            current_cpu_utilization_percentage: status.current_metrics.iter().rev().find_map(cpu_reading),
        },
    }
}

/// An annotation that cannot be read counts as absent.
fn read_list<T: Struct + Default>(text: &str) -> Vec<T> {
    let items: Vec<Value> = serde_json::from_str(text).unwrap_or_default();
    items.iter().map(json::from_value).collect::<Result<_, _>>().unwrap_or_default()
}

fn write_list(items: impl Iterator<Item = impl Struct>) -> Option<String> {
    let items = commas(items.map(|item| json::to_string(&item)));
    (!items.is_empty()).then(|| format!("[{items}]"))
}

/// The keys of this annotation start with capitals.
fn read_behavior(text: &str) -> Option<Box<v2::HorizontalPodAutoscalerBehavior>> {
    fn uncapitalized(value: Value) -> Value {
        match value {
            Value::Array(items) => items.into_iter().map(uncapitalized).collect(),
            Value::Object(fields) => (fields.into_iter())
                .map(|(mut key, value)| {
                    key.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
                    (key, uncapitalized(value))
                })
                .collect(),
            other => other,
        }
    }
    let behavior = json::from_value(&uncapitalized(serde_json::from_str(text).ok()?)).ok();
    behavior.filter(|own| *own != v2::HorizontalPodAutoscalerBehavior::default()).map(Box::new)
}

fn write_behavior(behavior: &v2::HorizontalPodAutoscalerBehavior) -> String {
    let policy = |own: &v2::HPAScalingPolicy| {
        let type_ = Value::from(own.type_.as_str());
        format!(r#"{{"Type":{type_},"Value":{},"PeriodSeconds":{}}}"#, own.value, own.period_seconds)
    };
    let rules = |rules: &Option<Box<v2::HPAScalingRules>>| {
        let Some(own) = rules else { return "null".into() };
        let (window, select) =
            (Value::from(own.stabilization_window_seconds), Value::from(own.select_policy.as_deref()));
        let policies = commas(own.policies.iter().map(policy));
        format!(
            r#"{{"StabilizationWindowSeconds":{window},"SelectPolicy":{select},"Policies":[{policies}],"Tolerance":null}}"#
        )
    };
    format!(r#"{{"ScaleUp":{},"ScaleDown":{}}}"#, rules(&behavior.scale_up), rules(&behavior.scale_down))
}

fn upgrade_reference(own: &v1::CrossVersionObjectReference) -> v2::CrossVersionObjectReference {
    v2::CrossVersionObjectReference {
        kind: own.kind.clone(),
        name: own.name.clone(),
        api_version: own.api_version.clone(),
    }
}

fn downgrade_reference(own: &v2::CrossVersionObjectReference) -> v1::CrossVersionObjectReference {
    v1::CrossVersionObjectReference {
        kind: own.kind.clone(),
        name: own.name.clone(),
        api_version: own.api_version.clone(),
    }
}

fn convert<A, B>(source: &Option<Box<A>>, convert: impl FnOnce(&A) -> B) -> Option<Box<B>> {
    source.as_deref().map(convert).map(Box::new)
}

fn identifier(name: &Str, selector: &Option<Box<LabelSelector>>) -> v2::MetricIdentifier {
    v2::MetricIdentifier { name: name.clone(), selector: selector.clone() }
}

fn target(
    value: Option<Quantity>,
    average_value: Option<Quantity>,
    average_utilization: Option<i32>,
) -> v2::MetricTarget {
    let type_ = match (average_utilization, average_value) {
        (Some(_), _) => "Utilization",
        (None, None) if value.is_some() => "Value",
        _ => "AverageValue",
    };
    v2::MetricTarget { type_: type_.into(), value, average_value, average_utilization }
}

fn upgrade_metric(metric: &v1::MetricSpec) -> v2::MetricSpec {
    v2::MetricSpec {
        type_: metric.type_.clone(),
        object: convert(&metric.object, |own| v2::ObjectMetricSource {
            described_object: upgrade_reference(&own.target),
            metric: identifier(&own.metric_name, &own.selector),
            // v1 cannot leave the value out, so beside an average it writes zero.
            target: target(
                Some(own.target_value).filter(|value| !value.is_zero() || own.average_value.is_none()),
                own.average_value,
                None,
            ),
        }),
        pods: convert(&metric.pods, |own| v2::PodsMetricSource {
            metric: identifier(&own.metric_name, &own.selector),
            target: target(None, Some(own.target_average_value), None),
        }),
        resource: convert(&metric.resource, |own| v2::ResourceMetricSource {
            name: own.name.clone(),
            target: target(None, own.target_average_value, own.target_average_utilization),
        }),
        container_resource: convert(&metric.container_resource, |own| v2::ContainerResourceMetricSource {
            name: own.name.clone(),
            container: own.container.clone(),
            target: target(None, own.target_average_value, own.target_average_utilization),
        }),
        external: convert(&metric.external, |own| v2::ExternalMetricSource {
            metric: identifier(&own.metric_name, &own.metric_selector),
            target: target(own.target_value, own.target_average_value, None),
        }),
    }
}

fn downgrade_metric(metric: &v2::MetricSpec) -> v1::MetricSpec {
    v1::MetricSpec {
        type_: metric.type_.clone(),
        object: convert(&metric.object, |own| v1::ObjectMetricSource {
            target: downgrade_reference(&own.described_object),
            metric_name: own.metric.name.clone(),
            selector: own.metric.selector.clone(),
            target_value: own.target.value.unwrap_or_default(),
            average_value: own.target.average_value,
        }),
        pods: convert(&metric.pods, |own| v1::PodsMetricSource {
            metric_name: own.metric.name.clone(),
            selector: own.metric.selector.clone(),
            target_average_value: own.target.average_value.unwrap_or_default(),
        }),
        resource: convert(&metric.resource, |own| v1::ResourceMetricSource {
            name: own.name.clone(),
            target_average_utilization: own.target.average_utilization,
            target_average_value: own.target.average_value,
        }),
        container_resource: convert(&metric.container_resource, |own| v1::ContainerResourceMetricSource {
            name: own.name.clone(),
            container: own.container.clone(),
            target_average_utilization: own.target.average_utilization,
            target_average_value: own.target.average_value,
        }),
        external: convert(&metric.external, |own| v1::ExternalMetricSource {
            metric_name: own.metric.name.clone(),
            metric_selector: own.metric.selector.clone(),
            target_value: own.target.value,
            target_average_value: own.target.average_value,
        }),
    }
}

fn upgrade_reading(reading: &v1::MetricStatus) -> v2::MetricStatus {
    let current =
        |value, average_value, average_utilization| v2::MetricValueStatus { value, average_value, average_utilization };
    v2::MetricStatus {
        type_: reading.type_.clone(),
        object: convert(&reading.object, |own| v2::ObjectMetricStatus {
            described_object: upgrade_reference(&own.target),
            metric: identifier(&own.metric_name, &own.selector),
            current: current(Some(own.current_value), own.average_value, None),
        }),
        pods: convert(&reading.pods, |own| v2::PodsMetricStatus {
            metric: identifier(&own.metric_name, &own.selector),
            current: current(None, Some(own.current_average_value), None),
        }),
        resource: convert(&reading.resource, |own| v2::ResourceMetricStatus {
            name: own.name.clone(),
            current: current(None, Some(own.current_average_value), own.current_average_utilization),
        }),
        container_resource: convert(&reading.container_resource, |own| v2::ContainerResourceMetricStatus {
            name: own.name.clone(),
            container: own.container.clone(),
            current: current(None, Some(own.current_average_value), own.current_average_utilization),
        }),
        external: convert(&reading.external, |own| v2::ExternalMetricStatus {
            metric: identifier(&own.metric_name, &own.metric_selector),
            current: current(Some(own.current_value), own.current_average_value, None),
        }),
    }
}

fn downgrade_reading(reading: &v2::MetricStatus) -> v1::MetricStatus {
    v1::MetricStatus {
        type_: reading.type_.clone(),
        object: convert(&reading.object, |own| v1::ObjectMetricStatus {
            target: downgrade_reference(&own.described_object),
            metric_name: own.metric.name.clone(),
            selector: own.metric.selector.clone(),
            current_value: own.current.value.unwrap_or_default(),
            average_value: own.current.average_value,
        }),
        pods: convert(&reading.pods, |own| v1::PodsMetricStatus {
            metric_name: own.metric.name.clone(),
            selector: own.metric.selector.clone(),
            current_average_value: own.current.average_value.unwrap_or_default(),
        }),
        resource: convert(&reading.resource, |own| v1::ResourceMetricStatus {
            name: own.name.clone(),
            current_average_utilization: own.current.average_utilization,
            current_average_value: own.current.average_value.unwrap_or_default(),
        }),
        container_resource: convert(&reading.container_resource, |own| v1::ContainerResourceMetricStatus {
            name: own.name.clone(),
            container: own.container.clone(),
            current_average_utilization: own.current.average_utilization,
            current_average_value: own.current.average_value.unwrap_or_default(),
        }),
        external: convert(&reading.external, |own| v1::ExternalMetricStatus {
            metric_name: own.metric.name.clone(),
            metric_selector: own.metric.selector.clone(),
            current_value: own.current.value.unwrap_or_default(),
            current_average_value: own.current.average_value,
        }),
    }
}
