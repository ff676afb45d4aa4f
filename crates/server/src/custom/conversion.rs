//! Asks a definition's webhook for objects in another version.

use std::{sync::Arc, time::Duration};

use keelson_api::admissionregistration::v1::WebhookClientConfig;
use keelson_api::apiextensions::v1::WebhookConversion;
use keelson_api::meta::v1::TypeMeta;
use keelson_api::{ApiError, ApiResult, Custom, Object, Shared, json};
use keelson_kinds::custom::Definition;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::catalog::Endpoint;
use crate::pipeline::Pipeline;

const PATIENCE: Duration = Duration::from_secs(30);
/// A longer list is sent in several reviews, since webhooks limit the size of a request.
const REVIEW_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    #[serde(borrow)]
    response: Response<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    #[serde(default)]
    uid: String,
    #[serde(borrow)]
    converted_objects: Option<Vec<&'a RawValue>>,
    result: Verdict,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    status: String,
    message: String,
}

impl Pipeline {
    /// Turns stored objects into those that the endpoint serves.
    pub(crate) async fn serve_all(&self, endpoint: &Endpoint, objects: &mut [Shared]) -> ApiResult<()> {
        objects.iter_mut().for_each(|object| *object = endpoint.served(object));
        match endpoint.custom() {
            Some(version) => self.convert_all(&version.definition, objects, &endpoint.type_meta).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn served(&self, endpoint: &Endpoint, stored: &Shared) -> ApiResult<Shared> {
        let mut objects = [stored.clone()];
        self.serve_all(endpoint, &mut objects).await?;
        let [served] = objects;
        Ok(served)
    }

    /// An object of the endpoint's version, as it is stored.
    pub(crate) async fn stored(&self, endpoint: &Endpoint, object: Box<dyn Object>) -> ApiResult<Box<dyn Object>> {
        let object = endpoint.stored(object);
        let Some(version) = endpoint.custom().filter(|own| own.definition.stored_as() != *object.type_meta()) else {
            return Ok(object);
        };
        let mut objects = [object.into()];
        self.convert_all(&version.definition, &mut objects, &version.definition.stored_as()).await?;
        Ok(objects[0].clone_object())
    }

    async fn convert_all(&self, definition: &Definition, objects: &mut [Shared], wanted: &TypeMeta) -> ApiResult<()> {
        let Some(webhook) = definition.webhook() else { return Ok(()) };
        let mut rest = objects.iter_mut().filter(|object| object.type_meta().api_version != wanted.api_version);
        loop {
            let (mut batch, mut listed) = (Vec::new(), String::new());
            while listed.len() < REVIEW_BYTES
                && let Some(object) = rest.next()
            {
                listed.extend([if batch.is_empty() { "" } else { "," }, &json::to_string(&**object)]);
                batch.push(object);
            }
            let Some(TypeMeta { api_version, kind }) = batch.first().map(|first| first.type_meta().clone()) else {
                return Ok(());
            };
            let failure = |why| {
                ApiError::new(500, "", format_args!("conversion webhook for {api_version}, Kind={kind} failed: {why}"))
            };
            let converted = self.ask(webhook, &listed, wanted).await.map_err(failure)?;
            if converted.len() != batch.len() {
                return Err(failure(format!("it returned {} objects for {}", converted.len(), batch.len())));
            }
            for (object, converted) in batch.into_iter().zip(converted) {
                *object = Arc::new(definition.adopt(converted, object.meta(), wanted).map_err(failure)?);
            }
        }
    }

    async fn ask(&self, webhook: &WebhookConversion, listed: &str, wanted: &TypeMeta) -> Result<Vec<Custom>, String> {
        // The two versions of the review have the same fields, and so have the two kinds of client configuration.
        let version = webhook.conversion_review_versions.iter().find(|own| matches!(own.as_str(), "v1" | "v1beta1"));
        let api_version = format!("apiextensions.k8s.io/{}", version.map_or("v1", |own| own.as_str()));
        let config = json::to_value(webhook.client_config.as_deref().ok_or("the definition gives it no address")?);
        let config: WebhookClientConfig = json::from_value(&config).map_err(|why| why.to_string())?;
        let (uid, desired) = (uuid::Uuid::new_v4().to_string(), serde_json::json!(wanted.api_version));
        let request = format!(r#"{{"uid":"{uid}","desiredAPIVersion":{desired},"objects":[{listed}]}}"#);
        let body = format!(r#"{{"kind":"ConversionReview","apiVersion":"{api_version}","request":{request}}}"#);

        let answer = self.outbound.post(&config, &self.catalog, PATIENCE, body.into_bytes()).await?;
        let review: Review<'_> =
            serde_json::from_slice(&answer).map_err(|why| format!("its answer is no ConversionReview: {why}"))?;
        let Response { uid: repeated, converted_objects, result } = review.response;
        let is_answer = review.api_version == api_version && review.kind == "ConversionReview" && repeated == uid;
        if api_version.ends_with("/v1") && !is_answer {
            return Err("its answer must repeat the apiVersion, the kind and the uid of the request".into());
        } else if result.status != "Success" {
            return Err(if result.message.is_empty() { "its result is not Success".into() } else { result.message });
        }
        let read =
            |raw: &RawValue| json::parse(raw.get().as_bytes()).map_err(|why| format!("it broke an object: {why}"));
        converted_objects.into_iter().flatten().map(read).collect()
    }
}
