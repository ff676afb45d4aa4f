object:
  apiVersion: v1
  kind: Pod
  metadata: {name: web, labels: {app: web}}
  spec:
    volumes: [{name: data}]
    containers: [{name: app, image: "nginx:1", volumeMounts: [{name: data, mountPath: /data}]}]
cases:
  gets defaults:
    create: {spec.containers.0.resources.limits.cpu: 100u, spec.serviceAccount: old, status.phase: Running}
    has:
      metadata.generation: 1
      spec.containers.0.imagePullPolicy: IfNotPresent
      spec.containers.0.resources.requests.cpu: 1m
      spec.serviceAccountName: old
      spec.volumes.0.emptyDir: {}
      status: {phase: Pending, qosClass: Burstable}
    fields: {status.phase: Pending, spec.hostNetwork: "false", spec.priority: null}
  pulls an untagged image each time:
    create: {spec.containers.0.image: "localhost:5000/app"}
    has: {spec.containers.0.imagePullPolicy: Always}
  needs a container: {create: {spec.containers: []}, faults: [spec.containers Required]}
  lists a container's faults:
    create:
      spec.containers.0:
        name: App
        ports: [{name: a--b, containerPort: 70000}]
        env: [{name: A=B, valueFrom: {fieldRef: {fieldPath: status.phase}}}]
        resources: {requests: {cpu: 2, a.test/gpu: 1}, limits: {cpu: 1}}
        livenessProbe: {exec: {command: [a]}, tcpSocket: {port: 1}, successThreshold: 2}
    faults:
      - spec.containers[0].name Invalid
      - spec.containers[0].image Required
      - spec.containers[0].ports[0].name Invalid
      - spec.containers[0].ports[0].containerPort Invalid
      - spec.containers[0].env[0].name Invalid
      - spec.containers[0].env[0].valueFrom.fieldRef.fieldPath NotSupported
      - spec.containers[0].resources.requests Invalid
      - spec.containers[0].resources.limits Required
      - spec.containers[0].livenessProbe.tcpSocket Forbidden
      - spec.containers[0].livenessProbe.successThreshold Invalid
  cannot mount a faulty volume:
    create: {spec.volumes.0.hostPath.path: /a/../b}
    faults: ["spec.volumes[0].hostPath.path Invalid", "spec.containers[0].volumeMounts[0].name NotFound"]
  stays within its volume:
    create: {spec.containers.0.volumeMounts.0.subPath: ../up}
    faults: ["spec.containers[0].volumeMounts.subPath Invalid"]
  mounts without propagation: {create: {spec.containers.0.volumeMounts.0.mountPropagation: None}}
  mounts propagate from the host: {create: {spec.containers.0.volumeMounts.0.mountPropagation: HostToContainer}}
  mounts propagate to the host with privilege:
    create: {spec.containers.0.volumeMounts.0.mountPropagation: Bidirectional, spec.containers.0.securityContext.privileged: true}
  mounts do not propagate to the host without privilege:
    create: {spec.containers.0.volumeMounts.0.mountPropagation: Bidirectional}
    faults: ["spec.containers[0].volumeMounts.mountPropagation Forbidden"]
  mounts know no other propagation:
    create: {spec.containers.0.volumeMounts.0.mountPropagation: private}
    faults: ["spec.containers[0].volumeMounts.mountPropagation NotSupported"]
  only a sidecar has probes:
    create:
      spec.initContainers:
        - {name: side, image: a, restartPolicy: Always, startupProbe: {grpc: {port: 1}}}
        - {name: app, image: a, startupProbe: {grpc: {port: 1}}}
    faults: ["spec.initContainers[1].startupProbe Forbidden", "spec.initContainers[1].name Duplicate"]
  leaves the host's network alone:
    create: {spec.hostNetwork: true, spec.securityContext.sysctls: [{name: net/core/somaxconn, value: "1"}]}
    faults: ["spec.securityContext.sysctls[0].name Invalid"]
  takes label keys into its selectors:
    create: {spec.topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [app]}]}
    has: {spec.topologySpreadConstraints.0.labelSelector.matchExpressions: [{key: app, operator: In, values: [web]}]}
  takes AppArmor annotations into its fields:
    create: {metadata.annotations: {container.apparmor.security.beta.kubernetes.io/app: localhost/strict}}
    has: {spec.containers.0.securityContext.appArmorProfile: {type: Localhost, localhostProfile: strict}}
    warns: [deprecated]
  is told that device claims stay pending:
    create: {spec.resourceClaims: [{name: gpu, resourceClaimName: gpu}]}
    warns: [stay pending]

  loses an image volume while the gate is off:
    create: {spec.volumes.0.image.reference: a, spec.containers.0.volumeMounts: []}
    faults: ["spec.volumes[0] Required"]
  has an image volume while the gate is on:
    gates: ImageVolume=true
    create: {spec.volumes.0.image.reference: a}
    has: {spec.volumes.0.image.pullPolicy: Always}
  loses procMount while the gate is off:
    gates: ProcMountType=false
    create: {spec.containers.0.securityContext.procMount: Unmasked, spec.hostnameOverride: a}
    has: {spec.containers.0.securityContext.procMount: Default, spec.hostnameOverride: null}
  keeps procMount that it already uses:
    gates: ProcMountType=false
    create: {spec.containers.0.securityContext.procMount: Unmasked, spec.hostUsers: false}
    update: {metadata.labels.a: b}
    has: {spec.containers.0.securityContext.procMount: Unmasked}

  may change its image: {update: {spec.containers.0.image: other, status.phase: Failed}, has: {metadata.generation: 2, status.phase: Pending}}
  may not change its command: {update: {spec.containers.0.command: [sh]}, faults: [spec Forbidden]}
  may not extend its deadline: {create: {spec.activeDeadlineSeconds: 5}, update: {spec.activeDeadlineSeconds: 6}, faults: [spec.activeDeadlineSeconds Invalid]}
  may narrow its nodes while gated: {create: {spec.schedulingGates: [{name: a}]}, update: {spec.nodeSelector.a: b, spec.schedulingGates: []}}
  may not narrow its nodes later: {update: {spec.nodeSelector.a: b}, faults: [spec Forbidden]}
  status leaves the spec alone:
    subresource: status
    update: {spec.nodeName: a, status: {podIP: 10.0.0.1}}
    has: {spec.nodeName: null, status.podIPs: [{ip: 10.0.0.1}], status.qosClass: BestEffort}
  a finished container stays finished:
    subresource: status
    create: {spec.restartPolicy: Never}
    stored: {status.containerStatuses: [{name: app, state: {terminated: {exitCode: 1}}}]}
    update: {status.containerStatuses.0.state: {running: {}}}
    faults: ["status.containerStatuses[0].state Forbidden"]
  gains an ephemeral container:
    subresource: ephemeralcontainers
    update: {spec.ephemeralContainers: [{name: debug, image: a, targetContainerName: app}], spec.nodeName: a}
    has: {spec.ephemeralContainers.0.imagePullPolicy: Always, spec.nodeName: null}
  an ephemeral container has no ports:
    subresource: ephemeralcontainers
    update: {spec.ephemeralContainers: [{name: app, image: a, ports: [{containerPort: 1}]}]}
    faults: ["spec.ephemeralContainers[0].name Duplicate", "spec.ephemeralContainers[0].ports Forbidden"]
  is resized:
    subresource: resize
    create: {spec.containers.0.resources.requests.cpu: 1}
    update: {spec.containers.0.resources.requests.cpu: 2, spec.containers.0.image: other}
    has: {spec.containers.0.resources.requests.cpu: "2", spec.containers.0.image: "nginx:1"}
  keeps its QoS class in a resize: {subresource: resize, update: {spec.containers.0.resources.requests.cpu: 2}, faults: [spec Invalid]}

  is shown when gated: {create: {spec.schedulingGates: [{name: a}]}, row: "web|0/1|SchedulingGated|0|5m30s|<none>|<none>|<none>|<none>"}
  is shown when initializing:
    create: {spec.initContainers: [{name: a, image: a}, {name: b, image: a}]}
    stored: {status.initContainerStatuses: [{name: a, state: {terminated: {exitCode: 0}}}, {name: b, state: {running: {}}}]}
    row: "web|0/1|Init:1/2|0|5m30s|<none>|<none>|<none>|<none>"
  is shown when crashing:
    stored:
      status.containerStatuses:
        - {name: app, restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {finishedAt: "2027-01-15T07:59:50Z"}}}
    row: "web|0/1|CrashLoopBackOff|3 (10s ago)|5m30s|<none>|<none>|<none>|<none>"
