use std::sync::Arc;

use keelson_api::apps::v1::{Deployment, ReplicaSet};
use keelson_api::{Object, Time};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::plan::{Seen, plan};
use super::revisions::{self, DESIRED_REPLICAS, MAX_REPLICAS, REVISION};
use super::sizing::{self, Bounds, Size};
use crate::testing::{describe, now, object};

const RECREATE: &str = "strategy: {type: Recreate}";

fn rolling(replicas: i32, surge: &str, unavailable: &str) -> String {
    format!("replicas: {replicas}, strategy: {{rollingUpdate: {{maxSurge: {surge}, maxUnavailable: {unavailable}}}}}")
}

/// Its template is that of the set called `new`. `progress` is the reason and time of its Progressing condition.
fn deployment(spec: &str, revision: u8, progress: (&str, i64)) -> Arc<Deployment> {
    let (reason, time) = (progress.0, Time::from_unix(progress.1));
    let status =
        format!("conditions: [{{type: Progressing, status: 'True', reason: {reason}, lastUpdateTime: '{time}'}}]");
    let rest = format!("spec: {{template: {{spec: {{hostname: new}}}}, {spec}}}, status: {{{status}}}");
    object("web", &format!("annotations: {{{REVISION}: '{revision}'}}"), &rest)
}

/// `NAME AVAILABLE/PRESENT/WANTED`, and optionally the replicas and the most replicas that it was sized for.
fn set(line: &str, revision: usize, bounds: Bounds) -> Arc<ReplicaSet> {
    let words: Vec<&str> = line.split([' ', '/']).collect();
    let number = |at: usize, default: i64| words.get(at).map_or(default, |word| word.parse().unwrap());
    let (name, available, present, wanted) = (words[0], words[1], words[2], words[3]);
    let (desired, most) = (number(4, bounds.replicas), number(5, bounds.most));
    object(
        name,
        &format!(
            "annotations: {{{REVISION}: '{revision}', {DESIRED_REPLICAS}: '{desired}', {MAX_REPLICAS}: '{most}'}}"
        ),
        &format!(
            "spec: {{replicas: {wanted}, template: {{spec: {{hostname: {name}}}}}}},
             status: {{replicas: {present}, availableReplicas: {available}}}"
        ),
    )
}

/// The sets are revisions 1, 2 and so on. One called `lingering` has terminating pods, and one called `clash` has
/// the name that a new set would get.
fn planned(deployment: &Deployment, sets: &[&str]) -> String {
    let sets: Vec<_> =
        sets.iter().zip(1..).map(|(line, revision)| set(line, revision, Bounds::of(deployment))).collect();
    let seen = Seen {
        sets: &sets,
        has_live_pods: &|set| set.metadata.name == "lingering",
        is_taken: &|_| sets.iter().any(|set| set.metadata.name == "clash"),
        now: now(),
    };
    describe(&plan(deployment, &seen), |written: &dyn Object| match written.downcast_ref::<ReplicaSet>() {
        Some(set) => format!("{} r{}", set.spec.replicas.unwrap(), revisions::revision(set)),
        None => {
            let status = &written.downcast_ref::<Deployment>().unwrap().status;
            let progress =
                status.conditions.iter().filter(|held| held.type_ == "Progressing").map(|held| held.reason.to_string());
            status.collision_count.map_or_else(|| progress.collect(), |count| format!("collisions={count}"))
        }
    })
}

/// What happens to the sets.
#[track_caller]
fn check(spec: &str, sets: &[&str], expected: &str) {
    let text = planned(&deployment(spec, 0, ("None", 0)), sets);
    assert_eq!(text.split("; ").filter(|stage| *stage != "status web").collect::<Vec<_>>().join("; "), expected);
}

