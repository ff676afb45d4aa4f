//! The messages of CSI's Node service that we use.

use std::collections::BTreeMap;

pub const STAGE_UNSTAGE: i32 = 1;
pub const EXPAND: i32 = 3;
pub const SINGLE_NODE_MULTI_WRITER: i32 = 5;
pub const MOUNT_GROUP: i32 = 6;

type Texts = BTreeMap<String, String>;

keelson_grpc::messages! {
    Rpc { 1 kind: i32 as (int32) }
    Capability { 1 rpc: Option<Rpc> as (message, optional) }
    Capabilities { 1 capabilities: Vec<Capability> as (message, repeated) }
    Topology { 1 segments: Texts as (btree_map = "string, string") }
    NodeInfo {
        1 node_id: String as (string),
        2 max_volumes_per_node: i64 as (int64),
        3 accessible_topology: Option<Topology> as (message, optional),
    }
    Block {}
    Mount {
        1 fs_type: String as (string),
        2 mount_flags: Vec<String> as (string, repeated),
        3 volume_mount_group: String as (string),
    }
    AccessMode { 1 mode: i32 as (int32) }
    VolumeCapability {
        1 block: Option<Block> as (message, optional),
        2 mount: Option<Mount> as (message, optional),
        3 access_mode: Option<AccessMode> as (message, optional),
    }
    Stage {
        1 volume_id: String as (string),
        2 publish_context: Texts as (btree_map = "string, string"),
        3 staging_target_path: String as (string),
        4 volume_capability: Option<VolumeCapability> as (message, optional),
        5 secrets: Texts as (btree_map = "string, string"),
        6 volume_context: Texts as (btree_map = "string, string"),
    }
    Publish {
        1 volume_id: String as (string),
        2 publish_context: Texts as (btree_map = "string, string"),
        3 staging_target_path: String as (string),
        4 target_path: String as (string),
        5 volume_capability: Option<VolumeCapability> as (message, optional),
        6 readonly: bool as (bool),
        7 secrets: Texts as (btree_map = "string, string"),
        8 volume_context: Texts as (btree_map = "string, string"),
    }
    /// For unstaging and for unpublishing.
    Undo { 1 volume_id: String as (string), 2 path: String as (string) }
    CapacityRange { 1 required_bytes: i64 as (int64) }
    Expand {
        1 volume_id: String as (string),
        2 volume_path: String as (string),
        3 capacity_range: Option<CapacityRange> as (message, optional),
        4 staging_target_path: String as (string),
        5 volume_capability: Option<VolumeCapability> as (message, optional),
        6 secrets: Texts as (btree_map = "string, string"),
    }
}
