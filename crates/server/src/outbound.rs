//! HTTPS calls to other servers: nodes, webhooks, aggregated APIs and identity providers.

use std::collections::HashMap;
use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::header;
use http_body_util::{BodyExt, Limited};
use keelson_api::addresses::SERVICE_NAME_LABEL;
use keelson_api::admissionregistration::v1::WebhookClientConfig;
use keelson_api::core::v1::Service;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiError, ApiResult, Cluster, Str};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, Identity, RequestBuilder, Url};

const LARGEST_ANSWER: usize = 32 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Pods come and go, and each has its pool of connections. Past this many, all start afresh.
const MOST_POOLS: usize = 128;

/// How to reach a server and whom to believe. Calls that agree on it share their connections.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    /// The name in the server's certificate, and where to find it without DNS.
    pub pinned: Option<(String, SocketAddr)>,
    /// Authorities in PEM. With none, those of the system count.
    pub authorities: Vec<u8>,
    pub skips_verification: bool,
    /// It is inside the cluster, where no proxy of the environment leads and plain HTTP will do.
    pub is_direct: bool,
    /// Our own certificate and key in PEM, if we show one.
    pub identity: String,
}

#[derive(Default)]
pub(crate) struct Outbound(Mutex<HashMap<Route, Client>>);

impl Outbound {
    pub(crate) fn client(&self, route: Route) -> Result<Client, String> {
        if let Some(client) = self.0.lock().get(&route) {
            return Ok(client.clone());
        }
        let client = route.build().map_err(|error| format!("its CA bundle cannot be used: {}", explain(&error)))?;
        let mut pools = self.0.lock();
        if pools.len() >= MOST_POOLS {
            pools.clear();
        }
        pools.insert(route, client.clone());
        Ok(client)
    }

    /// Posts JSON, and gives the answer or why there is none.
    pub(crate) async fn post(
        &self,
        webhook: &WebhookClientConfig,
        cluster: &dyn Cluster,
        patience: Duration,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, String> {
        let (mut url, pinned) = match &webhook.service {
            Some(service) => {
                let (mut url, pinned) = locate(cluster, &service.namespace, &service.name, service.port)?;
                url.set_path(service.path.as_deref().unwrap_or("/"));
                (url, pinned)
            }
            None => (Url::parse(webhook.url.as_deref().unwrap_or_default()).map_err(|why| why.to_string())?, None),
        };
        url.set_query(Some(&format!("timeout={}s", patience.as_secs())));
        let client = self.client(Route { pinned, authorities: webhook.ca_bundle.0.clone(), ..Route::default() })?;
        let request = client
            .post(url.clone())
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json");
        fetch(request.body(body), patience).await.map_err(|why| format!("Post {:?}: {why}", url.as_str()))
    }
}

impl Route {
    fn build(&self) -> reqwest::Result<Client> {
        keelson_auth::install_crypto_provider();
        let mut builder = Client::builder().https_only(!self.is_direct).redirect(reqwest::redirect::Policy::none());
        builder = builder.connect_timeout(CONNECT_TIMEOUT).tls_danger_accept_invalid_certs(self.skips_verification);
        if !self.authorities.is_empty() {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(&self.authorities)?);
        }
        if !self.identity.is_empty() {
            builder = builder.identity(Identity::from_pem(self.identity.as_bytes())?);
        }
        if self.is_direct {
            // Only HTTP/1.1 can switch protocols.
            builder = builder.no_proxy().http1_only();
        }
        if let Some((name, address)) = &self.pinned {
            builder = builder.no_proxy().resolve(name, *address);
        }
        builder.build()
    }
}

/// Whoever may write a status must not be able to steer requests to the server's own machine or its metadata service.
pub(crate) fn foreign_address(text: &str, port: Option<u16>) -> ApiResult<SocketAddr> {
    let is_allowed = |ip: &IpAddr| match ip {
        _ if ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() => false,
        IpAddr::V4(ip) => !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local(),
    };
    let ip = text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical()).filter(is_allowed);
    let ip = ip.ok_or_else(|| ApiError::bad_request(format_args!("address not allowed: {text:?}")))?;
    Ok(SocketAddr::new(ip, port.ok_or_else(|| ApiError::bad_request("there is no such port"))?))
}

/// The URL of a Service's port, and one ready endpoint of it. Going straight there needs no proxy on this machine.
pub(crate) fn locate(
    cluster: &dyn Cluster,
    namespace: &str,
    name: &str,
    port: Option<i32>,
) -> Result<(Url, Option<(String, SocketAddr)>), String> {
    let (host, port) = (format!("{name}.{namespace}.svc"), port.unwrap_or(443));
    let url =
        |authority: &str| Url::parse(&format!("https://{authority}")).map_err(|why| format!("{authority}: {why}"));
    let service =
        cluster.get::<Service>(namespace, name).ok_or_else(|| format!("service {name:?} not found in {namespace}"))?;
    if service.spec.type_ == "ExternalName" {
        return Ok((url(&format!("{}:{port}", service.spec.external_name))?, None));
    }
    let offered = service.spec.ports.iter().find(|offered| offered.port == port && offered.protocol == "TCP");
    let port_name = &offered.ok_or_else(|| format!("the Service {namespace}/{name} has no TCP port {port}"))?.name;
    let chosen = fastrand::choice(ready_endpoints(cluster, &service.metadata, port_name));
    let (address, _) = chosen.ok_or_else(|| format!("no endpoints available for service {name:?}"))?;
    Ok((url(&host)?, Some((host, address))))
}

/// Each with the name of what it stands for, which is usually a pod.
pub(crate) fn ready_endpoints(cluster: &dyn Cluster, service: &ObjectMeta, port_name: &str) -> Vec<(SocketAddr, Str)> {
    let (mut found, slices) = (Vec::new(), cluster.list::<EndpointSlice>(&service.namespace));
    for slice in slices.filter(|slice| slice.metadata.labels.text(SERVICE_NAME_LABEL) == service.name) {
        let target = slice.ports.iter().find(|target| target.name.as_deref().unwrap_or_default() == port_name);
        let Some(port) = target.and_then(|target| u16::try_from(target.port?).ok()) else { continue };
        found.extend(slice.endpoints.iter().filter(|own| own.conditions.ready != Some(false)).filter_map(|own| {
            let name = own.target_ref.as_ref().map(|target| target.name.clone()).unwrap_or_default();
            Some((SocketAddr::new(own.addresses.first()?.parse().ok()?, port), name))
        }));
    }
    found
}

/// The body of a successful answer.
pub(crate) async fn fetch(request: RequestBuilder, patience: Duration) -> Result<Vec<u8>, String> {
    let exchange = async {
        let response = request
            .send()
            .await
            .and_then(reqwest::Response::error_for_status)
            .map_err(|error| explain(&error.without_url()))?;
        let body = Limited::new(reqwest::Body::from(response), LARGEST_ANSWER).collect().await;
        Ok(body.map_err(|error| format!("cannot read its answer: {}", explain(&*error)))?.to_bytes().into())
    };
    // Clients look for these words.
    let late = |_| Err(format!("no answer within {patience:?}: context deadline exceeded"));
    tokio::time::timeout(patience, exchange).await.unwrap_or_else(late)
}

/// An error with all its causes.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_own_surroundings_are_out_of_reach() {
        let refused = ["", "127.0.0.1", "0.0.0.0", "169.254.0.1", "::1", "::ffff:127.0.0.1", "fe80::1"];
        assert!(
            refused.iter().all(|text| foreign_address(text, Some(80)).is_err())
                && foreign_address("10.42.0.2", Some(80)).is_ok()
        );
    }
}
