//! Nodes, and the old health summary of the control plane.

use std::collections::BTreeSet;

use keelson_api::core::v1::*;

use crate::pod::placement::TAINT_EFFECTS;
use crate::prelude::*;

impl Strategy for Node {
    const STATUS: Option<Status<Self>> = status!(set_on_create: true);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Status", "Whether the node is ready and takes new pods.", state),
        text("Roles", "The roles that its labels name.", roles),
        age(),
        text("Version", "The Kubernetes version of the node.", |own| own.status.node_info.kubelet_version.to_string()),
        wide(text("Internal-IP", "Its address within the cluster.", |own| address(own, "InternalIP"))),
        wide(text("External-IP", "Its address from outside.", |own| address(own, "ExternalIP"))),
        wide(text("OS-Image", "Its operating system.", |own| known(&own.status.node_info.os_image))),
        wide(text("Kernel-Version", "Its kernel.", |own| known(&own.status.node_info.kernel_version))),
        wide(text("Container-Runtime", "Its runtime.", |own| known(&own.status.node_info.container_runtime_version))),
    ];

    fn set_defaults(&mut self) {
        let Self { spec, status, .. } = self;
        if status.allocatable.is_empty() {
            status.allocatable = status.capacity.clone();
        }
        resources::round_up(&mut status.capacity);
        resources::round_up(&mut status.allocatable);
        if !spec.pod_cidr.is_empty() && spec.pod_cidrs.first() != Some(&spec.pod_cidr) {
            spec.pod_cidrs = vec![spec.pod_cidr.clone()];
        }
        spec.pod_cidr = spec.pod_cidrs.first().cloned().unwrap_or_default();
    }

    fn prepare(&mut self, old: Option<&Self>, _context: &Context<'_>) {
        self.spec.config_source = None;
        if old.is_none() {
            self.status.config = None;
        }
    }

    fn validate(&self, at: At<'_>) {
        let mut taints = Seen::new();
        for (at, taint) in at.each("metadata.taints", &self.spec.taints) {
            at.syntax("key", &taint.key, names::qualified_name);
            at.syntax("value", &taint.value, names::label_value);
            at.choice("effect", &taint.effect, TAINT_EFFECTS);
            at.unique("", (&taint.key, &taint.effect), &mut taints);
        }
        let ranges = &self.spec.pod_cidrs;
        at.check_each("spec.podCIDRs", ranges, |at, range| _ = at.syntax("", range, syntax::cidr));
        if !syntax::is_one_per_family(ranges.iter().map(|range| Some(syntax::parse_cidr(range)?.addr()))) {
            at.invalid("spec.podCIDRs", ranges, "may have no more than one range of each IP family");
        }
        self.validate_status(at);
    }

    fn validate_status(&self, at: At<'_>) {
        for (field, list) in
            [("status.capacity", &self.status.capacity), ("status.allocatable", &self.status.allocatable)]
        {
            let at = at.field(field);
            list.iter().for_each(|(name, amount)| resources::amount(at.field(name), name, amount));
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        const ONCE: &str = "may be set once, and not changed afterwards";
        let mut addresses = Seen::new();
        for (at, own) in at.each("status.addresses", &self.status.addresses) {
            if self.status.addresses != old.status.addresses {
                at.unique("", (&own.type_, &own.address), &mut addresses);
            }
        }
        if !old.spec.pod_cidrs.is_empty() && self.spec.pod_cidrs != old.spec.pod_cidrs {
            at.forbidden("spec.podCIDRs", ONCE);
        }
        if !old.spec.provider_id.is_empty() && self.spec.provider_id != old.spec.provider_id {
            at.forbidden("spec.providerID", ONCE);
        }
        if self.spec.external_id != old.spec.external_id {
            at.forbidden("spec.externalID", "may not be changed");
        }
    }

    fn selectable(&self, field: &str) -> Option<Str> {
        (field == "spec.unschedulable").then(|| format_str!("{}", self.spec.unschedulable))
    }
}

fn known(text: &str) -> String {
    or(text, "<unknown>")
}

fn state(node: &Node) -> String {
    let ready = node.status.conditions.iter().rfind(|condition| condition.type_ == "Ready");
    let readiness = ready.map_or("Unknown", |condition| if condition.status == "True" { "Ready" } else { "NotReady" });
    format!("{readiness}{}", if node.spec.unschedulable { ",SchedulingDisabled" } else { "" })
}

fn roles(node: &Node) -> String {
    let labels = &node.metadata.labels;
    let named = labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
    let roles: BTreeSet<&str> =
        named.chain([labels.text("kubernetes.io/role")]).filter(|role| !role.is_empty()).collect();
    or_none(commas(roles))
}

fn address(node: &Node, type_: &str) -> String {
    or_none(node.status.addresses.iter().find(|own| own.type_ == type_).map_or("", |own| &own.address))
}

impl Strategy for ComponentStatus {
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Status", "Whether the component is healthy.", |own| {
            health(own).map_or("Unknown", |own| if own.status == "True" { "Healthy" } else { "Unhealthy" }).into()
        }),
        text("Message", "What its check answered.", |own| health(own).map_or("", |own| &own.message).into()),
        text("Error", "Why its check failed.", |own| health(own).map_or("", |own| &own.error).into()),
    ];
}

fn health(component: &ComponentStatus) -> Option<&ComponentCondition> {
    component.conditions.iter().find(|condition| condition.type_ == "Healthy")
}
