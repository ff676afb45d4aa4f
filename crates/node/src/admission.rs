//! The node's own check that a pod fits. Pods may be bound by hand, or by a scheduler with an old view.

use std::collections::HashMap;

use keelson_api::core::v1::{Node, NodeSelectorTerm, Pod, Taint};
use keelson_api::pod::ResourceList;
use keelson_api::{Map, Quantity, Selector, Str};
use parking_lot::Mutex;

use crate::node::machine;
use crate::pod::Why;
use crate::static_pods::is_static;

/// Sysctls that affect nothing outside the pod.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// Pods of this priority keep the cluster itself going.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// By the UIDs of the admitted pods.
#[derive(Default)]
pub struct Claims(Mutex<HashMap<Str, Claim>>);

struct Claim {
    requests: ResourceList,
    class: &'static str,
}

#[derive(Clone, Copy, Default)]
pub struct Requested {
    pub cpu_millis: i64,
    pub memory_bytes: u64,
}

impl Claim {
    fn of(pod: &Pod) -> Self {
        let mut requests = pod.spec.total_requests();
        requests.insert("pods", Quantity::from_millis(1000));
        Self { requests, class: pod.spec.qos_class() }
    }
}

fn total<'a>(claims: impl Iterator<Item = &'a Claim>, name: &str) -> Quantity {
    claims.filter_map(|claim| claim.requests.get(name)).fold(Quantity::default(), |sum, amount| sum + *amount)
}

impl Claims {
    pub fn holds(&self, uid: &str) -> bool {
        self.0.lock().contains_key(uid)
    }

    pub fn grant(&self, pod: &Pod) {
        self.0.lock().insert(pod.metadata.uid.clone(), Claim::of(pod));
    }

    pub fn release(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    pub fn share_of(&self, uid: &str, resource: &str) -> Quantity {
        total(self.0.lock().get(uid).into_iter(), resource)
    }

    pub fn requested_by(&self, class: &str) -> Requested {
        let claims = self.0.lock();
        let [cpu, memory] = ["cpu", "memory"].map(|name| total(claims.values().filter(|own| own.class == class), name));
        Requested { cpu_millis: cpu.millis(), memory_bytes: memory.units().unsigned_abs() }
    }

    pub fn admit(&self, pod: &Pod, node: &Node, unsafe_sysctls: &[String]) -> Result<(), Why> {
        let (mut claims, claim) = (self.0.lock(), Claim::of(pod));
        let unfit =
            mismatch(pod, node).or_else(|| forbidden_sysctl(pod, unsafe_sysctls)).or_else(|| pressure(pod, node));
        let used = |name: &str| total(claims.values(), name);
        if let Some(why) = unfit.or_else(|| shortage(&claim.requests, used, &node.status.allocatable)) {
            return Err(Why::new(why.reason, format_args!("Pod was rejected: {}", why.message)));
        }
        claims.insert(pod.metadata.uid.clone(), claim);
        Ok(())
    }

    /// Changes an admitted pod's claim to what its spec now asks for.
    pub fn resize(&self, pod: &Pod, allocatable: &ResourceList) -> Result<(), Why> {
        let (mut claims, claim, uid) = (self.0.lock(), Claim::of(pod), &pod.metadata.uid);
        let of_others = |name: &str| total(claims.iter().filter(|(other, _)| *other != uid).map(|(_, own)| own), name);
        if let Some(why) = shortage(&claim.requests, |_| Quantity::default(), allocatable) {
            return Err(Why::new("Infeasible", why.message));
        } else if let Some(why) = shortage(&claim.requests, of_others, allocatable) {
            return Err(Why::new("Deferred", why.message));
        }
        claims.insert(uid.clone(), claim);
        Ok(())
    }
}

/// Such a pod is neither evicted nor turned away for pressure.
pub fn is_critical(pod: &Pod) -> bool {
    is_static(pod) || pod.spec.priority >= Some(CRITICAL_PRIORITY)
}

fn pressure(pod: &Pod, node: &Node) -> Option<Why> {
    let taint =
        Taint { key: "node.kubernetes.io/memory-pressure".into(), effect: "NoSchedule".into(), ..Taint::default() };
    let bars = |type_: &str| match type_ {
        "MemoryPressure" => pod.spec.qos_class() == "BestEffort" && !pod.spec.tolerates(&taint),
        other => matches!(other, "DiskPressure" | "PIDPressure"),
    };
    let barring =
        node.status.conditions.iter().find(|own| own.status == "True" && bars(&own.type_) && !is_critical(pod))?;
    Some(Why::new("Evicted", format_args!("the node has the condition {}", barring.type_)))
}

fn shortage(wanted: &ResourceList, used: impl Fn(&str) -> Quantity, allocatable: &ResourceList) -> Option<Why> {
    wanted.iter().filter(|(_, amount)| amount.is_positive()).find_map(|(name, &amount)| {
        // An extended resource that the node does not list may be one of the whole cluster.
        let capacity = allocatable.get(name).copied().or_else(|| (!name.contains('/')).then(Quantity::default))?;
        let used = used(name);
        (used + amount > capacity).then(|| {
            let message =
                format!("the node has too little {name}: requested {amount}, used {used}, capacity {capacity}");
            Why::new(format!("OutOf{name}"), message)
        })
    })
}

fn mismatch(pod: &Pod, node: &Node) -> Option<Why> {
    let spec = &pod.spec;
    if let Some(os) = spec.os.as_ref().filter(|os| os.name != machine::OS) {
        return Some(Why::new("PodOSNotSupported", format_args!("it needs {}, and the node runs Linux", os.name)));
    }
    let required = spec
        .affinity
        .as_ref()
        .and_then(|all| all.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
    if !node.metadata.labels.includes(&spec.node_selector)
        || required.is_some_and(|required| !required.node_selector_terms.iter().any(|term| selects(term, node)))
    {
        return Some(Why::new("NodeAffinity", "the node does not match its node selector or affinity"));
    }
    if let Some(taint) = node.spec.taints.iter().find(|taint| taint.effect == "NoExecute" && !spec.tolerates(taint)) {
        return Some(Why::new("TaintToleration", format_args!("it does not tolerate the node's taint {}", taint.key)));
    }
    None
}

/// An allowed name may end in `*`.
fn forbidden_sysctl(pod: &Pod, allowed: &[String]) -> Option<Why> {
    let spec = &pod.spec;
    spec.security_context.iter().flat_map(|context| &context.sysctls).find_map(|sysctl| {
        let name = sysctl.name.replace('/', ".");
        let on_host = if name.starts_with("net.") { spec.host_network } else { spec.host_ipc };
        let covers = |own: &String| own.strip_suffix('*').map_or(*own == name, |start| name.starts_with(start));
        (on_host || !(SAFE_SYSCTLS.contains(&name.as_str()) || allowed.iter().any(covers))).then(|| {
            let why = format!("the sysctl {name:?} could affect the host or other pods; see --allowed-unsafe-sysctls");
            Why::new("SysctlForbidden", why)
        })
    })
}

fn selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let fields: Map<Str> = Map::from([("metadata.name", node.metadata.name.clone())]);
    let by_name = term
        .match_fields
        .iter()
        .all(|field| field.values.iter().any(|value| value == fields.text(&field.key)) == (field.operator == "In"));
    !(term.match_expressions.is_empty() && term.match_fields.is_empty())
        && by_name
        && Selector::from_node_terms(&term.match_expressions).is_ok_and(|labels| labels.matches(&node.metadata.labels))
}

#[cfg(test)]
mod tests {
    use keelson_api::yaml::parse;

