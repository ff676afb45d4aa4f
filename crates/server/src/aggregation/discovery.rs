//! Adds the aggregated APIs to discovery, after those that this server serves itself.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use keelson_api::apidiscovery::v2::{
    APIGroupDiscovery, APIResourceDiscovery, APISubresourceDiscovery, APIVersionDiscovery,
};
use keelson_api::apiregistration::v1::APIService;
use keelson_api::meta::v1::{
    APIGroup, APIResource, APIResourceList, GroupVersionForDiscovery, GroupVersionKind, ObjectMeta,
};
use keelson_api::{Cluster, Str, format_str};

use super::{is_available, is_remote};
use crate::pipeline::Pipeline;
use crate::resource_metrics::{self, GROUP, VERSION};

impl Pipeline {
    /// In the order of their priorities.
    pub(crate) fn remote_apis(&self) -> Vec<Arc<APIService>> {
        let cluster: &dyn Cluster = &self.catalog;
        let mut services: Vec<Arc<APIService>> = cluster.list("").filter(|service| is_remote(service)).collect();
        services.sort_by_key(|service| Reverse((service.spec.group_priority_minimum, service.spec.version_priority)));
        services
    }

    /// Each group and version that the catalog lacks, with its resources unless its server is down.
    fn further_versions(&self) -> Vec<(Str, Str, Option<Arc<APIResourceList>>)> {
        let describe = |service: Arc<APIService>| {
            let listed = self.aggregator.resources.read().get(&service.metadata.name).cloned();
            (service.spec.group.clone(), service.spec.version.clone(), listed.filter(|_| is_available(&service)))
        };
        let metrics = self
            .serves_metrics_at(GROUP, VERSION)
            .then(|| (GROUP.into(), VERSION.into(), Some(resource_metrics::resources())));
        self.remote_apis().into_iter().map(describe).chain(metrics).collect()
    }

    pub(crate) fn with_remote_groups(&self, mut groups: Vec<APIGroup>) -> Vec<APIGroup> {
        for (name, version, _) in self.further_versions() {
            let version = GroupVersionForDiscovery { group_version: format_str!("{name}/{version}"), version };
            match groups.iter_mut().find(|group| group.name == name) {
                Some(group) if group.versions.contains(&version) => {}
                Some(group) => group.versions.push(version),
                None => groups.push(APIGroup {
                    name,
                    versions: vec![version.clone()],
                    preferred_version: version,
                    ..Default::default()
                }),
            }
        }
        groups
    }

    pub(crate) fn with_remote_resources(&self, mut groups: Vec<APIGroupDiscovery>) -> Vec<APIGroupDiscovery> {
        for (name, version, listed) in self.further_versions() {
            let version = APIVersionDiscovery {
                version,
                freshness: if listed.is_some() { "Current" } else { "Stale" }.into(),
                resources: listed.map(|listed| nested(&listed)).unwrap_or_default(),
            };
            match groups.iter_mut().find(|group| group.metadata.name == name) {
                Some(group) => {
                    group.versions.retain(|own| own.version != version.version);
                    group.versions.push(version);
                }
                None => groups.push(APIGroupDiscovery {
                    metadata: ObjectMeta::named("", &name),
                    versions: vec![version],
                    ..Default::default()
                }),
            }
        }
        groups
    }
}

/// The older form lists `pods/log` beside `pods`, and sometimes without it.
fn nested(listed: &APIResourceList) -> Vec<APIResourceDiscovery> {
    let kind = |own: &APIResource| {
        Some(Box::new(GroupVersionKind {
            group: own.group.clone(),
            version: own.version.clone(),
            kind: own.kind.clone(),
        }))
    };
    let mut resources = BTreeMap::<&str, APIResourceDiscovery>::new();
    for own in &listed.resources {
        let (parent, child) = own.name.split_once('/').unwrap_or((&own.name, ""));
        let resource = resources.entry(parent).or_default();
        (resource.resource, resource.scope) =
            (parent.into(), if own.namespaced { "Namespaced" } else { "Cluster" }.into());
        if child.is_empty() {
            (resource.response_kind, resource.singular_resource, resource.verbs) =
                (kind(own), own.singular_name.clone(), own.verbs.clone());
            (resource.short_names, resource.categories) = (own.short_names.clone(), own.categories.clone());
        } else {
            let (subresource, verbs) = (child.into(), own.verbs.clone());
            resource.response_kind.get_or_insert_default();
            resource.subresources.push(APISubresourceDiscovery {
                subresource,
                response_kind: kind(own),
                verbs,
                ..Default::default()
            });
        }
    }
    resources.into_values().collect()
}
