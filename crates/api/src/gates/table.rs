//! Keelson's own gates, and the capability that each one names.

use self::{Progress::*, State::*};
use super::Switch::{self, *};

#[derive(Clone, Copy)]
pub(super) enum State {
    Always,
    /// A switch, with its stage and its default.
    Optional(Switch, &'static str, bool),
    /// The capability says how the need is met instead.
    Replaced,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Built,
    Unbuilt,
}

pub(super) struct Gate {
    pub name: &'static str,
    pub state: State,
    pub progress: Progress,
    pub capability: &'static str,
}

const fn gate(progress: Progress, name: &'static str, state: State, capability: &'static str) -> Gate {
    Gate { name, state, progress, capability }
}

#[rustfmt::skip]
pub(super) const GATES: &[Gate] = &[
    // The API
    gate(Built, "APIListChunking", Always, "lists come in pages"),
    gate(Built, "APIResponseCompression", Optional(ApiResponseCompression, "BETA", true), "large responses are gzipped"),
    gate(Built, "DryRun", Always, "writes can be tried without being stored"),
    gate(Built, "TokenRequest", Always, "service account tokens expire and are bound to an object"),
    gate(Built, "TokenRequestProjection", Always, "pods get their tokens in a volume that renews them"),
    gate(Built, "AdvancedAuditing", Always, "requests are logged as an audit policy says"),
    gate(Built, "CustomResourceSubresources", Always, "custom resources have status and scale"),
    gate(Built, "CustomResourceValidation", Always, "custom resources are checked against their schema"),
    gate(Built, "ResourceQuotaScopeSelectors", Always, "a quota can cover one priority class or other scope"),
    gate(Built, "Initializers", Replaced, "use mutating admission and scheduling gates"),
    gate(Built, "ServiceProxyAllowExternalIPs", Replaced,
        "the proxy subresource reaches only pods; call a Service without a selector from inside the cluster"),
    gate(Built, "StreamingProxyRedirects", Replaced, "the node serves exec and attach streams itself"),

    // Controllers and scheduling
    gate(Built, "NodeLease", Always, "nodes send heartbeats by renewing a Lease"),
    gate(Built, "StatefulSetMinReadySeconds", Optional(StatefulSetMinReadySeconds, "BETA", true),
        "StatefulSets have spec.minReadySeconds and status.availableReplicas"),
    gate(Built, "PodPriority", Always, "important pods go first and preempt others"),
    gate(Built, "ScheduleDaemonSetPods", Always, "the scheduler places DaemonSet pods"),
    gate(Built, "TTLAfterFinished", Always, "finished Jobs expire"),
    gate(Built, "TaintBasedEvictions", Always, "a NoExecute taint evicts pods"),
    gate(Built, "TaintNodesByCondition", Always, "node conditions become taints"),
    gate(Built, "BalanceAttachedNodeVolumes", Optional(BalanceAttachedNodeVolumes, "ALPHA", false),
        "the scheduler evens out attached volumes"),
    gate(Built, "EnableEquivalenceClassCache", Optional(EquivalenceClassCache, "BETA", true),
        "the scheduler filters nodes once for identical pods"),
    gate(Built, "ResourceLimitsPriorityFunction", Optional(ResourceLimitsPriorityFunction, "ALPHA", false),
        "the scheduler prefers nodes with room for a pod's limits"),
    gate(Built, "ExperimentalCriticalPodAnnotation", Replaced,
        "use the priority class system-node-critical or system-cluster-critical"),

    // Nodes
    gate(Built, "ProcMountType", Optional(ProcMountType, "BETA", true), "containers have securityContext.procMount"),
    gate(Built, "AppArmor", Always, "containers run under AppArmor profiles"),
    gate(Built, "CPUManager", Always, "the static policy gives containers cores of their own"),
    gate(Built, "CRIContainerLogRotation", Always, "container logs are rotated"),
    gate(Built, "CustomPodDNS", Always, "pods choose their resolver settings with dnsConfig"),
    gate(Built, "DebugContainers", Always, "ephemeral containers join a running pod"),
    gate(Built, "DevicePlugins", Always, "plugins offer devices to pods"),
    gate(Built, "HugePages", Always, "pods request huge pages"),
    gate(Built, "KubeletPluginsWatcher", Always, "plugins register by creating a socket"),
    gate(Built, "LocalStorageCapacityIsolation", Always, "limits on ephemeral storage are enforced"),
    gate(Built, "PodReadinessGates", Always, "extra conditions hold back a pod's readiness"),
    gate(Built, "PodShareProcessNamespace", Always, "a pod's containers can see each other's processes"),
    gate(Built, "RotateKubeletClientCertificate", Always, "nodes renew their credentials"),
    gate(Built, "RunAsGroup", Always, "containers choose their primary group"),
    gate(Built, "RuntimeClass", Always, "pods choose a runtime handler and pay its overhead"),
    gate(Built, "SupportPodPidsLimit", Always, "a pod's number of processes is limited"),
    gate(Built, "Sysctls", Always, "pods set kernel parameters"),
    gate(Built, "CustomCPUCFSQuotaPeriod", Optional(CustomCpuCfsQuotaPeriod, "ALPHA", false),
        "the period of CPU quotas is a setting"),
    gate(Built, "QOSReserved", Optional(QosReserved, "ALPHA", false), "memory is held back from lower QoS classes"),
    gate(Built, "RotateKubeletServerCertificate", Optional(RotateKubeletServerCertificate, "BETA", true),
        "nodes renew their serving certificates"),
    gate(Built, "DynamicKubeletConfig", Replaced,
        "a node rereads its config file while it runs, and keeps the last good one"),
    gate(Built, "ExperimentalHostUserNamespaceDefaulting", Replaced, "set hostUsers: false in the pod"),
    gate(Built, "HyperVContainer", Replaced, "there are no Windows nodes; name a VM runtime in a RuntimeClass"),

    // Storage
    gate(Built, "ImageVolume", Optional(ImageVolume, "BETA", false), "pods have volumes of the type image"),
    gate(Built, "AttachVolumeLimit", Always, "a node takes no more volumes than it can attach"),
    gate(Built, "BlockVolume", Always, "containers use volumes as raw devices"),
    gate(Built, "CSIBlockVolume", Always, "CSI drivers supply raw devices"),
    gate(Built, "CSIPersistentVolume", Always, "CSI drivers supply persistent volumes"),
    gate(Built, "CSIPodInfo", Always, "CSI drivers learn which pod mounts a volume"),
    gate(Built, "CSISkipAttach", Always, "CSI drivers may do without attaching"),
    gate(Built, "ExpandInUsePersistentVolumes", Always, "volumes grow while they are mounted"),
    gate(Built, "ExpandPersistentVolumes", Always, "volumes grow with their claims"),
    gate(Built, "MountPropagation", Always, "mounts propagate to and from the host"),
    gate(Built, "PersistentLocalVolumes", Always, "a node's own disks serve as persistent volumes"),
    gate(Built, "ReadOnlyAPIDataVolumes", Always, "volumes filled from the API cannot be written"),
    gate(Built, "StorageObjectInUseProtection", Always, "claims and volumes are not deleted while in use"),
    gate(Built, "VolumeScheduling", Always, "claims bind where their pod can run"),
    gate(Built, "VolumeSnapshotDataSource", Always, "a claim starts from a snapshot or from another claim"),
    gate(Built, "VolumeSubpath", Always, "subPath mounts part of a volume"),
    gate(Built, "VolumeSubpathEnvExpansion", Always, "subPathExpr builds that part's path from variables"),
    gate(Built, "CSICRDAutoInstall", Replaced, "CSIDriver and CSINode are built-in kinds"),
    gate(Built, "GCERegionalPersistentDisk", Replaced, "give the volume a node affinity that spans zones"),
    gate(Built, "MountContainers", Replaced, "each CSI driver carries the mount tools that it needs"),

    // Networking
    gate(Built, "SCTPSupport", Always, "ports may use SCTP"),
    gate(Built, "ServiceNodeExclusion", Always, "a label keeps a node out of load balancers"),
    gate(Built, "SupportIPVSProxyMode", Replaced,
        "Services use nftables maps, whose lookups do not slow down as Services are added"),
];
