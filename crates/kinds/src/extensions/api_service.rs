//! APIServices.

use keelson_api::apiregistration::v1::{APIService, APIServiceCondition};

use crate::prelude::*;

impl Strategy for APIService {
    const POLICY: Policy = NEEDS_VERSION;
    const NAME: Syntax = names::path_segment;
    const QUALIFIED_FINALIZERS: bool = false;
    const STATUS: Option<Status<Self>> = status!(keeps: SPEC_AND_METADATA);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Service", "What serves the API.", |own| {
            own.spec.service.as_ref().map_or("Local".into(), |own| format!("{}/{}", own.namespace, own.name))
        }),
        text("Available", "Whether it answers.", |own| {
            match own.status.conditions.iter().find(|own| own.type_ == "Available") {
                None => "Unknown".into(),
                Some(own) if own.status == "True" || own.reason.is_empty() => own.status.to_string(),
                Some(own) => format!("{} ({})", own.status, own.reason),
            }
        }),
        age(),
    ];

    fn set_defaults(&mut self) {
        self.spec.service.iter_mut().for_each(|service| _ = service.port.get_or_insert(443));
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        if old.is_none() && self.spec.service.is_none() {
            self.status.conditions.push(APIServiceCondition {
                type_: "Available".into(),
                status: "True".into(),
                last_transition_time: context.now,
                reason: "Local".into(),
                message: "Local APIServices are always available".into(),
            });
        }
    }

    fn validate(&self, at: At<'_>) {
        let (spec, expected) = (&self.spec, format!("{}.{}", self.spec.version, self.spec.group));
        if self.metadata.name != expected && !self.metadata.name.is_empty() {
            at.invalid(
                "metadata.name",
                &self.metadata.name,
                format_args!("must be the version and the group: {expected}"),
            );
        }
        let at = at.field("spec");
        if spec.version != "v1" || !spec.group.is_empty() {
            at.mandatory("group", &spec.group, names::dns_subdomain);
        }
        at.syntax("version", &spec.version, names::dns_1035_label);
        at.within("groupPriorityMinimum", spec.group_priority_minimum, 1..=20_000);
        at.within("versionPriority", spec.version_priority, 1..=1000);
        let has_bundle = !spec.ca_bundle.0.is_empty();
        if spec.insecure_skip_tls_verify && (has_bundle || spec.service.is_none()) {
            at.invalid("insecureSkipTLSVerify", true, "needs a service, and no caBundle");
        }
        match at.some("service", &spec.service) {
            Some((at, service)) => {
                at.present("namespace", &service.namespace);
                at.present("name", &service.name);
                at.port("port", service.port);
            }
            None if has_bundle => at.wrong("caBundle", "needs a service"),
            None => {}
        }
    }

    fn validate_status(&self, at: At<'_>) {
        for (at, condition) in at.each("status.conditions", &self.status.conditions) {
            at.one_of("status", &condition.status, metadata::CONDITION_STATES);
        }
    }
}