/// What is reported of a Deployment at revision 2 with a deadline of 600 seconds.
#[track_caller]
fn check_progress(spec: &str, progress: (&str, i64), sets: &[&str], expected: &str) {
    let spec = format!("progressDeadlineSeconds: 600, {}, {spec}", rolling(1, "1", "0"));
    let mut deployment = Deployment::clone(&deployment(&spec, 2, progress));
    let status = &mut deployment.status;
    (status.replicas, status.updated_replicas, status.available_replicas) = (2, 1, 1);
    assert_eq!(planned(&deployment, sets).split_once("status web ").unwrap().1, expected);
}

#[test]
fn surge_rounds_up_and_unavailability_down() {
    check(&rolling(10, "25%", "25%"), &["old 10/10/10"], "update old 8 r1; create 3 r2");
    check(&rolling(10, "0", "25%"), &["old 8/8/8", "new 0/0/0"], "update new 2 r2");
    check(&rolling(10, "0", "25%"), &["old 8/8/8", "new 0/2/2"], "");
    check(&rolling(3, "0", "1%"), &["old 3/3/3"], "update old 2 r1; create 0 r2");
    check(&rolling(3, "1", "0"), &[], "create 3 r1");
}

#[test]
fn a_rollout_distrusts_status_that_lags() {
    check(&rolling(4, "0", "2"), &["old 4/4/2", "new 0/0/0"], "");
    check(&rolling(8, "0", "2"), &["old 2/4/2 4 4", "new 0/0/2 4 4"], "");
    let (bounds, unobserved) =
        (Bounds { replicas: 4, most: 5, least_available: 0 }, Size { is_unobserved: true, ..Size::default() });
    assert_eq!(sizing::roll(bounds, &[unobserved], Size::default()).1, 0);
    let [old, shrunk] = [1, 3].map(|present| Size { wanted: 1, present, available: 1, ..Size::default() });
    assert_eq!(sizing::roll(bounds, &[old], shrunk).1, 1);
}

#[test]
fn unavailable_pods_go_first_and_then_the_oldest() {
    check(&rolling(4, "2", "0"), &["old 4/4/4", "broken 0/2/2", "new 0/0/0"], "update broken 0 r2");
    check(&rolling(4, "2", "0"), &["older 2/2/2", "old 2/2/2", "new 1/2/2"], "update older 1 r1");
}

#[test]
fn recreation_waits_for_the_last_old_pod() {
    check(RECREATE, &["old 1/1/1"], "update old 0 r1");
    check(RECREATE, &["old 1/1/0"], "");
    check(RECREATE, &["lingering 0/0/0"], "");
    check(RECREATE, &["old 0/0/0"], "create 1 r2");
}

#[test]
fn scaling_in_mid_rollout_is_proportional_even_if_broken_off() {
    let spec = rolling(30, "3", "2");
    check(&spec, &["old 8/8/8 10 13", "new 0/5/5 10 13"], "update old 20 r1, update new 13 r2");
    check(&spec, &["old 8/8/20", "new 0/5/5 10 13"], "update new 13 r2");
    check(&spec, &["old 8/8/8 10 13", "new 0/5/13"], "update old 20 r1");
    check(&rolling(0, "3", "2"), &["old 8/8/8 10 13", "new 0/5/5 10 13"], "update old 0 r1, update new 0 r2");
}

#[test]
fn a_paused_deployment_scales_but_does_not_roll() {
    let paused = format!("paused: true, {}", rolling(3, "1", "1"));
    check(&paused, &["old 3/3/3"], "");
    check(&paused, &["old 2/2/2 2 3"], "update old 3 r1");
    check(&paused, &[], "");
}

#[test]
fn an_earlier_template_becomes_the_newest_revision() {
    check(&rolling(1, "1", "0"), &["new 0/0/0", "bad 1/1/1"], "update new 1 r3");
}

