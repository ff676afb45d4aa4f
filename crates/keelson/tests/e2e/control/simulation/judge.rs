//! Sees every change of every pod, in the store's order, and holds each state against the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelson_api::Str;
use keelson_api::core::v1::Pod;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    /// Pods that have neither ended nor begun to.
    pub most_active: usize,
    pub least_ready: usize,
    pub one_image_at_a_time: bool,
}

#[derive(Default)]
pub struct Judge {
    /// By app.
    pub bounds: BTreeMap<String, Bounds>,
    /// By UID. A pod that was removed before its node had stopped it stays, since it might still run.
    pods: BTreeMap<Str, Arc<Pod>>,
    /// By app: the pods that have succeeded, and those that have failed.
    pub endings: BTreeMap<String, [usize; 2]>,
    pub breaches: Vec<String>,
    pub history: Vec<String>,
}

fn app(pod: &Pod) -> &str {
    pod.metadata.labels.text("app")
}

fn image(pod: &Pod) -> &str {
    &pod.spec.containers[0].image
}

impl Judge {
    pub fn observe(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let Some(pod) = new.or(old) else { return };
        let (meta, node) = (&pod.metadata, &pod.spec.node_name);
        let fate = if new.is_none() {
            "gone"
        } else if meta.is_deleting() {
            "terminating"
        } else {
            ""
        };
        self.history.push(format!(
            "{} {} {} @{node} {} {fate}",
            meta.resource_version,
            meta.name,
            image(pod),
            pod.status.phase
        ));
        let was_live = self.pods.insert(meta.uid.clone(), pod.clone()).is_some();
        if pod.is_finished() || (new.is_none() && node.is_empty()) {
            self.pods.remove(&meta.uid);
        }
        if pod.is_finished() && was_live {
            self.endings.entry(app(pod).into()).or_default()[usize::from(pod.status.phase == "Failed")] += 1;
        }
        if let Some(breach) = self.breach(app(pod)) {
            self.breaches.push(format!("at {}, {} {breach}", meta.resource_version, app(pod)));
        }
    }

    fn of(&self, wanted: &str) -> impl Iterator<Item = &Pod> + Clone {
        self.pods.values().map(|pod| &**pod).filter(move |pod| app(pod) == wanted)
    }

    fn breach(&self, app: &str) -> Option<String> {
        let (bounds, pods) = (self.bounds[app], self.of(app));
        let active = pods.clone().filter(|pod| pod.is_active());
        let (active, ready) = (active.clone().count(), active.filter(|pod| pod.is_ready()).count());
        let mut ordinals = BTreeSet::new();
        let mut indexes = pods.clone().filter_map(|pod| {
            let labels = &pod.metadata.labels;
            labels.get("apps.kubernetes.io/pod-index").or(labels.get("batch.kubernetes.io/job-completion-index"))
        });
        if active > bounds.most_active || ready < bounds.least_ready {
            Some(format!("has {active} pods, {ready} of them ready, outside {bounds:?}"))
        } else if let Some(ordinal) = indexes.find(|ordinal| !ordinals.insert(*ordinal)) {
            Some(format!("has two pods numbered {ordinal}"))
        } else {
            let images: BTreeSet<&str> = pods.map(image).collect();
            (bounds.one_image_at_a_time && images.len() > 1).then(|| format!("runs {images:?} together"))
        }
    }

    /// Whether the app has these pods, all ready, and no others.
    pub fn shows(&self, app: &str, replicas: usize, wanted: &str) -> bool {
        self.of(app).count() == replicas
            && self.of(app).all(|pod| pod.is_active() && pod.is_ready() && image(pod) == wanted)
    }
}
