//! The schema by which a custom object is applied and its fields are owned.

use keelson_api::apiextensions::v1::JSONSchemaProps;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::reflect::Struct;
use keelson_kinds::custom::Structural;
use keelson_merge::Schema;

pub(crate) fn of_root(root: &JSONSchemaProps) -> Schema {
    object(root, true, root.keeps_unknown_fields())
}

/// As in Kubernetes, an apply may name unknown fields anywhere below a place that keeps them. Pruning follows.
fn of_value(source: &JSONSchemaProps, is_open: bool) -> Schema {
    let is_open = is_open || source.keeps_unknown_fields();
    match (source.type_.as_str(), source.item()) {
        ("boolean", _) => Schema::boolean(),
        ("integer" | "number", _) => Schema::number(),
        ("string", _) if matches!(source.format.as_str(), "" | "byte") => Schema::string(),
        ("string", _) => Schema::scalar(),
        ("object", _) => object(source, source.x_kubernetes_embedded_resource, is_open),
        ("array", Some(item)) => {
            let (items, keys) = (of_value(item, is_open), source.x_kubernetes_list_map_keys.iter());
            match source.list_type() {
                "set" => Schema::set(items),
                "map" => Schema::keyed_list(
                    items,
                    keys.map(|key| (key, item.member(key).and_then(|own| own.default_value()))),
                ),
                _ => Schema::list(items),
            }
        }
        _ => Schema::untyped(),
    }
}

fn object(source: &JSONSchemaProps, has_metadata: bool, is_open: bool) -> Schema {
    let mut fields: Vec<_> =
        source.properties.iter().map(|(name, own)| (name.as_str(), of_value(own, is_open))).collect();
    if has_metadata {
        let metadata = crate::schema::of_type(ObjectMeta::default().info());
        fields.extend([("apiVersion", Schema::string()), ("kind", Schema::string()), ("metadata", metadata)]);
    }
    let others = match (source.entry(), &source.additional_properties) {
        (Some(entry), _) => Some(of_value(entry, is_open)),
        (None, Some(stated)) => stated.allows.then(Schema::untyped),
        (None, None) => (is_open || fields.is_empty()).then(Schema::untyped),
    };
    let schema = Schema::object(fields, others);
    if source.x_kubernetes_map_type.as_deref() == Some("atomic") { schema.atomic() } else { schema }
}
