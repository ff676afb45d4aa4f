//! The table of HorizontalPodAutoscalers.

use keelson_api::autoscaling::v2::*;

use crate::prelude::*;

/// Both versions show the same table. `$stored` gives the v2 form.
macro_rules! columns {
    ($stored:expr) => {
        &[
            name(),
            text("Reference", "What is scaled.", |own| {
                format!("{}/{}", own.spec.scale_target_ref.kind, own.spec.scale_target_ref.name)
            }),
            text("Targets", "Each metric, and its target.", |own| $crate::autoscaling::summary::targets(&$stored(own))),
            text("MinPods", "The fewest replicas.", |own| or(commas(own.spec.min_replicas), "<unset>")),
            integer("MaxPods", "The most replicas.", |own| own.spec.max_replicas.into()),
            integer("Replicas", "The present replicas.", |own| own.status.current_replicas.into()),
            age(),
        ]
    };
}
pub(super) use columns;

pub fn targets(own: &HorizontalPodAutoscaler) -> String {
    let metrics = own.spec.metrics.iter().enumerate();
    let shown: Vec<String> =
        metrics.take(2).map(|(index, spec)| reading(spec, own.status.current_metrics.get(index))).collect();
    match own.spec.metrics.len() {
        ..=2 => or_none(shown.join(", ")),
        all => format!("{} + {} more...", shown.join(", "), all - 2),
    }
}

fn reading(spec: &MetricSpec, status: Option<&MetricStatus>) -> String {
    let absent = MetricStatus::default();
    let status = status.unwrap_or(&absent);
    let (resource, target, current) = if let Some(own) = &spec.resource {
        (Some(&own.name), &own.target, status.resource.as_ref().map(|own| &own.current))
    } else if let Some(own) = &spec.container_resource {
        (Some(&own.name), &own.target, status.container_resource.as_ref().map(|own| &own.current))
    } else if let Some(own) = &spec.pods {
        (None, &own.target, status.pods.as_ref().map(|own| &own.current))
    } else if let Some(own) = &spec.object {
        (None, &own.target, status.object.as_ref().map(|own| &own.current))
    } else if let Some(own) = &spec.external {
        (None, &own.target, status.external.as_ref().map(|own| &own.current))
    } else {
        return "<unknown type>".into();
    };
    let percent = |share: Option<i32>| commas(share.map(|share| format!("{share}%")));
    let (now, wanted) = match (target.average_value, resource) {
        (Some(average), _) => (commas(current.and_then(|own| own.average_value)), average.to_string()),
        (None, Some(_)) => {
            (percent(current.and_then(|own| own.average_utilization)), percent(target.average_utilization))
        }
        (None, None) => (commas(current.and_then(|own| own.value)), commas(target.value)),
    };
    let label = commas(resource.map(|name| format!("{name}: ")));
    let is_averaged = target.average_value.is_some() && resource.is_none() && spec.pods.is_none();
    format!("{label}{}/{}{}", or(now, "<unknown>"), or(wanted, "<auto>"), if is_averaged { " (avg)" } else { "" })
}
