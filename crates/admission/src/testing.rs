//! Runs plugins on a fixed set of objects, with no server.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use keelson_api::admissionregistration::v1::WebhookClientConfig;
use keelson_api::user::User;
use keelson_api::{ApiResult, BuiltIn, Object, Resource, Snapshot};
use keelson_client::Client;
use serde_json::Value;

use crate::{Chain, Host, Notes, Operation, Request};

pub(crate) struct Bench {
    pub cluster: Snapshot,
    pub user: User,
    pub notes: Notes,
}

/// One line of YAML, with a `kind`.
pub(crate) fn parse(text: &str) -> (&'static Resource, Box<dyn Object>) {
    let (resource, object) = Snapshot::parse(text).unwrap().0.remove(0);
    let mut object = object.clone_object();
    *object.type_meta_mut() = resource.type_meta();
    (resource, object)
}

impl Bench {
    pub(crate) fn new(cluster: &str) -> Self {
        Self { cluster: Snapshot::parse(cluster).unwrap(), user: User::anonymous(), notes: Notes::default() }
    }

    pub(crate) fn request<'a>(
        &'a self,
        operation: Operation,
        resource: &'a Resource,
        namespace: &'a str,
        name: &'a str,
    ) -> Request<'a> {
        let Self { cluster, user, notes } = self;
        Request {
            operation,
            resource,
            subresource: "",
            namespace,
            name,
            user,
            old: None,
            dry_run: false,
            field_manager: "",
            options: None,
            cluster,
            host: self,
            notes,
        }
    }
}

pub(crate) fn admit(chain: &Chain, request: &Request<'_>, mut object: Box<dyn Object>) -> ApiResult<Box<dyn Object>> {
    chain.mutate(request, &mut object).now_or_never().unwrap()?;
    chain.validate(request, &*object).now_or_never().unwrap()?;
    Ok(object)
}

#[async_trait]
impl Host for Bench {
    fn client(&self) -> Client {
        panic!("a bench has no server")
    }

    fn equivalents(&self, _: &Resource) -> Vec<Resource> {
        Vec::new()
    }

    fn resource_of(&self, api_version: &str, kind: &str) -> Option<Resource> {
        BuiltIn::of_kind(api_version, kind).map(|row| row.resource.clone())
    }

    async fn convert(&self, object: &dyn Object, _: &Resource, _: &Resource) -> ApiResult<Box<dyn Object>> {
        Ok(object.clone_object())
    }

    fn decode(&self, _: &Resource, _: &str, body: &Value) -> ApiResult<Box<dyn Object>> {
        Ok(parse(&body.to_string()).1)
    }

    async fn post(&self, _: &WebhookClientConfig, _: Duration, _: Vec<u8>) -> Result<Vec<u8>, String> {
        Err("a bench has no network".into())
    }
}
