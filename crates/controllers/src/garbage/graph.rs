//! Who names whom as an owner. An object that has no owners costs nothing here.

use std::collections::{BTreeSet, HashMap};
use std::{fmt, sync::Arc};

use keelson_api::meta::v1::OwnerReference;
use keelson_api::{ObjectKey, Resource, Str};

/// Where to find an object of any kind.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Item {
    pub key: ObjectKey,
    pub resource: Arc<Resource>,
}

impl fmt::Debug for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.resource, self.key)
    }
}

/// Dependents by the UID of their owner.
#[derive(Default)]
pub struct Graph(HashMap<Str, BTreeSet<Item>>);

impl Graph {
    pub fn relink(&mut self, item: &Item, before: &[OwnerReference], after: &[OwnerReference]) {
        for owner in before {
            if let Some(dependents) = self.0.get_mut(&owner.uid)
                && dependents.remove(item)
                && dependents.is_empty()
            {
                self.0.remove(&owner.uid);
            }
        }
        for owner in after {
            self.0.entry(owner.uid.clone()).or_default().insert(item.clone());
        }
    }

    pub fn dependents(&self, uid: &str) -> impl Iterator<Item = &Item> {
        self.0.get(uid).into_iter().flatten()
    }
}
