use keelson_api::apiextensions::v1::JSONSchemaProps;
use keelson_api::apps::v1::ControllerRevision;
use keelson_api::core::v1::{ConfigMap, Pod, PodSpec, Secret};
use keelson_api::reflect::{Reflect, Slot, Struct};
use keelson_api::{IntOrString, Kind, MicroTime, Quantity, RawJson, TYPES, Time, json, protobuf, yaml};
use proptest::prelude::*;
use serde_json::json;

fn word(random: &mut fastrand::Rng) -> String {
    let length = if random.u8(..20) == 0 { 200 } else { random.usize(..6) };
    (0..length).map(|_| random.choice(['a', 'B', '"', '\\', '\n', 'é', '😀', ' ', '{']).unwrap()).collect()
}

fn fill_struct(message: &mut dyn Struct, random: &mut fastrand::Rng, depth: usize) {
    let deepest = if message.info().name.ends_with("JSONSchemaProps") { 2 } else { 6 };
    // A union's JSON shows one field, so only values that JSON can make come back equal.
    for index in (0..message.info().fields.len()).filter(|_| depth < deepest) {
        if !message.info().union && message.info().fields[index].number > 0 && random.usize(..3 + depth) < 3 {
            fill(message.field_mut(index), random, depth + 1);
        }
    }
}

fn fill(value: &mut dyn Reflect, random: &mut fastrand::Rng, depth: usize) {
    match value.slot() {
        Slot::Bool(slot) => *slot = random.bool(),
        Slot::Int32(slot) => *slot = random.i32(..),
        Slot::Int64(slot) => *slot = random.i64(..),
        Slot::Float(slot) => *slot = f64::from(random.i16(..)) / 4.0,
        Slot::Str(slot) => *slot = word(random).into(),
        Slot::Bytes(slot) => slot.0 = (0..random.usize(1..9)).map(|_| random.u8(..)).collect(),
        Slot::Time(slot) => *slot = Time::from_unix(random.i64(0..1 << 33)),
        Slot::MicroTime(slot) => *slot = MicroTime::from_unix_micros(random.i64(0..1 << 53)),
        Slot::Quantity(slot) => *slot = Quantity::from_millis(random.i64(..)),
        Slot::IntOrString(slot) if random.bool() => *slot = IntOrString::Int(random.i32(..)),
        Slot::IntOrString(slot) => *slot = IntOrString::Str(word(random).into()),
        Slot::Raw(slot) => *slot = RawJson::from(&json!({word(random): [1, word(random)]})),

        Slot::Struct(message) => fill_struct(message, random, depth),
        Slot::List(list) => (0..random.usize(1..3)).for_each(|_| fill(list.push_default(), random, depth)),
        Slot::Map(map) => {
            (0..random.usize(1..3)).for_each(|_| fill(map.push_default(word(random).into()), random, depth));
            map.settle();
        }
    }
}

#[test]
fn every_type_survives_every_encoding() {
    let mut random = fastrand::Rng::with_seed(7);
    for info in TYPES.iter().filter(|info| !info.name.contains("JSONSchemaPropsOr")).flat_map(|info| [info; 3]) {
        let mut filled = (info.create)();
        fill_struct(&mut *filled, &mut random, 0);
        // An empty union reads back as absent, so start from what JSON makes of the value.
        let mut original = (info.create)();
        assert_eq!(json::read(&mut *original, &json::to_vec(&*filled)), Ok(vec![]), "{}", info.name);
        let (text, mut wire) = (json::to_string(&*original), Vec::new());
        assert!(info.name.starts_with("apiextensions") || text == json::to_string(&*filled), "{}", info.name);
        protobuf::write(&mut wire, &*original);

        let [mut from_wire, mut from_value, mut from_yaml] = [(); 3].map(|()| (info.create)());
        protobuf::read(&mut *from_wire, &wire).unwrap();
        let from_text: serde_json::Value = serde_json::from_slice(&json::to_vec(&*original)).unwrap();
        assert_eq!(from_text, json::to_value(&*original), "{}", info.name);
        json::read_value(&mut *from_value, &json::to_value(&*original)).unwrap();
        let as_yaml = yaml::from_value(&json::to_value(&*original)).unwrap();
        json::read(&mut *from_yaml, yaml::to_json(as_yaml.as_bytes()).unwrap().as_bytes()).unwrap();
        for copy in [from_wire, from_value, from_yaml] {
            assert_eq!(json::to_string(&*copy), text, "{}", info.name);
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damaged_input_is_refused_or_reads_back(seed: u64, damage: Vec<(prop::sample::Index, u8)>) {
        let mut pod = Pod::default();
        fill_struct(&mut pod, &mut fastrand::Rng::with_seed(seed), 2);
        let (mut wire, mut text) = (Vec::new(), json::to_vec(&pod));
        protobuf::write(&mut wire, &pod);
        for (at, byte) in damage.iter().take(2) {
            *at.get_mut(&mut wire) = *byte;
            *at.get_mut(&mut text) = *byte;
        }
        let mut from_wire = Pod::default();
        let readings = [protobuf::read(&mut from_wire, &wire).map(|()| from_wire), json::parse(&text)];
        for read in readings.into_iter().flatten() {
            prop_assert!(json::parse::<Pod>(&json::to_vec(&read)).is_ok());
        }
    }
}

#[test]
fn protobuf_matches_what_kubectl_sends() {
    let sent = b"k8s\0\n\x0f\n\x02v1\x12\tConfigMap\x12\x1b\n\x11\n\x01c\x12\0\x1a\0\"\0*\x002\08\0B\0\
                 \x12\x06\n\x01k\x12\x01v\x1a\0\"\0";
    let (type_meta, message) = protobuf::open_envelope(sent).unwrap();
    let mut read = ConfigMap::default();
    protobuf::read(&mut read, message).unwrap();
    assert_eq!(type_meta, ConfigMap::own_type_meta());
    assert_eq!(json::to_value(&read), json!({"metadata": {"name": "c"}, "data": {"k": "v"}}));
    assert_eq!(protobuf::to_envelope(&type_meta, &read), sent);
}

#[test]
fn unknown_and_repeated_fields_are_remarked_on() {
    let text = br#"{"metadata": {"labels": {"a": "1", "a": "2"}}, "spec": {"nodeName": "x", "nodeName": "y",
                    "volumes": [{"name": "v", "emptyDir": {}, "Secret": 1}]}}"#;
    let mut pod = Pod::default();
    let remarks = json::read(&mut pod, text).unwrap();
    let expected = [
        r#"duplicate field "metadata.labels.a""#,
        r#"duplicate field "spec.nodeName""#,
        r#"unknown field "spec.volumes[0].Secret""#,
    ];
    assert_eq!(remarks, expected);
    assert_eq!((pod.metadata.labels.text("a"), pod.spec.node_name.as_str()), ("2", "y"));
}

