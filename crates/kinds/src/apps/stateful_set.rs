//! StatefulSets, and the ControllerRevisions that hold their history and that of DaemonSets.

use keelson_api::Kind;
use keelson_api::apps::v1::{ControllerRevision, StatefulSet, StatefulSetSpec, StatefulSetUpdateStrategy};
use keelson_api::autoscaling::v1::Scale;
use keelson_api::core::v1::{PersistentVolumeClaim, PodTemplateSpec, Volume, VolumeSource};
use keelson_api::gates::Switch;

use super::template_column;
use crate::core::claim;
use crate::pod;
use crate::prelude::*;

impl Strategy for StatefulSet {
    const FIXED: &'static [&'static str] = &["spec.serviceName", "spec.volumeClaimTemplates"];
    const NAME: Syntax = names::dns_label;
    const STATUS: Option<Status<Self>> = status!();
    const SAME_GENERATION: Option<fn(&Self, &Self) -> bool> = Some(|new, old| new.spec == old.spec);
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Ready", "Ready pods, out of those wanted.", |own| {
            format!("{}/{}", own.status.ready_replicas, own.spec.replicas.unwrap_or_default())
        }),
        age(),
        template_column!(containers),
        template_column!(images),
    ];

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.pod_management_policy.default_to("OrderedReady");
        let strategy = &mut spec.update_strategy;
        if strategy.type_.is_empty() {
            strategy.type_ = "RollingUpdate".into();
            strategy.rolling_update.get_or_insert_default();
        }
        if let Some(rolling) = strategy.rolling_update.as_mut().filter(|_| strategy.type_ == "RollingUpdate") {
            rolling.partition.get_or_insert(0);
        }
        let retention = spec.persistent_volume_claim_retention_policy.get_or_insert_default();
        retention.when_deleted.default_to("Retain");
        retention.when_scaled.default_to("Retain");
        pod::defaults::spec(&mut spec.template.spec);
        for claim in &mut spec.volume_claim_templates {
            claim.type_meta = PersistentVolumeClaim::own_type_meta();
            claim.set_defaults();
        }
    }

    fn prepare(&mut self, old: Option<&Self>, context: &Context<'_>) {
        pod::gated::drop_from_spec(&mut self.spec.template.spec, old.map(|old| &old.spec.template.spec), context.gates);
        self.spec.update_strategy.rolling_update.iter_mut().for_each(|rolling| rolling.max_unavailable = None);
        if !context.gates.is_on(Switch::StatefulSetMinReadySeconds) {
            if old.is_none_or(|old| old.spec.min_ready_seconds == 0) {
                self.spec.min_ready_seconds = 0;
            }
            if self.spec.min_ready_seconds == 0 && old.is_none_or(|old| old.status.available_replicas == 0) {
                self.status.available_replicas = 0;
            }
        }
    }

    fn validate(&self, at: At<'_>) {
        let (at, spec) = (at.field("spec"), &self.spec);
        at.non_negative("replicas", spec.replicas);
        at.non_negative("minReadySeconds", spec.min_ready_seconds);
        at.non_negative("ordinals.start", spec.ordinals.as_ref().map(|ordinals| ordinals.start));
        at.optional("serviceName", &spec.service_name, names::dns_label);
        if !matches!(spec.pod_management_policy.as_str(), "OrderedReady" | "Parallel") {
            at.invalid("podManagementPolicy", &spec.pod_management_policy, "must be OrderedReady or Parallel");
        }
        strategy(at.field("updateStrategy"), &spec.update_strategy);
        if let Some((at, own)) =
            at.some("persistentVolumeClaimRetentionPolicy", &spec.persistent_volume_claim_retention_policy)
        {
            at.one_of("whenDeleted", &own.when_deleted, &["Retain", "Delete"]);
            at.one_of("whenScaled", &own.when_scaled, &["Retain", "Delete"]);
        }
        for (at, template) in at.each("volumeClaimTemplates", &spec.volume_claim_templates) {
            claim::validate_spec(at.field("spec"), &template.spec);
        }
        super::selector_and_template(at, &spec.selector, &as_pods_get_it(spec));
    }

    fn validate_status(&self, at: At<'_>) {
        let (at, status) = (at.field("status"), &self.status);
        let (all, ready) = (("replicas", status.replicas), ("readyReplicas", status.ready_replicas));
        let (current, updated) =
            (("currentReplicas", status.current_replicas), ("updatedReplicas", status.updated_replicas));
        let available = ("availableReplicas", status.available_replicas);
        at.non_negative("observedGeneration", status.observed_generation);
        at.non_negative("collisionCount", status.collision_count);
        super::counts(at, &[all, ready, current, updated, available]);
        super::at_most(at, &[ready, current, updated, available], all);
        super::at_most(at, &[available], ready);
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        let (new_spec, old_spec) = (&self.spec, &old.spec);
        if new_spec.selector != old_spec.selector
            || new_spec.service_name != old_spec.service_name
            || new_spec.pod_management_policy != old_spec.pod_management_policy
            || new_spec.volume_claim_templates != old_spec.volume_claim_templates
        {
            let why = "updates to statefulset spec may not change selector, serviceName, podManagementPolicy or \
                       volumeClaimTemplates; delete it with --cascade=orphan and create it again";
            at.forbidden("spec", why);
        }
        super::collisions_only_grow(at, self.status.collision_count, old.status.collision_count);
    }

    fn warn(&self, old: Option<&Self>, warnings: &mut Vec<String>) {
        pod::warnings::template("spec.template.", &self.spec.template, old.map(|old| &old.spec.template), warnings);
        for (index, template) in self.spec.volume_claim_templates.iter().enumerate() {
            if old.is_none() && claim::has_attributes_class(&template.spec) {
                warnings.push(format!("spec.volumeClaimTemplates[{index}]: {}", claim::ATTRIBUTES_CLASS_WARNING));
            }
        }
    }

    fn scale(&self) -> Option<Scale> {
        super::scale(self.spec.replicas, self.status.replicas, metadata::selector_text(self.spec.selector.as_deref()))
    }

    fn set_replicas(&mut self, replicas: i32) {
        self.spec.replicas = Some(replicas);
    }
}

