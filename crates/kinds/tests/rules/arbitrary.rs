//! What holds for any object at all, tried on objects filled at random from a fixed seed.

use fastrand::Rng;
use keelson_api::reflect::{Reflect, Slot, Struct};
use keelson_api::{BUILT_INS, BuiltIn, IntOrString, Object, Time};
use keelson_kinds::rules_for;

use crate::{NOW, write};

const WORDS: &[&str] = &[
    "",
    "a",
    "b",
    "é-",
    "*",
    "/",
    "a/b",
    "..",
    "-1",
    "0-9223372036854775807",
    "50%",
    "None",
    "Always",
    "Indexed",
    "cpu",
    "hugepages-0",
    "hugepages-1n",
    "storage",
    "10.0.0.1",
    "::1/128",
    "In",
    "Exists",
    "True",
    "Container",
    "LoadBalancer",
    "RollingUpdate",
    "Localhost",
    "Limited",
    "Queue",
    "Webhook",
    "Resource",
    "@every é",
    "iqn.é",
];
const NUMBERS: &[i32] = &[i32::MIN, -1, 0, 1, 80, i32::MAX];
const AMOUNTS: &[&str] = &["0", "-1", "1n", "1", "8Ei", "-8Ei"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn fill_struct(object: &mut dyn Struct, rng: &mut Rng, depth: usize) {
    for index in 0..object.info().fields.len() {
        if rng.usize(..14) > depth {
            fill(object.field_mut(index), rng, depth + 2);
        }
    }
}

fn fill(value: &mut dyn Reflect, rng: &mut Rng, depth: usize) {
    match value.slot() {
        Slot::Bool(slot) => *slot = rng.bool(),
        Slot::Int32(slot) => *slot = pick(rng, NUMBERS),
        Slot::Int64(slot) => *slot = pick(rng, &[i64::MIN, 0, 1, i64::MAX]),
        Slot::Str(slot) => *slot = pick(rng, WORDS).into(),
        Slot::Bytes(slot) => *slot = pick(rng, WORDS).into(),
        Slot::Time(slot) => *slot = Time::from_unix(rng.i64(..)),
        Slot::Quantity(slot) => *slot = pick(rng, AMOUNTS).parse().expect("the amounts are quantities"),
        Slot::IntOrString(slot) if rng.bool() => *slot = IntOrString::Int(pick(rng, NUMBERS)),
        Slot::IntOrString(slot) => *slot = IntOrString::Str(pick(rng, WORDS).into()),
        Slot::Struct(slot) => fill_struct(slot, rng, depth),
        Slot::List(slot) => (0..rng.usize(..3)).for_each(|_| fill(slot.push_default(), rng, depth)),
        Slot::Map(slot) => {
            (0..rng.usize(..3)).for_each(|_| fill(slot.push_default(pick(rng, WORDS).into()), rng, depth));
            slot.settle();
        }
        Slot::Float(_) | Slot::MicroTime(_) | Slot::Raw(_) => {}
    }
}

fn arbitrary(built_in: &BuiltIn, rng: &mut Rng) -> Box<dyn Object> {
    let mut object = (built_in.create)();
    fill_struct(&mut *object, rng, 0);
    object
}

#[test]
fn defaults_settle_at_once_and_no_object_causes_a_panic() {
    let mut rng = Rng::with_seed(7);
    for built_in in BuiltIn::known().cycle().take(BUILT_INS.len() * 100) {
        let rules = rules_for(&built_in.resource).unwrap();
        let (mut old, mut new) = (arbitrary(built_in, &mut rng), arbitrary(built_in, &mut rng));
        rules.set_defaults(&mut *old);
        let mut again = old.clone_object();
        rules.set_defaults(&mut *again);
        assert!(again.equals(&*old), "{old:?}\nbecame\n{again:?}");
        assert_eq!(rules.cells(&*old, Time::from_unix(NOW)).len(), rules.columns().len());
        write(rules, &mut *again, None, "", "");
        let subresource = rng.choice(built_in.subresources).filter(|_| rng.bool()).map_or("", |own| own.name);
        write(rules, &mut *new, Some(&*old), subresource, "");
    }
}

#[test]
fn whatever_is_stored_can_still_be_labelled() {
    let mut rng = Rng::with_seed(8);
    let updatable = BUILT_INS.iter().filter(|built_in| built_in.verbs.contains(&"update"));
    for built_in in updatable.cycle().take(BUILT_INS.len() * 50) {
        let rules = rules_for(&built_in.resource).unwrap();
        let mut stored = arbitrary(built_in, &mut rng);
        write(rules, &mut *stored, None, "", "");
        rules.set_defaults(&mut *stored);
        let mut labelled = stored.clone_object();
        labelled.meta_mut().labels.insert("team", "blue");
        let (faults, _) = write(rules, &mut *labelled, Some(&*stored), "", "");
        assert!(faults.is_empty(), "{}: {faults:?} in {stored:?}", built_in.resource);
    }
}
