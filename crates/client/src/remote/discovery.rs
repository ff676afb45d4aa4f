//! Asks the server what it serves.

use http::Method;
use keelson_api::meta::v1::{APIGroupList, APIResource, APIResourceList};
use keelson_api::reflect::Struct;
use keelson_api::{ApiResult, Resource, json};

use super::carrier::{CONNECTION_FAILED, Carrier};
use super::request::Call;
use super::wire::garbled;
use crate::Discovered;

/// A resource that its group's preferred version lacks is given in the next that has it.
pub async fn discover(server: &(dyn Carrier + 'static)) -> ApiResult<Vec<Discovered>> {
    Ok(served(server).await?.into_iter().map(|(resource, entry)| Discovered { resource, verbs: entry.verbs }).collect())
}

pub async fn resource_called(server: &(dyn Carrier + 'static), word: &str) -> ApiResult<Option<Resource>> {
    let (name, group) = word.split_once('.').map_or((word, None), |(name, group)| (name, Some(group)));
    let is_meant = |(resource, entry): &(Resource, APIResource)| {
        let mut names = [&resource.plural, &resource.kind, &entry.singular_name].into_iter().chain(&entry.short_names);
        names.any(|own| own.eq_ignore_ascii_case(name))
            && group.is_none_or(|group| {
                resource.group == group || group.split_once('.') == Some((&resource.version, &resource.group))
            })
    };
    Ok(served(server).await?.into_iter().find(is_meant).map(|(resource, _)| resource))
}

async fn served(server: &(dyn Carrier + 'static)) -> ApiResult<Vec<(Resource, APIResource)>> {
    let mut found = Vec::new();
    add(&mut found, "", "v1", fetch(server, &["api", "v1"]).await?);
    for mut group in fetch::<APIGroupList>(server, &["apis"]).await?.groups {
        group.versions.sort_by_key(|offered| offered.version != group.preferred_version.version);
        for offered in &group.versions {
            match fetch(server, &["apis", &group.name, &offered.version]).await {
                Ok(listed) => add(&mut found, &group.name, &offered.version, listed),
                // It was withdrawn just now, or belongs to an aggregated server that is down.
                Err(error) if matches!(error.code(), 404 | 503) && !error.has_cause(CONNECTION_FAILED) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(found)
}

async fn fetch<T: Struct + Default>(server: &(dyn Carrier + 'static), path: &[&str]) -> ApiResult<T> {
    json::parse(&server.call(&Call::at(Method::GET, path)?).await?.body).map_err(garbled)
}

fn add(found: &mut Vec<(Resource, APIResource)>, group: &str, version: &str, listed: APIResourceList) {
    for entry in listed.resources.into_iter().filter(|entry| !entry.name.contains('/')) {
        if !found.iter().any(|(known, _)| known.group == group && known.plural == entry.name) {
            let (group, version, namespaced) = (group.into(), version.into(), entry.namespaced);
            let resource =
                Resource { group, version, plural: entry.name.clone(), kind: entry.kind.clone(), namespaced };
            found.push((resource, entry));
        }
    }
}