#[test]
fn history_is_pruned_once_the_rollout_is_complete() {
    let spec = format!("revisionHistoryLimit: 1, {}", rolling(1, "1", "0"));
    check(&spec, &["a 0/0/0", "b 0/0/0", "c 0/0/0", "new 1/1/1"], "delete a, delete b");
    check(&spec, &["a 0/0/0", "b 0/0/0", "c 0/0/0", "new 0/1/1"], "");
}

#[test]
fn a_taken_name_changes_the_hash() {
    check(&rolling(1, "1", "0"), &["clash 1/1/1"], "status web collisions=1");
    let mut web = Deployment::clone(&deployment("", 0, ("None", 0)));
    web.metadata.name = "a".repeat(253).into();
    let before = revisions::new_set(&web).metadata.name;
    web.status.collision_count = Some(1);
    assert_ne!(before, revisions::new_set(&web).metadata.name);
    assert_eq!(before.len(), 253);
}

#[test]
fn progress_is_tracked_against_the_deadline() {
    const ROLLING: &str = "ReplicaSetUpdated";
    const DONE: &str = "NewReplicaSetAvailable";
    let stuck = ["old 1/1/1", "new 0/1/1"];
    check_progress("", (ROLLING, 9500), &stuck, "ReplicaSetUpdated; again at 10101");
    check_progress("", (ROLLING, 9000), &stuck, "ProgressDeadlineExceeded");
    check_progress("", (ROLLING, 9000), &["old 1/1/1", "new 1/1/1"], "ReplicaSetUpdated; again at 10601");
    check_progress("", (ROLLING, 9000), &["old 0/0/0", "new 1/1/1"], DONE);
    check_progress("", (DONE, 9000), &["old 0/0/0", "new 0/1/1"], DONE);
    check_progress("", (DONE, 9000), &["a 0/0/0", "old 1/1/1"], "NewReplicaSetCreated; again at 10601");
    check_progress("", (DONE, 9000), &["a 0/0/0", "old 1/1/1", "new 0/0/1"], "FoundNewReplicaSet; again at 10601");
    check_progress("paused: true", (ROLLING, 9000), &stuck, "DeploymentPaused");
    check_progress("", ("DeploymentPaused", 9000), &stuck, "DeploymentResumed; again at 10601");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// In each round, only the sets that `catching_up` picks get their pods made, deleted and ready.
    #[test]
    fn rollouts_keep_their_bounds_and_end(replicas in 1..30_i64, surge in 0..5_i64, down in 0..5_i64, catching_up: Vec<(bool, bool)>) {
        prop_assume!(surge + down > 0);
        let bounds = Bounds { replicas, most: replicas + surge, least_available: (replicas - down).max(0) };
        let full = |wanted| Size { wanted, present: wanted, available: wanted, ..Size::default() };
        let (mut old, mut new) = (full(replicas), full(0));
        for (old_catches_up, new_catches_up) in catching_up.into_iter().chain([(true, true); 70]) {
            let (sizes, size) = sizing::roll(bounds, &[old], new);
            (old.wanted, old.available, new.wanted) = (sizes[0], old.available.min(sizes[0]), size);
            prop_assert!(old.present + new.wanted <= bounds.most);
            prop_assert!(old.available + new.available >= bounds.least_available);
            old = if old_catches_up { full(old.wanted) } else { old };
            new = if new_catches_up { full(new.wanted) } else { new };
        }
        prop_assert_eq!((old.wanted, new.wanted), (0, replicas));
    }

    #[test]
    fn proportional_scaling_fills_the_room_exactly(sets in prop::collection::vec((1..1000_i64, 0..1000_i64), 2..5), most in 0..3000_i64) {
        let sets: Vec<Size> = sets.iter().map(|&(wanted, before)| Size { wanted, sized_for: Some(before), ..Size::default() }).collect();
        let sizes = sizing::rescale(Bounds { replicas: most, most, least_available: 0 }, &sets, None);
        prop_assert_eq!(sizes.iter().sum::<i64>(), most);
        prop_assert!(sizes.iter().all(|size| *size >= 0));
    }
}
