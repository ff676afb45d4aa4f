//! FlowSchemas and PriorityLevelConfigurations.

use keelson_api::flowcontrol::v1::*;

use crate::prelude::*;

const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

impl Strategy for FlowSchema {
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("PriorityLevel", "The level of its requests.", |own| {
            own.spec.priority_level_configuration.name.to_string()
        }),
        integer("MatchingPrecedence", "The lowest that matches wins.", |own| own.spec.matching_precedence.into()),
        text("DistinguisherMethod", "What tells flows apart.", |own| {
            or_none(own.spec.distinguisher_method.as_ref().map_or("", |method| &method.type_))
        }),
        age(),
        text("MissingPL", "Whether its level does not exist.", |own| {
            own.status.conditions.iter().find(|own| own.type_ == "Dangling").map_or("?", |own| &own.status).into()
        }),
    ];

    fn set_defaults(&mut self) {
        if self.spec.matching_precedence == 0 {
            self.spec.matching_precedence = 1000;
        }
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.within(
            "matchingPrecedence",
            spec.matching_precedence,
            if self.metadata.name == "exempt" { 1 } else { 2 }..=10_000,
        );
        if let Some(method) = &spec.distinguisher_method {
            at.one_of("distinguisherMethod.type", &method.type_, &["ByNamespace", "ByUser"]);
        }
        at.mandatory("priorityLevelConfiguration.name", &spec.priority_level_configuration.name, names::dns_subdomain);
        for (at, rule) in at.each("rules", &spec.rules) {
            at.not_empty("subjects", &rule.subjects);
            at.check_each("subjects", &rule.subjects, subject);
            if rule.resource_rules.is_empty() && rule.non_resource_rules.is_empty() {
                at.required("", "must have resourceRules or nonResourceRules");
            }
            at.check_each("resourceRules", &rule.resource_rules, resource_rule);
            at.check_each("nonResourceRules", &rule.non_resource_rules, path_rule);
        }
    }

    fn validate_status(&self, at: At<'_>) {
        condition_types(at, self.status.conditions.iter().map(|condition| &condition.type_));
    }
}

fn condition_types<'a>(at: At<'_>, types: impl Iterator<Item = &'a Str>) {
    let mut seen = Seen::new();
    for (index, type_) in types.enumerate() {
        at.index("status.conditions", index).present("type", type_);
        at.index("status.conditions", index).unique("type", type_, &mut seen);
    }
}

fn subject(at: At<'_>, subject: &Subject) {
    let members = [
        ("Group", "group", subject.group.as_ref().map(|own| &own.name)),
        ("ServiceAccount", "serviceAccount", subject.service_account.as_ref().map(|own| &own.name)),
        ("User", "user", subject.user.as_ref().map(|own| &own.name)),
    ];
    if !at.one_of("kind", &subject.kind, &members.map(|(kind, ..)| kind)) {
        return;
    }
    for (kind, field, name) in members {
        match (subject.kind == kind, name) {
            (true, None) => at.missing(field),
            (true, Some(name)) => _ = at.field(field).present("name", name),
            (false, Some(_)) => at.forbidden(field, format_args!("is only for the kind {kind}")),
            (false, None) => {}
        }
    }
    if let Some((at, account)) =
        at.some("serviceAccount", &subject.service_account).filter(|_| subject.kind == "ServiceAccount")
    {
        at.optional("name", &account.name, |name| if name == "*" { Ok(()) } else { names::dns_subdomain(name) });
        at.mandatory("namespace", &account.namespace, names::dns_label);
    }
}

/// Says whether the list names particular things.
fn list_or_wildcard(at: At<'_>, field: &str, list: &[Str]) -> bool {
    let wild = list.iter().any(|item| item == "*");
    if wild && list.len() > 1 {
        at.invalid(field, list, "'*' must be the only entry");
    }
    !wild
}

fn verbs(at: At<'_>, verbs: &[Str]) {
    if at.not_empty("verbs", verbs) && list_or_wildcard(at, "verbs", verbs) {
        verbs.iter().for_each(|verb| _ = at.one_of("verbs", verb, VERBS));
    }
}

fn resource_rule(at: At<'_>, rule: &ResourcePolicyRule) {
    verbs(at, &rule.verbs);
    for (field, list) in [("apiGroups", &rule.api_groups), ("resources", &rule.resources)] {
        at.not_empty(field, list);
        list_or_wildcard(at, field, list);
    }
    if rule.namespaces.is_empty() && !rule.cluster_scope {
        at.required("namespaces", "a rule without clusterScope needs them");
    }
    if list_or_wildcard(at, "namespaces", &rule.namespaces) {
        at.check_each("namespaces", &rule.namespaces, |at, name| _ = at.syntax("", name, names::dns_label));
    }
}

