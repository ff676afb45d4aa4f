//! Questions about identity and access. The answer goes into the body's status, and nothing is stored.

use keelson_api::authentication::v1::{SelfSubjectReview, TokenReview, TokenReviewStatus};
use keelson_api::authorization::v1::{
    LocalSubjectAccessReview, NonResourceAttributes, NonResourceRule, ResourceAttributes, ResourceRule,
    SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview, SubjectAccessReviewSpec,
    SubjectAccessReviewStatus, SubjectRulesReviewStatus,
};
use keelson_api::rbac::v1::PolicyRule;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, FieldSelector, Object, Time};
use keelson_auth::{Access, Bearer, Subject, rbac};

use super::{Call, Pipeline};

impl Pipeline {
    pub(super) async fn review(&self, call: &Call, body: &mut dyn Object) -> ApiResult<()> {
        if let Some(SelfSubjectReview { metadata, status, .. }) = body.downcast_mut() {
            (metadata.creation_timestamp, status.user_info) = (Time::now(), User::clone(&call.user));
        } else if let Some(SelfSubjectAccessReview { spec, status, .. }) = body.downcast_mut() {
            let (resource, path) = (spec.resource_attributes.as_deref(), spec.non_resource_attributes.as_deref());
            *status = self.verdict(&call.user, resource, path);
        } else if let Some(SubjectAccessReview { spec, status, .. }) = body.downcast_mut() {
            *status = self.verdict_on_subject(spec);
        } else if let Some(LocalSubjectAccessReview { spec, status, .. }) = body.downcast_mut() {
            *status = self.verdict_on_subject(spec);
        } else if let Some(SelfSubjectRulesReview { spec, status, .. }) = body.downcast_mut() {
            if spec.namespace.is_empty() {
                return Err(ApiError::bad_request("spec.namespace is required"));
            }
            *status = self.rules_of(&call.user, &spec.namespace);
        } else if let Some(TokenReview { spec, status, .. }) = body.downcast_mut() {
            if spec.token.is_empty() {
                return Err(ApiError::bad_request("spec.token is required"));
            }
            *status = match self.bearer(&spec.token, &spec.audiences).await {
                Ok(Bearer { user, audiences }) => {
                    TokenReviewStatus { authenticated: true, user, audiences, ..Default::default() }
                }
                Err(why) => TokenReviewStatus { error: why.into(), ..Default::default() },
            };
        } else {
            return Err(ApiError::no_such_path());
        }
        Ok(())
    }

    fn verdict_on_subject(&self, spec: &SubjectAccessReviewSpec) -> SubjectAccessReviewStatus {
        let SubjectAccessReviewSpec { user: username, uid, groups, extra, .. } = spec.clone();
        let (resource, path) = (spec.resource_attributes.as_deref(), spec.non_resource_attributes.as_deref());
        self.verdict(&User { username, uid, groups, extra }, resource, path)
    }

    fn verdict(
        &self,
        user: &User,
        resource: Option<&ResourceAttributes>,
        path: Option<&NonResourceAttributes>,
    ) -> SubjectAccessReviewStatus {
        let selector = resource.and_then(|resource| resource.field_selector.as_ref()?.raw_selector.parse().ok());
        let selector: FieldSelector = selector.unwrap_or_default();
        let node = selector.required_value("spec.nodeName").unwrap_or_default();
        let (verb, subject) = match (resource, path) {
            (Some(ResourceAttributes { verb, group, resource, subresource, namespace, name, .. }), _) => {
                (verb, Subject::Resource { group, resource, subresource, namespace, name, node })
            }
            (None, Some(NonResourceAttributes { verb, path })) => (verb, Subject::Path(path)),
            (None, None) => return SubjectAccessReviewStatus::default(),
        };
        SubjectAccessReviewStatus {
            allowed: Access { user, verb, subject }.is_allowed(&self.catalog),
            ..Default::default()
        }
    }

    fn rules_of(&self, user: &User, namespace: &str) -> SubjectRulesReviewStatus {
        // What a node may do depends on its pods, and cannot be written as rules.
        let mut status = SubjectRulesReviewStatus { incomplete: user.as_node().is_some(), ..Default::default() };
        for rule in rbac::roles_of(user, namespace, &self.catalog).flat_map(|role| role.rules().to_vec()) {
            let PolicyRule { verbs, api_groups, resources, resource_names, non_resource_urls } = rule;
            if non_resource_urls.is_empty() {
                status.resource_rules.push(ResourceRule { verbs, api_groups, resources, resource_names });
            } else {
                status.non_resource_rules.push(NonResourceRule { verbs, non_resource_urls });
            }
        }
        status
    }
}
