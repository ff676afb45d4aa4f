object: {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: a.test/disk}
cases:
  no reclaim policy means Delete: {has: {reclaimPolicy: Delete}, row: "fast|a.test/disk|Delete|Immediate|false|5m30s"}
  an empty reclaim policy is kept: {create: {reclaimPolicy: ""}, has: {reclaimPolicy: ""}, warns: [get Retain]}
  an empty reclaim policy outlasts an update: {create: {reclaimPolicy: ""}, update: {metadata.labels.a: b}, has: {reclaimPolicy: ""}, warns: [get Retain]}
  cannot recycle: {create: {reclaimPolicy: Recycle}, faults: [reclaimPolicy NotSupported]}
  keeps its parameters: {update: {parameters.a: b}, faults: [parameters Forbidden]}
---
object: {apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /a}}}
cases:
  an empty reclaim policy means Retain: {create: {spec.persistentVolumeReclaimPolicy: ""}, has: {spec.persistentVolumeReclaimPolicy: Retain}}
  a local one names its node: {create: {spec.hostPath: null, spec.local.path: /a}, faults: [spec.nodeAffinity Required]}
  keeps its source: {update: {spec.hostPath.path: /b}, faults: [spec.persistentvolumesource Forbidden]}
---
object: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}}
cases:
  has both forms of its source: {create: {spec.dataSource: {kind: PersistentVolumeClaim, name: a}}, has: {spec.dataSourceRef.name: a}}
  is told that an attributes class keeps it pending: {create: {spec.volumeAttributesClassName: gold}, warns: [stay pending]}
  is bound once: {update: {spec.volumeName: a, spec.storageClassName: fast}}
  cannot grow unbound: {update: {spec.resources.requests.storage: 3Gi}, faults: [spec Forbidden]}
  grows once bound: {stored: {status.phase: Bound}, update: {spec.resources.requests.storage: 3Gi}}
  cannot shrink:
    stored: {status: {phase: Bound, capacity: {storage: 2Gi}}}
    update: {spec.resources.requests.storage: 1Gi}
    faults: [spec.resources.requests.storage Forbidden]
---
object: {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: a.test}}
cases:
  gets defaults: {row: "a.test|true|false|false|<unset>|false|Persistent|5m30s"}