    use super::*;

    #[test]
    fn pods_are_admitted_while_they_fit() {
        let node =
            parse("{metadata: {name: one, labels: {disk: ssd}}, status: {allocatable: {cpu: 2, pods: 3}}}").unwrap();
        let named = |name: &str| {
            format!(
                "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: \
                 [{{matchFields: [{{key: metadata.name, operator: In, values: [{name}]}}]}}]}}}}}}"
            )
        };
        let claims = Claims::default();
        let cases = [
            ("containers: [{resources: {requests: {cpu: 1500m}}}]", ""),
            ("containers: [{resources: {requests: {cpu: 501m}}}]", "OutOfcpu"),
            ("containers: [{resources: {requests: {hugepages-2Mi: 2Mi}}}]", "OutOfhugepages-2Mi"),
            ("nodeSelector: {disk: hdd}", "NodeAffinity"),
            (&named("two"), "NodeAffinity"),
            ("os: {name: windows}", "PodOSNotSupported"),
            ("securityContext: {sysctls: [{name: kernel.msgmax}]}", "SysctlForbidden"),
            ("hostNetwork: true, securityContext: {sysctls: [{name: net.ipv4.tcp_rmem}]}", "SysctlForbidden"),
            ("nodeSelector: {disk: ssd}, securityContext: {sysctls: [{name: net/ipv4/tcp_rmem}]}", ""),
            (&named("one"), ""),
            ("containers: []", "OutOfpods"),
        ];
        for (index, (spec, reason)) in cases.into_iter().enumerate() {
            let pod =
                parse(&format!("{{metadata: {{uid: u{index}, resourceVersion: '1'}}, spec: {{{spec}}}}}")).unwrap();
            assert_eq!(
                claims.admit(&pod, &node, &[]).err().map(|why| why.reason).unwrap_or_default(),
                reason,
                "{spec}"
            );
        }
    }
}
