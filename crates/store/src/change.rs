//! Writes, and the changes that they become.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keelson_api::{MicroTime, Object, ObjectKey, Shared, Str, format_str};

use crate::Collection;

/// A position in the one order of all writes. Objects show it as their resource version.
pub type Revision = u64;

pub struct Write {
    pub collection: Arc<Collection>,
    pub key: ObjectKey,
    /// The revision that the object must be at, or `None` if it must not exist.
    pub expected: Option<Revision>,
    pub mutation: Mutation,
    pub author: Str,
}

pub enum Mutation {
    Put(Box<dyn Object>),
    /// Replaces an object without waiting for the disk. A restart may lose it.
    Renew(Box<dyn Object>),
    Delete,
}

pub struct Change {
    pub revision: Revision,
    pub key: ObjectKey,
    pub old: Option<Shared>,
    pub new: Option<Shared>,
    departed: OnceLock<Option<Shared>>,
    renderings: [OnceLock<Bytes>; 2],
}

/// A change with who made it, and when.
pub struct Entry {
    pub collection: Str,
    pub author: Str,
    pub time: MicroTime,
    pub change: Change,
}

/// A stretch of the one order of all writes.
pub struct Journal {
    pub entries: Vec<Entry>,
    /// Where the next stretch begins.
    pub reached: Revision,
}

impl Change {
    pub(crate) fn new(revision: Revision, key: ObjectKey, old: Option<Shared>, new: Option<Shared>) -> Self {
        Self { revision, key, old, new, departed: OnceLock::new(), renderings: Default::default() }
    }

    /// The old object at this revision: what a watcher is told when the object leaves its view.
    pub fn departed(&self) -> Option<&Shared> {
        let restamp = || self.old.as_ref().map(|old| stamped(old.clone_object(), self.revision));
        self.departed.get_or_init(restamp).as_ref()
    }

    /// Bytes that all watchers of one wire format share. There is room for two formats.
    pub fn rendered(&self, format: usize, render: impl FnOnce() -> Bytes) -> Bytes {
        self.renderings[format].get_or_init(render).clone()
    }
}

pub(crate) fn stamped(mut object: Box<dyn Object>, revision: Revision) -> Shared {
    object.meta_mut().resource_version = format_str!("{revision}");
    object.into()
}
