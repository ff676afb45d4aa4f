//! The rules of each kind, as cases in `cases/`. Each document there has a sound object, and cases that edit it.

mod arbitrary;

use std::collections::{BTreeMap, BTreeSet};

use keelson_api::gates::FeatureGates;
use keelson_api::user::User;
use keelson_api::{BUILT_INS, BuiltIn, Object, Time, json, yaml};
use keelson_kinds::{Context, Rules, rules_for, rules_for_body};
use serde::Deserialize;
use serde_json::Value;

/// Values by dotted path, such as `spec.containers.0.image`. `null` stands for absence.
type Values = BTreeMap<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    object: Value,
    cases: BTreeMap<String, Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    /// Edits to the object before it is created.
    create: Values,
    /// Edits to the created object that pass no rules, as if an earlier version had stored them.
    stored: Values,
    update: Option<Values>,
    subresource: String,
    /// In force for the last write.
    gates: String,
    /// Each as `field Reason`.
    faults: BTreeSet<String>,
    /// Part of each warning.
    warns: Vec<String>,
    has: Values,
    /// The cells of its row in a table, between bars.
    row: Option<String>,
    fields: BTreeMap<String, Option<String>>,
    /// What the object has in the version that is stored.
    stored_as: Values,
}

const NOW: i64 = 1_800_000_000;

fn edited(mut object: Value, edits: &Values) -> Value {
    for (path, value) in edits {
        let step = |place, key: &str| -> &mut Value {
            let place: &mut Value = place;
            match key.parse::<usize>() {
                Ok(index) => &mut place[index],
                Err(_) => &mut place[key],
            }
        };
        *path.split('.').fold(&mut object, step) = value.clone();
    }
    object
}

fn assert_has(object: &dyn Object, wanted: &Values, title: &str) {
    let object = json::to_value(object);
    for (path, value) in wanted {
        let found = object.pointer(&format!("/{}", path.replace('.', "/")));
        assert_eq!(found.unwrap_or(&Value::Null), value, "{title}: {path}");
    }
}

/// Runs the steps of a write, and gives the faults and the warnings.
fn write(
    rules: &dyn Rules,
    object: &mut dyn Object,
    old: Option<&dyn Object>,
    subresource: &str,
    gates: &str,
) -> (BTreeSet<String>, Vec<String>) {
    let (gates, user) = (FeatureGates::parse(gates).expect("the gates are known").0, User::authenticated("ada", &[]));
    let context = Context { gates: &gates, user: &user, now: Time::from_unix(NOW), is_dual_stack: false, subresource };
    rules.set_defaults(object);
    rules.prepare(object, old, &context);
    let faults = rules.validate(object, old, &context).into_iter();
    let faults = faults.map(|fault| format!("{} {}", fault.field, fault.reason.trim_start_matches("FieldValue")));
    (faults.collect(), rules.warnings(object, old, &context))
}

