//! Keelson's own gates, and the capability that each one names.

use self::State::*;
use super::Switch::{self, *};

#[derive(Clone, Copy)]
pub(super) enum State {
    Always,
    /// A switch, with its stage and its default.
    Optional(Switch, &'static str, bool),
    /// The capability says how the need is met instead.
    Replaced,
}

pub(super) struct Gate {
    pub name: &'static str,
    pub state: State,
    pub capability: &'static str,
}

const fn gate(name: &'static str, state: State, capability: &'static str) -> Gate {
    Gate { name, state, capability }
}

#[rustfmt::skip]
pub(super) const GATES: &[Gate] = &[
    // The API
    gate("APIListChunking", Always, "lists come in pages"),
    gate("APIResponseCompression", Optional(ApiResponseCompression, "BETA", true), "large responses are gzipped"),
    gate("DryRun", Always, "writes can be tried without being stored"),
    gate("TokenRequest", Always, "service account tokens expire and are bound to an object"),
    gate("TokenRequestProjection", Always, "pods get their tokens in a volume that renews them"),
    gate("AdvancedAuditing", Always, "requests are logged as an audit policy says"),
    gate("CustomResourceSubresources", Always, "custom resources have status and scale"),
    gate("CustomResourceValidation", Always, "custom resources are checked against their schema"),
    gate("ResourceQuotaScopeSelectors", Always, "a quota can cover one priority class or other scope"),
    gate("Initializers", Replaced, "use mutating admission and scheduling gates"),
    gate("ServiceProxyAllowExternalIPs", Replaced,
        "the proxy subresource reaches only pods; call a Service without a selector from inside the cluster"),
    gate("StreamingProxyRedirects", Replaced, "the node serves exec and attach streams itself"),

    // Controllers and scheduling
    gate("NodeLease", Always, "nodes send heartbeats by renewing a Lease"),
    gate("StatefulSetMinReadySeconds", Optional(StatefulSetMinReadySeconds, "BETA", true),
        "StatefulSets have spec.minReadySeconds and status.availableReplicas"),
    gate("PodPriority", Always, "important pods go first and preempt others"),
    gate("ScheduleDaemonSetPods", Always, "the scheduler places DaemonSet pods"),
    gate("TTLAfterFinished", Always, "finished Jobs expire"),
    gate("TaintBasedEvictions", Always, "a NoExecute taint evicts pods"),
    gate("TaintNodesByCondition", Always, "node conditions become taints"),
    gate("BalanceAttachedNodeVolumes", Optional(BalanceAttachedNodeVolumes, "ALPHA", false),
        "the scheduler evens out attached volumes"),
    gate("EnableEquivalenceClassCache", Optional(EquivalenceClassCache, "BETA", true),
        "the scheduler filters nodes once for identical pods"),
    gate("ResourceLimitsPriorityFunction", Optional(ResourceLimitsPriorityFunction, "ALPHA", false),
        "the scheduler prefers nodes with room for a pod's limits"),
    gate("ExperimentalCriticalPodAnnotation", Replaced,
        "use the priority class system-node-critical or system-cluster-critical"),

    // Nodes
    gate("ProcMountType", Optional(ProcMountType, "BETA", true), "containers have securityContext.procMount"),
    gate("AppArmor", Always, "containers run under AppArmor profiles"),
    gate("CPUManager", Always, "the static policy gives containers cores of their own"),
    gate("CRIContainerLogRotation", Always, "container logs are rotated"),
    gate("CustomPodDNS", Always, "pods choose their resolver settings with dnsConfig"),
    gate("DebugContainers", Always, "ephemeral containers join a running pod"),
    gate("DevicePlugins", Always, "plugins offer devices to pods"),
    gate("HugePages", Always, "pods request huge pages"),
    gate("KubeletPluginsWatcher", Always, "plugins register by creating a socket"),
    gate("LocalStorageCapacityIsolation", Always, "limits on ephemeral storage are enforced"),
    gate("PodReadinessGates", Always, "extra conditions hold back a pod's readiness"),
    gate("PodShareProcessNamespace", Always, "a pod's containers can see each other's processes"),
    gate("RotateKubeletClientCertificate", Always, "nodes renew their credentials"),
    gate("RunAsGroup", Always, "containers choose their primary group"),
    gate("RuntimeClass", Always, "pods choose a runtime handler and pay its overhead"),
    gate("SupportPodPidsLimit", Always, "a pod's number of processes is limited"),
    gate("Sysctls", Always, "pods set kernel parameters"),
    gate("CustomCPUCFSQuotaPeriod", Optional(CustomCpuCfsQuotaPeriod, "ALPHA", false),
        "the period of CPU quotas is a setting"),
    gate("QOSReserved", Optional(QosReserved, "ALPHA", false), "memory is held back from lower QoS classes"),
    gate("RotateKubeletServerCertificate", Optional(RotateKubeletServerCertificate, "BETA", true),
        "nodes renew their serving certificates"),
    gate("DynamicKubeletConfig", Replaced,
        "a node rereads its config file while it runs, and keeps the last good one"),
    gate("ExperimentalHostUserNamespaceDefaulting", Replaced, "set hostUsers: false in the pod"),
    gate("HyperVContainer", Replaced, "there are no Windows nodes; name a VM runtime in a RuntimeClass"),

    // Storage
    gate("ImageVolume", Optional(ImageVolume, "BETA", false), "pods have volumes of the type image"),
    gate("AttachVolumeLimit", Always, "a node takes no more volumes than it can attach"),
    gate("BlockVolume", Always, "containers use volumes as raw devices"),
    gate("CSIBlockVolume", Always, "CSI drivers supply raw devices"),
    gate("CSIPersistentVolume", Always, "CSI drivers supply persistent volumes"),
    gate("CSIPodInfo", Always, "CSI drivers learn which pod mounts a volume"),
    gate("CSISkipAttach", Always, "CSI drivers may do without attaching"),
    gate("ExpandInUsePersistentVolumes", Always, "volumes grow while they are mounted"),
    gate("ExpandPersistentVolumes", Always, "volumes grow with their claims"),
    gate("MountPropagation", Always, "mounts propagate to and from the host"),
    gate("PersistentLocalVolumes", Always, "a node's own disks serve as persistent volumes"),
    gate("ReadOnlyAPIDataVolumes", Always, "volumes filled from the API cannot be written"),
    gate("StorageObjectInUseProtection", Always, "claims and volumes are not deleted while in use"),
    gate("VolumeScheduling", Always, "claims bind where their pod can run"),
    gate("VolumeSnapshotDataSource", Always, "a claim starts from a snapshot or from another claim"),
    gate("VolumeSubpath", Always, "subPath mounts part of a volume"),
    gate("VolumeSubpathEnvExpansion", Always, "subPathExpr builds that part's path from variables"),
    gate("CSICRDAutoInstall", Replaced, "CSIDriver and CSINode are built-in kinds"),
    gate("GCERegionalPersistentDisk", Replaced, "give the volume a node affinity that spans zones"),
    gate("MountContainers", Replaced, "each CSI driver carries the mount tools that it needs"),

    // Networking
    gate("SCTPSupport", Always, "ports may use SCTP"),
    gate("ServiceNodeExclusion", Always, "a label keeps a node out of load balancers"),
    gate("SupportIPVSProxyMode", Replaced,
        "Services use nftables maps, whose lookups do not slow down as Services are added"),
];
