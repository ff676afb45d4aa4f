//! Tells pods when a ConfigMap, a Secret or a claim that they use has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelson_api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use keelson_api::{ObjectKey, Served, Str};
use keelson_client::Cache;
use keelson_volumes::{Reference, volume_references};

use crate::agent::Context;
use crate::config;

/// The UIDs of the pods that use each object, by namespace.
pub type Users = BTreeMap<(Str, Reference), BTreeSet<Str>>;

fn references(pod: &Pod) -> impl Iterator<Item = Reference> {
    let of_volumes = pod.spec.volumes.iter().flat_map(volume_references).chain(pod.claims().map(Reference::Claim));
    of_volumes.chain(pod.spec.all_containers().flat_map(config::env::references))
}

impl Context {
    pub(crate) fn follow_all_sources(self: &Arc<Self>) {
        self.follow::<ConfigMap>(self.caches.of(), Reference::ConfigMap);
        self.follow::<Secret>(self.caches.of(), Reference::Secret);
        self.follow::<PersistentVolumeClaim>(self.caches.of(), Reference::Claim);
    }

    /// For a node that may read only what its pods name, and so watches each object by itself.
    pub(crate) fn follow_sources_of(self: &Arc<Self>, pod: &Pod) {
        let (namespace, mut all) = (&pod.metadata.namespace, self.source_users.lock());
        for reference in references(pod) {
            let users = all.entry((namespace.clone(), reference.clone())).or_default();
            if users.insert(pod.metadata.uid.clone()) && users.len() == 1 {
                match &reference {
                    Reference::ConfigMap(name) => {
                        self.follow::<ConfigMap>(
                            self.caches.single(&ObjectKey::new(namespace, name)),
                            Reference::ConfigMap,
                        );
                    }
                    Reference::Claim(name) => {
                        self.follow::<PersistentVolumeClaim>(
                            self.caches.single(&ObjectKey::new(namespace, name)),
                            Reference::Claim,
                        );
                    }
                    Reference::Secret(name) => {
                        self.follow::<Secret>(self.caches.single(&ObjectKey::new(namespace, name)), Reference::Secret);
                    }
                }
            }
        }
    }

    pub(crate) fn forget_sources_of(&self, uid: &str) {
        self.source_users.lock().retain(|(namespace, reference), users| {
            if users.remove(uid) && users.is_empty() {
                let (resource, name) = match reference {
                    Reference::ConfigMap(name) => (ConfigMap::resource(), name),
                    Reference::Secret(name) => (Secret::resource(), name),
                    Reference::Claim(name) => (PersistentVolumeClaim::resource(), name),
                };
                self.caches.stop_single(resource, &ObjectKey::new(namespace, name));
            }
            !users.is_empty()
        });
    }

    fn follow<T: Served>(self: &Arc<Self>, cache: Cache<T>, reference_to: fn(Str) -> Reference) {
        let this = self.clone();
        cache.on_change(move |old, new| {
            let Some(meta) = new.or(old).map(|object| object.meta()) else { return };
            let reference = reference_to(meta.name.clone());
            let uses =
                |pod: &Pod| pod.metadata.namespace == meta.namespace && references(pod).any(|used| used == reference);
            this.inboxes().iter().filter(|inbox| uses(&inbox.pod())).for_each(|inbox| inbox.sources_changed());
        });
    }
}
