//! The planner is given inputs as YAML, and its decisions are compared as text.

mod fitting;
mod neighbours;
mod preemption;
mod profiles;
mod random;
mod volumes;

use std::{sync::Arc, time::Duration};

use keelson_api::core::v1::Pod;
use keelson_api::gates::FeatureGates;
use keelson_api::{Served, yaml};
use tokio::time::Instant;

use crate::{ConfigError, Configuration, Decision, Explanations, Input, Planner, Registry, Setup};

/// Its UID is its name.
fn named<T: Served>(name: &str, text: &str) -> T {
    let mut object: T = yaml::parse(&format!("{{{text}}}")).unwrap();
    (object.meta_mut().name, object.meta_mut().uid) = (name.into(), name.into());
    object
}

/// It has four cores and 4 GiB, unless `text` gives a status.
fn node(name: &str, text: &str) -> Input {
    let status = if text.contains("status:") { "" } else { "status: {allocatable: {cpu: 4, memory: 4Gi, pods: 9}}, " };
    Input::Node(Arc::new(named(name, &format!("{status}{text}"))))
}

fn pod_of(name: &str, metadata: &str, spec: &str) -> Arc<Pod> {
    let scheduler = if spec.contains("schedulerName") { "" } else { "schedulerName: default-scheduler, " };
    Arc::new(named(name, &format!("metadata: {{{metadata}}}, spec: {{{scheduler}{spec}}}")))
}

fn pod_with(name: &str, spec: &str) -> Arc<Pod> {
    pod_of(name, "", spec)
}

fn pod(name: &str, spec: &str) -> Input {
    Input::Pod(pod_with(name, spec))
}

fn related<T: Served>(name: &str, text: &str) -> Input {
    Input::Related(Arc::new(named::<T>(name, text)))
}

fn asking(requests: &str) -> String {
    format!("containers: [{{resources: {{requests: {{{requests}}}}}}}]")
}

fn registry(gates: &str) -> Registry {
    Registry::built_in(&FeatureGates::parse(gates).unwrap().0)
}

/// `fields` are those of a KubeSchedulerConfiguration.
fn configured(registry: &Registry, fields: &str) -> Result<Setup, ConfigError> {
    let text = format!("{{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, {fields}}}");
    registry.build(&Configuration::parse(text.as_bytes())?)
}

/// Each round gives the planner its inputs a second after the last, and names all that it then decides.
#[track_caller]
fn check_with<const N: usize>(setup: Setup, rounds: [(Vec<Input>, &str); N]) -> Explanations {
    let (explanations, mut now) = (Explanations::default(), Instant::now());
    let mut planner = Planner::new(Arc::new(setup), explanations.clone(), 1);
    for (inputs, expected) in rounds {
        now += Duration::from_secs(1);
        inputs.into_iter().for_each(|input| planner.observe(input, now));
        let decisions = std::iter::from_fn(|| planner.decide(now)).map(|decision| describe(&decision, &explanations));
        assert_eq!(decisions.collect::<Vec<_>>().join("; "), expected);
    }
    explanations
}

#[track_caller]
fn check<const N: usize>(rounds: [(Vec<Input>, &str); N]) -> Explanations {
    check_with(configured(&registry(""), "").unwrap(), rounds)
}

fn describe(decision: &Decision, explanations: &Explanations) -> String {
    match decision {
        Decision::Bind(pod, node) => format!("{} on {node}", pod.metadata.name),
        Decision::Preempt(pod, preemption) => {
            let victims: Vec<&str> = preemption.victims.iter().map(|(key, _)| key.name.as_str()).collect();
            format!("{} preempts {} on {}", pod.metadata.name, victims.join(" and "), preemption.node)
        }
        Decision::Refuse(pod) => {
            let why = explanations.get(&pod.metadata.key(), &pod.metadata.uid).unwrap().to_string();
            format!("{}: {}", pod.metadata.name, why.split_once(": ").unwrap().1)
        }
    }
}
