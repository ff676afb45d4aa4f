//! NetworkPolicies.

use keelson_api::networking::v1::*;

use crate::pod::containers::port_or_name;
use crate::prelude::*;

impl Strategy for NetworkPolicy {
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Pod-Selector", "The pods that it covers.", |own| table::selector(Some(&own.spec.pod_selector))),
        age(),
    ];

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        if spec.policy_types.is_empty() {
            spec.policy_types.push("Ingress".into());
            spec.policy_types.extend((!spec.egress.is_empty()).then(|| "Egress".into()));
        }
        let ingress = spec.ingress.iter_mut().flat_map(|rule| &mut rule.ports);
        ingress
            .chain(spec.egress.iter_mut().flat_map(|rule| &mut rule.ports))
            .for_each(|port| port.protocol.default_to("TCP"));
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        metadata::selector(at.field("podSelector"), &spec.pod_selector);
        for (at, rule) in at.each("ingress", &spec.ingress) {
            at.check_each("ports", &rule.ports, port);
            at.check_each("from", &rule.from, peer);
        }
        for (at, rule) in at.each("egress", &spec.egress) {
            at.check_each("ports", &rule.ports, port);
            at.check_each("to", &rule.to, peer);
        }
        if spec.policy_types.len() > 2 {
            return at.invalid("policyTypes", &spec.policy_types, "may not have more than two entries");
        }
        at.check_each("policyTypes", &spec.policy_types, |at, type_| _ = at.one_of("", type_, &["Ingress", "Egress"]));
    }
}

fn port(at: At<'_>, own: &NetworkPolicyPort) {
    at.one_of("protocol", &own.protocol, PROTOCOLS);
    own.port.iter().for_each(|port| port_or_name(at.field("port"), port));
    match (&own.port, own.end_port) {
        (Some(IntOrString::Int(first)), end) => at.within("endPort", end, (*first).max(1).into()..=65535),
        (_, Some(end)) => at.invalid("endPort", end, "needs port to be a number"),
        _ => {}
    }
}

fn peer(at: At<'_>, peer: &NetworkPolicyPeer) {
    at.check_some("podSelector", &peer.pod_selector, metadata::selector);
    at.check_some("namespaceSelector", &peer.namespace_selector, metadata::selector);
    at.check_some("ipBlock", &peer.ip_block, block);
    match (peer.ip_block.is_some(), peer.pod_selector.is_some() || peer.namespace_selector.is_some()) {
        (false, false) => at.required("", "must have a selector or an ipBlock"),
        (true, true) => at.forbidden("", "may not have both a selector and an ipBlock"),
        _ => {}
    }
}

fn block(at: At<'_>, block: &IPBlock) {
    at.mandatory("cidr", &block.cidr, syntax::cidr);
    let Some(whole) = syntax::parse_cidr(&block.cidr) else { return };
    for (at, text) in at.each("except", &block.except) {
        if !syntax::parse_cidr(text).is_some_and(|part| whole.contains(&part) && part.prefix_len() > whole.prefix_len())
        {
            at.invalid("", text, format_args!("must be a smaller range within {whole}"));
        }
    }
}
