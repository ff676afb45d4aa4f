//! An object's recorded changes, and the way back to one of its states.

use keelson_api::core::v1::Namespace;
use keelson_api::meta::v1::OwnerReference;
use keelson_api::{ApiError, ApiResult, BuiltIn, Cluster, Custom, Object, ObjectKey, Shared, Time, json};
use keelson_explain::history::{self, Action, Change, History, Rollback};
use keelson_store::{Record, Revision, Selection};

use crate::pipeline::{Address, Call, Edit, Pipeline, WriteOptions, store_failure};

pub const RECORDED: Selection = Selection { collections: history::is_recorded, essence };

const PAGE: usize = 50;
/// How often a rollback is tried while others keep writing.
const ATTEMPTS: usize = 10;

fn essence(object: &dyn Object) -> Option<Box<dyn Object>> {
    let built_in = BuiltIn::known().find(|row| std::ptr::eq(row.info, object.info()));
    let mut essence = built_in.map_or_else(|| Box::<Custom>::default() as Box<dyn Object>, |row| (row.create)());
    json::read_value(&mut *essence, &history::essence(object)?).ok().map(|_| essence)
}

/// A change's revision names the state that it left or, if it was a deletion, the last one.
fn state_in(record: &Record, revision: Revision) -> Option<&Shared> {
    let left = record.new.as_ref().or(record.old.as_ref()).filter(|_| record.revision == revision);
    left.or(record.old.as_ref().filter(|old| old.meta().revision() == revision))
}

impl Pipeline {
    /// The newest first, and whether there are older ones.
    async fn records(&self, call: &Call, before: Revision) -> ApiResult<(Vec<Record>, bool)> {
        let (Call { endpoint, key, user, .. }, cluster) = (call, &self.catalog as &dyn Cluster);
        if !history::is_recorded(endpoint.collection.name()) {
            return Err(ApiError::bad_request(format_args!(
                "no history is kept of {}, which are all status",
                endpoint.resource
            )));
        }
        let found = self.parts.insight.chronicle.of(endpoint.collection.name(), key, before, PAGE).await;
        let (mut records, mut more) = found.map_err(store_failure)?;
        // An earlier namespace of the same name may have been somebody else's.
        let namespace = if endpoint.resource.plural == "namespaces" && endpoint.resource.group.is_empty() {
            &key.name
        } else {
            &key.namespace
        };
        if !namespace.is_empty() && !self.allows(user, "get", Address::of(&endpoint.resource, "")) {
            let (born, count) =
                (cluster.get::<Namespace>("", namespace).map(|own| own.metadata.creation_timestamp), records.len());
            let founding = self.founding_revision(namespace).await?;
            records.retain(|record| {
                record.revision >= founding && born.is_some_and(|born| Time::from(record.time) >= born)
            });
            more &= records.len() == count;
        }
        Ok((records, more))
    }

    /// Zero if that is no longer among its latest changes. Its time of creation has only seconds.
    async fn founding_revision(&self, namespace: &str) -> ApiResult<Revision> {
        let key = ObjectKey::new("", namespace);
        let (records, _) =
            self.parts.insight.chronicle.of("namespaces", &key, Revision::MAX, PAGE).await.map_err(store_failure)?;
        Ok(records.iter().find(|record| record.old.is_none()).map_or(0, |record| record.revision))
    }

    /// For a call that may get the object.
    pub(crate) async fn history(&self, call: &Call, before: Option<Revision>) -> ApiResult<History> {
        let (records, more) = self.records(call, before.unwrap_or(Revision::MAX)).await?;
        if records.is_empty() && before.is_none() {
            self.existing(call).await?;
        }
        let mut changes = Vec::new();
        for Record { revision, author, time, old, new } in records {
            let previous_revision = old.as_ref().map(|old| old.meta().revision());
            let (old, new) =
                (self.served_if_any(call, old.as_ref()).await?, self.served_if_any(call, new.as_ref()).await?);
            let (old, new, time) = (old.as_deref(), new.as_deref(), Time::from(time).to_string().into());
            changes.push(Change {
                revision,
                previous_revision,
                time,
                author,
                action: Action::between(old, new),
                diff: history::diff(old, new),
            });
            tokio::task::yield_now().await;
        }
        Ok(History { changes, more })
    }

    async fn state_at(&self, call: &Call, wanted: Revision) -> ApiResult<Shared> {
        let mut before = Revision::MAX;
        loop {
            let (records, more) = self.records(call, before).await?;
            if let Some(state) = records.iter().find_map(|record| state_in(record, wanted)) {
                return self.served(&call.endpoint, state).await;
            }
            let unknown = || {
                let (resource, name) = (&call.endpoint.resource, &call.key.name);
                ApiError::new(
                    404,
                    "NotFound",
                    format_args!("{resource} {name:?} has no revision {wanted} in its history"),
                )
            };
            before = records.last().filter(|last| more && last.revision > wanted).ok_or_else(unknown)?.revision;
        }
    }

    /// `reading` may get the object. The write is the caller's own, and passes every check that any write does.
    pub(crate) async fn roll_back(&self, reading: &Call, to: Revision, options: WriteOptions) -> ApiResult<Rollback> {
        let (earlier, mut attempts) = (self.state_at(reading, to).await?, 1..ATTEMPTS);
        loop {
            match self.restore(reading, &*earlier, options.clone()).await {
                Err(error) if error.code() == 409 && attempts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    async fn restore(&self, reading: &Call, earlier: &dyn Object, options: WriteOptions) -> ApiResult<Rollback> {
        let (Call { endpoint, key, user, .. }, cluster) = (reading, &self.catalog as &dyn Cluster);
        let current = self.current(reading).await?;
        let (verb, name) = if current.is_some() { ("update", &*key.name) } else { ("create", "") };
        let address = Address { name, ..Address::of(&endpoint.resource, &key.namespace) };
        let mut call = self.begin(user, verb, address)?.recorded_in(reading.trail.clone());
        call.options = options;
        if current.as_ref().is_some_and(|own| own.meta().is_deleting()) {
            return Err(ApiError::bad_request(
                "it is being deleted, which cannot be called off; roll it back once it has gone",
            ));
        }

        let (mut wanted, (state, warning)) =
            (call.new_body(), history::restorable(earlier, current.as_deref(), cluster));
        json::read_value(&mut *wanted, &state)?;
        call.warn(warning);
        call.warn(history::without_dead_owners(&mut *wanted, &|owner| self.has_owner(owner, &key.namespace)));
        let written = match current {
            Some(_) => self.update(&call, &Edit::Replace(wanted)).await?.object,
            None => self.create(&call, wanted).await?,
        };
        let (old, new) = (current.as_deref(), Some(&*written));
        Ok(Rollback {
            action: Action::between(old, new),
            diff: history::diff(old, new),
            warnings: call.take_warnings(),
        })
    }

    fn has_owner(&self, owner: &OwnerReference, namespace: &str) -> bool {
        self.catalog.of_kind(&owner.api_version, &owner.kind).is_none_or(|endpoint| {
            let key = ObjectKey::new(if endpoint.resource.namespaced { namespace } else { "" }, &owner.name);
            endpoint.collection.get(&key).is_some_and(|held| held.meta().uid == owner.uid)
        })
    }
}
