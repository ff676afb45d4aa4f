use keelson_api::autoscaling::v2::MetricSpec;
use keelson_api::{Time, yaml};
use serde_json::json;

use super::metrics::{Reading, Sample, usage};
use super::*;
use crate::testing::{describe, now, object, pod};

const HALF_CPU: &str = "resource: {name: cpu, target: {averageUtilization: 50}}";

/// Each pod requests 100m and started long ago. Its setting `uses` is its sample, and `total` makes one for all.
fn measure(metric: &str, current: i32, lines: &[&str], total: Option<f64>) -> Result<i32, String> {
    let pod = |(at, line): (usize, &&str)| {
        let mut pod = Pod::clone(&pod(&format!("p{at} {line}")));
        pod.spec = yaml::parse("containers: [{name: app, resources: {requests: {cpu: 100m}}}]").unwrap();
        pod.status.start_time = Some(pod.metadata.creation_timestamp.max(Time::from_unix(0)));
        Arc::new(pod)
    };
    let pods: Vec<_> = lines.iter().enumerate().map(pod).collect();
    let sample = |pod: &Arc<Pod>| {
        let amount = pod.metadata.labels.get("uses")?.parse().unwrap();
        Some((pod.metadata.name.clone(), Sample { amount, since: now().plus_seconds(-15) }))
    };
    let reading = total.map_or_else(|| Reading::EachPod(pods.iter().filter_map(sample).collect()), Reading::Total);
    let scale = yaml::parse(&format!("{{spec: {{replicas: {current}}}, status: {{replicas: {current}}}}}")).unwrap();
    let metric: MetricSpec = yaml::parse(metric).unwrap();
    replicas::measure(&metric, &reading, &replicas::Seen { scale: &scale, pods: &pods, now: now() })
        .map(|one| one.replicas)
}

#[test]
fn replicas_follow_the_ratio_and_doubt_speaks_against_change() {
    for (pods, expected) in [
        (&["up uses=100", "up uses=100"][..], 4),
        (&["up uses=54", "up uses=56"], 2),
        (&["up uses=10", "up uses=10", "up uses=10", "up uses=10"], 1),
        (&["up uses=100", "up uses=100", "up uses=900 deleting", "exit=1 uses=900"], 4),
        // A pod without a sample is idle when that would stop growth, and busy when that would stop shrinking.
        (&["up uses=100", "up"], 2),
        (&["up uses=200", "up"], 4),
        (&["up uses=10", "up uses=10", "up"], 3),
        (&["up uses=1", "up uses=1", "up uses=1", "up uses=1", "up"], 2),
        // So is one that is starting, when it comes to growth.
        (&["up uses=100", "phase=Pending"], 2),
        (&["up uses=100", "born=9900 up=9990 uses=900"], 2),
        (&["up uses=100", "born=9900 up=9950 uses=100"], 4),
    ] {
        let current = pods.iter().filter(|line| !line.contains("deleting") && !line.contains("exit")).count();
        assert_eq!(measure(HALF_CPU, current as i32, pods, None), Ok(expected), "{pods:?}");
    }
    assert_eq!(measure(HALF_CPU, 1, &["up"], None), Err("no ready pod has metrics yet".into()));
    let lacking = measure(&HALF_CPU.replace("cpu", "memory"), 1, &["up uses=1"], None);
    assert_eq!(lacking, Err("missing request for memory in container app of Pod p0".into()));
}

#[test]
fn every_kind_of_target_is_understood() {
    let pods = ["up uses=3000", "up uses=3000"];
    for (metric, total, expected) in [
        ("resource: {name: memory, target: {averageValue: 1}}", None, 6),
        ("containerResource: {name: cpu, container: app, target: {averageUtilization: 1000}}", None, 6),
        ("pods: {target: {averageValue: 2}}", None, 3),
        ("object: {target: {type: Value, value: 10}}", Some(25_000.0), 5),
        ("external: {target: {type: AverageValue, averageValue: 10}}", Some(25_000.0), 3),
        ("external: {target: {type: AverageValue, averageValue: 10}}", Some(21_000.0), 2),
        ("external: {target: {type: Value, value: 1n}}", Some(1e30), i32::MAX),
    ] {
        assert_eq!(measure(metric, 2, &pods, total), Ok(expected), "{metric}");
    }
}

