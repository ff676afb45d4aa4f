//! Why an object that has been deleted is still there.

use keelson_api::Shared;
use keelson_api::core::v1::{Namespace, PersistentVolume, Pod};

use super::{blame, pod, workload};
use crate::explanation::some_of;
use crate::health::Condition;
use crate::{Explanation, State, View};

/// A finalizer that is still there after so long is hardly on its way out.
const PATIENCE_SECONDS: i64 = 30;

pub(super) fn explain(view: &View<'_>, object: &Shared, why: &mut Explanation, depth: usize) {
    let meta = object.meta();
    if meta.deletion_timestamp.is_some_and(|due| due.plus_seconds(PATIENCE_SECONDS) < view.now) {
        why.state = State::Failing;
    }
    if let Some(pod) = object.downcast_ref::<Pod>().filter(|pod| pod.metadata.deletion_grace_period_seconds != Some(0))
        && pod::is_node_ready(view, pod, why, depth)
    {
        why.detail(format_args!(
            "Its node is stopping it, and allows its containers until {}.",
            meta.deletion_timestamp.unwrap_or_default()
        ));
    }
    if object.downcast_ref::<Namespace>().is_some() {
        blame(view, view.everything_in(&meta.name).into_iter().filter(|own| own.meta().is_deleting()), why, depth);
        if why.causes.is_empty() {
            Condition::all_of(&**object)
                .iter()
                .filter(|own| own.status == "True")
                .for_each(|own| why.detail(&own.message));
        }
    }
    for (index, finalizer) in meta.finalizers.iter().enumerate() {
        why.detail(format_args!("It is held by the finalizer {finalizer}."));
        match &**finalizer {
            "kubernetes.io/pvc-protection" => {
                let pods = view.list::<Pod>(&meta.namespace).unwrap_or_default();
                let users = pods
                    .iter()
                    .filter(|pod| !pod.spec.node_name.is_empty() && pod.claims().any(|name| name == meta.name));
                let users = Vec::from_iter(users.map(|pod| &pod.metadata.name));
                why.remedy(format_args!(
                    "delete the pods that use it{}{}",
                    if users.is_empty() { "" } else { ": " },
                    some_of(&users)
                ));
            }
            "kubernetes.io/pv-protection" => {
                let claim = object.downcast_ref::<PersistentVolume>().and_then(|volume| volume.spec.claim_ref.as_ref());
                claim
                    .iter()
                    .for_each(|own| why.remedy(format_args!("delete its claim, {}/{}", own.namespace, own.name)));
            }
            "foregroundDeletion" => blame(view, workload::dependents(view, object).0, why, depth),
            _ => {
                let steps = serde_json::json!([{"op": "remove", "path": format!("/metadata/finalizers/{index}")}]);
                why.remedy(format_args!(
                    "start the controller that removes {finalizer}; if it is gone for good, skip its clean-up with: \
                     kubectl patch {} --type=json -p '{steps}'",
                    why.target()
                ));
            }
        }
    }
}
