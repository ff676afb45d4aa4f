//! A read-only view of a cluster's objects, for the decisions that depend on them.

use std::sync::Arc;

use crate::{BuiltIn, DecodeError, ObjectKey, Resource, Served, Shared, json, yaml};

pub trait Cluster: Sync {
    fn object(&self, resource: &Resource, key: &ObjectKey) -> Option<Shared>;

    /// An empty namespace means all of them.
    fn objects(&self, resource: &Resource, namespace: &str) -> Vec<Shared>;
}

impl dyn Cluster + '_ {
    pub fn get<T: Served>(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.object(T::resource(), &ObjectKey::new(namespace, name))?.downcast_arc()
    }

    pub fn list<T: Served>(&self, namespace: &str) -> impl Iterator<Item = Arc<T>> + use<T> {
        self.objects(T::resource(), namespace).into_iter().filter_map(|object| object.downcast_arc())
    }
}

/// A fixed set of objects, for trying decisions out.
#[derive(Default)]
pub struct Snapshot(pub Vec<(&'static Resource, Shared)>);

impl Snapshot {
    /// Reads one object from each line of YAML. It needs a `kind`, and no `apiVersion`.
    pub fn parse(lines: &str) -> Result<Self, DecodeError> {
        let object = |line: &str| {
            let value: serde_json::Value = serde_json::from_str(&yaml::to_json(line.as_bytes())?)?;
            let built_in = BuiltIn::known().find(|row| value["kind"] == *row.resource.kind);
            let built_in = built_in.ok_or_else(|| DecodeError::new(format_args!("unknown kind in {line}")))?;
            let mut object = (built_in.create)();
            match json::read_value(&mut *object, &value)?.first() {
                Some(remark) => Err(DecodeError::new(format_args!("{remark} in {line}"))),
                None => Ok((&built_in.resource, object.into())),
            }
        };
        lines.lines().map(str::trim).filter(|line| !line.is_empty()).map(object).collect::<Result<_, _>>().map(Self)
    }
}

impl Cluster for Snapshot {
    fn object(&self, resource: &Resource, key: &ObjectKey) -> Option<Shared> {
        self.objects(resource, "").into_iter().find(|object| object.meta().key() == *key)
    }

    fn objects(&self, resource: &Resource, namespace: &str) -> Vec<Shared> {
        let is_there = |object: &Shared| namespace.is_empty() || object.meta().namespace == namespace;
        self.0.iter().filter(|row| row.0 == resource && is_there(&row.1)).map(|row| row.1.clone()).collect()
    }
}
