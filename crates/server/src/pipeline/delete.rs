//! Deletion: at once, or by marks that give an object's grace period and finalizers their time.

use futures_util::{StreamExt, stream};
use keelson_admission::{Operation, Request};
use keelson_api::core::v1::Namespace;
use keelson_api::meta::v1::{DeleteOptions, ObjectMeta};
use keelson_api::{ApiResult, Object, Shared, Time};
use keelson_kinds::Rules;
use keelson_kinds::custom::naming;
use keelson_store::{Mutation, Write};

use super::{Call, ListQuery, Listed, Pipeline, invalid_options};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";
/// Deletions from a collection overlap so that they share commits.
pub(super) const CONCURRENT_DELETIONS: usize = 64;

pub(crate) struct Deletion {
    pub object: Shared,
    pub gone: bool,
}

impl Pipeline {
    pub(crate) async fn delete(&self, call: &Call, options: &DeleteOptions) -> ApiResult<Deletion> {
        call.record(|trail| trail.sent_options(options));
        check_options(options)?;
        loop {
            let old = self.existing(call).await?;
            if let Some(wanted) = &options.preconditions {
                call.require(&*old, wanted.uid.as_ref(), wanted.resource_version.as_ref())?;
            }
            let request = self.admission_request(call, Operation::Delete, &call.key.name, Some(&*old));
            self.admission().validate(&Request { options: Some(options), ..request }, &*old).await?;

            let mut marked = mark(&*call.endpoint.rules, &*old, options, Time::now());
            let deletion = if is_free_to_go(&*marked) {
                self.remove(call, &old).await?.map(|last| {
                    marked.meta_mut().resource_version = last.meta().resource_version.clone();
                    let has_grace = call.endpoint.rules.grace_period(&*old, None).is_some();
                    Deletion { object: if has_grace { marked.into() } else { last }, gone: true }
                })
            } else if marked.equals(&*old) {
                Some(Deletion { object: old, gone: false })
            } else {
                let stored = self.put(call, marked, Some(old.meta().revision()), Mutation::Put).await?;
                stored.map(|object| Deletion { object, gone: false })
            };
            if let Some(deletion) = deletion {
                return Ok(deletion);
            }
        }
    }

    /// Gives the objects that were selected.
    pub(crate) async fn delete_collection(
        &self,
        call: &Call,
        query: &ListQuery,
        options: &DeleteOptions,
    ) -> ApiResult<Listed> {
        call.record(|trail| trail.sent_options(options));
        check_options(options)?;
        let listed = self.list(call, query).await?;
        let steps: Vec<Call> = listed.items.iter().map(|item| call.step(item.meta().key())).collect();
        let deletions = stream::iter(steps).map(|step| async move { self.delete(&step, options).await.err() });
        let failures: Vec<_> = deletions.buffer_unordered(CONCURRENT_DELETIONS).collect().await;
        failures.into_iter().flatten().find(|error| !error.is_not_found()).map_or(Ok(listed), Err)
    }

    /// Takes the object out of the store, and gives its last state. Gives nothing if another write came first.
    pub(super) async fn remove(&self, call: &Call, old: &Shared) -> ApiResult<Option<Shared>> {
        if call.options.dry_run {
            return Ok(Some(old.clone()));
        }
        let write = Write {
            collection: call.endpoint.collection.clone(),
            key: call.key.clone(),
            expected: Some(old.meta().revision()),
            mutation: Mutation::Delete,
            author: call.user.username.clone(),
        };
        let Some(change) = self.swap(write).await? else { return Ok(None) };
        self.release_all(call, &**old).await;
        self.served_if_any(call, change.departed()).await
    }
}

/// Whether nothing holds back an object that is being deleted.
pub(super) fn is_free_to_go(object: &dyn Object) -> bool {
    let meta = object.meta();
    meta.finalizers.is_empty()
        && meta.deletion_grace_period_seconds.unwrap_or(0) == 0
        && object.downcast_ref::<Namespace>().is_none_or(|namespace| namespace.spec.finalizers.is_empty())
}

fn check_options(options: &DeleteOptions) -> ApiResult<()> {
    let refuse = |reason, message| Err(invalid_options("DeleteOptions", "propagationPolicy", reason, message));
    match options.propagation_policy.as_deref() {
        Some(_) if options.orphan_dependents.is_some() => {
            refuse("FieldValueInvalid", "Invalid value: set either this or orphanDependents")
        }
        None | Some("Foreground" | "Background" | "Orphan") => Ok(()),
        Some(_) => refuse("FieldValueNotSupported", "Unsupported value: use Foreground, Background or Orphan"),
    }
}

