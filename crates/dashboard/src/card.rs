//! What the page is told of one object.

use std::collections::BTreeMap;

use keelson_api::core::v1::{Pod, Service};
use keelson_api::discovery::v1::EndpointSlice;
use keelson_api::{Object, Str};
use keelson_explain::Health;
use serde::Serialize;

const LONGEST_ANNOTATION: usize = 300;

/// `page/model.js` has the same fields.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Card<'a> {
    id: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    #[serde(flatten)]
    health: Health,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<&'a Str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<&'a Str, String>,
    #[serde(flatten)]
    particulars: Option<Particulars<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Particulars<'a> {
    Pod { node: &'a str, containers: Vec<&'a Str>, restarts: i32 },
    Service { external: bool },
    Slice { service: &'a str, pods: Vec<&'a Str>, ready: usize },
}

impl<'a> Card<'a> {
    pub fn of(kind: &'a str, object: &'a dyn Object) -> Self {
        let meta = object.meta();
        let shown = meta.annotations.iter().filter(|(name, _)| !name.ends_with("/last-applied-configuration"));
        Self {
            id: &meta.uid,
            kind,
            namespace: &meta.namespace,
            name: &meta.name,
            health: Health::of(object),
            owner: meta.controller().map(|owner| &owner.uid),
            annotations: shown.map(|(name, text)| (name, text.chars().take(LONGEST_ANNOTATION).collect())).collect(),
            particulars: particulars(object),
        }
    }
}

fn particulars(object: &dyn Object) -> Option<Particulars<'_>> {
    Some(if let Some(Pod { spec, status, .. }) = object.downcast_ref() {
        Particulars::Pod {
            node: &spec.node_name,
            containers: spec.containers.iter().chain(&spec.init_containers).map(|own| &own.name).collect(),
            restarts: status.container_statuses.iter().fold(0, |sum, own| own.restart_count.saturating_add(sum)),
        }
    } else if let Some(EndpointSlice { metadata, endpoints, .. }) = object.downcast_ref() {
        Particulars::Slice {
            service: metadata.labels.text("kubernetes.io/service-name"),
            pods: endpoints.iter().flat_map(|own| &own.target_ref).map(|pod| &pod.uid).collect(),
            ready: endpoints.iter().filter(|own| own.conditions.ready != Some(false)).count(),
        }
    } else {
        Particulars::Service { external: object.downcast_ref::<Service>()?.spec.type_ == "ExternalName" }
    })
}
