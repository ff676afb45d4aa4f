//! The forms and encodings of an answer.

use std::io::{BufRead, BufReader, Read};

use flate2::read::GzDecoder;
use keelson_api::core::v1::{ConfigMap, ConfigMapList};
use keelson_api::meta::v1::PartialObjectMetadataList;
use keelson_api::protobuf::{self, MEDIA_TYPE as PROTOBUF};
use keelson_api::reflect::Struct;

use super::*;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const METADATA: &str = "as=PartialObjectMetadata;v=v1;g=meta.k8s.io";
const METADATA_LIST: &str = "as=PartialObjectMetadataList;v=v1;g=meta.k8s.io";

fn sample() -> Value {
    json!({"metadata": {"name": "a"}, "data": {"k": "v"}})
}

fn first_event(response: Response) -> Value {
    serde_json::from_str(&BufReader::new(response).lines().next().unwrap().unwrap()).unwrap()
}

#[track_caller]
fn decode<T: Struct + Default>(kind: &str, envelope: &[u8]) -> Value {
    let ((type_meta, bytes), mut message) = (protobuf::open_envelope(envelope).unwrap(), T::default());
    assert_eq!(type_meta.kind, kind);
    protobuf::read(&mut message, bytes).unwrap();
    keelson_api::json::to_value(&message)
}

#[test]
fn tables_have_columns_rows_and_pages() {
    with_api(|api| {
        api.create(CONFIG_MAPS, sample());
        api.create(CONFIG_MAPS, named("b"));
        let table = |rest: &str| body(fetch(api, &format!("{CONFIG_MAPS}{rest}"), TABLE));
        let page = table("?limit=1");
        let columns = Vec::from_iter(items(&page["columnDefinitions"]).iter().map(|column| text(&column["name"])));
        assert_eq!(columns, ["Name", "Data", "Age"]);
        assert_eq!(items(&page["rows"][0]["cells"])[..2], [json!("a"), json!(1)]);
        assert_eq!(table(&format!("?continue={}", text(&page["metadata"]["continue"])))["rows"][0]["cells"][0], "b");

        for (include, kind) in [("", Some("PartialObjectMetadata")), ("Object", Some("ConfigMap")), ("None", None)] {
            assert_eq!(table(&format!("/a?includeObject={include}"))["rows"][0]["object"]["kind"].as_str(), kind);
        }
    });
}

#[test]
fn a_form_that_does_not_fit_gets_406() {
    with_api(|api| {
        let review = json!({"spec": {"resourceAttributes": {"verb": "get", "resource": "pods"}}}).to_string();
        let request = api.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let as_table = request.header("accept", TABLE).header("content-type", JSON).body(review);
        assert_eq!(as_table.send().unwrap().status(), 406);

        api.create(CONFIG_MAPS, sample());
        assert_eq!(fetch(api, CONFIG_MAPS, "text/html").status(), 406);
        assert_eq!(send(api, "POST", CONFIG_MAPS, "text/html", "<p>").status(), 415);
    });
}

#[test]
fn metadata_can_be_had_alone() {
    with_api(|api| {
        let created = api.create(CONFIG_MAPS, sample());
        let expected =
            json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": created["metadata"]});
        let read = |rest: &str, form| fetch(api, &format!("{CONFIG_MAPS}{rest}"), &format!("{JSON};{form}"));
        assert_eq!(body(read("/a", METADATA)), expected);
        assert_eq!(body(read("", METADATA_LIST))["items"], json!([expected]));
        assert_eq!(first_event(read("?watch=1", METADATA))["object"], expected);

        let bytes = fetch(api, CONFIG_MAPS, &format!("{PROTOBUF};{METADATA_LIST}")).bytes().unwrap();
        let list = decode::<PartialObjectMetadataList>("PartialObjectMetadataList", &bytes);
        assert_eq!(list["items"][0]["metadata"], created["metadata"]);
    });
}

#[test]
fn protobuf_and_yaml_carry_what_json_does() {
    with_api(|api| {
        assert_eq!(
            send(api, "POST", CONFIG_MAPS, "application/yaml", "metadata:\n  name: a\ndata: {k: v}").status(),
            201
        );
        let path = format!("{CONFIG_MAPS}/a");
        let stored = api.get(&path);
        let is_stored =
            |object: &Value| object["metadata"] == stored["metadata"] && object["data"] == json!({"k": "v"});

        let yaml = fetch(api, &path, "application/yaml").bytes().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&keelson_api::yaml::to_json(&yaml).unwrap()).unwrap(), stored);
        assert!(is_stored(&decode::<ConfigMap>("ConfigMap", &fetch(api, &path, PROTOBUF).bytes().unwrap())));
        let list = decode::<ConfigMapList>("ConfigMapList", &fetch(api, CONFIG_MAPS, PROTOBUF).bytes().unwrap());
        assert!(is_stored(&list["items"][0]));

        let mut stream = fetch(api, &format!("{CONFIG_MAPS}?watch=1"), PROTOBUF);
        assert_eq!(stream.headers()["content-type"], format!("{PROTOBUF};stream=watch"));
        let mut length = [0; 4];
        stream.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut frame).unwrap();
        let (change, envelope) = protobuf::read_watch_event(&frame).unwrap();
        assert!(change == "ADDED" && is_stored(&decode::<ConfigMap>("ConfigMap", envelope)));
    });
}

#[test]
fn large_answers_are_gzipped_unless_the_gate_is_off() {
    with_cluster("api", &[], |cluster| {
        let read = |api: &Api| api.request("GET", CONFIG_MAPS).header("accept-encoding", "gzip").send().unwrap();
        assert!(!read(&cluster.api).headers().contains_key("content-encoding"));
        for name in ["a", "b", "c"] {
            cluster.api.create(CONFIG_MAPS, json!({"metadata": {"name": name}, "data": {"k": name.repeat(100_000)}}));
        }
        let response = read(&cluster.api);
        assert_eq!(response.headers()["content-encoding"], "gzip");
        let inflated: Value = serde_json::from_reader(BufReader::new(GzDecoder::new(response))).unwrap();
        assert!(inflated["items"] == cluster.api.get(CONFIG_MAPS)["items"]);

        cluster.restart_with(&["--feature-gates=APIResponseCompression=false"]);
        assert_eq!(names(&body(read(&cluster.api))), ["a", "b", "c"]);
    });
}
