//! Why a pod is pending.

use std::{collections::HashMap, fmt, sync::Arc};

use keelson_api::{ObjectKey, Str};
use parking_lot::Mutex;

use crate::plugin::Changes;

/// The outcome of a pod's last attempt.
#[derive(Debug, Default, PartialEq)]
pub struct Diagnosis {
    /// How many nodes there were.
    pub nodes: usize,
    pub rejections: Vec<Rejection>,
    pub notes: Vec<Str>,
    pub retry_on: Changes,
    /// The node on which room is being made for the pod, or nothing.
    pub nominated: Str,
}

#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub plugin: &'static str,
    pub reason: Str,
    /// Empty if the pod was refused whatever the node.
    pub nodes: Vec<Str>,
}

impl Diagnosis {
    pub fn for_node<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Rejection> {
        let applies = move |found: &&Rejection| found.nodes.is_empty() || found.nodes.iter().any(|name| name == node);
        self.rejections.iter().filter(applies)
    }
}

/// In the form that people and tools know from Kubernetes.
impl fmt::Display for Diagnosis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "0/{} nodes are available", self.nodes)?;
        for (index, Rejection { reason, nodes, .. }) in self.rejections.iter().enumerate() {
            formatter.write_str(if index == 0 { ": " } else { ", " })?;
            if !nodes.is_empty() {
                write!(formatter, "{} ", nodes.len())?;
            }
            formatter.write_str(reason)?;
        }
        formatter.write_str(if self.nodes == 0 && self.rejections.is_empty() {
            ": none is registered."
        } else {
            "."
        })?;
        self.notes.iter().try_for_each(|note| write!(formatter, " {note}"))
    }
}

/// The diagnosis of each pod that no node would take, for whoever explains the cluster.
#[derive(Clone, Default)]
pub struct Explanations(Arc<Mutex<HashMap<ObjectKey, Entry>>>);

/// With the pod's UID.
type Entry = (Str, Arc<Diagnosis>);

impl Explanations {
    pub fn get(&self, pod: &ObjectKey, uid: &str) -> Option<Arc<Diagnosis>> {
        self.0.lock().get(pod).filter(|(held, _)| held == uid).map(|(_, diagnosis)| diagnosis.clone())
    }

    pub(crate) fn set(&self, pod: ObjectKey, uid: Str, diagnosis: Arc<Diagnosis>) {
        self.0.lock().insert(pod, (uid, diagnosis));
    }

    pub(crate) fn clear(&self, pod: &ObjectKey) {
        self.0.lock().remove(pod);
    }
}
