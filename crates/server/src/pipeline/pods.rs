//! Binding a pod to a node.

use keelson_api::core::v1::{Binding, Pod, PodCondition};
use keelson_api::{ApiError, ApiResult, Served, Time};
use keelson_store::Mutation;

use super::call::if_set;
use super::{Call, Pipeline};

impl Pipeline {
    /// Changes a pod in a way that no update could. The pod's own validation does not apply.
    async fn amend_pod(&self, call: &Call, amend: &(dyn Fn(&mut Pod) -> ApiResult<()> + Sync)) -> ApiResult<()> {
        loop {
            let old = self.existing(call).await?;
            let mut pod = old.downcast_ref::<Pod>().ok_or_else(ApiError::no_such_path)?.clone();
            amend(&mut pod)?;
            if old.equals(&pod)
                || self.put(call, Box::new(pod), Some(old.meta().revision()), Mutation::Put).await?.is_some()
            {
                return Ok(());
            }
        }
    }

    pub(super) async fn bind(&self, call: &Call, binding: &Binding) -> ApiResult<()> {
        // The `bindings` resource names the pod only in the body.
        let mut call = call.step(binding.metadata.key());
        call.endpoint = self.catalog.of(Pod::resource()).ok_or_else(ApiError::no_such_path)?;
        let assign = |pod: &mut Pod| {
            call.require(pod, if_set(&binding.metadata.uid), if_set(&binding.metadata.resource_version))?;
            let (name, node) = (&call.key.name, &pod.spec.node_name);
            if pod.metadata.is_deleting() {
                return Err(call.conflict(format_args!("pod {name} is being deleted")));
            } else if !node.is_empty() {
                return Err(call.conflict(format_args!("pod {name} is already assigned to node {node:?}")));
            } else if !pod.spec.scheduling_gates.is_empty() {
                return Err(call.conflict(format_args!("pod {name} still has scheduling gates")));
            }
            pod.spec.node_name = binding.target.name.clone();
            pod.metadata.annotations.extend(binding.metadata.annotations.clone());
            set_true(pod, "PodScheduled", "", "");
            Ok(())
        };
        self.amend_pod(&call, &assign).await
    }
}

pub(super) fn set_true(pod: &mut Pod, name: &str, reason: &str, message: &str) {
    let since = pod.condition(name).filter(|held| held.status == "True").map(|held| held.last_transition_time);
    pod.status.conditions.retain(|condition| condition.type_ != name);
    pod.status.conditions.reserve_exact(1);
    pod.status.conditions.push(PodCondition {
        type_: name.into(),
        status: "True".into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: since.unwrap_or_else(Time::now),
        ..PodCondition::default()
    });
}
