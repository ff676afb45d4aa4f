//! Asks the server what it serves.

use http::Method;
use keelson_api::meta::v1::{APIGroupList, APIResourceList};
use keelson_api::reflect::Struct;
use keelson_api::{ApiResult, Resource, json};

use super::carrier::{CONNECTION_FAILED, Carrier};
use super::request::Call;
use super::wire::garbled;
use crate::Discovered;

/// A resource that its group's preferred version lacks is given in the next that has it.
pub async fn discover(server: &(dyn Carrier + 'static)) -> ApiResult<Vec<Discovered>> {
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

fn add(found: &mut Vec<Discovered>, group: &str, version: &str, listed: APIResourceList) {
    for entry in listed.resources.into_iter().filter(|entry| !entry.name.contains('/')) {
        if !found.iter().any(|known| known.resource.group == group && known.resource.plural == entry.name) {
            let (group, version, namespaced) = (group.into(), version.into(), entry.namespaced);
            let resource = Resource { group, version, plural: entry.name, kind: entry.kind, namespaced };
            found.push(Discovered { resource, verbs: entry.verbs });
        }
    }
}
