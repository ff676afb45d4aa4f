//! APIs that other servers provide, under an APIService.

pub(crate) mod availability;
mod discovery;
mod inward;
pub(crate) mod registration;

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use keelson_api::apiregistration::v1::APIService;
use keelson_api::meta::v1::APIResourceList;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, BUILT_INS, Cluster, Str, Time};
use keelson_auth::{Authority, Renewing};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::RequestBuilder;

use crate::outbound::{Route, locate};
use crate::pipeline::Pipeline;

/// The name in the certificate by which other servers know that the headers below come from us.
const PROXY_NAME: &str = "front-proxy-client";
const USER_HEADER: &str = "X-Remote-User";
const UID_HEADER: &str = "X-Remote-Uid";
const GROUP_HEADER: &str = "X-Remote-Group";
const EXTRA_PREFIX: &str = "X-Remote-Extra-";
const ILLEGAL_IN_HEADER_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(crate) struct Aggregator {
    identity: Renewing<String>,
    /// What each APIService last said that it serves. Discovery answers from this, and so waits for none of them.
    resources: RwLock<HashMap<Str, Arc<APIResourceList>>>,
}

impl Aggregator {
    pub(crate) fn new(authority: Arc<Authority>, certificate_seconds: i64) -> Self {
        let issue = move |validity| Ok(authority.issue_client(PROXY_NAME, "keelson", validity)?.joined());
        Self { identity: Renewing::new(certificate_seconds, issue), resources: RwLock::default() }
    }
}

/// Kubernetes' own group versions cannot be handed to another server.
fn is_remote(service: &APIService) -> bool {
    let spec = &service.spec;
    spec.service.is_some()
        && !BUILT_INS.iter().any(|own| own.resource.group == spec.group && own.resource.version == spec.version)
}

fn is_available(service: &APIService) -> bool {
    service.status.conditions.iter().any(|condition| condition.type_ == "Available" && condition.status == "True")
}

impl Pipeline {
    pub(crate) fn remote_api(&self, group: &str, version: &str) -> Option<Arc<APIService>> {
        let cluster: &dyn Cluster = &self.catalog;
        cluster.get("", &keelson_api::format_str!("{version}.{group}")).filter(|service| is_remote(service))
    }

    /// A request on behalf of a user who has been authorized for it. `target` is a path and a query.
    pub(crate) fn forward(
        &self,
        service: &APIService,
        user: &User,
        method: Method,
        target: &str,
    ) -> ApiResult<RequestBuilder> {
        if !is_available(service) {
            let why =
                service.status.conditions.first().map_or("it has not been checked yet", |condition| &condition.message);
            return Err(ApiError::unavailable(format_args!(
                "the APIService {} is not available: {why}",
                service.metadata.name
            )));
        }
        self.request_to(service, user, method, target).map_err(|why| unreachable(service, why))
    }

    fn request_to(
        &self,
        service: &APIService,
        user: &User,
        method: Method,
        target: &str,
    ) -> Result<RequestBuilder, String> {
        let reference = service.spec.service.as_ref().ok_or("it names no Service")?;
        let (mut url, pinned) = locate(&self.catalog, &reference.namespace, &reference.name, reference.port)?;
        let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        url.set_path(path);
        url.set_query(query);
        // Dot segments and backslashes would lead elsewhere than what was authorized.
        if url.path() != path {
            return Err(format!("the path {path:?} is not in its plain form"));
        }
        let route = Route {
            pinned,
            is_direct: false,
            authorities: service.spec.ca_bundle.0.clone(),
            skips_verification: service.spec.insecure_skip_tls_verify,
            identity: self.aggregator.identity.at(Time::now()).map_err(|why| why.to_string())?.to_string(),
        };
        let headers = identifying(user)
            .map_err(|why| format!("the user's name, groups or extra fields do not fit in headers: {why}"))?;
        Ok(self.outbound.client(route)?.request(method, url).headers(headers))
    }
}

pub(crate) fn unreachable(service: &APIService, why: impl std::fmt::Display) -> ApiError {
    ApiError::unavailable(format_args!("cannot reach the APIService {}: {why}", service.metadata.name))
}

/// Whether a caller's header says who they are, and so must not be passed on.
pub(crate) fn is_identifying(name: &HeaderName) -> bool {
    name == http::header::AUTHORIZATION
        || ["x-remote-", "impersonate-"].iter().any(|prefix| name.as_str().starts_with(prefix))
}

fn identifying(user: &User) -> Result<HeaderMap, http::Error> {
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &Str| -> Result<(), http::Error> {
        headers.try_append(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?)?;
        Ok(())
    };
    add(USER_HEADER, &user.username)?;
    if !user.uid.is_empty() {
        add(UID_HEADER, &user.uid)?;
    }
    user.groups.iter().try_for_each(|group| add(GROUP_HEADER, group))?;
    for (key, values) in &user.extra {
        let name = format!("{EXTRA_PREFIX}{}", utf8_percent_encode(key, ILLEGAL_IN_HEADER_NAMES));
        values.iter().try_for_each(|value| add(&name, value))?;
    }
    Ok(headers)
}
