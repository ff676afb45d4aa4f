//! The keys in etcd, and the marker that says whose they are.

use keelson_api::{MicroTime, ObjectKey};
use prost::Message;

use super::members::{Members, ONE_PAGE, ONE_READ};
use super::messages::{KeyValue, Marker, Operation, RangeRequest, Record, TxnRequest};
use crate::StoreError;

const FORMAT: u32 = 1;
const PAGE: u64 = 500;
const MARKER: &str = "/keelson/cluster";
/// Written with every object, so that one small read tells how far a server's memory must have come.
pub const HEAD: &str = "/keelson/head";
pub const OBJECTS: &str = "/keelson/objects/";
/// The first key after those.
pub const OBJECTS_END: &str = "/keelson/objects0";

pub fn key_of(collection: &str, key: &ObjectKey) -> String {
    format!("{OBJECTS}{collection}/{}/{}", key.namespace, key.name)
}

pub fn parse_key(key: &str) -> Result<(&str, ObjectKey), StoreError> {
    split_key(key).map(|[collection, namespace, name]| (collection, ObjectKey::new(namespace, name)))
}

pub fn split_key(key: &str) -> Result<[&str; 3], StoreError> {
    match key.strip_prefix(OBJECTS).map(|rest| rest.splitn(3, '/').collect::<Vec<_>>()).as_deref() {
        Some(&[collection, namespace, name]) => Ok([collection, namespace, name]),
        _ => Err(StoreError::Database(format!("the key {key:?} is not one of ours"))),
    }
}

pub fn record(object: Vec<u8>, author: &str) -> Record {
    Record { object: object.into(), author: author.into(), unix_micros: MicroTime::now().unix_micros() }
}

/// A linearizable read of one key, with etcd's revision at the time.
pub async fn get(members: &Members, key: &str) -> Result<(Option<KeyValue>, u64), StoreError> {
    let mut found = members.read(RangeRequest { key: key.into(), ..RangeRequest::default() }, ONE_READ).await?;
    Ok((found.kvs.pop(), found.header.map_or(0, |header| header.revision)))
}

pub async fn each_object(
    members: &Members,
    revision: u64,
    mut visit: impl FnMut(&KeyValue) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut key = OBJECTS.to_owned();
    loop {
        let page =
            members.read(RangeRequest { key, range_end: OBJECTS_END.into(), limit: PAGE, revision }, ONE_PAGE).await?;
        page.kvs.iter().try_for_each(&mut visit)?;
        match page.kvs.last().filter(|_| page.more) {
            Some(last) => key = format!("{}\0", last.key),
            None => return Ok(()),
        }
    }
}

/// The marker and its revision, if it is there. One that we could not use is an error.
pub async fn read_marker(members: &Members, keys_fingerprint: &str) -> Result<Option<(Marker, u64)>, StoreError> {
    let (Some(held), _) = get(members, MARKER).await? else { return Ok(None) };
    let refuse = |why: &str| Err(StoreError::Unsuitable(why.into()));
    match Marker::decode(held.value).ok().filter(|marker| marker.format == FORMAT) {
        None => {
            refuse("etcd holds a cluster in a format that this Keelson does not know; run the version that wrote it")
        }
        Some(marker) if marker.keys_fingerprint != keys_fingerprint => refuse(
            "etcd holds a cluster that has other keys; replace the folder `keys` in this server's data folder with \
             that of one of the cluster's servers",
        ),
        Some(marker) => Ok(Some((marker, held.mod_revision))),
    }
}

pub fn marker(keys_fingerprint: &str, revision_offset: u64, is_importing: bool) -> Marker {
    Marker { format: FORMAT, keys_fingerprint: keys_fingerprint.into(), revision_offset, is_importing }
}

/// Makes the operations only if the marker is still at `revision`.
pub fn guarded(revision: u64, operations: Vec<Operation>) -> TxnRequest {
    TxnRequest::if_at(MARKER, revision, operations)
}

pub fn put_marker(marker: &Marker) -> Vec<Operation> {
    vec![Operation::put(MARKER, marker), Operation::put(HEAD, &Record::default())]
}
