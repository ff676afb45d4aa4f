//! Fills an etcd with the present state of another store.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::layout::{self, OBJECTS, OBJECTS_END};
use super::{EtcdSettings, members::Members, messages::Operation};
use crate::memory::Memory;
use crate::{Codec, StoreError};

const AUTHOR: &str = "system:keelson:migration";
const WRITES_IN_FLIGHT: usize = 32;

/// Servers refuse the etcd until the last write, and an import that was cut short can be run again.
pub async fn import(settings: &EtcdSettings, memory: &Memory, codec: &dyn Codec) -> Result<usize, StoreError> {
    let members = Members::new(settings)?;
    let write = async |guard: u64, operations| {
        let written = members.write(layout::guarded(guard, operations)).await?;
        written.ok_or_else(|| StoreError::Unsuitable("something else is filling this etcd".into()))
    };
    let earlier = match layout::read_marker(&members, &settings.keys_fingerprint).await? {
        Some((marker, _)) if !marker.is_importing => {
            return Err(StoreError::Unsuitable("etcd holds this cluster already".into()));
        }
        found => found.map_or(0, |(_, revision)| revision),
    };
    // Revisions carry on above the old ones, so that no client takes new state for what it has seen.
    let marker =
        |is_importing| layout::put_marker(&layout::marker(&settings.keys_fingerprint, memory.revision(), is_importing));
    let begun = write(earlier, [marker(true), vec![Operation::delete(OBJECTS, OBJECTS_END)]].concat()).await?;

    let mut objects = Vec::new();
    for collection in memory.collections() {
        objects.extend(
            collection
                .in_namespace("")
                .into_iter()
                .map(|own| (layout::key_of(collection.name(), &own.meta().key()), own)),
        );
    }
    let copies = stream::iter(&objects).map(Ok).try_for_each_concurrent(WRITES_IN_FLIGHT, async |(key, object)| {
        let mut bare = object.clone_object();
        bare.meta_mut().resource_version.clear();
        let record = layout::record(codec.encode(&*bare).map_err(StoreError::Encoding)?, AUTHOR);
        write(begun, vec![Operation::put(key, &record)]).await.map(drop)
    });
    copies.await?;
    write(begun, marker(false)).await.map(|_| objects.len())
}