fn path_rule(at: At<'_>, rule: &NonResourcePolicyRule) {
    verbs(at, &rule.verbs);
    let paths = &rule.non_resource_urls;
    if at.not_empty("nonResourceURLs", paths) && list_or_wildcard(at, "nonResourceURLs", paths) {
        for (at, path) in at.each("nonResourceURLs", paths) {
            if !path.starts_with('/')
                || path.contains("//")
                || path.strip_suffix("/*").unwrap_or(path).contains([' ', '*'])
            {
                at.invalid("", path, "must be an absolute path without spaces, with '*' only as its last part");
            }
        }
    }
}

fn queuing(level: &PriorityLevelConfiguration) -> Option<&QueuingConfiguration> {
    level.spec.limited.as_ref()?.limit_response.queuing.as_deref()
}

impl Strategy for PriorityLevelConfiguration {
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Type", "Limited or Exempt.", |own| own.spec.type_.to_string()),
        table::optional("NominalConcurrencyShares", "Its share.", |own| {
            own.spec.limited.as_ref()?.nominal_concurrency_shares
        }),
        table::optional("Queues", "How many queues it has.", |own| Some(queuing(own)?.queues)),
        table::optional("HandSize", "How many queues a flow can use.", |own| Some(queuing(own)?.hand_size)),
        table::optional("QueueLengthLimit", "How long a queue can get.", |own| Some(queuing(own)?.queue_length_limit)),
        age(),
    ];

    fn set_defaults(&mut self) {
        if let Some(exempt) = &mut self.spec.exempt {
            exempt.nominal_concurrency_shares.get_or_insert(0);
            exempt.lendable_percent.get_or_insert(0);
        }
        let Some(limited) = &mut self.spec.limited else { return };
        limited.nominal_concurrency_shares.get_or_insert(30);
        limited.lendable_percent.get_or_insert(0);
        if let Some(own) = limited.limit_response.queuing.as_deref_mut() {
            let settings = [(&mut own.queues, 64), (&mut own.hand_size, 8), (&mut own.queue_length_limit, 50)];
            settings
                .into_iter()
                .filter(|(setting, _)| **setting == 0)
                .for_each(|(setting, default)| *setting = default);
        }
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        if (self.metadata.name == "exempt") != (spec.type_ == "Exempt") {
            at.invalid("type", &spec.type_, "the level named exempt, and no other, has the type Exempt");
        }
        match spec.type_.as_str() {
            "Exempt" => {
                at.check_some("limited", &spec.limited, |at, _| at.forbidden("", "is only for the type Limited"));
                at.check_some("exempt", &spec.exempt, |at, own| {
                    shares(at, own.nominal_concurrency_shares, own.lendable_percent)
                });
            }
            "Limited" => {
                at.check_some("exempt", &spec.exempt, |at, _| at.forbidden("", "is only for the type Exempt"));
                spec.limited.as_deref().map_or_else(|| at.missing("limited"), |own| limited(at.field("limited"), own));
            }
            other => at.unsupported("type", other, &["Exempt", "Limited"]),
        }
    }

    fn validate_status(&self, at: At<'_>) {
        condition_types(at, self.status.conditions.iter().map(|condition| &condition.type_));
    }
}

fn shares(at: At<'_>, nominal: Option<i32>, lendable_percent: Option<i32>) {
    at.non_negative("nominalConcurrencyShares", nominal);
    at.within("lendablePercent", lendable_percent, 0..=100);
}

fn limited(at: At<'_>, own: &LimitedPriorityLevelConfiguration) {
    shares(at, own.nominal_concurrency_shares, own.lendable_percent);
    at.non_negative("borrowingLimitPercent", own.borrowing_limit_percent);
    let (at, response) = (at.field("limitResponse"), &own.limit_response);
    at.one_of("type", &response.type_, &["Queue", "Reject"]);
    match (response.type_.as_str(), at.some("queuing", &response.queuing)) {
        ("Reject", Some((at, _))) => at.forbidden("", "is only for the type Queue"),
        ("Queue", None) => at.missing("queuing"),
        ("Queue", Some((at, own))) => {
            at.at_least("queueLengthLimit", own.queue_length_limit, 1);
            at.within("queues", own.queues, 1..=10_000_000);
            at.within("handSize", own.hand_size, 1..=own.queues.into());
            if f64::from(own.queues).log2() * f64::from(own.hand_size) > 60.0 {
                at.invalid("handSize", own.hand_size, "with this many queues, a hand needs more than 60 bits of hash");
            }
        }
        _ => {}
    }
}
