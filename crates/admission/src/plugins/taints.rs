//! New nodes take no pods until they are ready, and pods outlast a short loss of their node.

use keelson_api::core::v1::{Node, Pod, Taint, Toleration};
use keelson_api::{ApiResult, Object, Str};

use super::Plugin;
use crate::Request;

const NOT_READY: Str = Str::const_new("node.kubernetes.io/not-ready");
const UNREACHABLE: Str = Str::const_new("node.kubernetes.io/unreachable");
const TOLERATED_SECONDS: i64 = 300;

pub(super) struct TaintNewNodes;

impl Plugin for TaintNewNodes {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        if let Some(Node { spec, .. }) = request.created_mut(object)
            && !spec.taints.iter().any(|taint| taint.key == NOT_READY && taint.effect == "NoSchedule")
        {
            spec.taints.push(Taint { key: NOT_READY, effect: "NoSchedule".into(), ..Taint::default() });
        }
        Ok(())
    }
}

pub(super) struct DefaultTolerations;

impl Plugin for DefaultTolerations {
    fn mutate(&self, request: &Request<'_>, object: &mut dyn Object) -> ApiResult<()> {
        let Some(Pod { spec, .. }) = object.downcast_mut().filter(|_| request.subresource.is_empty()) else {
            return Ok(());
        };
        for key in [NOT_READY, UNREACHABLE] {
            let covers = |own: &Toleration| {
                (own.key.is_empty() || own.key == key) && (own.effect.is_empty() || own.effect == "NoExecute")
            };
            if !spec.tolerations.iter().any(covers) {
                spec.tolerations.push(Toleration {
                    key,
                    operator: "Exists".into(),
                    effect: "NoExecute".into(),
                    toleration_seconds: Some(TOLERATED_SECONDS),
                    ..Toleration::default()
                });
            }
        }
        Ok(())
    }
}
