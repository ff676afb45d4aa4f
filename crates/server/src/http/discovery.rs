//! Tells clients which resources are served, in the aggregated form and in the older one of many requests.

use std::sync::Arc;

use http::{HeaderValue, header, request::Parts};
use keelson_api::apidiscovery::v2::{
    APIGroupDiscovery, APIGroupDiscoveryList, APIResourceDiscovery, APISubresourceDiscovery, APIVersionDiscovery,
};
use keelson_api::meta::v1::{
    APIGroup, APIGroupList, APIResource, APIResourceList, APIVersions, GroupVersionForDiscovery, GroupVersionKind,
    ObjectMeta, ServerAddressByClientCIDR, TypeMeta,
};
use keelson_api::reflect::Struct;
use keelson_api::{ApiError, ApiResult, Kind, Str, Subresource, format_str};

use super::media::{Form, Media, header_text};
use super::response::{self, Response};
use crate::catalog::{Endpoint, groups, versions};
use crate::pipeline::Pipeline;
use crate::resource_metrics;

type Endpoints = [Arc<Endpoint>];

pub(super) fn respond(pipeline: &Pipeline, head: &Parts, segments: &[&str]) -> ApiResult<Response> {
    let offered: &[Form] = if segments.len() == 1 { &[Form::AggregatedDiscovery] } else { &[] };
    let media = Media::negotiate(header_text(&head.headers, header::ACCEPT), offered)?;
    let is_core = segments[0] == "api";
    let endpoints = pipeline.catalog.endpoints();
    let groups = groups(&endpoints).filter(|group| group[0].resource.group.is_empty() == is_core);
    if media.form == Form::AggregatedDiscovery {
        let own = groups.map(aggregated_group).collect();
        return aggregated(media, if is_core { own } else { pipeline.with_remote_resources(own) });
    }
    let answer = |kind: &str, message: &dyn Struct| response::message(200, media, &named(kind), message);
    match *segments {
        ["api"] => {
            let host = head.uri.authority().map_or(header_text(&head.headers, header::HOST), |host| host.as_str());
            let address = ServerAddressByClientCIDR { client_cidr: "0.0.0.0/0".into(), server_address: host.into() };
            let message = APIVersions {
                type_meta: named("APIVersions"),
                versions: groups.flat_map(versions).map(|version| version[0].resource.version.clone()).collect(),
                server_address_by_client_cidrs: vec![address],
            };
            answer("APIVersions", &message)
        }
        ["apis"] => answer(
            "APIGroupList",
            &APIGroupList {
                type_meta: named("APIGroupList"),
                groups: pipeline.with_remote_groups(groups.map(group).collect()),
            },
        ),
        ["apis", name] => {
            let found =
                pipeline.with_remote_groups(groups.map(group).collect()).into_iter().find(|group| group.name == name);
            answer("APIGroup", &APIGroup { type_meta: named("APIGroup"), ..found.ok_or_else(ApiError::no_such_path)? })
        }
        ["apis", group, version] if pipeline.serves_metrics_at(group, version) => {
            answer("APIResourceList", &*resource_metrics::resources())
        }
        _ => {
            let group_version: Str = segments[1..].join("/").into();
            let found = groups.flat_map(versions).find(|version| version[0].type_meta.api_version == group_version);
            let resources = found.ok_or_else(ApiError::no_such_path)?.iter().flat_map(|one| resources(one)).collect();
            answer(
                "APIResourceList",
                &APIResourceList { type_meta: named("APIResourceList"), group_version, resources },
            )
        }
    }
}

fn named(kind: &str) -> TypeMeta {
    TypeMeta::new("v1", kind)
}

fn strings(words: &[&str]) -> Vec<Str> {
    words.iter().map(|&word| word.into()).collect()
}

fn group(endpoints: &Endpoints) -> APIGroup {
    let describe = |version: &Endpoints| GroupVersionForDiscovery {
        group_version: version[0].type_meta.api_version.clone(),
        version: version[0].resource.version.clone(),
    };
    APIGroup {
        name: endpoints[0].resource.group.clone(),
        versions: versions(endpoints).map(describe).collect(),
        preferred_version: describe(endpoints),
        ..APIGroup::default()
    }
}

/// A resource, and then its subresources.
fn resources(endpoint: &Endpoint) -> impl Iterator<Item = APIResource> {
    let Endpoint { resource, facts, .. } = endpoint;
    let own = APIResource {
        name: resource.plural.clone(),
        singular_name: facts.singular.clone(),
        namespaced: resource.namespaced,
        kind: resource.kind.clone(),
        verbs: strings(facts.verbs),
        short_names: facts.short_names.clone(),
        categories: facts.categories.clone(),
        ..APIResource::default()
    };
    std::iter::once(own).chain(facts.subresources.iter().map(|part| APIResource {
        name: format_str!("{}/{}", resource.plural, part.name),
        namespaced: resource.namespaced,
        group: part.group.into(),
        version: part.version.into(),
        kind: if part.kind.is_empty() { resource.kind.clone() } else { part.kind.into() },
        verbs: strings(part.verbs),
        ..APIResource::default()
    }))
}

fn aggregated(media: Media, items: Vec<APIGroupDiscovery>) -> ApiResult<Response> {
    let list = APIGroupDiscoveryList { type_meta: APIGroupDiscoveryList::own_type_meta(), items, ..Default::default() };
    let mut response = response::message(200, media, &list.type_meta, &list)?;
    // Clients tell from this that they need not ask for each group.
    let media_type = format!("{};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList", media.encoding.media_type());
    response.headers_mut().insert(header::CONTENT_TYPE, media_type.parse().map_err(ApiError::internal)?);
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("Accept"));
    Ok(response)
}

fn aggregated_group(endpoints: &Endpoints) -> APIGroupDiscovery {
    let describe = |version: &Endpoints| APIVersionDiscovery {
        version: version[0].resource.version.clone(),
        resources: version.iter().map(|endpoint| aggregated_resource(endpoint)).collect(),
        freshness: "Current".into(),
    };
    let metadata = ObjectMeta::named("", &endpoints[0].resource.group);
    APIGroupDiscovery { metadata, versions: versions(endpoints).map(describe).collect(), ..Default::default() }
}

fn aggregated_resource(endpoint: &Endpoint) -> APIResourceDiscovery {
    let Endpoint { resource, facts, .. } = endpoint;
    let kind = |group: &str, version: &str, kind: &str| {
        Some(Box::new(GroupVersionKind { group: group.into(), version: version.into(), kind: kind.into() }))
    };
    // Kubernetes leaves out the group and the version of a built-in kind.
    let own_kind = match endpoint.custom() {
        Some(_) => kind(&resource.group, &resource.version, &resource.kind),
        None => kind("", "", &resource.kind),
    };
    let describe = |part: &Subresource| APISubresourceDiscovery {
        subresource: part.name.into(),
        response_kind: match part.kind {
            "" => own_kind.clone(),
            _ => kind(part.group, part.version, part.kind),
        },
        verbs: strings(part.verbs),
        ..Default::default()
    };
    APIResourceDiscovery {
        resource: resource.plural.clone(),
        response_kind: own_kind.clone(),
        scope: if resource.namespaced { "Namespaced" } else { "Cluster" }.into(),
        singular_resource: facts.singular.clone(),
        verbs: strings(facts.verbs),
        short_names: facts.short_names.clone(),
        categories: facts.categories.clone(),
        subresources: facts.subresources.iter().map(describe).collect(),
    }
}
