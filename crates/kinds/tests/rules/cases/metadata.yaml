object: {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}
cases:
  is shown: {row: "settings|1|5m30s"}
  needs a name: {create: {metadata.name: ""}, faults: [metadata.name Required]}
  a prefix may end in a dash: {create: {metadata.generateName: web-}}
  lists every fault:
    create:
      metadata: {name: Bad, generateName: _, labels: {a: "b c"}, annotations: {"a b": c}, finalizers: [mine]}
      data: {../x: z}
    faults:
      - metadata.name Invalid
      - metadata.generateName Invalid
      - metadata.labels Invalid
      - metadata.annotations Invalid
      - metadata.finalizers[0] Invalid
      - data[../x] Invalid
    warns: [give it a domain]
  has one controller:
    create:
      metadata.ownerReferences:
        - {apiVersion: v1, kind: Pod, name: a, uid: a, controller: true}
        - {apiVersion: v1, kind: Pod, name: b, controller: true}
    faults: [metadata.ownerReferences Invalid, metadata.ownerReferences.uid Invalid]
  keeps its uid: {update: {metadata.uid: other}, faults: [metadata.uid Invalid]}
  finalizers can go during deletion:
    stored: {metadata.deletionTimestamp: "2026-01-01T00:00:00Z", metadata.finalizers: [a.test/a, a.test/b]}
    update: {metadata.finalizers: [a.test/b]}
  finalizers cannot come during deletion:
    stored: {metadata.deletionTimestamp: "2026-01-01T00:00:00Z", metadata.finalizers: [a.test/a]}
    update: {metadata.finalizers: [a.test/b]}
    faults: [metadata.finalizers Forbidden]
  a stored fault is forgiven: {stored: {metadata.labels: {a: "b c"}}, update: {data.a: c}}
  a stored fault excuses no other value:
    stored: {metadata.labels: {a: "b c"}}
    update: {metadata.labels.a: "d e"}
    faults: [metadata.labels Invalid]
  a stored fault excuses no copy:
    stored: {metadata.labels: {a: "b c"}}
    update: {metadata.labels.z: "b c"}
    faults: [metadata.labels Invalid]
  a stored fault may move in its list:
    stored: {metadata.finalizers: [a.test/a, mine]}
    update: {metadata.finalizers: [mine]}
  can be frozen: {create: {immutable: true}, update: {immutable: false, data.a: c}, faults: [immutable Forbidden, data Forbidden]}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: key}, data: {a: YQ==}, stringData: {a: b}}
cases:
  text wins over data: {has: {data.a: Yg==, stringData: null, type: Opaque}, fields: {type: Opaque, data: null}}
  a type needs its keys: {create: {type: kubernetes.io/tls}, faults: ["data[tls.crt] Required", "data[tls.key] Required"]}
