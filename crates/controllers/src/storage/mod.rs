//! Claims and persistent volumes: pairing them, making them, and letting nodes have them.

pub mod attachment;
pub mod binding;
pub mod ephemeral;
pub mod local;
#[cfg(test)]
mod tests;

use keelson_api::ObjectKey;
use keelson_api::core::v1::PersistentVolume;

fn cluster_key(name: &str) -> ObjectKey {
    ObjectKey::new("", name)
}

fn claim_key(volume: &PersistentVolume) -> Option<ObjectKey> {
    volume.spec.claim_ref.as_ref().map(|claim| ObjectKey::new(&claim.namespace, &claim.name))
}
