//! The parts of CRI v1 that are used. Messages that differ only in their names share one type, and so do enumerations.

use crate::Labels;

keelson_grpc::messages! {
    Nothing {}
    Id { 1 id: String as (string) }
    Signed { 1 value: i64 as (int64) }
    Unsigned { 1 value: u64 as (uint64) }
    Version { 2 runtime_name: String as (string), 3 runtime_version: String as (string) }
    Condition { 1 kind: String as (string), 2 holds: bool as (bool), 4 message: String as (string) }
    Conditions { 1 all: Vec<Condition> as (message, repeated) }
    Status {
        1 conditions: Option<Conditions> as (message, optional),
        3 runtime_handlers: Vec<Handler> as (message, repeated),
        4 features: Option<Features> as (message, optional),
    }
    Handler { 1 name: String as (string), 2 features: Option<HandlerFeatures> as (message, optional) }
    HandlerFeatures { 1 recursive_read_only_mounts: bool as (bool), 2 user_namespaces: bool as (bool) }
    Features { 1 supplemental_groups_policy: bool as (bool) }
    IdMapping { 1 host_id: u32 as (uint32), 2 container_id: u32 as (uint32), 3 length: u32 as (uint32) }
    UserNamespace {
        1 mode: i32 as (int32),
        2 uids: Vec<IdMapping> as (message, repeated),
        3 gids: Vec<IdMapping> as (message, repeated),
    }
    Namespaces {
        1 network: i32 as (int32),
        2 pid: i32 as (int32),
        3 ipc: i32 as (int32),
        4 target_id: String as (string),
        5 users: Option<UserNamespace> as (message, optional),
    }
    Profile { 1 kind: i32 as (int32), 2 localhost_ref: String as (string) }
    PageLimit { 1 page_size: String as (string), 2 limit: u64 as (uint64) }
    Resources {
        1 cpu_period: u64 as (uint64),
        2 cpu_quota: i64 as (int64),
        3 cpu_shares: u64 as (uint64),
        4 memory_limit: i64 as (int64),
        5 oom_score_adj: i64 as (int64),
        6 cpuset_cpus: String as (string),
        8 hugepage_limits: Vec<PageLimit> as (message, repeated),
        10 memory_swap_limit: i64 as (int64),
    }
    SandboxMetadata {
        1 name: String as (string),
        2 uid: String as (string),
        3 namespace: String as (string),
        4 attempt: u32 as (uint32),
    }
    Dns {
        1 servers: Vec<String> as (string, repeated),
        2 searches: Vec<String> as (string, repeated),
        3 options: Vec<String> as (string, repeated),
    }
    SandboxSecurity {
        1 namespaces: Option<Namespaces> as (message, optional),
        6 privileged: bool as (bool),
        9 seccomp: Option<Profile> as (message, optional),
    }
    LinuxSandbox {
        1 cgroup_parent: String as (string),
        2 security: Option<SandboxSecurity> as (message, optional),
        3 sysctls: Labels as (btree_map = "string, string"),
        5 resources: Option<Resources> as (message, optional),
    }
    SandboxConfig {
        1 metadata: Option<SandboxMetadata> as (message, optional),
        2 hostname: String as (string),
        3 log_directory: String as (string),
        4 dns: Option<Dns> as (message, optional),
        6 labels: Labels as (btree_map = "string, string"),
        7 annotations: Labels as (btree_map = "string, string"),
        8 linux: Option<LinuxSandbox> as (message, optional),
    }
    RunSandbox { 1 config: Option<SandboxConfig> as (message, optional), 2 runtime_handler: String as (string) }
    SandboxFilter { 3 labels: Labels as (btree_map = "string, string") }
    ListSandboxes { 1 filter: Option<SandboxFilter> as (message, optional) }
    ListedSandbox {
        1 id: String as (string),
        3 state: i32 as (int32),
        5 labels: Labels as (btree_map = "string, string"),
    }
    Sandboxes { 1 items: Vec<ListedSandbox> as (message, repeated) }
    Network { 1 ip: String as (string), 2 additional_ips: Vec<Id> as (message, repeated) }
    SandboxStatus {
        1 id: String as (string),
        3 state: i32 as (int32),
        4 created_at: i64 as (int64),
        5 network: Option<Network> as (message, optional),
        8 annotations: Labels as (btree_map = "string, string"),
    }
    SandboxAnswer { 1 status: Option<SandboxStatus> as (message, optional) }
    ContainerMetadata { 1 name: String as (string), 2 attempt: u32 as (uint32) }
    Variable { 1 name: String as (string), 2 value: String as (string) }
    Mount {
        1 container_path: String as (string),
        2 host_path: String as (string),
        3 readonly: bool as (bool),
        5 propagation: i32 as (int32),
        6 uids: Vec<IdMapping> as (message, repeated),
        7 gids: Vec<IdMapping> as (message, repeated),
        8 recursive_read_only: bool as (bool),
        9 image: Option<Id> as (message, optional),
        10 image_sub_path: String as (string),
    }
    Device { 1 container_path: String as (string), 2 host_path: String as (string), 3 permissions: String as (string) }
    Capabilities { 1 add: Vec<String> as (string, repeated), 2 drop: Vec<String> as (string, repeated) }
    ContainerSecurity {
        1 capabilities: Option<Capabilities> as (message, optional),
        2 privileged: bool as (bool),
        3 namespaces: Option<Namespaces> as (message, optional),
        5 user: Option<Signed> as (message, optional),
        6 username: String as (string),
        7 readonly_rootfs: bool as (bool),
        8 supplemental_groups: Vec<i64> as (int64, repeated),
        11 no_new_privs: bool as (bool),
        12 group: Option<Signed> as (message, optional),
        13 masked_paths: Vec<String> as (string, repeated),
        14 readonly_paths: Vec<String> as (string, repeated),
        15 seccomp: Option<Profile> as (message, optional),
        16 apparmor: Option<Profile> as (message, optional),
        17 strict_groups: bool as (bool),
    }
    LinuxContainer {
        1 resources: Option<Resources> as (message, optional),
        2 security: Option<ContainerSecurity> as (message, optional),
    }
    ContainerConfig {
        1 metadata: Option<ContainerMetadata> as (message, optional),
        2 image: Option<Id> as (message, optional),
        3 command: Vec<String> as (string, repeated),
        4 args: Vec<String> as (string, repeated),
        5 working_dir: String as (string),
        6 variables: Vec<Variable> as (message, repeated),
        7 mounts: Vec<Mount> as (message, repeated),
        8 devices: Vec<Device> as (message, repeated),
        9 labels: Labels as (btree_map = "string, string"),
        10 annotations: Labels as (btree_map = "string, string"),
        11 log_path: String as (string),
        12 stdin: bool as (bool),
        13 stdin_once: bool as (bool),
        14 tty: bool as (bool),
        15 linux: Option<LinuxContainer> as (message, optional),
    }
    CreateContainer {
        1 sandbox_id: String as (string),
        2 config: Option<ContainerConfig> as (message, optional),
        3 sandbox_config: Option<SandboxConfig> as (message, optional),
    }
    StopContainer { 1 id: String as (string), 2 timeout: u64 as (uint64) }
    UpdateContainer { 1 id: String as (string), 2 linux: Option<Resources> as (message, optional) }
    ContainerFilter { 3 sandbox_id: String as (string), 4 labels: Labels as (btree_map = "string, string") }
    ListContainers { 1 filter: Option<ContainerFilter> as (message, optional) }
    ListedContainer {
        1 id: String as (string),
        2 sandbox_id: String as (string),
        6 state: i32 as (int32),
        8 labels: Labels as (btree_map = "string, string"),
    }
    Containers { 1 items: Vec<ListedContainer> as (message, repeated) }
    ContainerStatus {
        1 id: String as (string),
        2 metadata: Option<ContainerMetadata> as (message, optional),
        3 state: i32 as (int32),
        4 created_at: i64 as (int64),
        5 started_at: i64 as (int64),
        6 finished_at: i64 as (int64),
        7 exit_code: i32 as (int32),
        8 image: Option<Id> as (message, optional),
        9 image_ref: String as (string),
        10 reason: String as (string),
        11 message: String as (string),
        12 labels: Labels as (btree_map = "string, string"),
        13 annotations: Labels as (btree_map = "string, string"),
        15 log_path: String as (string),
    }
    ContainerAnswer { 1 status: Option<ContainerStatus> as (message, optional) }
    ExecSync { 1 id: String as (string), 2 command: Vec<String> as (string, repeated), 3 timeout: u64 as (uint64) }
    Output { 1 stdout: Vec<u8> as (bytes), 2 stderr: Vec<u8> as (bytes), 3 exit_code: i32 as (int32) }
    Exec {
        1 id: String as (string),
        2 command: Vec<String> as (string, repeated),
        3 tty: bool as (bool),
        4 stdin: bool as (bool),
        5 stdout: bool as (bool),
        6 stderr: bool as (bool),
    }
    Attach {
        1 id: String as (string),
        2 stdin: bool as (bool),
        3 tty: bool as (bool),
        4 stdout: bool as (bool),
        5 stderr: bool as (bool),
    }
    CpuUsage { 2 nanos: Option<Unsigned> as (message, optional) }
    MemoryUsage {
        2 working_set: Option<Unsigned> as (message, optional),
        4 usage: Option<Unsigned> as (message, optional),
        5 rss: Option<Unsigned> as (message, optional),
    }
    DiskUsage { 2 mountpoint: Option<Id> as (message, optional), 3 used: Option<Unsigned> as (message, optional) }
    Stats {
        2 cpu: Option<CpuUsage> as (message, optional),
        3 memory: Option<MemoryUsage> as (message, optional),
        4 writable_layer: Option<DiskUsage> as (message, optional),
    }
    StatsAnswer { 1 stats: Option<Stats> as (message, optional) }
    ImageDisks { 1 disks: Vec<DiskUsage> as (message, repeated) }
    Image {
        1 id: String as (string),
        2 tags: Vec<String> as (string, repeated),
        3 digests: Vec<String> as (string, repeated),
        4 size: u64 as (uint64),
        5 uid: Option<Signed> as (message, optional),
        6 username: String as (string),
        8 pinned: bool as (bool),
    }
    Images { 1 items: Vec<Image> as (message, repeated) }
    Login { 1 username: String as (string), 2 password: String as (string), 6 registry_token: String as (string) }
    AboutImage { 1 image: Option<Id> as (message, optional), 2 login: Option<Login> as (message, optional) }
}
