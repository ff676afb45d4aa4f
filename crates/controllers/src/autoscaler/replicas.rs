//! How many replicas one metric asks for.

use std::{collections::BTreeMap, sync::Arc};

use keelson_api::autoscaling::v1::Scale;
use keelson_api::autoscaling::v2::{
    ContainerResourceMetricStatus, ExternalMetricStatus, MetricSpec, MetricStatus, MetricTarget, MetricValueStatus,
    ObjectMetricStatus, PodsMetricStatus, ResourceMetricStatus,
};
use keelson_api::core::v1::Pod;
use keelson_api::{Quantity, Str, Time};

use super::metrics::{Reading, Sample, thousandths};
use super::plan::Measured;
use crate::pods;

/// A metric within this share of its target changes nothing.
const TOLERANCE: f64 = 0.1;
/// For so long, a pod's use of CPU may be that of starting up.
const WARM_UP_SECONDS: i64 = 300;
/// A pod that has been unready since so soon after its start has never been ready.
const FIRST_READINESS_SECONDS: i64 = 30;

pub struct Seen<'a> {
    pub scale: &'a Scale,
    pub pods: &'a [Arc<Pod>],
    pub now: Time,
}

type Outcome = Result<(i32, MetricValueStatus), String>;

pub fn measure(metric: &MetricSpec, reading: &Reading, seen: &Seen) -> Result<Measured, String> {
    let mut status = MetricStatus { type_: metric.type_.clone(), ..MetricStatus::default() };
    let apply = |target: &MetricTarget, resource: &str, container: Option<&str>| match reading {
        Reading::EachPod(samples) => by_pods(samples, target, resource, container, seen),
        Reading::Total(total) => by_total(*total, target, seen),
    };
    let (replicas, name) = if let Some(source) = &metric.resource {
        let (replicas, current) = apply(&source.target, &source.name, None)?;
        status.resource = Some(Box::new(ResourceMetricStatus { name: source.name.clone(), current }));
        (replicas, format!("{} resource", source.name))
    } else if let Some(source) = &metric.container_resource {
        let (replicas, current) = apply(&source.target, &source.name, Some(&source.container))?;
        let (name, container) = (source.name.clone(), source.container.clone());
        status.container_resource = Some(Box::new(ContainerResourceMetricStatus { name, container, current }));
        (replicas, format!("{} resource of the container {}", source.name, source.container))
    } else if let Some(source) = &metric.pods {
        let (replicas, current) = apply(&source.target, "", None)?;
        status.pods = Some(Box::new(PodsMetricStatus { metric: source.metric.clone(), current }));
        (replicas, format!("pods metric {}", source.metric.name))
    } else if let Some(source) = &metric.object {
        let ((replicas, current), described_object) =
            (apply(&source.target, "", None)?, source.described_object.clone());
        status.object = Some(Box::new(ObjectMetricStatus { metric: source.metric.clone(), described_object, current }));
        (replicas, format!("{} metric {}", source.described_object.kind, source.metric.name))
    } else {
        let source = metric.external.as_ref().ok_or("the metric has no source")?;
        let (replicas, current) = apply(&source.target, "", None)?;
        status.external = Some(Box::new(ExternalMetricStatus { metric: source.metric.clone(), current }));
        (replicas, format!("external metric {}", source.metric.name))
    };
    Ok(Measured { replicas, name, status })
}

fn is_tolerable(ratio: f64) -> bool {
    (1.0 - TOLERANCE..=1.0 + TOLERANCE).contains(&ratio)
}

/// Rounds up, but not for an error in the last digit.
fn enough(replicas: f64) -> i32 {
    (replicas - 1e-9).ceil().max(0.0) as i32
}

fn quantity(thousandths: f64) -> Option<Quantity> {
    Some(Quantity::from_millis(thousandths.ceil() as i64))
}

fn by_total(total: f64, target: &MetricTarget, seen: &Seen) -> Outcome {
    let (current, present) = (seen.scale.spec.replicas, f64::from(seen.scale.status.replicas.max(1)));
    if let Some(each) = target.average_value.as_ref().filter(|_| target.type_ == "AverageValue").map(thousandths) {
        let replicas = if is_tolerable(total / (each * present)) { current } else { enough(total / each) };
        return Ok((replicas, MetricValueStatus { average_value: quantity(total / present), ..Default::default() }));
    }
    let ratio = total / thousandths(target.value.as_ref().ok_or("its target needs a value or an averageValue")?);
    let ready = seen.pods.iter().filter(|pod| pods::is_up(pod)).count();
    let replicas = if is_tolerable(ratio) || ready == 0 { current } else { enough(ratio * ready as f64) };
    Ok((replicas, MetricValueStatus { value: quantity(total), ..Default::default() }))
}

