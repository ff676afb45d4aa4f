use keelson_api::core::v1::{ConfigMap, Event, PersistentVolumeClaim, Pod, ResourceQuotaSpec, Service};
use keelson_api::resource::v1::ResourceClaim;
use keelson_api::{BUILT_INS, Served, Time, apps::v1::Deployment, yaml};

use crate::{in_scope, measures, usage};

/// Also checks that each amount is measured on this resource and on no other.
fn used<T: Served>(text: &str) -> String {
    let mut usage = usage::of(T::resource(), &yaml::parse::<T>(text).unwrap(), Time::from_unix(100));
    for name in usage.keys() {
        let measured = BUILT_INS.iter().map(|row| &row.resource).filter(|resource| measures(name, resource));
        assert_eq!(Vec::from_iter(measured), [T::resource()], "{name}");
    }
    usage.retain(|_, amount| amount.is_positive());
    usage.iter().map(|(name, amount)| format!("{name}={amount}")).collect::<Vec<_>>().join(" ")
}

#[test]
fn pods_use_what_they_hold_while_they_can_run() {
    let sized = |resources: &str| format!("spec: {{containers: [{{name: a, resources: {resources}}}]}}");
    let deleted =
        |time: &str| format!("metadata: {{deletionTimestamp: '1970-01-01T{time}Z', deletionGracePeriodSeconds: 30}}");
    let shrinking = "status: {containerStatuses: [{name: a, resources: {requests: {cpu: 2}}}]}";
    for (pod, expected) in [
        (sized("{requests: {cpu: 1}, limits: {cpu: 2}}"), "count/pods=1 cpu=1 limits.cpu=2 pods=1 requests.cpu=1"),
        (sized("{requests: {a.test/gpu: 1}, limits: {a.test/gpu: 1}}"), "count/pods=1 pods=1 requests.a.test/gpu=1"),
        (sized("{requests: {hugepages-2Mi: 4Mi}}"), "count/pods=1 hugepages-2Mi=4Mi pods=1 requests.hugepages-2Mi=4Mi"),
        (format!("{}\n{shrinking}", sized("{requests: {cpu: 1}}")), "count/pods=1 cpu=2 pods=1 requests.cpu=2"),
        ("status: {phase: Failed}".into(), "count/pods=1"),
        (deleted("00:01:30"), "count/pods=1 pods=1"),
        (deleted("00:00:30"), "count/pods=1"),
    ] {
        assert_eq!(used::<Pod>(&pod), expected, "{pod}");
    }
}

#[test]
fn other_kinds_use_their_own_amounts() {
    assert_eq!(used::<ConfigMap>("{}"), "configmaps=1 count/configmaps=1");
    assert_eq!(used::<Deployment>("{}"), "count/deployments.apps=1");
    assert!(!measures("count/events", Event::resource()));
    assert_eq!(
        used::<Service>("spec: {type: NodePort, ports: [{}, {}]}"),
        "count/services=1 services=1 services.nodeports=2"
    );
    assert_eq!(
        used::<Service>("spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{}, {nodePort: 1}]}"),
        "count/services=1 services=1 services.loadbalancers=1 services.nodeports=1"
    );
    assert_eq!(
        used::<PersistentVolumeClaim>("spec: {storageClassName: a, resources: {requests: {storage: 1Gi}}}"),
        "a.storageclass.storage.k8s.io/persistentvolumeclaims=1 a.storageclass.storage.k8s.io/requests.storage=1Gi \
         count/persistentvolumeclaims=1 persistentvolumeclaims=1 requests.storage=1Gi"
    );
    let choices = "[{deviceClassName: a, count: 3}, {deviceClassName: a, allocationMode: All}]";
    let requests = format!("[{{exactly: {{deviceClassName: a, count: 2}}}}, {{firstAvailable: {choices}}}]");
    assert_eq!(
        used::<ResourceClaim>(&format!("spec: {{devices: {{requests: {requests}}}}}")),
        "a.deviceclass.resource.k8s.io/devices=34 count/resourceclaims.resource.k8s.io=1"
    );
}

#[test]
fn an_object_must_be_in_every_scope() {
    let scoped = |text: &str| yaml::parse::<ResourceQuotaSpec>(text).unwrap();
    let selecting = |rest: &str| format!("scopeSelector: {{matchExpressions: [{{scopeName: {rest}}}]}}");
    let crossing = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{namespaces: [b]}]}}";
    for (quota, pod, expected) in [
        ("scopes: [BestEffort, NotTerminating]".into(), "", true),
        ("scopes: [BestEffort, Terminating]".into(), "", false),
        ("scopes: [Terminating]".into(), "activeDeadlineSeconds: 5", true),
        ("scopes: [NotBestEffort]".into(), "containers: [{resources: {requests: {cpu: 1}}}]", true),
        ("scopes: [CrossNamespacePodAffinity]".into(), crossing, true),
        ("scopes: [PriorityClass]".into(), "", false),
        (selecting("PriorityClass, operator: In, values: [a]"), "priorityClassName: a", true),
        (selecting("PriorityClass, operator: NotIn, values: [a]"), "priorityClassName: a", false),
        (selecting("PriorityClass, operator: NotIn, values: [a]"), "", true),
        (selecting("PriorityClass, operator: DoesNotExist"), "", true),
    ] {
        let object = yaml::parse::<Pod>(&format!("spec: {{{pod}}}")).unwrap();
        assert_eq!(in_scope(&scoped(&quota), &object), expected, "{quota} {pod}");
    }
    assert!(!in_scope(&scoped("scopes: [NotTerminating]"), &ConfigMap::default()));
    let gold = scoped(&selecting("VolumeAttributesClass, operator: In, values: [gold]"));
    let changing = "{spec: {volumeAttributesClassName: tin}, status: {currentVolumeAttributesClassName: gold}}";
    assert!(in_scope(&gold, &yaml::parse::<PersistentVolumeClaim>(changing).unwrap()));
}
