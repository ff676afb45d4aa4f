//! Ingresses and IngressClasses.

use std::collections::BTreeSet;

use keelson_api::networking::v1::*;

use crate::prelude::*;

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

impl Strategy for Ingress {
    const STATUS: Option<Status<Self>> = status!();
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Class", "Its IngressClass.", |own| or_none(commas(&own.spec.ingress_class_name))),
        text("Hosts", "The hosts that it serves.", hosts),
        text("Address", "Where it is reached.", |own| {
            let addresses = own.status.load_balancer.ingress.iter().map(|own| or(&own.ip, &own.hostname));
            commas(addresses.filter(|address| !address.is_empty()).collect::<BTreeSet<_>>())
        }),
        text("Ports", "The ports that it listens on.", |own| {
            if own.spec.tls.is_empty() { "80" } else { "80, 443" }.into()
        }),
        age(),
    ];

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        if spec.rules.is_empty() && spec.default_backend.is_none() {
            at.wrong("", "must have defaultBackend or rules");
        }
        at.syntax("ingressClassName", &spec.ingress_class_name, names::dns_subdomain);
        at.check_some("defaultBackend", &spec.default_backend, backend);
        for (at, rule) in at.each("rules", &spec.rules) {
            at.optional("host", &rule.host, |host| syntax::not_ip(host).and(host_pattern(host)));
            if let Some((at, http)) = at.some("http", &rule.ingress_rule_value.http) {
                at.not_empty("paths", &http.paths);
                at.check_each("paths", &http.paths, path);
            }
        }
        for (at, tls) in at.each("tls", &spec.tls) {
            at.check_each("hosts", &tls.hosts, |at, host| _ = at.syntax("", host, host_pattern));
            at.optional("secretName", &tls.secret_name, names::dns_subdomain);
        }
    }

    fn validate_create(&self, at: At<'_>) {
        if let Some((annotated, named)) =
            self.metadata.annotations.get(CLASS_ANNOTATION).zip(self.spec.ingress_class_name.as_ref())
            && annotated != named
        {
            at.field("annotations").invalid(CLASS_ANNOTATION, annotated, "must agree with spec.ingressClassName");
        }
    }

    fn validate_status(&self, at: At<'_>) {
        for (at, ingress) in at.each("status.loadBalancer.ingress", &self.status.load_balancer.ingress) {
            at.optional("ip", &ingress.ip, syntax::ip);
            at.optional("hostname", &ingress.hostname, syntax::host_name);
        }
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        if old.is_none()
            && self.spec.ingress_class_name.is_none()
            && self.metadata.annotations.contains_key(CLASS_ANNOTATION)
        {
            warnings.push(format!("metadata.annotations[{CLASS_ANNOTATION}]: deprecated; use spec.ingressClassName"));
        }
    }
}

fn host_pattern(host: &str) -> names::Verdict {
    syntax::holds(host.len() <= 253, "must be no more than 253 characters")?;
    names::dns_subdomain(host.strip_prefix("*.").unwrap_or(host))
}

fn path(at: At<'_>, own: &HTTPIngressPath) {
    let Some(type_) = own.path_type.as_deref() else { return at.missing("pathType") };
    let path = own.path.as_str();
    let is_literal = type_ != "ImplementationSpecific";
    if at.one_of("pathType", type_, &["Exact", "ImplementationSpecific", "Prefix"]) {
        if !path.starts_with('/') && (is_literal || !path.is_empty()) {
            at.invalid("path", path, "must be an absolute path");
        }
        let wanders = path.split('/').skip(1).any(|part| part == "." || part == "..");
        if is_literal && (wanders || ["//", "%2f", "%2F"].iter().any(|odd| path.contains(odd))) {
            at.invalid("path", path, "must not have '//', '%2f', or '.' or '..' as a part");
        }
    }
    backend(at.field("backend"), &own.backend);
}

fn backend(at: At<'_>, backend: &IngressBackend) {
    match (&backend.service, &backend.resource) {
        (None, Some(own)) => reference(at.field("resource"), &own.api_group, &own.kind, &own.name),
        (Some(service), None) => {
            at.mandatory("service.name", &service.name, names::dns_1035_label);
            match (service.port.name.as_str(), service.port.number) {
                ("", 0) => at.required("", "the Service's port needs a name or a number"),
                ("", number) => at.port("service.port.number", number),
                (name, 0) => _ = at.syntax("service.port.name", name, syntax::port_name),
                _ => at.wrong("", "the Service's port may not have both a name and a number"),
            }
        }
        _ => at.wrong("", "must have exactly one of service and resource"),
    }
}

fn reference(at: At<'_>, group: &Option<Str>, kind: &str, name: &str) {
    at.syntax("apiGroup", group, names::dns_subdomain);
    at.mandatory("kind", kind, names::path_segment);
    at.mandatory("name", name, names::path_segment);
}

fn hosts(ingress: &Ingress) -> String {
    let rules = &ingress.spec.rules;
    let named = rules.iter().enumerate().filter(|(_, rule)| !rule.host.is_empty());
    let shown = or(commas(named.clone().take(3).map(|(_, rule)| &rule.host)), "*");
    let more = named.clone().nth(2).is_some_and(|(index, _)| index + 1 < rules.len());
    if more { format!("{shown} + {} more...", rules.len() - 3) } else { shown }
}

impl Strategy for IngressClass {
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Controller", "What serves its Ingresses.", |own| own.spec.controller.to_string()),
        text("Parameters", "The object with its settings.", |own| {
            or_none(commas(own.spec.parameters.as_ref().map(|own| {
                format!("{}{}/{}", own.kind, commas(own.api_group.as_ref().map(|group| format!(".{group}"))), own.name)
            })))
        }),
        age(),
    ];

    fn set_defaults(&mut self) {
        self.spec.parameters.iter_mut().for_each(|parameters| parameters.scope.default_to("Cluster"));
    }

    fn validate(&self, at: At<'_>) {
        at.max_bytes("spec.controller", self.spec.controller.len(), 250);
        at.mandatory("spec.controller", &self.spec.controller, syntax::domain_prefixed_path);
        let Some((at, own)) = at.some("spec.parameters", &self.spec.parameters) else { return };
        reference(at, &own.api_group, &own.kind, &own.name);
        at.one_of("scope", &own.scope, &["Cluster", "Namespace"]);
        match (own.scope.as_deref(), &own.namespace) {
            (Some("Namespace"), None) => at.required("namespace", "the scope Namespace needs it"),
            (Some("Namespace"), namespace) => _ = at.syntax("namespace", namespace, names::dns_label),
            (Some("Cluster"), Some(_)) => at.forbidden("namespace", "may not be set with the scope Cluster"),
            _ => {}
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        at.immutable("spec.controller", &self.spec.controller, &old.spec.controller);
    }
}