#[test]
fn usage_is_summed_over_the_containers_that_are_asked_about() {
    let list = json!({"items": [
        {"metadata": {"name": "a"}, "timestamp": "1970-01-01T00:02:00Z", "window": "1m0.5s", "containers": [
            {"name": "app", "usage": {"cpu": "250000000n"}}, {"name": "proxy", "usage": {"cpu": 1}}]},
        {"metadata": {"name": "b"}, "containers": [{"name": "app", "usage": {"memory": "1"}}]},
        "nonsense",
    ]});
    for (container, expected) in [(None, 1250.0), (Some("app"), 250.0)] {
        let Reading::EachPod(samples) = usage(&list, "cpu", container) else { panic!("a total") };
        assert_eq!((samples.len(), samples["a"].amount, samples["a"].since.unix()), (1, expected, 60));
    }
}

/// Each round is a second, what the metrics ask for, and the size and reasons that follow. A negative wish fails.
#[track_caller]
fn check(spec: &str, mut current: i32, rounds: &[(i64, &[i32], &str)]) {
    let autoscaler = object::<Autoscaler>("h", "", &format!("spec: {{minReplicas: 2, maxReplicas: 20, {spec}}}"));
    let mut history = History::default();
    for &(second, wishes, expected) in rounds {
        let measured = |&replicas: &i32| match replicas {
            0.. => Ok(Measured { replicas, name: String::new(), status: Default::default() }),
            _ => Err(Fault::new("Unread", "")),
        };
        let now = Time::from_unix(second);
        let verdict = plan::decide(&autoscaler, current, Ok(wishes.iter().map(measured).collect()), &mut history, now);
        let size = verdict.new_size().unwrap_or(current);
        history.note_resize(size - current, now);
        current = size;
        let text = describe(&verdict.report(), |written| {
            let reasons =
                written.downcast_ref::<Autoscaler>().unwrap().status.conditions.iter().map(|held| &held.reason);
            let usual = ["SucceededGetScale", "ReadyForNewScale", "ValidMetricFound", "DesiredWithinRange"];
            reasons.filter(|reason| !usual.contains(&reason.as_str())).map(|reason| format!("{reason} ")).collect()
        });
        assert_eq!(format!("{size}{}", text.split("status h").last().unwrap()), expected, "at {second}");
    }
}

#[test]
fn by_default_it_at_most_doubles_and_shrinks_after_five_minutes() {
    let rounds: [(i64, &[i32], &str); 6] = [
        (0, &[3, 30], "6 ScaleUpLimit"),
        (15, &[30], "12 ScaleUpLimit"),
        (30, &[30], "20 TooManyReplicas"),
        (45, &[5], "20 ScaleDownStabilized"),
        (330, &[1], "5 ScaleDownStabilized"),
        (345, &[1], "2 TooFewReplicas"),
    ];
    check("", 3, &rounds);
    check("", 9, &[(0, &[3], "9 ScaleDownStabilized"), (300, &[3], "3")]);
}

#[test]
fn bounds_come_first_and_an_unread_metric_stops_only_shrinking() {
    check("", 0, &[(0, &[], "0 ScalingDisabled")]);
    check("", 1, &[(0, &[-1], "2")]);
    check("", 30, &[(0, &[-1], "20")]);
    check("", 4, &[(0, &[-1, 6], "6"), (900, &[-1, 2], "6 Unread"), (900, &[-1], "6 Unread")]);
}

#[test]
fn policies_limit_each_period_and_windows_apply_both_ways() {
    let policies =
        "policies: [{type: Pods, value: 1, periodSeconds: 60}, {type: Percent, value: 50, periodSeconds: 60}]";
    let behavior = |direction: &str, more: &str| format!("behavior: {{{direction}: {{{policies}, {more}}}}}");
    let (up, down) = (|more| behavior("scaleUp", more), |more| behavior("scaleDown", more));
    check(
        &up(""),
        5,
        &[(0, &[6], "6"), (15, &[20], "8 ScaleUpLimit"), (59, &[20], "8 ScaleUpLimit"), (75, &[12], "12")],
    );
    check(&up("selectPolicy: Min"), 5, &[(0, &[20], "6 ScaleUpLimit")]);
    check(&up("stabilizationWindowSeconds: 30"), 5, &[(0, &[7], "5 ScaleUpStabilized"), (30, &[7], "7")]);
    let at_once = down("stabilizationWindowSeconds: 0");
    check(&at_once, 11, &[(0, &[2], "5 ScaleDownLimit"), (30, &[2], "5 ScaleDownLimit"), (60, &[2], "2")]);
    check(&down("stabilizationWindowSeconds: 0, selectPolicy: Disabled"), 5, &[(0, &[2], "5 ScaleDownLimit")]);
}
