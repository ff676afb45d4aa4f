use std::collections::BTreeSet;

use keelson_merge::{FieldSet, json_patch, strategic_patch};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::ownership::Stored;
use crate::{env, schema};

fn names() -> impl Strategy<Value = Vec<&'static str>> {
    subsequence(vec!["a", "b", "c", "d", "é\"<"], 1..=5).prop_shuffle()
}

fn configuration() -> impl Strategy<Value = Value> {
    let values = vec(select(vec!["", "=1", "=2"]), 5);
    let data = btree_map(select(vec!["x", "y", "z"]), select(vec!["1", "2"]), 1..3);
    (names(), values, names(), data).prop_map(|(names, values, set, data)| {
        let items: String = names.iter().zip(values).map(|(name, value)| format!("{name}{value} ")).collect();
        json!({"env": env(&items)["env"], "set": set, "data": data})
    })
}

fn history() -> impl Strategy<Value = Vec<(&'static str, bool, Value)>> {
    vec((select(vec!["a", "b", "c"]), any::<bool>(), configuration()), 1..6)
}

fn replay(history: Vec<(&str, bool, Value)>) -> Stored {
    let mut stored = Stored::new();
    for (manager, applies, object) in history {
        if applies {
            stored.try_apply(manager, &object, true).expect("a forced apply succeeds");
        } else {
            stored.update(manager, object);
        }
    }
    stored
}

/// Arbitrary JSON made of the words that mean something to a patch.
fn junk() -> impl Strategy<Value = Value> {
    let keys = "env set any name $patch $retainKeys $setElementOrder/env $deleteFromPrimitiveList/set";
    let words = select(vec!["a", "delete", "replace"]).prop_map(Value::from);
    prop_oneof![Just(Value::Null), Just(json!(1)), words].prop_recursive(4, 24, 3, move |inner| {
        let object = btree_map(select(keys.split(' ').collect::<Vec<_>>()), inner.clone(), 0..4);
        prop_oneof![vec(inner, 0..3).prop_map(Value::from), object.prop_map(|object| json!(object))]
    })
}

fn paths(stored: &Stored) -> BTreeSet<String> {
    let sets = stored.entries.iter().map(|entry| FieldSet::parse(entry.fields.get()).expect("valid FieldsV1"));
    sets.flat_map(|set| set.paths()).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn applying_again_changes_no_field_and_no_owner(history in history(), applied in configuration()) {
        let mut stored = replay(history);
        stored.try_apply("a", &applied, true).unwrap();
        let entries = stored.entries.clone();
        let data = stored.object["data"].clone();
        stored.apply("a", applied);
        prop_assert_eq!(&stored.object["data"], &data);
        prop_assert!(keelson_merge::same_but_for_times(&entries, &stored.entries));
    }

    #[test]
    fn applied_items_come_in_the_applied_order(history in history(), set in names()) {
        let mut stored = replay(history);
        stored.apply("new", json!({"set": set}));
        let merged = stored.object["set"].as_array().unwrap().iter().filter_map(Value::as_str);
        prop_assert_eq!(merged.filter(|item| set.contains(item)).collect::<Vec<_>>(), set);
    }

    #[test]
    fn a_sole_applier_gets_exactly_its_configuration(first in configuration(), second in configuration()) {
        let mut stored = Stored::new();
        prop_assert_eq!(&stored.apply("a", first).apply("a", second.clone()).object, &second);
    }

    #[test]
    fn nobody_owns_what_does_not_exist(history in history()) {
        let stored = replay(history);
        let existing = paths(Stored::new().update("u", stored.object.clone()));
        prop_assert!(paths(&stored).is_subset(&existing));
    }

    #[test]
    fn fields_v1_round_trips(history in history()) {
        for entry in replay(history).entries {
            let rewritten = FieldSet::parse(entry.fields.get()).unwrap().to_raw();
            prop_assert_eq!(rewritten.get(), entry.fields.get());
        }
    }

    #[test]
    fn set_element_order_is_obeyed(live in names(), order in names()) {
        let added: Vec<_> = order.iter().filter(|item| !live.contains(item)).collect();
        let patch = json!({"set": added, "$setElementOrder/set": order});
        let patched = strategic_patch(&schema(), json!({"set": live}), &patch).unwrap();
        let (named, others): (Vec<_>, Vec<_>) =
            patched["set"].as_array().unwrap().iter().filter_map(Value::as_str).partition(|item| order.contains(item));
        prop_assert_eq!(others, live.into_iter().filter(|item| !order.contains(item)).collect::<Vec<_>>());
        prop_assert_eq!(named, order);
    }

    #[test]
    fn junk_gives_an_object_or_an_error(live in junk(), field in select(vec!["env", "set", "any"]), patch in junk()) {
        let (live, patch) = (json!({field: live}), json!({field: patch}));
        prop_assert!(strategic_patch(&schema(), live.clone(), &patch).ok().is_none_or(|object| object.is_object()));
        let mut stored = Stored::new();
        _ = stored.update("u", live).try_apply("a", &patch, true);
        prop_assert!(stored.object.is_object() && !paths(&stored).contains(""));
    }

    #[test]
    fn any_pointer_gives_an_object_or_an_error(
        op in select(vec!["add", "remove", "replace", "move", "copy", "test"]),
        pointers in vec(vec(select(vec!["l", "0", "-1", "-", "~", "é", "-9223372036854775808"]), 1..4), 2),
    ) {
        let [path, from] = [0, 1].map(|at| format!("/{}", pointers[at].join("/")));
        let patch = json!([{"op": op, "path": path, "from": from, "value": 1}]);
        let result = json_patch(json!({"l": [[1], {"l": []}]}), &patch);
        prop_assert!(result.map_or_else(|error| error.code() == 422, |object| object.is_object()));
    }
}

/// A quadratic step anywhere would keep this from finishing.
#[test]
fn long_lists() {
    let items = |numbers: &mut dyn Iterator<Item = u32>| env(&numbers.map(|n| format!("{n} ")).collect::<String>());
    let (live, applied) = (items(&mut (0..20_000)), items(&mut (10_000..30_000).rev()));
    let mut stored = Stored::new();
    stored.apply("a", live.clone()).apply("a", applied.clone());
    assert_eq!(stored.object, applied);
    let patch = json!({"env": applied["env"], "$setElementOrder/env": applied["env"]});
    assert_eq!(strategic_patch(&schema(), live, &patch).unwrap()["env"].as_array().unwrap().len(), 30_000);
}
