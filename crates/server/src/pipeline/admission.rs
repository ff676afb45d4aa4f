//! What the pipeline tells admission, and does for it.

use std::{sync::atomic::Ordering, time::Duration};

use async_trait::async_trait;
use keelson_admission::{Chain, Host, Operation, Request};
use keelson_api::admissionregistration::v1::WebhookClientConfig;
use keelson_api::reflect::Struct;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Object, ObjectKey, Resource, json};
use keelson_client::Client;
use keelson_kinds::Context;
use serde_json::Value;

use super::call::validate;
use super::{Call, Pipeline};
use crate::local::Local;

impl Pipeline {
    /// Until this is called nothing is refused, so that a webhook or a policy cannot keep the server from starting.
    pub(crate) fn begin_admission(&self) {
        self.admits.store(true, Ordering::Release);
    }

    pub(super) fn admission(&self) -> &Chain {
        static NONE: Chain = Chain::EMPTY;
        if self.admits.load(Ordering::Acquire) { &self.parts.admission } else { &NONE }
    }

    pub(crate) fn admission_request<'a>(
        &'a self,
        call: &'a Call,
        operation: Operation,
        name: &'a str,
        old: Option<&'a dyn Object>,
    ) -> Request<'a> {
        Request {
            operation,
            resource: &call.endpoint.resource,
            subresource: &call.subresource,
            namespace: &call.key.namespace,
            name,
            user: &call.user,
            old,
            dry_run: call.options.dry_run,
            field_manager: &call.options.manager,
            options: None,
            cluster: &self.catalog,
            host: self,
            notes: &call.notes,
        }
    }

    /// For a request that leads into a pod, a Service or a node.
    pub(crate) async fn admit_connection(
        &self,
        call: &Call,
        object: &dyn Object,
        options: &dyn Struct,
    ) -> ApiResult<()> {
        let request = self.admission_request(call, Operation::Connect, &call.key.name, None);
        self.admission().validate(&Request { options: Some(options), ..request }, object).await
    }

    /// Defaults, admits and validates a body that is acted on and never stored, such as an Eviction.
    pub(super) async fn admit_transient(&self, call: &Call, body: &mut Box<dyn Object>) -> ApiResult<()> {
        let type_meta = call.new_body().type_meta().clone();
        let rules = keelson_kinds::rules_for_body(&type_meta.kind).unwrap_or(&*call.endpoint.rules);
        let request = self.admission_request(call, Operation::Create, &call.key.name, None);
        *body.type_meta_mut() = type_meta;
        rules.set_defaults(&mut **body);
        self.admission().mutate(&request, body).await?;
        validate(call, rules, &**body, None, &Context { subresource: "", ..self.context(call) })?;
        self.admission().validate(&request, &**body).await
    }
}

#[async_trait]
impl Host for Pipeline {
    fn client(&self) -> Client {
        Client::new(std::sync::Arc::new(Local::new(self.shared(), crate::bootstrap::identity(), "kube-apiserver")))
    }

    fn equivalents(&self, resource: &Resource) -> Vec<Resource> {
        self.catalog.of(resource).map(|own| self.catalog.equivalents(&own)).unwrap_or_default()
    }

    fn resource_of(&self, api_version: &str, kind: &str) -> Option<Resource> {
        Some(self.catalog.of_kind(api_version, kind)?.resource.clone())
    }

    async fn convert(&self, object: &dyn Object, from: &Resource, to: &Resource) -> ApiResult<Box<dyn Object>> {
        let (from, to) = self.catalog.of(from).zip(self.catalog.of(to)).ok_or_else(ApiError::no_such_path)?;
        // A custom object goes straight from the version that it names to the other.
        let source = if from.custom().is_some() { object.clone_object() } else { from.stored(object.clone_object()) };
        Ok(self.served(&to, &source.into()).await?.clone_object())
    }

    fn decode(&self, resource: &Resource, subresource: &str, body: &Value) -> ApiResult<Box<dyn Object>> {
        let endpoint = self.catalog.of(resource).ok_or_else(ApiError::no_such_path)?;
        let mut object =
            Call::new(User::anonymous().into(), endpoint.clone(), ObjectKey::default(), subresource).new_body();
        let type_meta = object.type_meta().clone();
        json::read_value(&mut *object, body)?;
        if *object.type_meta() != type_meta {
            return Err(ApiError::bad_request("its apiVersion or kind has changed"));
        }
        if type_meta == endpoint.type_meta {
            endpoint.rules.set_defaults(&mut *object);
        }
        Ok(object)
    }

    async fn post(&self, webhook: &WebhookClientConfig, patience: Duration, body: Vec<u8>) -> Result<Vec<u8>, String> {
        self.outbound.post(webhook, &self.catalog, patience, body).await
    }
}
