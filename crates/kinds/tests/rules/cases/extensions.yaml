object:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: boats.a.test}
  spec:
    group: a.test
    scope: Namespaced
    names: {kind: Boat, plural: boats}
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
cases:
  gets defaults: {has: {spec.names.listKind: BoatList, spec.names.singular: boat, spec.conversion.strategy: None, status.storedVersions: [v1]}}
  is named for what it defines: {create: {spec.names.plural: ships}, faults: [metadata.name Invalid]}
  keeps a version that holds objects: {update: {spec.versions.0.name: v2}, faults: ["status.storedVersions[0] Invalid"]}
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: inject}
  webhooks: [{name: inject.a.test, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://a.test/inject"}}]
cases:
  gets defaults: {has: {webhooks.0.failurePolicy: Fail, webhooks.0.reinvocationPolicy: Never}}
  is called over TLS: {create: {webhooks.0.clientConfig.url: "http://a.test"}, faults: ["webhooks[0].clientConfig.url Invalid"]}
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: small}
  spec: {matchConstraints: {resourceRules: [{operations: ["*"], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}}
cases:
  does something: {faults: [spec.validations Required, spec.auditAnnotations Required]}
---
object: {apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.a.test}, spec: {group: a.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}
cases:
  a local one is available: {row: "v1.a.test|Local|True|5m30s"}
---
object: {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: low}, spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}}
cases:
  gets defaults: {row: "low|Limited|30|64|8|50|5m30s"}
---
object: {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: gpu}, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu}}]}}}
cases:
  is told that it stays pending: {has: {spec.devices.requests.0.exactly.count: 1}, warns: [stay pending]}
  constrains only its own requests:
    create: {spec.devices.constraints: [{requests: [b], matchAttribute: a.test/model}]}
    faults: ["spec.devices.constraints[0].requests[0] Invalid"]
    warns: [stay pending]
