object:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: nginx}]}}}
cases:
  gets defaults: {has: {spec.replicas: 1, spec.strategy.rollingUpdate.maxSurge: 25%}, row: "web|0/1|0|0|5m30s|app|nginx|a=b"}
  selects its own pods: {create: {spec.selector.matchLabels.a: c}, faults: [spec.template.metadata.labels Invalid]}
  must be able to roll: {create: {spec.strategy.rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}, faults: [spec.strategy.rollingUpdate.maxUnavailable Invalid]}
  keeps pods running: {create: {spec.template.spec.restartPolicy: Never}, faults: [spec.template.spec.restartPolicy NotSupported]}
  keeps its selector: {update: {spec.selector.matchLabels.c: d, spec.template.metadata.labels.c: d}, faults: [spec.selector Invalid]}
  a label starts no generation: {update: {metadata.labels.a: b}, has: {metadata.generation: 1}}
  an annotation starts a generation: {update: {metadata.annotations.a: b}, has: {metadata.generation: 2}}
  status takes annotations but not labels:
    subresource: status
    update: {metadata.annotations.a: b, metadata.labels.a: b}
    has: {metadata.generation: 1, metadata.annotations.a: b, metadata.labels: null}
  status adds up: {subresource: status, update: {status.readyReplicas: 1}, faults: [status.readyReplicas Invalid]}
  scales despite a stored fault: {stored: {spec.template.spec.dnsPolicy: Old}, update: {spec.replicas: 3}}
---
object:
  apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec:
    selector: {matchLabels: {a: b}}
    volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
    template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: a, volumeMounts: [{name: data, mountPath: /d}]}]}}
cases:
  gets defaults: {has: {spec.updateStrategy.rollingUpdate.partition: 0, spec.volumeClaimTemplates.0.spec.volumeMode: Filesystem}}
  keeps its claim templates: {update: {spec.volumeClaimTemplates.0.spec.resources.requests.storage: 2Gi}, faults: [spec Forbidden]}
  a new one loses the gated field: {gates: StatefulSetMinReadySeconds=false, create: {spec.minReadySeconds: 5}, has: {spec.minReadySeconds: null}}
  an update cannot add the gated fields:
    gates: StatefulSetMinReadySeconds=false
    subresource: status
    update: {status: {replicas: 1, readyReplicas: 1, availableReplicas: 1}}
    has: {status.availableReplicas: 0, status.readyReplicas: 1}
  a gated field in use stays:
    gates: StatefulSetMinReadySeconds=false
    create: {spec.minReadySeconds: 5}
    update: {spec.minReadySeconds: 6}
    has: {spec.minReadySeconds: 6}
---
object:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: agent}
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: a}]}}}
cases:
  counts templates: {update: {spec.template.spec.hostPID: true}, has: {metadata.annotations: {deprecated.daemonset.template.generation: "2"}}}
  surges or drains: {create: {spec.updateStrategy.rollingUpdate.maxSurge: 1}, faults: [spec.updateStrategy.rollingUpdate.maxSurge Invalid]}
---
object:
  apiVersion: v1
  kind: ReplicationController
  metadata: {name: web}
  spec: {template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: a}]}}}
cases:
  takes its template's labels: {has: {spec.selector.a: b, metadata.labels.a: b}, fields: {status.replicas: "0"}}
---
object: {apiVersion: batch/v1, kind: Job, metadata: {name: pi}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: a}]}}}}
cases:
  gets a selector:
    has: {spec.selector.matchLabels: {batch.kubernetes.io/controller-uid: u}, metadata.labels.job-name: pi, spec.backoffLimit: 6}
    row: "pi|Running|0/1||5m30s|app|a|batch.kubernetes.io/controller-uid=u"
  must end: {create: {spec.template.spec.restartPolicy: Always}, faults: [spec.template.spec.restartPolicy Required]}
  keeps its template: {update: {spec.template.spec.nodeSelector.a: b}, faults: [spec.template Invalid]}
  can be placed before it starts: {create: {spec.suspend: true}, update: {spec.template.spec.nodeSelector.a: b}}
  names only its own indexes:
    create: {spec.completionMode: Indexed, spec.completions: 3, spec.successPolicy.rules: [{succeededIndexes: 1-3}]}
    faults: ["spec.successPolicy.rules[0].succeededIndexes Invalid"]
  completes in order:
    subresource: status
    update: {status.conditions: [{type: Complete, status: "True"}]}
    faults: [status.conditions Invalid, status.completionTime Required, status.startTime Required]
---
object:
  apiVersion: batch/v1
  kind: CronJob
  metadata: {name: nightly}
  spec: {schedule: "@daily", timeZone: Europe/Paris, jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: a}]}}}}}
cases:
  leaves its Jobs their defaults: {has: {spec.concurrencyPolicy: Allow, spec.jobTemplate.spec.backoffLimit: null}}
  knows schedules and zones: {create: {spec.schedule: "* * * * 7", spec.timeZone: Mars/Olympus}, faults: [spec.schedule Invalid, spec.timeZone Invalid]}
---
object: {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}
cases:
  aims for 80 percent:
    has: {spec.targetCPUUtilizationPercentage: 80}
    stored_as: {spec.metrics.0.resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}
    row: "web|Deployment/web|cpu: <unknown>/80%|1|3|0|5m30s"
  carries the rest in annotations:
    create:
      metadata.annotations:
        autoscaling.alpha.kubernetes.io/metrics: '[{"type":"Pods","pods":{"metricName":"load","targetAverageValue":"5"}}]'
        autoscaling.alpha.kubernetes.io/behavior: '{"ScaleDown":{"SelectPolicy":"Disabled"}}'
    stored_as: {metadata.annotations: null, spec.metrics.0.pods.metric.name: load, spec.behavior.scaleDown.selectPolicy: Disabled}
  has room to scale: {create: {spec.minReplicas: 4}, faults: [spec.maxReplicas Invalid]}
---
object: {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1}}
cases:
  has one bound: {create: {spec.maxUnavailable: 101%}, faults: [spec Invalid, spec.maxUnavailable Invalid]}