#[test]
fn errors_name_the_field() {
    for (text, expected) in [
        (r#"{"spec": {"priority": 2147483648}}"#, "spec.priority: the number does not fit in 32 bits"),
        (r#"{"spec": {"containers": [{"name": 1}]}}"#, "a string for spec.containers[0].name"),
        (r#"{"spec": {"overhead": {"cpu": "lots"}}}"#, r#"spec.overhead.cpu: "lots" is not a quantity"#),
        (r#"{"status": {"startTime": "2020-01-01"}}"#, "status.startTime"),
        ("[]", "an object for the top level"),
    ] {
        let error = json::parse::<Pod>(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(json::parse::<Secret>(br#"{"data": {"k": "!"}}"#).unwrap_err().to_string().contains("base64"));
}

#[test]
fn unions_take_either_form() {
    let schema = json!({"items": [{"type": "a"}], "additionalProperties": {"items": {"type": "b"}},
                        "additionalItems": false, "dependencies": {"x": ["y"]}, "default": 1.5, "maximum": 3});
    let (mut wire, mut copy) = (Vec::new(), JSONSchemaProps::default());
    protobuf::write(&mut wire, &json::from_value::<JSONSchemaProps>(&schema).unwrap());
    protobuf::read(&mut copy, &wire).unwrap();
    assert_eq!(json::to_value(&copy), schema);
    assert!(copy.additional_properties.unwrap().allows);
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |open: &str, close: &str| format!("{}null{}", open.repeat(5000), close.repeat(5000));
    assert!(json::parse::<JSONSchemaProps>(nested(r#"{"not":"#, "}").as_bytes()).is_err());
    assert!(json::parse::<ControllerRevision>(format!(r#"{{"data":{}}}"#, nested("[", "]")).as_bytes()).is_err());
    assert!(yaml::to_json(nested("[", "]").as_bytes()).is_err());
    let mut wire = Vec::new();
    for _ in 0..5000 {
        let inner = std::mem::take(&mut wire);
        protobuf::put_message(&mut wire, 28, |out| out.extend(inner));
    }
    assert!(protobuf::read(&mut JSONSchemaProps::default(), &wire).is_err());
}

#[test]
fn a_small_message_cannot_fill_memory() {
    let text = format!(r#"{{"containers": [{}{{}}]}}"#, "{},".repeat(200_000));
    assert!(json::parse::<PodSpec>(text.as_bytes()).unwrap_err().to_string().contains("too many items"));
    assert!(protobuf::read_bounded(&mut PodSpec::default(), &b"\x12\0".repeat(200_000)).is_err());
}

#[test]
fn yaml_is_version_1_1() {
    let read = yaml::to_json(b"{mode: 0440, heater: on, no: norway, 7: '7', day: 2001-01-01, none: ~, hex: 0x1f}");
    let expected = r#"{"mode":288,"heater":true,"false":"norway","7":"7","day":"2001-01-01","none":null,"hex":31}"#;
    assert_eq!(read.unwrap(), expected);
}

#[test]
fn yaml_reads_the_same_however_it_is_saved() {
    let clean = yaml::documents(b"a: |\n  x\n  y\n---\nb: 2\n").unwrap();
    let saved = "\u{feff}# note\r\n---\r\na: |\r\n  x\r\n  y\r\n---\r\n# nothing\r\n---\r\nb: 2 # two\r\n---\r\n";
    assert_eq!(yaml::documents(saved.as_bytes()).unwrap(), clean);
    assert_eq!(clean.len(), 2);
}

#[test]
fn yaml_quotes_what_would_read_as_another_type() {
    let value = json!({"no": ["on", "y", "0644", "1e3", "~", "", "0x1f", "1_000", "<<"], "<<": "x"});
    assert_eq!(yaml::to_json(yaml::from_value(&value).unwrap().as_bytes()).unwrap(), value.to_string());
}

#[test]
fn yaml_aliases_are_bounded() {
    let mut text = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        text += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
    }
    assert!(yaml::to_json(text.as_bytes()).is_err());
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), vec!["*a"; 1000].join(","));
    assert!(yaml::to_json(wide.as_bytes()).is_err());
}
