//! Aggregated APIs for the components in this process.

use std::sync::Arc;

use async_trait::async_trait;
use http::{Response, header};
use http_body_util::BodyExt;
use keelson_api::apiregistration::v1::APIService;
use keelson_api::user::User;
use keelson_api::{ApiResult, Resource};
use keelson_auth::Access;
use keelson_client::Discovered;
use keelson_client::remote::{Body, Call, Carrier, Failure, Remote};

use super::is_available;
use crate::pipeline::{Address, Pipeline};

struct Forwarder {
    pipeline: Arc<Pipeline>,
    service: Arc<APIService>,
    user: Arc<User>,
}

#[async_trait]
impl Carrier for Forwarder {
    fn destination(&self) -> String {
        format!("the APIService {}", self.service.metadata.name)
    }

    async fn send(&self, call: &Call) -> Result<Response<Body>, Failure> {
        let mut request = self.pipeline.forward(&self.service, &self.user, call.method.clone(), &call.path)?;
        if let Some((media_type, body)) = &call.body {
            request = request.header(header::CONTENT_TYPE, *media_type).body(body.clone());
        }
        let response = Response::from(request.header(header::ACCEPT, call.accept).send().await?);
        Ok(response.map(|body| body.map_err(Failure::from).boxed_unsync()))
    }
}

impl Pipeline {
    /// The way to the address for this one request, if another server has it and the user may make it.
    pub(crate) fn elsewhere(
        self: &Arc<Self>,
        user: &Arc<User>,
        manager: &str,
        verb: &str,
        address: Address<'_>,
    ) -> ApiResult<Option<Remote>> {
        let Some(service) = self.remote_api(address.group, address.version) else { return Ok(None) };
        Access { user, verb, subject: address.subject() }.require(&self.catalog)?;
        Ok(Some(Remote::new(Arc::new(Forwarder { pipeline: self.clone(), service, user: user.clone() }), manager)))
    }

    /// What the available servers have, their preferred versions first.
    pub(crate) fn remote_resources(&self) -> Vec<Discovered> {
        let mut found = Vec::new();
        for service in self.remote_apis().iter().filter(|service| is_available(service)) {
            let listed = self.aggregator.resources.read().get(&service.metadata.name).cloned().unwrap_or_default();
            found.extend(listed.resources.iter().filter(|own| !own.name.contains('/')).map(|own| {
                let (group, version) = (service.spec.group.clone(), service.spec.version.clone());
                let (plural, kind, namespaced) = (own.name.clone(), own.kind.clone(), own.namespaced);
                Discovered { resource: Resource { group, version, plural, kind, namespaced }, verbs: own.verbs.clone() }
            }));
        }
        found
    }
}