/// The object as a request for its deletion leaves it.
pub(super) fn mark(rules: &dyn Rules, old: &dyn Object, options: &DeleteOptions, now: Time) -> Box<dyn Object> {
    let mut marked = old.clone_object();
    let requested = options.grace_period_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    if !rules.policy().ignores_propagation {
        choose_propagation(marked.meta_mut(), options, rules.policy().orphans_by_default);
    }
    if let Some(namespace) = marked.downcast_mut::<Namespace>() {
        namespace.status.phase = "Terminating".into();
        namespace.metadata.deletion_timestamp.get_or_insert(now);
        return marked;
    }
    if let Some(definition) = marked.downcast_mut().filter(|_| !old.meta().is_deleting()) {
        naming::begin_deletion(definition, now);
    }
    let meta = marked.meta_mut();
    match (meta.deletion_timestamp, meta.deletion_grace_period_seconds.unwrap_or(0), requested) {
        (None, ..) => {
            let seconds = rules.grace_period(old, requested).unwrap_or(0);
            (meta.deletion_timestamp, meta.deletion_grace_period_seconds) =
                (Some(now.plus_seconds(seconds)), Some(seconds));
            if meta.generation > 0 {
                meta.generation = meta.generation.saturating_add(1);
            }
        }
        // A grace period that is running can only be shortened.
        (Some(deadline), current, Some(shorter)) if shorter < current => {
            let sooner = deadline.plus_seconds(shorter - current);
            meta.deletion_timestamp = Some(sooner.max(now).min(deadline));
            meta.deletion_grace_period_seconds = Some(if sooner < now { shorter.min(1) } else { shorter });
        }
        _ => {}
    }
    marked
}

/// The request decides what becomes of the dependents; else a finalizer that is already there; else the kind.
fn choose_propagation(meta: &mut ObjectMeta, options: &DeleteOptions, orphans_by_default: bool) {
    let wanted = match (options.orphan_dependents, options.propagation_policy.as_deref()) {
        (Some(true), _) | (_, Some("Orphan")) => Some(ORPHAN),
        (_, Some("Foreground")) => Some(FOREGROUND),
        (Some(false), _) | (_, Some(_)) => None,
        _ if meta.is_deleting() || meta.has_finalizer(ORPHAN) || meta.has_finalizer(FOREGROUND) => return,
        _ => orphans_by_default.then_some(ORPHAN),
    };
    meta.finalizers
        .retain(|finalizer| Some(finalizer.as_str()) == wanted || (finalizer != ORPHAN && finalizer != FOREGROUND));
    if let Some(finalizer) = wanted.filter(|finalizer| !meta.has_finalizer(finalizer)) {
        meta.finalizers.push(finalizer.into());
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::{Served, core::v1::Pod, yaml};

    use super::*;

    /// Deletes a running pod at second 1000, and describes what is left of it.
    fn check(metadata: &str, options: &str) -> String {
        let pod = format!("{{metadata: {metadata}, spec: {{nodeName: a, terminationGracePeriodSeconds: 30}}}}");
        let (pod, rules) = (yaml::parse::<Pod>(&pod).unwrap(), keelson_kinds::rules_for(Pod::resource()).unwrap());
        let marked = mark(rules, &pod, &yaml::parse(options).unwrap(), Time::from_unix(1000));
        let ObjectMeta { deletion_timestamp, finalizers, .. } = marked.meta();
        if is_free_to_go(&*marked) {
            "gone".into()
        } else {
            format!("{} {finalizers:?}", deletion_timestamp.unwrap().unix())
        }
    }

    #[test]
    fn grace_only_shrinks_and_propagation_follows_the_request() {
        let leaving = "{deletionTimestamp: '1970-01-01T00:17:00Z', deletionGracePeriodSeconds: 30}";
        for (metadata, options, left) in [
            ("{}", "{}", "1030 []"),
            ("{}", "gracePeriodSeconds: 0", "gone"),
            ("{}", "gracePeriodSeconds: -5", "1001 []"),
            ("{finalizers: [a/b]}", "gracePeriodSeconds: 0", r#"1000 ["a/b"]"#),
            (leaving, "gracePeriodSeconds: 60", "1020 []"),
            (leaving, "gracePeriodSeconds: 15", "1005 []"),
            (leaving, "gracePeriodSeconds: 5", "1000 []"),
            (leaving, "gracePeriodSeconds: 0", "gone"),
            ("{finalizers: [orphan]}", "{}", r#"1030 ["orphan"]"#),
            ("{finalizers: [orphan]}", "propagationPolicy: Foreground", r#"1030 ["foregroundDeletion"]"#),
            ("{finalizers: [orphan]}", "{propagationPolicy: Background, gracePeriodSeconds: 0}", "gone"),
        ] {
            assert_eq!(check(metadata, options), left, "{metadata} {options}");
        }
    }
}
