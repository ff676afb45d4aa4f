//! The parts of the device plugin API v1beta1 and of plugin registration v1 that are used.

use keelson_runtime::Labels;

keelson_grpc::messages! {
    Nothing {}
    Registration { 1 version: String as (string), 2 endpoint: String as (string), 3 resource_name: String as (string) }
    Options { 1 pre_start_required: bool as (bool) }
    Device { 1 id: String as (string), 2 health: String as (string) }
    Devices { 1 devices: Vec<Device> as (message, repeated) }
    Ids { 1 ids: Vec<String> as (string, repeated) }
    Allocate { 1 containers: Vec<Ids> as (message, repeated) }
    Mount { 1 container_path: String as (string), 2 host_path: String as (string), 3 read_only: bool as (bool) }
    DeviceFile {
        1 container_path: String as (string),
        2 host_path: String as (string),
        3 permissions: String as (string),
    }
    Equipment {
        1 variables: Labels as (btree_map = "string, string"),
        2 mounts: Vec<Mount> as (message, repeated),
        3 devices: Vec<DeviceFile> as (message, repeated),
        4 annotations: Labels as (btree_map = "string, string"),
        5 cdi_devices: Vec<Nothing> as (message, repeated),
    }
    Allocated { 1 containers: Vec<Equipment> as (message, repeated) }
    PluginInfo {
        1 kind: String as (string),
        2 name: String as (string),
        3 endpoint: String as (string),
        4 versions: Vec<String> as (string, repeated),
    }
    Outcome { 1 is_registered: bool as (bool), 2 error: String as (string) }
}
