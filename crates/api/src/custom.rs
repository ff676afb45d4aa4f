//! An object of a kind that a CustomResourceDefinition describes.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::meta::v1::{ObjectMeta, TypeMeta};
use crate::object::impl_object;
use crate::reflect::{FieldInfo, MergeFacts, Reflect, Shape, Struct, StructInfo, no_such_field};
use crate::{Map, RawJson};

#[derive(Clone, Default, PartialEq)]
pub struct Custom {
    pub type_meta: TypeMeta,
    pub metadata: ObjectMeta,
    /// The other top-level fields, as text. Revisions share the ones that they have in common.
    pub members: Map<RawJson>,
    pub fits: Mark,
}

/// Lets a reader note which schema it has found the object to fit. It is no part of the value, and a copy starts without.
#[derive(Default)]
pub struct Mark(AtomicU64);

impl Mark {
    pub fn is(&self, schema: u64) -> bool {
        self.0.load(Ordering::Relaxed) == schema
    }

    pub fn set(&self, schema: u64) {
        self.0.store(schema, Ordering::Relaxed);
    }
}

impl Clone for Mark {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Mark {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

const fn field(name: &'static str, shape: &'static Shape) -> FieldInfo {
    const UNSPECIFIED: &MergeFacts =
        &MergeFacts { patch_strategy: "", patch_key: "", list_type: "", list_keys: &[], map_type: "", default: None };
    FieldInfo { name, number: 0, omit_empty: false, required: false, wrapped: false, shape, merge: UNSPECIFIED }
}

impl Custom {
    /// It has no protobuf form.
    pub const INFO: &StructInfo = &INFO;
}

static INFO: StructInfo = StructInfo {
    name: "custom",
    fields: &[
        field("", &Shape::Struct(&crate::meta::v1::TypeMeta_INFO)),
        field("metadata", &Shape::Struct(&crate::meta::v1::ObjectMeta_INFO)),
        field("", &Shape::Map(&Shape::AnyJson)),
    ],
    wire_order: &[],
    atomic: false,
    union: false,
    create: || Box::<Custom>::default(),
};

impl Struct for Custom {
    fn info(&self) -> &'static StructInfo {
        &INFO
    }

    fn field(&self, index: usize) -> &dyn Reflect {
        match index {
            0 => &self.type_meta,
            1 => &self.metadata,
            2 => &self.members,
            _ => no_such_field(),
        }
    }

    fn field_mut(&mut self, index: usize) -> &mut dyn Reflect {
        match index {
            0 => &mut self.type_meta,
            1 => &mut self.metadata,
            2 => &mut self.members,
            _ => no_such_field(),
        }
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&crate::json::to_string(self))
    }
}

impl_object!(Custom);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    #[test]
    fn json_keeps_every_member() {
        let text = r#"{"spec": {"b": [1, 2.5], "a": null}, "kind": "K", "": 1, "metadata": {"name": "n", "x": 1},
            "status": 1, "status": null}"#;
        let mut object = Custom::default();
        let remarks = json::read(&mut object, text.as_bytes()).unwrap();
        assert_eq!(remarks, [r#"unknown field "metadata.x""#, r#"duplicate field "status""#]);
        let written = r#"{"kind":"K","metadata":{"name":"n"},"":1,"spec":{"b":[1,2.5],"a":null},"status":null}"#;
        assert_eq!(json::to_string(&object), written);
        assert_eq!(json::to_value_without(&object, &["spec"]).get("spec"), None);
    }
}
