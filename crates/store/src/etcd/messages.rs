//! The parts of etcd's v3 API that we use, and what we keep in it.

use bytes::Bytes;

pub const RANGE: &str = "/etcdserverpb.KV/Range";
pub const TXN: &str = "/etcdserverpb.KV/Txn";
pub const COMPACT: &str = "/etcdserverpb.KV/Compact";
pub const WATCH: &str = "/etcdserverpb.Watch/Watch";

const TARGET_MOD_REVISION: i32 = 2;
pub const EVENT_DELETE: i32 = 1;

keelson_grpc::messages! {
    Header { 3 revision: u64 as (uint64) }
    KeyValue {
        1 key: String as (string),
        3 mod_revision: u64 as (uint64),
        4 version: u64 as (uint64),
        5 value: Bytes as (bytes = "bytes"),
    }
    RangeRequest {
        1 key: String as (string),
        2 range_end: String as (string),
        3 limit: u64 as (uint64),
        4 revision: u64 as (uint64),
    }
    RangeResponse {
        1 header: Option<Header> as (message, optional),
        2 kvs: Vec<KeyValue> as (message, repeated),
        3 more: bool as (bool),
    }
    PutRequest { 1 key: String as (string), 2 value: Vec<u8> as (bytes = "vec") }
    DeleteRequest { 1 key: String as (string), 2 range_end: String as (string) }
    /// One of its fields.
    Operation {
        2 put: Option<PutRequest> as (message, optional),
        3 delete: Option<DeleteRequest> as (message, optional),
    }
    Compare {
        2 target: i32 as (int32),
        3 key: String as (string),
        6 mod_revision: Option<u64> as (uint64, optional),
    }
    TxnRequest { 1 compare: Vec<Compare> as (message, repeated), 2 success: Vec<Operation> as (message, repeated) }
    TxnResponse { 1 header: Option<Header> as (message, optional), 2 succeeded: bool as (bool) }
    CompactRequest { 1 revision: u64 as (uint64) }
    WatchCreate {
        1 key: String as (string),
        2 range_end: String as (string),
        3 start_revision: u64 as (uint64),
        6 prev_kv: bool as (bool),
        8 fragment: bool as (bool),
    }
    WatchRequest { 1 create: Option<WatchCreate> as (message, optional) }
    Event {
        1 kind: i32 as (int32),
        2 kv: Option<KeyValue> as (message, optional),
        3 prev_kv: Option<KeyValue> as (message, optional),
    }
    WatchResponse {
        4 canceled: bool as (bool),
        5 compact_revision: u64 as (uint64),
        6 cancel_reason: String as (string),
        11 events: Vec<Event> as (message, repeated),
    }

    /// The value of an object's key.
    Record {
        1 object: Bytes as (bytes = "bytes"),
        2 author: String as (string),
        3 unix_micros: i64 as (int64),
    }
    /// Says whose the keys are.
    Marker {
        1 format: u32 as (uint32),
        2 keys_fingerprint: String as (string),
        3 revision_offset: u64 as (uint64),
        4 is_importing: bool as (bool),
    }
}

impl Operation {
    pub fn put(key: &str, value: &impl prost::Message) -> Self {
        Self { put: Some(PutRequest { key: key.into(), value: value.encode_to_vec() }), delete: None }
    }

    /// `range_end` is empty for the one key.
    pub fn delete(key: &str, range_end: &str) -> Self {
        Self { put: None, delete: Some(DeleteRequest { key: key.into(), range_end: range_end.into() }) }
    }
}

impl TxnRequest {
    /// A key that does not exist is at revision zero.
    pub fn if_at(key: &str, revision: u64, success: Vec<Operation>) -> Self {
        Self {
            compare: vec![Compare { target: TARGET_MOD_REVISION, key: key.into(), mod_revision: Some(revision) }],
            success,
        }
    }
}
