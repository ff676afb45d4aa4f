//! How fast an autoscaler follows its metrics: stabilization windows, and policies that limit each period's change.

use keelson_api::Time;
use keelson_api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerSpec};

const DOWN_WINDOW_SECONDS: i32 = 300;
/// The longest that a window and a policy's period can be.
const LONGEST_WINDOW_SECONDS: i64 = 3600;
const LONGEST_PERIOD_SECONDS: i64 = 1800;
/// Without a behavior, one step at most doubles the pods, or brings them to this.
const LEAST_UP_LIMIT: i32 = 4;

/// It starts from the size that the target has, so a restart delays shrinking and never hastens it.
#[derive(Default, PartialEq)]
pub struct History {
    recommendations: Vec<(Time, i32)>,
    resizes: Vec<(Time, i32)>,
}

fn rules(spec: &HorizontalPodAutoscalerSpec, up: bool) -> Option<&HPAScalingRules> {
    let behavior = spec.behavior.as_ref()?;
    if up { behavior.scale_up.as_deref() } else { behavior.scale_down.as_deref() }
}

impl History {
    pub fn note_resize(&mut self, change: i32, now: Time) {
        self.resizes.retain(|(at, _)| at.plus_seconds(LONGEST_PERIOD_SECONDS) > now);
        self.resizes.push((now, change));
    }

    /// Grows only to the least, and shrinks only to the most, that was recommended within the window.
    pub fn stabilize(&mut self, spec: &HorizontalPodAutoscalerSpec, current: i32, wanted: i32, now: Time) -> i32 {
        let first = self.recommendations.is_empty().then_some((now, current));
        self.recommendations.retain(|(at, _)| at.plus_seconds(LONGEST_WINDOW_SECONDS) > now);
        self.recommendations.extend(first.into_iter().chain([(now, wanted)]));
        let within = |up, default| {
            let seconds = rules(spec, up).and_then(|rules| rules.stabilization_window_seconds).unwrap_or(default);
            let recent = self.recommendations.iter().filter(move |(at, _)| at.plus_seconds(seconds.into()) > now);
            recent.map(|(_, replicas)| *replicas)
        };
        let (least, most) =
            (within(true, 0).fold(wanted, i32::min), within(false, DOWN_WINDOW_SECONDS).fold(wanted, i32::max));
        current.clamp(least, most)
    }

    /// The size furthest up or down that the policies allow now.
    pub fn reach(&self, spec: &HorizontalPodAutoscalerSpec, current: i32, up: bool, now: Time) -> i32 {
        let Some(rules) = rules(spec, up) else {
            return if up { current.saturating_mul(2).max(LEAST_UP_LIMIT) } else { 0 };
        };
        let sign = if up { 1 } else { -1 };
        let step = |policy: &HPAScalingPolicy| {
            let recent = self.resizes.iter().filter(|(at, _)| at.plus_seconds(policy.period_seconds.into()) > now);
            let start = (i64::from(current) - recent.map(|(_, change)| i64::from(*change)).sum::<i64>())
                .clamp(0, i32::MAX.into());
            let value = i64::from(policy.value);
            let allowed = if policy.type_ == "Percent" { (start * value + 99) / 100 } else { value };
            (allowed + sign * (start - i64::from(current))).max(0)
        };
        let steps = rules.policies.iter().map(step);
        let step = match rules.select_policy.as_deref() {
            Some("Disabled") => None,
            Some("Min") => steps.min(),
            _ => steps.max(),
        };
        i32::try_from(i64::from(current) + sign * step.unwrap_or(0)).unwrap_or(if up { i32::MAX } else { 0 })
    }
}