fn request(pod: &Pod, resource: &str, container: Option<&str>) -> Result<f64, String> {
    let whole = pod.spec.resources.as_ref().and_then(|whole| whole.requests.get(resource));
    if let Some(whole) = whole.filter(|_| container.is_none()) {
        return Ok(thousandths(whole));
    }
    let running = pod.spec.containers.iter().chain(pod.spec.init_containers.iter().filter(|one| one.is_sidecar()));
    (running.filter(|one| container.is_none_or(|name| one.name == name)))
        .map(|one| {
            let lacking =
                || format!("missing request for {resource} in container {} of Pod {}", one.name, pod.metadata.name);
            one.resources.requests.get(resource).map(thousandths).ok_or_else(lacking)
        })
        .sum()
}

fn is_starting(pod: &Pod, sample: &Sample, now: Time) -> bool {
    let Some((ready, start)) = pod.condition("Ready").zip(pod.status.start_time) else { return true };
    if start.plus_seconds(WARM_UP_SECONDS) > now {
        ready.status == "False" || sample.since < ready.last_transition_time
    } else {
        ready.status == "False" && ready.last_transition_time < start.plus_seconds(FIRST_READINESS_SECONDS)
    }
}

/// Some pods, what they use, and what their target is relative to.
#[derive(Clone, Copy, Default)]
struct Group {
    pods: f64,
    used: f64,
    base: f64,
}

/// Pods that have no sample, or are only starting, are assumed to do whatever speaks against the change.
fn by_pods(
    samples: &BTreeMap<Str, Sample>,
    target: &MetricTarget,
    resource: &str,
    container: Option<&str>,
    seen: &Seen,
) -> Outcome {
    let utilization = target.average_utilization.filter(|_| target.average_value.is_none());
    let goal = target
        .average_value
        .as_ref()
        .map(thousandths)
        .or(utilization.map(f64::from))
        .ok_or("its target has no average")?;
    let [mut measured, mut missing, mut starting] = [Group::default(); 3];
    for pod in seen.pods.iter().filter(|pod| pod.is_active()) {
        let (group, used) = match samples.get(&pod.metadata.name) {
            _ if pod.status.phase == "Pending" => (&mut starting, 0.0),
            None => (&mut missing, 0.0),
            Some(sample) if resource == "cpu" && is_starting(pod, sample, seen.now) => (&mut starting, 0.0),
            Some(sample) => (&mut measured, sample.amount),
        };
        let base = if utilization.is_some() { request(pod, resource, container)? / 100.0 } else { 1.0 };
        *group = Group { pods: group.pods + 1.0, used: group.used + used, base: group.base + base };
    }
    if measured.base <= 0.0 {
        return Err(if measured.pods > 0.0 {
            format!("the pods request no {resource}")
        } else {
            "no ready pod has metrics yet".into()
        });
    }
    // A utilization is a whole percentage.
    let level = |used: f64, base: f64| if utilization.is_some() { (used / base + 1e-9).floor() } else { used / base };
    let status = MetricValueStatus {
        average_value: quantity((measured.used / measured.pods).floor()),
        average_utilization: utilization.map(|_| level(measured.used, measured.base) as i32),
        ..MetricValueStatus::default()
    };

    let (current, grows) = (seen.scale.spec.replicas, level(measured.used, measured.base) > goal);
    let (assumed, busy) = match grows {
        true => (Group { pods: missing.pods + starting.pods, base: missing.base + starting.base, used: 0.0 }, 0.0),
        false => (missing, if utilization.is_some() { goal.max(100.0) } else { goal }),
    };
    let ratio = level(measured.used + assumed.base * busy, measured.base + assumed.base) / goal;
    let replicas = enough(ratio * (measured.pods + assumed.pods));
    let is_in_doubt = assumed.pods > 0.0 && (grows != (ratio > 1.0) || grows != (replicas > current));
    Ok((if is_tolerable(ratio) || is_in_doubt { current } else { replicas }, status))
}
