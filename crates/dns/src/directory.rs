//! Finds Services and their slices, by name and by address.

use std::net::IpAddr;
use std::sync::Arc;

use keelson_api::core::v1::Service;
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{ObjectKey, Str, format_str};
use keelson_client::{Cache, Caches, Index};

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

pub trait Directory: Send + Sync {
    fn service(&self, key: &ObjectKey) -> Option<Arc<Service>>;
    fn has_services(&self, namespace: &str) -> bool;
    fn slices(&self, service: &ObjectKey) -> Vec<Arc<EndpointSlice>>;
    /// The Services that have the address as a cluster IP or, being headless, as an endpoint.
    fn services_at(&self, address: IpAddr) -> Vec<ObjectKey>;
}

pub struct Cached {
    services: Cache<Service>,
    by_cluster_ip: Index<Service>,
    by_service: Index<EndpointSlice>,
    by_endpoint: Index<EndpointSlice>,
}

impl Cached {
    pub async fn synced(caches: &Caches) -> Self {
        let (services, slices) = (caches.of::<Service>(), caches.of::<EndpointSlice>());
        tokio::join!(services.synced(), slices.synced());
        Self {
            by_cluster_ip: services.index("cluster-ip", |service| canonical(&service.spec.cluster_ips)),
            by_service: slices.index("service", EndpointSlice::service_index),
            by_endpoint: slices.index("headless-endpoint", |slice| {
                let is_headless = slice.metadata.labels.contains_key(HEADLESS_LABEL) && slice.service().is_some();
                canonical(slice.endpoints.iter().filter(|_| is_headless).flat_map(|endpoint| &endpoint.addresses))
            }),
            services,
        }
    }
}

fn canonical<'a>(addresses: impl IntoIterator<Item = &'a Str>) -> Vec<Str> {
    addresses.into_iter().flat_map(|text| text.parse::<IpAddr>()).map(|address| format_str!("{address}")).collect()
}

impl Directory for Cached {
    fn service(&self, key: &ObjectKey) -> Option<Arc<Service>> {
        self.services.get(key)
    }

    fn has_services(&self, namespace: &str) -> bool {
        !self.services.in_namespace(namespace).is_empty()
    }

    fn slices(&self, service: &ObjectKey) -> Vec<Arc<EndpointSlice>> {
        self.by_service.get(&service.to_string())
    }

    fn services_at(&self, address: IpAddr) -> Vec<ObjectKey> {
        let text = address.to_string();
        let own = self.by_cluster_ip.get(&text).into_iter().map(|service| service.metadata.key());
        own.chain(self.by_endpoint.get(&text).iter().filter_map(|slice| slice.service())).collect()
    }
}
