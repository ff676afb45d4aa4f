//! Binds through the pod's `binding` subresource.

use async_trait::async_trait;
use keelson_api::ApiResult;
use keelson_api::core::v1::{Binding, ObjectReference, Pod};
use keelson_api::meta::v1::ObjectMeta;
use keelson_client::Client;

use crate::Plugin;

#[derive(Default)]
pub struct DefaultBinder;

#[async_trait]
impl Plugin for DefaultBinder {
    async fn bind(&self, client: &Client, pod: &Pod, node: &str) -> ApiResult<bool> {
        let meta = &pod.metadata;
        let binding = Binding {
            // The UID keeps a successor of the same name from being bound in its place.
            metadata: ObjectMeta { uid: meta.uid.clone(), ..ObjectMeta::named(&meta.namespace, &meta.name) },
            target: ObjectReference { kind: "Node".into(), name: node.into(), ..ObjectReference::default() },
            ..Binding::default()
        };
        client.create_subresource::<Pod, _>(meta, "binding", binding).await.map(|_| true)
    }
}
