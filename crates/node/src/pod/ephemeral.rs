//! Ephemeral containers, which run once each in a pod that is already there.

use keelson_api::core::v1::{Container, PodSpec};
use keelson_api::{Str, json};

/// They have the fields of any container.
pub fn containers(spec: &PodSpec) -> Vec<Container> {
    let common = spec.ephemeral_containers.iter().map(|own| &own.ephemeral_container_common);
    common.filter_map(|own| json::parse(&json::to_vec(own)).ok()).collect()
}

/// The container whose processes this one wants to see.
pub fn target<'a>(spec: &'a PodSpec, name: &str) -> Option<&'a Str> {
    let own = spec.ephemeral_containers.iter().find(|own| own.ephemeral_container_common.name == name)?;
    Some(&own.target_container_name).filter(|target| !target.is_empty())
}
