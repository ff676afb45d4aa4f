//! The objects by which aggregation describes itself: an APIService for each group version that this server serves,
//! and the ConfigMap that tells other servers whom to believe.

use std::collections::BTreeMap;

use futures_util::future::{try_join, try_join_all};
use keelson_api::apiextensions::v1::CustomResourceDefinition;
use keelson_api::apiregistration::v1::{APIService, APIServiceSpec};
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta};
use keelson_api::{ApiResult, BUILT_INS, Str};
use keelson_client::{Client, Selection};
use serde_json::{Value, json};

use super::{EXTRA_PREFIX, GROUP_HEADER, PROXY_NAME, UID_HEADER, USER_HEADER};

const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
pub(crate) const TRUST: &str = "extension-apiserver-authentication";

pub(crate) fn trust(client_authority: &str, proxy_authority: &str) -> Value {
    let list = |word: &str| json!([word]).to_string();
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": TRUST},
        "data": {
            "client-ca-file": client_authority,
            "requestheader-client-ca-file": proxy_authority,
            "requestheader-allowed-names": list(PROXY_NAME),
            "requestheader-username-headers": list(USER_HEADER),
            "requestheader-uid-headers": list(UID_HEADER),
            "requestheader-group-headers": list(GROUP_HEADER),
            "requestheader-extra-headers-prefix": list(EXTRA_PREFIX),
        },
    })
}

fn local(group: &Str, version: &Str, managed: &str, priorities: (i32, i32)) -> (Str, APIService) {
    let mut metadata = ObjectMeta::named("", &format!("{version}.{group}"));
    metadata.labels.insert(AUTOMANAGED, managed);
    let (group, version, (group_priority_minimum, version_priority)) = (group.clone(), version.clone(), priorities);
    let spec = APIServiceSpec { group, version, group_priority_minimum, version_priority, ..Default::default() };
    (metadata.name.clone(), APIService { metadata, spec, ..Default::default() })
}

pub(crate) async fn reconcile(client: &Client) -> ApiResult<()> {
    let definitions = client.list::<CustomResourceDefinition>("", &Selection::default()).await?;
    let mut missing = BTreeMap::new();
    for spec in definitions.iter().map(|definition| &definition.spec) {
        let served = spec.versions.iter().filter(|version| version.served);
        missing.extend(served.map(|version| local(&spec.group, &version.name, "true", (1000, 100))));
    }
    missing
        .extend(BUILT_INS.iter().map(|row| local(&row.resource.group, &row.resource.version, "onstart", (17_000, 15))));
    let mut surplus = client.list::<APIService>("", &Selection::default()).await?;
    surplus.retain(|held| {
        missing.remove(&held.metadata.name).is_none()
            && held.spec.service.is_none()
            && held.metadata.labels.text(AUTOMANAGED) == "true"
    });
    let removals =
        try_join_all(surplus.iter().map(|held| client.delete::<APIService>(&held.metadata, DeleteOptions::default())));
    try_join(try_join_all(missing.into_values().map(|service| client.create(service))), removals).await.map(drop)
}
