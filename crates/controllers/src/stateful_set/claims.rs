//! The claims of a StatefulSet's pods. The retention policy becomes their owner, and the garbage collector does the rest.

use std::sync::Arc;

use keelson_api::apps::v1::StatefulSet;
use keelson_api::core::v1::{PersistentVolumeClaim, Pod};
use keelson_api::meta::v1::{ObjectMeta, OwnerReference};
use keelson_api::{Kind, Served};

use super::identity;
use crate::plan::Step;

pub struct Claims<'a> {
    pub set: &'a StatefulSet,
    pub find: &'a dyn Fn(&str) -> Option<Arc<PersistentVolumeClaim>>,
}

impl Claims<'_> {
    fn existing(&self, ordinal: i64) -> impl Iterator<Item = Arc<PersistentVolumeClaim>> {
        let templates = self.set.spec.volume_claim_templates.iter();
        templates.filter_map(move |template| (self.find)(&identity::claim_name(self.set, template, ordinal)))
    }

    /// `leaving` is the claims' pod, if scaling down removes it.
    fn owner(&self, leaving: Option<&Pod>) -> Option<OwnerReference> {
        let policy = self.set.spec.persistent_volume_claim_retention_policy.as_deref()?;
        match leaving {
            Some(pod) if policy.when_scaled == "Delete" => Some(OwnerReference::to_controller(pod)),
            _ => (policy.when_deleted == "Delete").then(|| OwnerReference::to_controller(self.set)),
        }
    }

    fn names_the_pod(&self, owner: &OwnerReference, ordinal: i64) -> bool {
        owner.kind == Pod::KIND && owner.name == identity::pod_name(self.set, ordinal)
    }

    /// Whether a claim is about to go with an earlier pod, so that a new pod must wait for a new claim.
    pub fn are_doomed(&self, ordinal: i64) -> bool {
        self.existing(ordinal).any(|claim| {
            let meta = &claim.metadata;
            meta.is_deleting() || meta.owner_references.iter().any(|owner| self.names_the_pod(owner, ordinal))
        })
    }

    pub fn create_missing(&self, ordinal: i64) -> impl Iterator<Item = Step> {
        let set = self.set;
        set.spec.volume_claim_templates.iter().filter_map(move |template| {
            let name = identity::claim_name(set, template, ordinal);
            (self.find)(&name).is_none().then(|| {
                let mut metadata = ObjectMeta {
                    labels: template.metadata.labels.clone(),
                    annotations: template.metadata.annotations.clone(),
                    finalizers: template.metadata.finalizers.clone(),
                    owner_references: self.owner(None).into_iter().collect(),
                    ..ObjectMeta::named(&set.metadata.namespace, &name)
                };
                metadata.labels.extend(set.spec.selector.iter().flat_map(|selector| selector.match_labels.clone()));
                Step::create(PersistentVolumeClaim { metadata, spec: template.spec.clone(), ..Default::default() })
                    .announced(set, "SuccessfulCreate", format_args!("Created claim: {name}"))
                    .or_complain(set, "FailedCreate", format_args!("Cannot create the claim {name}: "))
            })
        })
    }

    /// Makes the owners of the pod's claims what the policy asks. A claim that something else controls gets none.
    pub fn retain(&self, ordinal: i64, pod: &Pod) -> impl Iterator<Item = Step> {
        let leaving = (!identity::wanted(self.set).contains(&ordinal)).then_some(pod);
        self.existing(ordinal).filter_map(move |claim| {
            let is_ours = |owner: &OwnerReference| owner.uid == self.set.metadata.uid || owner.uid == pod.metadata.uid;
            let mut owners = claim.metadata.owner_references.clone();
            owners.retain(|owner| !is_ours(owner));
            if owners.iter().all(|owner| owner.controller != Some(true)) {
                owners.extend(self.owner(leaving));
            }
            (owners != claim.metadata.owner_references)
                .then(|| Step::set_owners(PersistentVolumeClaim::resource(), &claim.metadata, &owners))
        })
    }
}
