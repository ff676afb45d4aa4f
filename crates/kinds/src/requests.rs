//! The kinds that ask the server something and are never stored.

use keelson_api::authentication::v1::{SelfSubjectReview, TokenRequest, TokenReview};
use keelson_api::authorization::v1::*;
use keelson_api::autoscaling::v1::Scale;
use keelson_api::core::v1::Binding;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::policy::v1::Eviction;

use crate::prelude::*;

impl Strategy for Binding {
    const STORED: bool = false;

    fn validate(&self, at: At<'_>) {
        at.one_of("target.kind", &self.target.kind, &["Node", ""]);
        at.present("target.name", &self.target.name);
    }
}

impl Strategy for Eviction {
    const STORED: bool = false;
}

impl Strategy for Scale {
    const STORED: bool = false;

    fn validate(&self, at: At<'_>) {
        at.non_negative("spec.replicas", self.spec.replicas);
    }
}

impl Strategy for TokenRequest {
    const STORED: bool = false;

    fn set_defaults(&mut self) {
        self.spec.expiration_seconds.get_or_insert(3600);
    }

    fn validate(&self, at: At<'_>) {
        at.within("spec.expirationSeconds", self.spec.expiration_seconds, 600..=1 << 32);
    }
}

impl Strategy for TokenReview {
    const STORED: bool = false;
}

impl Strategy for SelfSubjectReview {
    const STORED: bool = false;
}

impl Strategy for SelfSubjectRulesReview {
    const STORED: bool = false;
}

impl Strategy for SelfSubjectAccessReview {
    const STORED: bool = false;

    fn validate(&self, at: At<'_>) {
        question(at, &self.metadata, &self.spec.resource_attributes, self.spec.non_resource_attributes.is_some());
    }
}

impl Strategy for SubjectAccessReview {
    const STORED: bool = false;

    fn validate(&self, at: At<'_>) {
        question_about_another(at, &self.metadata, &self.spec);
    }
}

impl Strategy for LocalSubjectAccessReview {
    const STORED: bool = false;

    fn validate(&self, at: At<'_>) {
        question_about_another(at, &self.metadata, &self.spec);
        if let Some(own) = self.spec.resource_attributes.as_ref().filter(|own| own.namespace != self.metadata.namespace)
        {
            at.invalid("spec.resourceAttributes.namespace", &own.namespace, "must match metadata.namespace");
        }
        if let Some((at, own)) = at.some("spec.nonResourceAttributes", &self.spec.non_resource_attributes) {
            at.invalid("", own, "a review within a namespace can only be about resources");
        }
    }
}

fn question_about_another(at: At<'_>, meta: &ObjectMeta, spec: &SubjectAccessReviewSpec) {
    question(at, meta, &spec.resource_attributes, spec.non_resource_attributes.is_some());
    if spec.user.is_empty() && spec.groups.is_empty() {
        at.invalid("spec.user", "", "the review needs a user or a group");
    }
}

fn question(at: At<'_>, meta: &ObjectMeta, resource: &Option<Box<ResourceAttributes>>, has_path: bool) {
    let bare = ObjectMeta {
        namespace: meta.namespace.clone(),
        managed_fields: meta.managed_fields.clone(),
        ..Default::default()
    };
    if *meta != bare {
        at.wrong("metadata", "must be empty");
    }
    if resource.is_some() == has_path {
        let field = if has_path { "spec.nonResourceAttributes" } else { "spec.resourceAttributes" };
        at.wrong(field, "the review needs exactly one of resourceAttributes and nonResourceAttributes");
    }
    let Some((at, resource)) = at.some("spec.resourceAttributes", resource) else { return };
    // Operators that this version does not know are let through, so that a newer client can still ask.
    let is_known = |operator: &str| matches!(operator, "In" | "NotIn" | "Exists" | "DoesNotExist");
    if let Some((at, own)) = at.some("fieldSelector", &resource.field_selector) {
        one_form(at, &own.raw_selector, own.requirements.len());
        for (at, requirement) in at.each("requirements", &own.requirements) {
            at.present("key", &requirement.key);
            if is_known(&requirement.operator) {
                metadata::set_operator(at, &requirement.operator, &requirement.values);
            }
        }
    }
    if let Some((at, own)) = at.some("labelSelector", &resource.label_selector) {
        one_form(at, &own.raw_selector, own.requirements.len());
        let known = at.each("requirements", &own.requirements).filter(|(_, own)| is_known(&own.operator));
        known.for_each(|(at, requirement)| metadata::selector_requirement(at, requirement));
    }
}

fn one_form(at: At<'_>, raw: &str, requirements: usize) {
    match (raw, requirements) {
        ("", 0) => at.required("requirements", "must have requirements or rawSelector"),
        ("", _) | (_, 0) => {}
        _ => at.invalid("rawSelector", raw, "may not be set along with requirements"),
    }
}
