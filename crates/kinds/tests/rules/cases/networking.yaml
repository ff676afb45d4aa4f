object: {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {a: b}, ports: [{port: 80}]}}
cases:
  gets defaults:
    create: {spec.clusterIP: 10.43.0.9}
    has: {spec.clusterIPs: [10.43.0.9], spec.ipFamilies: [IPv4], spec.ipFamilyPolicy: SingleStack, spec.ports.0.targetPort: 80}
    row: "web|ClusterIP|10.43.0.9|<none>|80/TCP|5m30s|a=b"
  a manual one has both families: {create: {spec.clusterIP: None, spec.selector: null}, has: {spec.ipFamilies: [IPv4, IPv6]}}
  has no IPv6: {create: {spec.ipFamilyPolicy: RequireDualStack}, faults: [spec.ipFamilyPolicy Invalid]}
  tells its ports apart:
    create: {spec.ports: [{port: 80}, {name: b, port: 80}]}
    faults: ["spec.ports[0].name Required", "spec.ports[1] Duplicate"]
  keeps what was allocated:
    create: {spec.type: NodePort, spec.clusterIP: 10.43.0.9, spec.ports.0.nodePort: 30001}
    update: {spec: {type: NodePort, ports: [{port: 81}]}}
    has: {spec.clusterIPs: [10.43.0.9], spec.ports.0.nodePort: 30001}
  drops what its new type lacks:
    create: {spec.type: LoadBalancer, spec.clusterIP: 10.43.0.9, spec.ports.0.nodePort: 30001}
    update: {spec.type: ExternalName, spec.externalName: a.test}
    has: {spec.clusterIP: null, spec.ipFamilies: null, spec.ports.0.nodePort: null, spec.externalTrafficPolicy: null}
  keeps its address: {create: {spec.clusterIP: 10.43.0.9}, update: {spec.clusterIP: 10.43.0.8}, faults: ["spec.clusterIPs[0] Invalid"]}
---
object: {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web}, addressType: IPv4, endpoints: [{addresses: [10.0.0.1]}], ports: [{port: 80}]}
cases:
  is shown: {row: "web|IPv4|80|10.0.0.1|5m30s", has: {ports.0: {name: "", port: 80, protocol: TCP}}}
  sends nothing to a node's own addresses: {create: {endpoints.0.addresses: [127.0.0.1]}, faults: ["endpoints[0].addresses[0] Invalid"]}
---
object:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: web}
  spec: {rules: [{host: "*.a.test", http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}
cases:
  is shown: {row: "web|<none>|*.a.test||80|5m30s"}
  has plain hosts and paths:
    create: {spec.rules.0.host: 10.0.0.1, spec.rules.0.http.paths.0.path: /a/../b}
    faults: ["spec.rules[0].host Invalid", "spec.rules[0].http.paths[0].path Invalid"]
---
object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web}, spec: {egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}}
cases:
  infers its types: {has: {spec.policyTypes: [Ingress, Egress]}}
  excepts only parts: {create: {spec.egress.0.to.0.ipBlock.except: [10.1.0.0/16, 11.0.0.0/16]}, faults: ["spec.egress[0].to[0].ipBlock.except[1] Invalid"]}
---
object: {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [10.9.0.0/24]}}
cases:
  may gain a family: {update: {spec.cidrs: [10.9.0.0/24, "fd00::/112"]}}
  may not move: {update: {spec.cidrs: [10.8.0.0/24]}, faults: ["spec.cidrs[0] Invalid"]}
