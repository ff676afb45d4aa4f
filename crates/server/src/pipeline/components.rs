//! The read-only ComponentStatus objects. The components share the server's process, so they run if it answers.

use futures_util::future::try_join_all;
use keelson_api::core::v1::{ComponentCondition, ComponentStatus};
use keelson_api::meta::v1::ObjectMeta;
use keelson_api::{ApiResult, Kind, ObjectKey, Served};
use keelson_store::{Mutation, Write};

use super::Pipeline;

impl Pipeline {
    pub(crate) async fn report_components(&self, author: &str, running: &[&str]) -> ApiResult<()> {
        let collection = self.parts.store.collection(&ComponentStatus::resource().to_string());
        let write = |name: &str, expected, mutation| {
            let (collection, key) = (collection.clone(), ObjectKey::new("", name));
            self.swap(Write { collection, key, expected, mutation, author: author.into() })
        };
        let reported = collection.in_namespace("");
        let stopped = reported.iter().map(|status| status.meta()).filter(|meta| !running.contains(&meta.name.as_str()));
        let removals = stopped.map(|meta| write(&meta.name, Some(meta.revision()), Mutation::Delete));
        // For a component that is reported already, the comparison fails and nothing is written.
        let additions = running.iter().map(|name| write(name, None, Mutation::Put(Box::new(healthy(name)))));
        try_join_all(removals.chain(additions).collect::<Vec<_>>()).await.map(drop)
    }
}

fn healthy(name: &str) -> ComponentStatus {
    let condition = ComponentCondition {
        type_: "Healthy".into(),
        status: "True".into(),
        message: "ok".into(),
        ..Default::default()
    };
    ComponentStatus {
        type_meta: ComponentStatus::own_type_meta(),
        metadata: ObjectMeta::named("", name),
        conditions: vec![condition],
    }
}
