object: {apiVersion: v1, kind: Namespace, metadata: {name: team}}
cases:
  is labelled and finalized: {has: {metadata.labels: {kubernetes.io/metadata.name: team}, spec.finalizers: [kubernetes], status.phase: Active}}
  has a label for a name: {create: {metadata.name: a.b}, faults: [metadata.name Invalid]}
  an update keeps its finalizers: {update: {spec.finalizers: []}, has: {spec.finalizers: [kubernetes]}}
  finalize removes them: {subresource: finalize, update: {spec.finalizers: []}, has: {spec.finalizers: null}}
  terminates only once deleted: {subresource: status, update: {status.phase: Terminating}, faults: [status.Phase Invalid]}
---
object: {apiVersion: v1, kind: Node, metadata: {name: one}, spec: {podCIDR: 10.42.0.0/24}, status: {capacity: {cpu: 2}}}
cases:
  brings its status: {has: {status.allocatable.cpu: "2", spec.podCIDRs: [10.42.0.0/24]}}
  keeps its range: {update: {spec.podCIDR: 10.42.1.0/24}, faults: [spec.podCIDRs Forbidden]}
  has whole taints: {create: {spec.taints: [{key: a}]}, faults: ["metadata.taints[0].effect Required"]}
---
object:
  apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: web.1}
  regarding: {kind: Pod, namespace: default, name: web}
  eventTime: "2027-01-15T07:00:00.000000Z"
  type: Normal
  reason: Started
  action: Start
  note: It runs
  reportingController: a.test/node
  reportingInstance: one
cases:
  is stored as a core event:
    stored_as: {message: It runs, involvedObject.name: web, reportingComponent: a.test/node}
    fields: {regarding.name: web, involvedObject.name: null}
    row: "60m|Normal|Started|pod/web||a.test/node, one|It runs|60m|1|web.1"
  may repeat: {update: {series: {count: 2, lastObservedTime: "2027-01-15T07:30:00.000000Z"}}}
  may not be rewritten: {update: {note: It failed}, faults: [message Invalid]}
---
object: {apiVersion: v1, kind: Event, metadata: {name: "system:web.1"}, involvedObject: {kind: Pod, namespace: default, name: web}}
cases:
  is found by its subject: {fields: {involvedObject.kind: Pod}}
  lives beside its subject: {create: {involvedObject.namespace: other}, faults: [involvedObject.namespace Invalid]}
---
object: {apiVersion: v1, kind: LimitRange, metadata: {name: small}, spec: {limits: [{type: Container, max: {cpu: 2}}]}}
cases:
  defaults to its maximum: {has: {spec.limits.0.defaultRequest.cpu: "2"}}
  is in order: {create: {spec.limits.0.default.cpu: 3}, faults: ["spec.limits[0].default[cpu] Invalid", "spec.limits[0].defaultRequest[cpu] Invalid"]}
---
object: {apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {cpu: 2}}}
cases:
  limits what its scope has: {create: {spec.scopes: [BestEffort]}, faults: [spec.scopes Invalid]}
---
object: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: "team:view"}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: ada}]}
cases:
  gets its groups: {has: {subjects.0.apiGroup: rbac.authorization.k8s.io}, row: "team:view|ClusterRole/view|5m30s|ada||"}
  locates its accounts: {create: {subjects.0.kind: ServiceAccount}, faults: ["subjects[0].namespace Required"]}
  keeps its role: {update: {roleRef.name: admin}, faults: [roleRef Invalid]}
---
object: {apiVersion: authorization.k8s.io/v1, kind: SubjectAccessReview, spec: {user: ada, resourceAttributes: {verb: get}}}
cases:
  needs no name: {}
  asks one question: {create: {spec.nonResourceAttributes.path: /}, faults: [spec.nonResourceAttributes Invalid]}
---
object: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 5}
cases:
  stays below the system's: {create: {value: 2000000000}, faults: [value Forbidden]}
---
object:
  apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: ada}
  spec:
    signerName: a.test/people
    usages: [client auth]
    username: root
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIR01HNENBUUF3RERFS01BZ0dBMVVFQXd3QmVEQlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQQpCTm9XWGZSemkvZ1JDNitiQnRERTl0V0g0RmZiQkg4bDFCMjlkZUd3K1dSbjhtQXdCOFVRcllFQ1lUN1RQcmxFClFnNkpzNVFna01XTnU1eGt5dmR5VVI2Z0FEQUtCZ2dxaGtqT1BRUURBZ05JQURCRkFpQVltcTJnV2lEZUVES04KVDV4M1dOWFQ0Z2hHcFZzZEtDa2RKMnd1QmlGZlBBSWhBTXhJVHF5eUdVMStBQ2RpQmtxUjJLTmhibHFRUDhFUwpKaE9jaVZ4QkQwTEkKLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
cases:
  records who really asks: {has: {spec.username: ada}}
  holds a request: {create: {spec.request: YQ==}, faults: [spec.request Invalid]}
  approval decides it:
    subresource: approval
    update: {status.conditions: [{type: Approved, status: "True"}], status.certificate: YQ==}
    row: "ada|5m30s|a.test/people|ada|<none>|Approved"
  status does not decide it: {subresource: status, update: {status.conditions: [{type: Approved, status: "True"}]}, has: {status.conditions: null}}
