//! One webhook of either kind: whether it wants a request, and what it answers.

use std::time::Duration;

use keelson_api::admission::v1::{AdmissionResponse, AdmissionReview};
use keelson_api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, RuleWithOperations, ValidatingWebhook, WebhookClientConfig,
};
use keelson_api::meta::v1::LabelSelector;
use keelson_api::{ApiError, ApiResult, Object, Resource, Str, format_str, json};
use serde_json::{Value, json};

use crate::Request;
use crate::review::Review;

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

pub(super) struct Hook<'a> {
    pub name: &'a Str,
    client_config: &'a WebhookClientConfig,
    rules: &'a [RuleWithOperations],
    failure_policy: Option<&'a str>,
    match_policy: Option<&'a str>,
    namespace_selector: Option<&'a LabelSelector>,
    object_selector: Option<&'a LabelSelector>,
    timeout_seconds: Option<i32>,
    review_versions: &'a [Str],
    match_conditions: &'a [MatchCondition],
    is_mutating: bool,
    /// In which round it is called, and as which of its kind.
    turn: (usize, usize),
}

macro_rules! hook_from {
    ($($kind:ty: $is_mutating:literal),*) => {$(
        impl<'a> From<&'a $kind> for Hook<'a> {
            fn from(webhook: &'a $kind) -> Self {
                Self {
                    name: &webhook.name,
                    client_config: &webhook.client_config,
                    rules: &webhook.rules,
                    failure_policy: webhook.failure_policy.as_deref(),
                    match_policy: webhook.match_policy.as_deref(),
                    namespace_selector: webhook.namespace_selector.as_deref(),
                    object_selector: webhook.object_selector.as_deref(),
                    timeout_seconds: webhook.timeout_seconds,
                    review_versions: &webhook.admission_review_versions,
                    match_conditions: &webhook.match_conditions,
                    is_mutating: $is_mutating,
                    turn: (0, 0),
                }
            }
        }
    )*};
}
hook_from!(MutatingWebhook: true, ValidatingWebhook: false);

/// A webhook's consent.
pub(super) struct Answer {
    pub seen_as: Resource,
    /// The object as it was shown.
    pub object: Value,
    /// A JSON patch, or nothing.
    pub patch: Vec<u8>,
}

impl Hook<'_> {
    /// Gives nothing if the webhook is not meant for the request, or fails and may be ignored.
    pub(super) async fn ask(&self, request: &Request<'_>, object: &dyn Object) -> ApiResult<Option<Answer>> {
        let covers = |resource: &Resource| self.rules.iter().any(|rule| request.falls_under(rule, resource));
        let is_selected = |_: &Resource| {
            request.namespace_matches(self.namespace_selector, object)
                && request.object_matches(self.object_selector, object)
        };
        let Some(seen_as) = request.seen_as(self.match_policy, covers).filter(is_selected) else { return Ok(None) };
        let review = request.review(object, &seen_as).await?;
        match crate::conditions::all_hold(self.match_conditions, request, &review) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(why) => return self.failed(request, request.forbidden(why)),
        }
        let response = match self.call(request, &review).await {
            Ok(response) => response,
            Err(why) => return self.failed(request, self.unusable(why)),
        };
        for (key, value) in &response.audit_annotations {
            request.notes.annotate(format_str!("{}/{key}", self.name), value.clone());
        }
        response.warnings.iter().for_each(|warning| request.notes.warn(warning.as_str()));
        if !response.allowed {
            return Err(self.denial(response));
        }
        Ok(Some(Answer { seen_as, object: review.object, patch: response.patch.0 }))
    }

    async fn call(&self, request: &Request<'_>, review: &Review) -> Result<AdmissionResponse, String> {
        // The two versions have the same fields.
        let version = self.review_versions.iter().find(|version| matches!(version.as_str(), "v1" | "v1beta1"));
        let api_version = format!("admission.k8s.io/{}", version.map_or("v1", Str::as_str));
        let (uid, mut asked) = (uuid::Uuid::new_v4().to_string(), review.request.clone());
        (asked["uid"], asked["object"], asked["oldObject"]) =
            (json!(uid), review.object.clone(), review.old_object.clone());
        let body = json!({"kind": "AdmissionReview", "apiVersion": api_version, "request": asked}).to_string();

        let patience =
            Duration::from_secs(self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).unsigned_abs().into());
        let answer = request.host.post(self.client_config, patience, body.into_bytes()).await?;
        let answer: AdmissionReview =
            json::parse(&answer).map_err(|why| format!("its answer is no AdmissionReview: {why}"))?;
        let response = answer.response.ok_or("its answer has no response")?;
        if api_version.ends_with("/v1") {
            if answer.type_meta.api_version != api_version || answer.type_meta.kind != "AdmissionReview" {
                return Err(format!("its answer must have apiVersion {api_version} and kind AdmissionReview"));
            } else if response.uid != uid {
                return Err("its answer must repeat the uid of the request".into());
            } else if !response.patch.0.is_empty() && !self.is_mutating {
                return Err("a validating webhook may not send a patch".into());
            } else if !response.patch.0.is_empty() && response.patch_type.as_deref() != Some("JSONPatch") {
                return Err("a patch must come with the patchType JSONPatch".into());
            }
        }
        Ok(*response)
    }

    pub(super) fn unusable(&self, why: impl std::fmt::Display) -> ApiError {
        ApiError::internal(format_args!("failed calling webhook {:?}: {why}", self.name))
    }

    pub(super) fn failed<T>(&self, request: &Request<'_>, error: ApiError) -> ApiResult<Option<T>> {
        if self.failure_policy != Some("Ignore") {
            return Err(error);
        }
        tracing::warn!("going on without the webhook {}, as its failure policy says: {error}", self.name);
        let kind = if self.is_mutating { "mutating" } else { "validating" };
        request.notes.annotate(self.audit_key(&format!("failed-open.{kind}")), self.name.clone());
        Ok(None)
    }

    pub(super) fn audit_key(&self, topic: &str) -> Str {
        format_str!("{topic}.webhook.admission.k8s.io/round_{}_index_{}", self.turn.0, self.turn.1)
    }

    pub(super) fn in_turn(self, round: usize, index: usize) -> Self {
        Self { turn: (round, index), ..self }
    }

    fn denial(&self, response: AdmissionResponse) -> ApiError {
        let given = response.status.unwrap_or_default();
        let why = [&given.message, &given.reason].into_iter().find(|text| !text.is_empty());
        let why = why.map_or(" without explanation".into(), |text| format!(": {text}"));
        let code = u16::try_from(given.code).ok().filter(|code| (400..600).contains(code)).unwrap_or(400);
        let mut error = ApiError::new(
            code,
            &given.reason,
            format_args!("admission webhook {:?} denied the request{why}", self.name),
        );
        error.0.details = given.details;
        error
    }
}
