//! Questions about identity and access. The answer goes into the body's status, and nothing is stored.

use keelson_api::authentication::v1::SelfSubjectReview;
use keelson_api::authorization::v1::{
    LocalSubjectAccessReview, NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Object, Time};
use keelson_auth::{Access, Subject};

use super::{Call, Pipeline};

impl Pipeline {
    pub(super) fn review(&self, call: &Call, body: &mut dyn Object) -> ApiResult<()> {
        if let Some(SelfSubjectReview { metadata, status, .. }) = body.downcast_mut() {
            (metadata.creation_timestamp, status.user_info) = (Time::now(), User::clone(&call.user));
        } else if let Some(SelfSubjectAccessReview { spec, status, .. }) = body.downcast_mut() {
            let (resource, path) = (spec.resource_attributes.as_deref(), spec.non_resource_attributes.as_deref());
            status.allowed = self.allows(&call.user, resource, path);
        } else if let Some(SubjectAccessReview { spec, status, .. }) = body.downcast_mut() {
            status.allowed = self.allows_subject(spec);
        } else if let Some(LocalSubjectAccessReview { spec, status, .. }) = body.downcast_mut() {
            status.allowed = self.allows_subject(spec);
        } else {
            let message = format!("Keelson cannot answer a {} yet", call.endpoint.resource.kind);
            return Err(ApiError::new(501, "NotImplemented", message));
        }
        Ok(())
    }

    fn allows_subject(&self, spec: &SubjectAccessReviewSpec) -> bool {
        let SubjectAccessReviewSpec { user: username, uid, groups, extra, .. } = spec.clone();
        let (resource, path) = (spec.resource_attributes.as_deref(), spec.non_resource_attributes.as_deref());
        self.allows(&User { username, uid, groups, extra }, resource, path)
    }

    fn allows(&self, user: &User, resource: Option<&ResourceAttributes>, path: Option<&NonResourceAttributes>) -> bool {
        let (verb, subject) = match (resource, path) {
            (Some(ResourceAttributes { verb, group, resource, subresource, namespace, name, .. }), _) => {
                (verb, Subject::Resource { group, resource, subresource, namespace, name })
            }
            (None, Some(NonResourceAttributes { verb, path })) => (verb, Subject::Path(path)),
            (None, None) => return false,
        };
        self.parts.authorizer.allows(&Access { user, verb, subject })
    }
}
