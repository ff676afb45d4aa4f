use keelson_api::meta::v1::TypeMeta;
use keelson_api::yaml::{self, Outline};
use keelson_api::{BuiltIn, Object, json, protobuf};

const MANIFESTS: [&str; 4] = [
    "apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: {b: c}, creationTimestamp: '2020-01-01T00:00:00Z'}\nspec:\n  containers:\n  - name: a\n    resources: {limits: {cpu: 100m}}\n    readinessProbe: {httpGet: {port: http}}\n  volumes: [{name: v, secret: {defaultMode: 0644}}]\n",
    "{apiVersion: v1, kind: Secret, data: &d {a: Yg==}, stringData: *d, immutable: yes}\n---\n# note\n",
    r#"{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"managedFields": [{"fieldsV1": {"f:a": {}}}]}, "spec": {"renewTime": "2020-01-01T00:00:00.000001Z"}}"#,
    "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec: {versions: [{schema: {openAPIV3Schema: {maximum: 1.5, default: [1], items: {type: string}, additionalProperties: true, properties: {a: {enum: [1, a]}}}}}]}",
];

fn empty(type_meta: &TypeMeta) -> Option<Box<dyn Object>> {
    BuiltIn::of_kind(&type_meta.api_version, &type_meta.kind).map(|row| (row.create)())
}

fn from_json(text: &str) -> Option<Box<dyn Object>> {
    let mut object = empty(&json::parse(text.as_bytes()).ok()?)?;
    json::read(&mut *object, text.as_bytes()).ok().map(|_| object)
}

/// What has been accepted can be stored and read again, and shown as JSON.
fn survives(object: &dyn Object, type_meta: &TypeMeta) {
    let (mut stored, mut again) = (Vec::new(), empty(type_meta).unwrap());
    protobuf::write(&mut stored, object);
    protobuf::read(&mut *again, &stored).unwrap();
    json::read(&mut *empty(type_meta).unwrap(), &json::to_vec(&*again)).unwrap();
}

pub fn protobuf(input: &[u8]) {
    let _ = (protobuf::split_list(input), protobuf::read_watch_event(input));
    if let Ok((type_meta, message)) = protobuf::open_envelope(input)
        && let Some(mut object) = empty(&type_meta)
        && protobuf::read_bounded(&mut *object, message).is_ok()
    {
        survives(&*object, &type_meta);
    }
}

pub fn protobuf_seeds() -> Vec<Vec<u8>> {
    let objects = MANIFESTS.map(|text| from_json(&yaml::to_json(text.as_bytes()).unwrap()).unwrap());
    objects.iter().map(|object| protobuf::to_envelope(object.type_meta(), &**object)).collect()
}

pub fn manifests(input: &[u8]) {
    let documents = yaml::documents(input).unwrap_or_default();
    assert!(documents.is_empty() || Outline::of_documents(input).len() == documents.len());
    let texts = documents.iter().map(String::as_str).chain(str::from_utf8(input));
    texts.filter_map(from_json).for_each(|object| survives(&*object, object.type_meta()));
}

pub fn manifest_seeds() -> Vec<Vec<u8>> {
    crate::texts(&MANIFESTS)
}