fn check(title: &str, base: &Value, case: &Case) {
    let text = |key: &str| base[key].as_str().unwrap_or_default();
    let built_in = BuiltIn::of_kind(text("apiVersion"), text("kind")).expect("the kind is built in");
    let rules = rules_for(&built_in.resource).expect("the kind has rules");
    let decode = |value: Value| {
        let mut object = (built_in.create)();
        assert_eq!(json::read_value(&mut *object, &value).expect(title), [""; 0], "{title}");
        object
    };
    let mut object = decode(edited(base.clone(), &case.create));
    let meta = object.meta_mut();
    meta.namespace = if built_in.resource.namespaced { "default" } else { "" }.into();
    if !text("kind").ends_with("Review") {
        (meta.uid, meta.creation_timestamp) = ("u".into(), Time::from_unix(NOW - 330));
    }
    let mut outcome = write(rules, &mut *object, None, "", if case.update.is_some() { "" } else { &case.gates });
    object = decode(edited(json::to_value(&*object), &case.stored));
    if let Some(update) = &case.update {
        assert_eq!(outcome.0, BTreeSet::new(), "{title}: on create");
        let old = object;
        object = decode(edited(json::to_value(&*old), update));
        outcome = write(rules, &mut *object, Some(&*old), &case.subresource, &case.gates);
    }

    let (faults, warnings) = outcome;
    assert_eq!(faults, case.faults, "{title}");
    let as_expected =
        warnings.len() == case.warns.len() && warnings.iter().zip(&case.warns).all(|(text, part)| text.contains(part));
    assert!(as_expected, "{title}: {warnings:?}");
    assert_has(&*object, &case.has, title);
    if let Some(row) = &case.row {
        let cells = rules.cells(&*object, Time::from_unix(NOW));
        let cells: Vec<String> =
            cells.iter().map(|cell| cell.as_str().map_or(cell.to_string(), String::from)).collect();
        assert_eq!(cells.join("|"), *row, "{title}");
    }
    for (field, value) in &case.fields {
        assert_eq!(rules.field(&*object, field).as_deref(), value.as_deref(), "{title}: {field}");
    }
    if let Some(conversion) = rules.conversion() {
        let stored = (conversion.to_stored)(&*object);
        assert_has(&*stored, &case.stored_as, title);
        assert!((conversion.from_stored)(&*stored).equals(&*object), "{title}: changed by a round trip");
    }
}

macro_rules! case_files {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            for document in yaml::documents(include_bytes!(concat!("cases/", stringify!($name), ".yaml"))).unwrap() {
                let Table { object, cases } = serde_json::from_str(&document).unwrap();
                cases.iter().for_each(|(title, case)| check(&format!("{}: {title}", object["kind"]), &object, case));
            }
        }
    )*};
}

case_files!(cluster extensions metadata networking pods storage workloads);

#[test]
fn every_built_in_resource_has_rules() {
    let without = BUILT_INS.iter().filter(|row| rules_for(&row.resource).is_none());
    assert_eq!(without.map(|row| row.resource.to_string()).collect::<Vec<_>>(), [""; 0]);
    assert!(["Binding", "Eviction", "Scale", "TokenRequest"].into_iter().all(|kind| rules_for_body(kind).is_some()));
}

#[test]
fn faults_read_as_clients_expect_and_never_quote_a_secret() {
    use keelson_api::Served;
    use keelson_api::core::v1::Secret;
    let secret = |text: &str| yaml::parse::<Secret>(&format!("metadata: {{name: s, namespace: a}}\n{text}")).unwrap();
    let old = secret("type: Opaque\nimmutable: true");
    let new = secret("type: kubernetes.io/dockercfg\nimmutable: true\ndata: {.dockercfg: aHVudGVyMg==}");
    let (gates, user) = (FeatureGates::default(), User::anonymous());
    let context =
        Context { gates: &gates, user: &user, now: Time::from_unix(NOW), is_dual_stack: false, subresource: "" };
    let faults = rules_for(Secret::resource()).unwrap().validate(&new, Some(&old), &context);
    assert_eq!(
        faults.iter().map(|fault| format!("{}: {}", fault.field, fault.message)).collect::<Vec<_>>(),
        [
            r#"data[.dockercfg]: Invalid value: "<secret contents redacted>": must be a JSON object"#,
            r#"type: Invalid value: "kubernetes.io/dockercfg": field is immutable"#,
            "data: Forbidden: field is immutable when `immutable` is set",
        ]
    );
}

#[test]
fn a_pod_gets_time_to_stop_only_while_it_runs() {
    use keelson_api::Served;
    use keelson_api::core::v1::Pod;
    let grace =
        |pod: &str, asked| rules_for(Pod::resource()).unwrap().grace_period(&yaml::parse::<Pod>(pod).unwrap(), asked);
    let running = "spec: {nodeName: a, terminationGracePeriodSeconds: 9}";
    assert_eq!([None, Some(3), Some(-5)].map(|asked| grace(running, asked)), [Some(9), Some(3), Some(1)]);
    assert_eq!(grace(&format!("{running}\nstatus: {{phase: Failed}}"), Some(3)), Some(0));
    assert_eq!(grace("spec: {terminationGracePeriodSeconds: 9}", None), Some(0));
}
