use std::sync::Arc;

use keelson_api::{Served, core::v1::ConfigMap};

use super::plan::Owner::{Gone, Present, Unreachable, Waiting};
use super::plan::{self, Found, Owner};
use crate::testing::{DELETING, object, outline};

const OF_A: &str = "ownerReferences: [{uid: a, blockOwnerDeletion: true}]";
const OF_BOTH: &str = "ownerReferences: [{uid: a}, {uid: b}]";

fn found(name: &str, metadata: &str) -> Found {
    Found { resource: Arc::new(ConfigMap::resource().clone()), object: object::<ConfigMap>(name, metadata, "") }
}

fn dependents(all: &[&str]) -> Vec<Found> {
    all.iter().map(|metadata| found("child", metadata)).collect()
}

fn deleting(finalizers: &str) -> String {
    format!("{DELETING}, finalizers: [{finalizers}]")
}

#[track_caller]
fn check_collect(metadata: &str, owners: &[Owner], below: &[&str], expected: &str) {
    assert_eq!(outline(&plan::collect(&found("x", metadata), owners, &dependents(below))), expected);
}

#[track_caller]
fn check_release(metadata: &str, below: &[&str], expected: &str) {
    assert_eq!(outline(&plan::release(&found("a", metadata), &dependents(below))), expected);
}

#[test]
fn an_object_goes_with_its_last_owner() {
    check_collect("", &[], &[], "");
    check_collect(OF_A, &[Present], &[], "");
    check_collect(OF_A, &[Gone], &[""], "delete x Background");
    check_collect(OF_BOTH, &[Gone, Present], &[], "patch x owners=[b]");
    check_collect(OF_BOTH, &[Present, Waiting], &[], "patch x owners=[a]");
    check_collect(OF_BOTH, &[Gone, Unreachable], &[], "warn x OwnerRefInvalidNamespace");
    check_collect(&format!("{OF_A}, finalizers: [orphan]"), &[Gone], &[], "delete x Orphan");
}

#[test]
fn foreground_deletion_is_passed_down_and_cycles_are_broken() {
    check_collect(OF_A, &[Waiting], &[], "delete x Background");
    check_collect(OF_A, &[Waiting], &[""], "delete x Foreground");
    let waiting = deleting("foregroundDeletion");
    check_collect(OF_A, &[Waiting], &[&waiting], "patch x owners=[a]");
    check_collect("ownerReferences: [{uid: a}]", &[Waiting], &[&waiting], "delete x Foreground");
}

#[test]
fn an_owner_is_let_go_after_its_dependents() {
    check_release(&deleting("orphan, other"), &[OF_BOTH], r#"patch child owners=[b]; patch a finalizers=["other"]"#);
    check_release(&deleting("foregroundDeletion"), &[OF_BOTH, OF_A], "");
    check_release(&deleting("foregroundDeletion"), &[OF_BOTH], "patch a finalizers=[]");
    check_release("finalizers: [orphan]", &[OF_A], "");
}

#[test]
fn a_successor_of_the_same_name_is_no_owner() {
    let child = found("x", OF_A);
    let state =
        |name, metadata: &str| Owner::of(&child.object.meta().owner_references[0], Some(&found(name, metadata).object));
    assert_eq!(state("successor", ""), Gone);
    assert_eq!(state("a", &deleting("orphan")), Present);
    assert_eq!(state("a", &deleting("foregroundDeletion")), Waiting);
}
