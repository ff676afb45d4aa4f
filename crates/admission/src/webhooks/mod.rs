//! Admission by other programs, over HTTPS.

mod hook;

use futures_util::future::join_all;
use keelson_api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use keelson_api::{ApiError, ApiResult, Object};
use serde_json::{Value, json};

use self::hook::{Answer, Hook};
use crate::plugins::{Pending, Plugin};
use crate::{Operation, Request};

pub(crate) struct ValidatingWebhooks;

impl Plugin for ValidatingWebhooks {
    fn confirm<'a>(&'a self, request: &'a Request<'_>, object: &'a dyn Object) -> Pending<'a> {
        let configurations: Vec<_> = request.all::<ValidatingWebhookConfiguration>().collect();
        if configurations.is_empty() || request.configures_admission() {
            return None;
        }
        Some(Box::pin(async move {
            let webhooks = configurations.iter().flat_map(|all| &all.webhooks).enumerate();
            let hooks: Vec<Hook<'_>> = webhooks.map(|(index, own)| Hook::from(own).in_turn(0, index)).collect();
            let answers = join_all(hooks.iter().map(|hook| hook.ask(request, object))).await;
            answers.into_iter().try_for_each(|answer| answer.map(drop))
        }))
    }
}

/// Calls the mutating webhooks one after another. If any changed the object, `built_in` runs again, and so does each
/// webhook that asks to see what came after it.
pub(crate) async fn mutate(
    request: &Request<'_>,
    object: &mut Box<dyn Object>,
    built_in: &(dyn Fn(&mut dyn Object) -> ApiResult<()> + Sync),
) -> ApiResult<()> {
    let configurations: Vec<_> = request.all::<MutatingWebhookConfiguration>().collect();
    if configurations.is_empty() || request.configures_admission() {
        return Ok(());
    }
    let webhooks: Vec<_> =
        configurations.iter().flat_map(|all| all.webhooks.iter().map(|one| (&all.metadata.name, one))).collect();
    // How often the object has changed, and how often it had when each webhook last saw it.
    let (mut changes, mut seen) = (0, vec![None; webhooks.len()]);
    for round in 0..2 {
        if round == 1 && changes > 0 {
            let before = object.clone_object();
            built_in(&mut **object)?;
            changes += usize::from(!object.equals(&*before));
        }
        for (index, &(configuration, webhook)) in webhooks.iter().enumerate() {
            let asks_again = webhook.reinvocation_policy.as_deref() == Some("IfNeeded");
            if round == 1 && !(asks_again && seen[index].is_some_and(|count| count < changes)) {
                continue;
            }
            let hook = Hook::from(webhook).in_turn(round, index);
            let Some(answer) = hook.ask(request, &**object).await? else { continue };
            let changed = patched(&hook, request, &**object, answer).await?.filter(|new| !new.equals(&**object));
            let record = json!({"configuration": configuration, "webhook": hook.name, "mutated": changed.is_some()});
            request.notes.annotate(hook.audit_key("mutation"), record.to_string());
            if let Some(new) = changed {
                (*object, changes) = (new, changes + 1);
            }
            seen[index] = Some(changes);
        }
    }
    Ok(())
}

async fn patched(
    hook: &Hook<'_>,
    request: &Request<'_>,
    object: &dyn Object,
    answer: Answer,
) -> ApiResult<Option<Box<dyn Object>>> {
    let Answer { seen_as, object: shown, patch } = answer;
    if patch.is_empty() {
        return Ok(None);
    }
    let patch = match serde_json::from_slice::<Option<Vec<Value>>>(&patch) {
        Ok(Some(operations)) if !operations.is_empty() => Value::Array(operations),
        Ok(_) => return Ok(None),
        Err(why) => return hook.failed(request, hook.unusable(format_args!("its patch is no JSON patch: {why}"))),
    };
    let refuse = |why: &dyn std::fmt::Display| {
        ApiError::internal(format_args!("the patch of admission webhook {:?} {why}", hook.name))
    };
    if !matches!(request.operation, Operation::Create | Operation::Update) {
        return Err(refuse(&"has no object to change in this operation"));
    }
    let document =
        keelson_merge::json_patch(shown, &patch).map_err(|why| refuse(&format_args!("does not apply: {why}")))?;
    let decoded = request.host.decode(&seen_as, request.subresource, &document);
    let mut new = decoded.map_err(|why| refuse(&format_args!("breaks the object: {why}")))?;
    if seen_as != *request.resource && request.has_own_kind(object) {
        new = request.host.convert(&*new, &seen_as, request.resource).await?;
    }
    // The caller's rights were checked for this place alone.
    let (was, is) = (object.meta(), new.meta_mut());
    if is.namespace.is_empty() {
        is.namespace = was.namespace.clone();
    }
    if is.namespace != was.namespace || (is.name != was.name && !request.creates()) {
        return Err(refuse(&"moves the object to another namespace or name"));
    }
    Ok(Some(new))
}