/// The template with a volume for each claim template, and without the names that the controller overwrites.
fn as_pods_get_it(spec: &StatefulSetSpec) -> PodTemplateSpec {
    let mut template = spec.template.clone();
    let mut claimed = Seen::new();
    let claims =
        spec.volume_claim_templates.iter().map(|claim| &claim.metadata.name).filter(|name| claimed.insert(*name));
    let mut volumes: Vec<Volume> = claims.map(claim_volume).collect();
    volumes.extend(template.spec.volumes.drain(..).filter(|volume| !claimed.contains(&volume.name)));
    template.spec.volumes = volumes;
    template.spec.hostname.clear();
    template.spec.subdomain.clear();
    template
}

fn claim_volume(name: &Str) -> Volume {
    let mut volume_source = VolumeSource::default();
    volume_source.persistent_volume_claim.get_or_insert_default().claim_name = name.clone();
    Volume { name: name.clone(), volume_source }
}

fn strategy(at: At<'_>, strategy: &StatefulSetUpdateStrategy) {
    match (strategy.type_.as_str(), &strategy.rolling_update) {
        ("RollingUpdate", Some(rolling)) => at.non_negative("rollingUpdate.partition", rolling.partition),
        ("OnDelete", Some(rolling)) => at.invalid("rollingUpdate", rolling, "is only for the type RollingUpdate"),
        ("RollingUpdate" | "OnDelete", None) => {}
        (other, _) => at.invalid("", other, "must be RollingUpdate or OnDelete"),
    }
}

impl Strategy for ControllerRevision {
    const FIXED: &'static [&'static str] = &["data"];
    const COLUMNS: &'static [TableColumn<Self>] = &[
        name(),
        text("Controller", "The object whose history it is.", controller),
        integer("Revision", "Its place in that history.", |own| own.revision),
        age(),
    ];

    fn validate(&self, at: At<'_>) {
        at.non_negative("revision", self.revision);
        if !self.data.text().starts_with('{') {
            at.required("data", "must be a JSON object");
        }
    }

    fn validate_change(&self, old: &Self, at: At<'_>, _context: &Context<'_>) {
        if self.data != old.data && self.data.to_value() != old.data.to_value() {
            at.wrong("data", "field is immutable");
        }
    }
}

fn controller(revision: &ControllerRevision) -> String {
    let Some(owner) = revision.metadata.controller() else { return or_none("") };
    let group = owner.api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    format!("{}{group}/{}", owner.kind.to_lowercase(), owner.name)
}
