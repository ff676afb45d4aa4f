//! What an autoscaler makes of its measurements, and what it reports.

use std::fmt::Display;

use keelson_api::autoscaling::v2::{HorizontalPodAutoscalerCondition, HorizontalPodAutoscalerStatus, MetricStatus};
use keelson_api::{ApiError, ApiResult, Served, Str, Time, format_str};

use super::Autoscaler;
use super::behavior::History;
use crate::plan::{Plan, Step};

const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";

pub struct Measured {
    pub replicas: i32,
    /// Of the metric, for messages.
    pub name: String,
    pub status: MetricStatus,
}

pub struct Fault {
    reason: Str,
    message: String,
}

impl Fault {
    pub fn new(reason: &str, message: impl Display) -> Self {
        Self { reason: reason.into(), message: message.to_string() }
    }
}

pub struct Verdict<'a> {
    autoscaler: &'a Autoscaler,
    status: HorizontalPodAutoscalerStatus,
    /// Why the size should change, if it should.
    cause: Option<String>,
    events: Vec<Step>,
    now: Time,
}

pub fn decide<'a>(
    autoscaler: &'a Autoscaler,
    current: i32,
    measured: Result<Vec<Result<Measured, Fault>>, Fault>,
    history: &mut History,
    now: Time,
) -> Verdict<'a> {
    let (mut verdict, spec) = (Verdict::new(autoscaler, now), &autoscaler.spec);
    let (least, most) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
    (verdict.status.current_replicas, verdict.status.desired_replicas) = (current, current);
    verdict.status.current_metrics.clear();
    verdict.set(ABLE, true, "SucceededGetScale", "The target's scale was read");
    if current == 0 {
        verdict.set(ACTIVE, false, "ScalingDisabled", "The target has no replicas, which turns autoscaling off");
    } else if current > most {
        verdict.resize(most, "the number of replicas is above maxReplicas".into());
    } else if current < least {
        verdict.resize(least, "the number of replicas is below minReplicas".into());
    } else if let Some((wanted, name)) = verdict.weigh(current, measured) {
        let steady = history.stabilize(spec, current, wanted, now);
        let (reason, message) = match steady.cmp(&wanted) {
            std::cmp::Ordering::Equal => ("ReadyForNewScale", "No recent recommendation holds the size back"),
            std::cmp::Ordering::Less => ("ScaleUpStabilized", "A recent recommendation was lower, and stands"),
            std::cmp::Ordering::Greater => ("ScaleDownStabilized", "A recent recommendation was higher, and stands"),
        };
        verdict.set(ABLE, true, reason, message);
        let [lowest, highest] = [false, true].map(|up| history.reach(spec, current, up, now));
        let (replicas, reason, message) = match steady {
            _ if steady > highest && highest < most => {
                (highest, "ScaleUpLimit", "More replicas are wanted than may be added now")
            }
            _ if steady > most => (most, "TooManyReplicas", "More replicas are wanted than maxReplicas"),
            _ if steady < lowest && lowest > least => {
                (lowest, "ScaleDownLimit", "Fewer replicas are wanted than may be left now")
            }
            _ if steady < least => (least, "TooFewReplicas", "Fewer replicas are wanted than minReplicas"),
            _ => (steady, "DesiredWithinRange", "No limit applies"),
        };
        verdict.set(LIMITED, replicas != steady, reason, message);
        verdict.resize(
            replicas,
            if replicas > current { format!("{name} above target") } else { "All metrics below target".into() },
        );
    }
    verdict
}

impl<'a> Verdict<'a> {
    fn new(autoscaler: &'a Autoscaler, now: Time) -> Self {
        let observed_generation = Some(autoscaler.metadata.generation).filter(|generation| *generation > 0);
        let status = HorizontalPodAutoscalerStatus { observed_generation, ..autoscaler.status.clone() };
        Self { autoscaler, status, cause: None, events: Vec::new(), now }
    }

    pub fn without_scale(autoscaler: &'a Autoscaler, error: &ApiError, now: Time) -> Self {
        let mut verdict = Self::new(autoscaler, now);
        verdict.set(ABLE, false, "FailedGetScale", format_args!("Cannot read the target's scale: {error}"));
        verdict.warn("FailedGetScale", error);
        verdict
    }

    /// The metric that asks for most decides. One that cannot be read might be that one, so nothing shrinks meanwhile.
    fn weigh(&mut self, current: i32, measured: Result<Vec<Result<Measured, Fault>>, Fault>) -> Option<(i32, String)> {
        let (mut best, mut fault) = (None::<(i32, String)>, None);
        for outcome in measured.unwrap_or_else(|fault| vec![Err(fault)]) {
            // Clients pair these with the spec's metrics by position.
            self.status.current_metrics.push(outcome.as_ref().map(|one| one.status.clone()).unwrap_or_default());
            match outcome {
                Ok(one) if best.as_ref().is_none_or(|(most, _)| one.replicas > *most) => {
                    best = Some((one.replicas, one.name))
                }
                Ok(_) => {}
                Err(found) => {
                    self.warn(&found.reason, &found.message);
                    fault.get_or_insert(found);
                }
            }
        }
        if let Some(Fault { reason, message }) = fault.filter(|_| best.as_ref().is_none_or(|(most, _)| *most < current))
        {
            self.set(ACTIVE, false, &reason, format_args!("Cannot work out the number of replicas: {message}"));
            return None;
        }
        self.set(
            ACTIVE,
            true,
            "ValidMetricFound",
            format_args!("The number of replicas follows from the {}", best.as_ref()?.1),
        );
        best
    }

    fn resize(&mut self, replicas: i32, cause: String) {
        self.status.desired_replicas = replicas;
        self.cause = (replicas != self.status.current_replicas).then_some(cause);
    }

    pub fn new_size(&self) -> Option<i32> {
        self.cause.as_ref().map(|_| self.status.desired_replicas)
    }

    pub fn note_resize(&mut self, outcome: ApiResult<()>) {
        let replicas = self.status.desired_replicas;
        let message = format!("New size: {replicas}; reason: {}", self.cause.take().unwrap_or_default());
        if let Err(error) = outcome {
            self.set(ABLE, false, "FailedUpdateScale", format_args!("Cannot change the target's scale: {error}"));
            return self.warn("FailedRescale", format_args!("{message}; error: {error}"));
        }
        self.set(ABLE, true, "SucceededRescale", format_args!("The target's scale was set to {replicas}"));
        self.status.last_scale_time = Some(self.now);
        self.events.push(Step::tell(self.autoscaler, "SuccessfulRescale", message));
    }

    pub fn report(mut self) -> Plan {
        let held = &self.autoscaler.status;
        for new in &mut self.status.conditions {
            let same = held.conditions.iter().find(|old| old.type_ == new.type_ && old.status == new.status);
            new.last_transition_time = same.map_or(self.now, |old| old.last_transition_time);
        }
        let updated = (self.status != *held).then(|| Autoscaler { status: self.status, ..self.autoscaler.clone() });
        Plan::at_once(self.events).then(updated.map(Step::update_status))
    }

    fn warn(&mut self, reason: &str, message: impl Display) {
        self.events.push(Step::warn(Autoscaler::resource(), &self.autoscaler.metadata, reason, message));
    }

    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: impl Display) {
        let new = HorizontalPodAutoscalerCondition {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: format_str!("{message}"),
            last_transition_time: self.now,
        };
        match self.status.conditions.iter_mut().find(|held| held.type_ == type_) {
            Some(held) => *held = new,
            None => self.status.conditions.push(new),
        }
    }
}
